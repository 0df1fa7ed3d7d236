//! Scopes: re-entry follows the call tree, not the thread or the task.

use std::fmt;
use std::sync::Arc;

use crate::holds::{Engine, Pinned};
use crate::key::Key;
use crate::{Hold, LockClient};

tokio::task_local! {
    static SCOPE: Scope;
}

/// The locks that the running code re-enters, and the client that it locks with by default.
///
/// A spawned task starts with no scope. To let it re-enter, hand it one:
///
/// ```
/// # use lock_core::{LockClient, LockError, Scope};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), LockError> {
/// let locks = LockClient::in_memory();
/// locks.lock("job").run(async {
///     let step = locks.lock("job").run(async { "re-entered" });
///     let done = tokio::spawn(Scope::current().enter(step)).await.unwrap();
///     assert_eq!(done, Ok("re-entered"));
/// }).await
/// # }
/// ```
///
/// A scope does not keep its locks. Once one is released, locking its name acquires afresh.
#[derive(Clone, Default)]
pub struct Scope(Option<Arc<Frame>>);

struct Frame {
    client: LockClient,
    hold: Option<Hold>,
    outer: Scope,
}

/// The innermost hold of the enclosing `run`, `scope`, annotated function or lock layer.
#[must_use]
pub fn current() -> Option<Hold> {
    Scope::with_current(|scope| scope.holds().next().cloned())
}

impl Scope {
    /// The scope of the running code.
    #[must_use]
    pub fn current() -> Self {
        SCOPE.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `work` in this scope, in place of the one that it is polled in.
    ///
    /// # Cancellation
    ///
    /// Dropping the future drops `work`.
    pub fn enter<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPE.scope(self.clone(), work)
    }

    /// Runs blocking `work` in this scope.
    pub fn enter_blocking<T>(&self, work: impl FnOnce() -> T) -> T {
        SCOPE.sync_scope(self.clone(), work)
    }

    /// The current scope, with `client` and `hold` inside it.
    pub(crate) fn nested(client: LockClient, hold: Option<Hold>) -> Self {
        Self(Some(Arc::new(Frame {
            client,
            hold,
            outer: Self::current(),
        })))
    }

    pub(crate) fn client() -> Option<LockClient> {
        Self::with_current(|scope| Some(scope.0.as_ref()?.client.clone()))
    }

    /// The current scope's hold on `key`, unless that has ended.
    pub(crate) fn pin(engine: &Arc<Engine>, key: &Key) -> Option<Pinned> {
        Self::with_current(|scope| scope.holds().find_map(|hold| hold.pin(engine, key)))
    }

    /// Keeps all of this scope's locks.
    pub(crate) fn pin_all(&self) -> Vec<Pinned> {
        self.holds().flat_map(Hold::pin_all).collect()
    }

    fn with_current<T>(read: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        SCOPE.try_with(read).ok().flatten()
    }

    /// Innermost first.
    fn holds(&self) -> impl Iterator<Item = &Hold> {
        let frames = std::iter::successors(self.0.as_deref(), |frame| frame.outer.0.as_deref());
        frames.filter_map(|frame| frame.hold.as_ref())
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.holds()).finish()
    }
}
