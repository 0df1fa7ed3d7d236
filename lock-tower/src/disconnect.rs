//! What becomes of started work when its caller goes away.

use std::time::Duration;

use futures_util::future::Either;

/// What happens to a handler that holds its lock when the response future is dropped, as it is
/// when the client disconnects or an outer timeout fires.
///
/// A request that is still waiting for its lock always just leaves the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDisconnect {
    /// The handler runs on under the lock. This is the default, with a grace of 30 seconds.
    Finish {
        /// How long after the disconnect an unfinished handler is dropped.
        grace: Duration,
    },
    /// The handler is dropped at its current await, and then the lock is released.
    Cancel,
}

impl Default for OnDisconnect {
    fn default() -> Self {
        Self::Finish {
            grace: Duration::from_secs(30),
        }
    }
}

impl OnDisconnect {
    pub(crate) fn apply<F>(self, work: F) -> impl Future<Output = F::Output> + Send
    where
        F: Future<Output: Send> + Send + 'static,
    {
        match self {
            Self::Finish { grace } => Either::Left(lock_core::detach(work, Some(grace))),
            // Boxed like the other, or the caller's future would always have room for it.
            Self::Cancel => Either::Right(Box::pin(work)),
        }
    }
}
