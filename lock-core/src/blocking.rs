//! The API for code that is not async.

use std::task::{Context, Waker};

use tokio::runtime::{Handle, RuntimeFlavor};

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
            .span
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
        pollster::block_on(future)
    };
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(_) if !is_polling_async_code() => block(),
        Ok(RuntimeFlavor::CurrentThread) => Err(LockError::WouldBlock {
            key: key.to_owned(),
        }),
        Ok(_) => tokio::task::block_in_place(block),
        Err(_) => block(),
    }
}

/// A `spawn_blocking` thread has a current runtime too. Only async code has a budget that runs out.
fn is_polling_async_code() -> bool {
    fn runs_out(within: u32, cx: &mut Context<'_>) -> bool {
        // Each unit goes back to the budget when it is dropped.
        within > 0
            && match tokio::task::coop::poll_proceed(cx) {
                std::task::Poll::Ready(_unit) => runs_out(within - 1, cx),
                std::task::Poll::Pending => true,
            }
    }
    // Tokio counts the budget in a byte.
    runs_out(
        u32::from(u8::MAX) + 1,
        &mut Context::from_waker(Waker::noop()),
    )
}
