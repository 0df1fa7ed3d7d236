//! Helpers for tests that apply to every kind of lock.

use std::fmt::Debug;
use std::time::Duration;

use lock_core::{ErrorKind, LockClient, LockError, LockGuard, LockRequest, LossReason};
use serde::{Deserialize, Serialize};
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::{eventually, millis, promptly, secs, soon};

/// A watchdog timeout or lease that a test can afford to outlast.
pub const SHORT_LEASE: Duration = secs(1);

/// A way to lock one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    /// `lock(name)`
    Exclusive,
    /// `lock(name).fair()`
    Fair,
    /// `read(name)`
    Read,
    /// `write(name)`
    Write,
    /// `semaphore(name, permits)`
    Semaphore(u32),
    /// `lock_all` of the name and a second one
    Several,
}

impl Kind {
    /// Every kind.
    pub const ALL: &[Self] = &[
        Self::Exclusive,
        Self::Fair,
        Self::Read,
        Self::Write,
        Self::Semaphore(1),
        Self::Several,
    ];

    /// The kinds that admit one holder at a time.
    pub const SOLE: &[Self] = &[
        Self::Exclusive,
        Self::Fair,
        Self::Write,
        Self::Semaphore(1),
        Self::Several,
    ];

    /// A request of this kind for `name`.
    #[track_caller]
    pub fn request(self, locks: &LockClient, name: &str) -> LockRequest {
        match self {
            Self::Exclusive => locks.lock(name),
            Self::Fair => locks.lock(name).fair(),
            Self::Read => locks.read(name),
            Self::Write => locks.write(name),
            Self::Semaphore(permits) => locks.semaphore(name, permits),
            Self::Several => locks.lock_all([name, &format!("{name}:second")]),
        }
    }

    /// The kind that a holder of this kind keeps out.
    pub fn rival(self) -> Self {
        if self == Self::Read {
            Self::Write
        } else {
            self
        }
    }
}

/// The error of a call that must have failed with `kind`.
#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T, LockError>, kind: ErrorKind) -> LockError {
    match result {
        Err(error) if error.kind() == kind => error,
        other => panic!("expected {kind:?}, got {other:?}"),
    }
}

/// Checks that `error` is a loss for this reason.
#[track_caller]
pub fn assert_lost(error: &LockError, expected: LossReason) {
    let lost = matches!(error, LockError::Lost { reason, .. } if *reason == expected);
    assert!(lost, "expected a loss by {expected:?}, got {error:?}");
}

/// A task that waits for a lock.
pub type Waiter = JoinHandle<Result<LockGuard, LockError>>;

/// The guard that `waiter` must get promptly.
pub async fn granted(waiter: Waiter) -> LockGuard {
    promptly("the waiter gets the lock", waiter)
        .await
        .unwrap()
        .unwrap()
}

/// Waits until the client has no keys, holds, waiters, subscriptions or releases left.
pub async fn until_idle(locks: &LockClient) {
    /// Shows what was left if the wait times out.
    struct Report<'a>(&'a LockClient);
    impl Drop for Report<'_> {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("{:?}", self.0.stats());
            }
        }
    }

    let _report = Report(locks);
    eventually("the client is idle", async || {
        let stats = locks.stats();
        stats.keys + stats.holds + stats.waiters + stats.subscriptions + stats.pending_releases == 0
    })
    .await;
}

/// Whether a waiter gets in too soon for its re-check, about once a second, to explain it.
///
/// `release` spawns a waiter, frees the lock, and gives the waiter's task.
/// It is tried several times and the median counts, so that one stall doesn't decide.
pub async fn beats_the_recheck<T>(
    release: impl AsyncFn() -> JoinHandle<Result<T, LockError>>,
) -> bool {
    let mut delays = Vec::new();
    for _ in 0..5 {
        let waiter = release().await;
        let released = Instant::now();
        soon("the waiter gets in", waiter).await.unwrap().unwrap();
        delays.push(released.elapsed());
    }
    delays.sort();
    println!("waiters got in after {delays:?}");
    delays[delays.len() / 2] < millis(400)
}

/// Whether the release of a `holder` wakes a `waiter` that has gone to sleep.
#[expect(
    clippy::async_yields_async,
    reason = "the task is timed by its receiver"
)]
pub async fn wakes_by_message(
    holder: impl Fn() -> LockRequest,
    waiter: impl Fn() -> LockRequest,
) -> bool {
    beats_the_recheck(async || {
        let guard = holder().await.unwrap();
        let waiting = tokio::spawn(waiter().into_future());
        tokio::time::sleep(millis(60)).await;
        guard.unlock().await.unwrap();
        waiting
    })
    .await
}
