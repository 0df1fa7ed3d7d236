//! The future that waits for one key.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{ANSWERS, Engine};
use crate::engine::queue::{Ask, Event, Route};
use crate::engine::safety::Lease;
use crate::engine::{Terms, Ungranted, Wait};
use crate::key::Key;
use crate::time::Time;
use crate::{LockError, LossReason};

/// A lease that has run out on arrival this often is too short for the network.
const MAX_LATE_GRANTS: u32 = 3;

/// All that it may own stays in its queue, which can take that back if this is no longer polled.
pub(super) struct Acquire<'a> {
    engine: &'a Arc<Engine>,
    key: &'a Key,
    ask: Ask<'a>,
    queued: bool,
    late_grants: u32,
}

impl<'a> Acquire<'a> {
    pub fn new(engine: &'a Arc<Engine>, key: &'a Key, terms: &'a Terms, wait: Wait) -> Self {
        Self {
            engine,
            key,
            ask: Ask {
                terms,
                wait,
                id: None,
                joins: 0,
            },
            queued: false,
            late_grants: 0,
        }
    }

    fn is_admitted(&self) -> bool {
        let terms = self.ask.terms;
        self.engine.lifecycle.admits(terms.running) || terms.under.is_some()
    }

    fn leave(&mut self) {
        if let Some(id) = self.ask.id.filter(|_| std::mem::take(&mut self.queued)) {
            self.engine.step(self.key, Event::Cancelled(id));
        }
    }

    fn give_back(&self, lease: Arc<Lease>) {
        lease.usage().mark_unused();
        self.engine
            .step(self.key, Event::Unlocked(lease, Route::Background));
    }

    /// `None` if it is worth trying again.
    fn accept(&mut self, lease: Arc<Lease>, now: Time) -> Option<Result<Arc<Lease>, LockError>> {
        if lease.check(now).is_ok() {
            return Some(Ok(lease));
        }
        self.give_back(lease);
        self.late_grants += 1;
        let gives_up = self.late_grants == MAX_LATE_GRANTS || self.ask.wait.is_over(now);
        gives_up.then(|| Err(self.key.lost(LossReason::Expired)))
    }
}

impl Future for Acquire<'_> {
    type Output = Result<Arc<Lease>, Ungranted>;

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Self::Output> {
        // A store may answer at once, and a loop of locks must still let other tasks run.
        let budget = ready!(tokio::task::coop::poll_proceed(task));
        let (engine, key) = (self.engine, self.key);
        let result = loop {
            if !self.is_admitted() {
                self.leave();
                let key = key.to_string();
                break Err(LockError::ShuttingDown { key }.into());
            }
            let (ask, answers) = (&mut self.ask, ANSWERS.get());
            let (progress, now) =
                engine.with_queue(key, |queue, cx| (queue.poll(ask, task.waker(), cx), cx.now));
            self.queued = progress.is_pending();
            match progress {
                // A shutdown that began meanwhile may have missed this waiter.
                Poll::Ready(Ok(lease)) if !self.is_admitted() => self.give_back(lease),
                Poll::Ready(Ok(lease)) => {
                    if let Some(result) = self.accept(lease, now) {
                        break result.map_err(Ungranted::from);
                    }
                }
                Poll::Ready(Err(why)) => break Err(why),
                Poll::Pending if self.is_admitted() && answers == ANSWERS.get() => {
                    return Poll::Pending;
                }
                Poll::Pending => {}
            }
        };
        budget.made_progress();
        Poll::Ready(result)
    }
}

impl Drop for Acquire<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}
