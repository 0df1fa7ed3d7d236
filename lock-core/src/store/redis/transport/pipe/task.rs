//! A pipe's task: it connects, writes what is queued, reads replies, and watches for silence.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::Duration;

use redis::{RedisError, Value};
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::dials::{Dials, Opened};
use super::link::{Cargo, Flight, Link};
use super::{End, Handler, Pipe, Timeouts};
use crate::store::Fault;
use crate::store::redis::transport::connection::Reader;
use crate::store::redis::transport::faults;

const BATCH_SIZE: usize = 64;
/// A backlog goes in larger ones, which cost less per operation.
const MAX_BATCH_SIZE: usize = 256;
/// Several batches in flight keep Redis busy while the client handles replies.
const BATCHES_IN_FLIGHT: usize = 4;

pub(super) struct Task<H: Handler> {
    pipe: Arc<Pipe<H>>,
    handler: Arc<H>,
    timeouts: Timeouts,
    dials: Dials<H>,
}

/// The reading side of the connection.
struct Inbox {
    reader: Reader,
    /// What has come of the oldest flight's replies.
    replies: Vec<Value>,
    last_landing: Instant,
    fastest_flight: Option<Duration>,
    alarm: Pin<Box<Sleep>>,
    /// A reply is late enough to race the connection with a new one.
    racing: bool,
}

enum Event<H: Handler> {
    Queued { expect_more: bool },
    Landed { flight: Flight<H>, is_last: bool },
    Overtaken(Box<Opened<H>>),
    Ended(End),
    Closed,
}

impl<H: Handler> Task<H> {
    pub fn new(pipe: Arc<Pipe<H>>, handler: Arc<H>, timeouts: Timeouts) -> Self {
        Self {
            pipe,
            dials: Dials::new(Arc::clone(&handler)),
            handler,
            timeouts,
        }
    }

    pub async fn run(mut self) {
        let response = self.timeouts.response;
        let mut next = self.connect(response).await;
        while let Some(opened) = next {
            next = match self.serve(opened).await {
                Event::Overtaken(opened) => {
                    let late = faults::silence(self.handler.address(), self.timeouts.suspicion);
                    self.disconnect(&End::Broken(late));
                    Some(*opened)
                }
                Event::Ended(end) => {
                    self.disconnect(&end);
                    match end {
                        // Connecting takes several round trips, which a distant server may need.
                        End::Broken(_) => self.connect(response * 2).await,
                        End::Silent(fault) => {
                            // Those in the queue would only wait out the same silence.
                            self.fail_queue(&fault);
                            self.connect(response).await
                        }
                    }
                }
                _ => None,
            };
        }
    }

    /// Connects once there is something to send, and fails what has waited for `patience` or
    /// through a failed attempt. Gives `None` once the pipe is closed.
    async fn connect(&mut self, mut patience: Duration) -> Option<Opened<H>> {
        loop {
            let idle = poll_fn(|cx| {
                self.pipe.task.register(cx.waker());
                while let Poll::Ready(ended) = self.dials.poll_running(cx) {
                    if let Ok(opened) = ended {
                        return Poll::Ready(Err(Some(opened)));
                    }
                }
                match &*self.pipe.queue.lock() {
                    queue if queue.closed => Poll::Ready(Err(None)),
                    queue if queue.is_empty() => Poll::Pending,
                    _ => Poll::Ready(Ok(())),
                }
            });
            if let Err(result) = idle.await {
                return result;
            }
            self.dials.hurry();
            let fault = match timeout(patience, poll_fn(|cx| self.dials.poll_next(cx))).await {
                Ok(Ok(opened)) => return Some(opened),
                Ok(Err(fault)) => fault,
                Err(_) => faults::silence(self.handler.address(), patience),
            };
            self.fail_queue(&fault);
            patience = self.timeouts.response;
        }
    }

    /// Gives the event that ends the connection.
    async fn serve(&mut self, (connection, session): Opened<H>) -> Event<H> {
        let session = Arc::new(session);
        *self.pipe.link.lock() = Some(Link::new(connection.writer, Arc::clone(&session)));
        self.pipe.connected.store(true, Relaxed);
        self.dials.cancel();
        let mut inbox = Inbox {
            reader: connection.reader,
            replies: Vec::new(),
            last_landing: Instant::now(),
            fastest_flight: None,
            alarm: Box::pin(sleep(self.timeouts.suspicion)),
            racing: false,
        };
        loop {
            match poll_fn(|cx| self.poll_event(&mut inbox, cx)).await {
                Event::Queued { expect_more } => {
                    if expect_more {
                        let_ready_tasks_run().await;
                    }
                    self.write_queued();
                }
                Event::Landed { flight, is_last } => {
                    self.land(flight, &mut inbox, &session);
                    // So Redis works on one batch's next jobs while the callers of another run.
                    if !is_last {
                        let_ready_tasks_run().await;
                    }
                }
                last => return last,
            }
        }
    }

    fn poll_event(&mut self, inbox: &mut Inbox, cx: &mut Context<'_>) -> Poll<Event<H>> {
        self.pipe.task.register(cx.waker());
        if let Poll::Ready(event) = self.poll_link(inbox, cx) {
            return Poll::Ready(event);
        }
        // A server that is only slow answers the old connection first.
        while inbox.racing
            && let Poll::Ready(ended) = self.dials.poll_next(cx)
        {
            if let Ok(opened) = ended {
                return Poll::Ready(Event::Overtaken(Box::new(opened)));
            }
        }
        Poll::Pending
    }

    fn poll_link(&self, inbox: &mut Inbox, cx: &mut Context<'_>) -> Poll<Event<H>> {
        let broken = |fault| Poll::Ready(Event::Ended(End::Broken(fault)));
        let failed =
            |error: RedisError| broken(faults::of_connection(self.handler.address(), &error));
        let mut link = self.pipe.link.lock();
        let link = link.as_mut().expect("only this task removes the link");
        if let Some(fault) = &link.condemned {
            return broken(fault.clone());
        }
        if let Poll::Ready(Err(error)) = link.writer.poll_flush(cx) {
            return failed(error.into());
        }

        let queue = self.pipe.queue.lock();
        if queue.closed && link.in_flight.is_empty() {
            return Poll::Ready(Event::Closed);
        }
        if !queue.is_empty() && link.in_flight.len() < BATCHES_IN_FLIGHT {
            let busy = link.crowded || !link.in_flight.is_empty();
            let expect_more = busy && queue.jobs.len() < BATCH_SIZE;
            return Poll::Ready(Event::Queued { expect_more });
        }
        drop(queue);

        loop {
            let due = link.in_flight.front().map(|it| it.expected.replies);
            if due == Some(inbox.replies.len()) {
                let flight = link.in_flight.pop_front().expect("it was due");
                let is_last = link.in_flight.is_empty();
                return Poll::Ready(Event::Landed { flight, is_last });
            }
            match inbox.reader.poll_next(cx) {
                Poll::Ready(Ok(reply)) if due.is_some() => inbox.replies.push(reply),
                Poll::Ready(Ok(_)) => return broken(Fault::unexpected("nothing was asked")),
                Poll::Ready(Err(error)) => return failed(error),
                Poll::Pending => return self.poll_alarm(link, inbox, cx),
            }
        }
    }

    /// The alarm is not moved for each batch. It rings, and then looks at the oldest one.
    fn poll_alarm(
        &self,
        link: &mut Link<H>,
        inbox: &mut Inbox,
        cx: &mut Context<'_>,
    ) -> Poll<Event<H>> {
        while !link.watched || inbox.alarm.as_mut().poll(cx).is_ready() {
            link.watched = !link.in_flight.is_empty();
            let Some(oldest) = link.in_flight.front() else {
                break;
            };
            let now = Instant::now();
            let deadline = oldest.sent + self.timeouts.response;
            if now >= deadline {
                let silence = faults::silence(self.handler.address(), self.timeouts.response);
                return Poll::Ready(Event::Ended(End::Silent(silence)));
            }
            let usual = oldest.expected.delay + inbox.fastest_flight.unwrap_or_default() * 2;
            let late = oldest.sent.max(inbox.last_landing) + usual + self.timeouts.suspicion;
            inbox.racing = now >= late;
            let next_look = if inbox.racing { deadline } else { late };
            let next_look = next_look.min(deadline).min(now + self.timeouts.suspicion);
            inbox.alarm.as_mut().reset(next_look);
        }
        Poll::Pending
    }

    fn write_queued(&self) {
        let mut link = self.pipe.link.lock();
        let link = link.as_mut().expect("only this task removes the link");
        let mut queue = self.pipe.queue.lock();
        let questions = std::mem::take(&mut queue.questions);
        let waiting = queue.jobs.len();
        let size = (waiting / 2).clamp(BATCH_SIZE, MAX_BATCH_SIZE).min(waiting);
        let jobs = take_first(&mut queue.jobs, size);
        drop(queue);
        questions.into_iter().for_each(|it| link.write_question(it));
        if !jobs.is_empty() {
            link.write_jobs(&self.handler, jobs);
        }
    }

    fn land(&mut self, flight: Flight<H>, inbox: &mut Inbox, session: &H::Session) {
        if flight.expected.replies > 0 {
            inbox.last_landing = Instant::now();
            let took = inbox.last_landing - flight.sent;
            inbox.fastest_flight = Some(inbox.fastest_flight.map_or(took, |it| it.min(took)));
            if std::mem::take(&mut inbox.racing) {
                self.dials.cancel();
            }
        }
        let replies = &mut inbox.replies;
        match flight.cargo {
            Cargo::Batch(batch) => self.handler.answered(batch, replies, session, &self.pipe),
            Cargo::Question(reply) => drop(reply.send(Ok(std::mem::take(replies)))),
        }
        replies.clear();
    }

    fn disconnect(&self, end: &End) {
        let (End::Broken(fault) | End::Silent(fault)) = end;
        self.pipe.connected.store(false, Relaxed);
        let link = self.pipe.link.lock().take();
        let mut unanswered = Vec::new();
        for flight in link.into_iter().flat_map(|link| link.in_flight) {
            match flight.cargo {
                Cargo::Batch(batch) => unanswered.push(batch),
                Cargo::Question(reply) => drop(reply.send(Err(fault.clone()))),
            }
        }
        self.handler.disconnected(unanswered, end);
    }

    fn fail_queue(&self, fault: &Fault) {
        let (jobs, questions) = self.pipe.take_queue();
        for question in questions {
            let _ = question.reply.send(Err(fault.clone()));
        }
        self.handler.unsent(jobs, fault);
    }
}

/// The runtime may end first. Dropping the jobs tells their callers.
impl<H: Handler> Drop for Task<H> {
    fn drop(&mut self) {
        self.pipe.connected.store(false, Relaxed);
        let unsent = self.pipe.close();
        let link = self.pipe.link.lock().take();
        drop((unsent, link));
    }
}

/// Jobs are large, so all of them change hands without being moved.
fn take_first<J>(jobs: &mut VecDeque<J>, count: usize) -> Vec<J> {
    match count == jobs.len() {
        true => std::mem::replace(jobs, VecDeque::with_capacity(count.min(BATCH_SIZE))).into(),
        false => jobs.drain(..count).collect(),
    }
}

/// Goes to the back of the run queue. The first caller to submit wakes the pipe ahead of the tasks
/// that are about to, and `yield_now` would wait for a poll of the I/O driver as well.
async fn let_ready_tasks_run() {
    let mut yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
