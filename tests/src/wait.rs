//! Waiting for things to happen, with one generous bound.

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
    tokio::time::timeout(PATIENCE, future)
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

/// [`eventually`], for code outside a runtime.
#[track_caller]
pub fn eventually_blocking(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(POLL_INTERVAL);
    }
}
