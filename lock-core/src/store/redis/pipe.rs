//! Batching. A pipe is a queue, a task and a connection from one runtime to one server. Whatever is
//! ready together leaves together; there is no timer, so a lone operation leaves at once.

use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, mpsc};

use super::RedisStore;
use super::exchange::Exchange;
use super::job::Job;
use super::link::Link;
use super::node::Server;
use crate::store::{Fault, Hint};

/// Several batches in flight keep Redis busy while the client handles replies.
const BATCH_SIZE: usize = 64;
const BATCHES_IN_FLIGHT: usize = 4;

/// Traffic that must not wait behind other traffic.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    General,
    /// WAIT holds up everything behind it on its connection.
    Acknowledged,
    Renewal,
}

pub(super) struct Pipe {
    pub server: Arc<Server>,
    pub timeout: Duration,
    link: Mutex<Option<Arc<Link>>>,
}

impl Pipe {
    /// The pipe ends with its runtime, or after its last job once the sender is dropped.
    pub fn spawn(
        store: &Arc<RedisStore>,
        server: Arc<Server>,
        lane: Lane,
        runtime: &Handle,
    ) -> mpsc::UnboundedSender<Job> {
        let timeout = match lane {
            Lane::Renewal => store.settings.renewal_timeout(),
            Lane::General | Lane::Acknowledged => store.settings.response_timeout,
        };
        let (sender, jobs) = mpsc::unbounded_channel();
        let pipe = Self {
            server,
            timeout,
            link: Mutex::default(),
        };
        runtime.spawn(pipe.run(Arc::downgrade(store), jobs));
        sender
    }

    async fn run(self, store: Weak<RedisStore>, mut jobs: mpsc::UnboundedReceiver<Job>) {
        let mut in_flight = FuturesUnordered::new();
        let mut batch = Vec::new();
        let mut crowded = false;
        loop {
            tokio::select! {
                biased;
                Some(delivery) = in_flight.next() => {
                    // Those in the queue would only wait out the same silence.
                    if let Err(silence) = delivery {
                        while let Ok(job) = jobs.try_recv() {
                            job.answer(Err(Fault::clone(&silence)));
                        }
                    }
                }
                1.. = jobs.recv_many(&mut batch, BATCH_SIZE), if in_flight.len() < BATCHES_IN_FLIGHT => {
                    if batch.len() < BATCH_SIZE && (crowded || !in_flight.is_empty()) {
                        let_ready_tasks_run().await;
                        let more = std::iter::from_fn(|| jobs.try_recv().ok());
                        batch.extend(more.take(BATCH_SIZE - batch.len()));
                    }
                    crowded = batch.len() > 1;
                    let Some(store) = store.upgrade() else { return };
                    in_flight.push(Exchange::run(store, &self, std::mem::take(&mut batch)));
                }
                else => return,
            }
        }
    }

    pub async fn link(&self, store: &Arc<RedisStore>) -> Result<Arc<Link>, Fault> {
        let mut current = self.link.lock().await;
        if let Some(link) = current.as_ref().filter(|link| !link.is_retired()) {
            return Ok(Arc::clone(link));
        }
        let link = Box::pin(Link::open(&store.dialer, &self.server.address)).await?;
        if current.is_some() {
            // It may be another server by now.
            self.server.replicas.forget();
            store.repeat(self.server.releases.take());
            (store.hints)(Hint::Reconnected);
        }
        Ok(Arc::clone(current.insert(Arc::new(link))))
    }
}

/// Goes to the back of the run queue. The first caller to submit wakes the pipe ahead of the tasks
/// that are about to, and `yield_now` would wait for a poll of the I/O driver as well.
async fn let_ready_tasks_run() {
    let mut yielded = false;
    std::future::poll_fn(|cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}
