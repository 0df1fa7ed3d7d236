//! The API for code that is not async.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, unconstrained, yield_now};

use crate::{LockClient, LockError, LockGuard, LockRequest};

impl LockRequest {
    /// Blocks until the lock is granted. It needs no runtime.
    ///
    /// On a worker of a multi-thread runtime it uses [`tokio::task::block_in_place`].
    ///
    /// # Errors
    ///
    /// Those of [`LockRequest`], and [`LockError::WouldBlock`] in async code on a current-thread
    /// runtime, where blocking would starve the lock's holder.
    pub fn blocking(self) -> Result<LockGuard, LockError> {
        let (client, key) = (self.client().clone(), self.first_key()?.clone());
        block_on(&client, &key, self.acquire())
    }

    /// Blocks until the lock is granted, calls `work` in its scope, and releases it.
    ///
    /// A loss can't interrupt blocking work. Call [`ensure_held`](crate::Hold::ensure_held) on
    /// [`current`](crate::current) before a commit.
    ///
    /// # Errors
    ///
    /// Those of [`blocking`](Self::blocking), and then `work` was not called. [`LockError::Lost`]
    /// if the lock was lost while it ran, unless the request said
    /// [`OnLost::Finish`](crate::OnLost::Finish).
    pub fn run_blocking<T>(self, work: impl FnOnce() -> T) -> Result<T, LockError> {
        let guard = self.scoped().blocking()?;
        let output = guard
            .span()
            .in_scope(|| guard.new_scope().enter_blocking(work));
        let on_lost = guard.on_lost;
        on_lost.verdict(guard.unlock_blocking(), output)
    }
}

impl LockGuard {
    /// [`unlock`](Self::unlock), for code that is not async.
    ///
    /// # Errors
    ///
    /// Those of [`unlock`](Self::unlock), and [`LockError::WouldBlock`] as for
    /// [`LockRequest::blocking`]; the release then goes on in the background.
    pub fn unlock_blocking(self) -> Result<(), LockError> {
        let (client, hold) = (self.client.clone(), self.hold());
        block_on(&client, hold.key(), self.unlock())
    }
}

fn block_on<T>(
    client: &LockClient,
    key: &str,
    future: impl Future<Output = Result<T, LockError>>,
) -> Result<T, LockError> {
    let block = || {
        // Timers and connections come from a runtime that this thread does not drive.
        let runtime = client.engine().background.handle();
        let _entered = runtime.enter();
        // The budget of an enclosing task would never be refilled.
        pollster::block_on(unconstrained(future))
    };
    if !drives_a_scheduler() {
        return block();
    }
    match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => Err(LockError::WouldBlock {
            key: key.to_owned(),
        }),
        _ => block_in_place(block),
    }
}

/// Whether other tasks need this thread. One of `spawn_blocking`, or one that runs a `LocalSet`, has
/// a current runtime too, but only a scheduler's own thread puts off the wake-up of a yield.
fn drives_a_scheduler() -> bool {
    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let woken = Arc::new(Woken::default());
    let waker = Waker::from(Arc::clone(&woken));
    let _ = pin!(yield_now()).poll(&mut Context::from_waker(&waker));
    !woken.0.load(Relaxed)
}
