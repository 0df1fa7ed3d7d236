//! Waiting for things to happen, with one generous bound.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::{Duration, Instant};

/// How long a test waits for something that should happen at once: enough for a loaded machine,
/// and well below the default lease of 30 s.
pub const PATIENCE: Duration = secs(10);

const POLL_INTERVAL: Duration = millis(5);

/// `n` seconds.
pub const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

/// `n` milliseconds.
pub const fn millis(n: u64) -> Duration {
    Duration::from_millis(n)
}

/// Awaits `future`, and panics with `what` if it takes longer than [`PATIENCE`].
pub async fn soon<F: IntoFuture>(what: &str, future: F) -> F::Output {
    within(PATIENCE, what, future).await
}

/// [`soon`] with a bound of 3 s, to rule out the first renewal and a dead waiter's expiry too.
pub async fn promptly<F: IntoFuture>(what: &str, future: F) -> F::Output {
    within(secs(3), what, future).await
}

async fn within<F: IntoFuture>(limit: Duration, what: &str, future: F) -> F::Output {
    tokio::time::timeout(limit, future)
        .await
        .unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}

/// Polls `condition` until it holds, and panics with `what` after [`PATIENCE`].
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !condition().await {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    })
    .await;
}

/// Waits until `count` reaches `target`, for as long as it keeps rising.
pub async fn until_count(what: &str, target: usize, count: impl Fn() -> usize) {
    loop {
        let reached = count();
        if reached >= target {
            return;
        }
        tokio::time::sleep(10 * POLL_INTERVAL).await;
        let what = format!("{what} ({reached} of {target})");
        eventually(&what, async || count() > reached).await;
    }
}

/// [`eventually`], for code outside a runtime.
#[track_caller]
pub fn eventually_blocking(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Polls `future` at most `polls` times, each after it has asked for it, and then drops it.
pub async fn cancel_after_polls<F: Future>(mut polls: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    poll_fn(|context| {
        let Some(left) = polls.checked_sub(1) else {
            return Poll::Ready(None);
        };
        polls = left;
        match future.as_mut().poll(context) {
            Poll::Pending if left == 0 => Poll::Ready(None),
            poll => poll.map(Some),
        }
    })
    .await
}
