//! A held lock.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::select_all;
use smallvec::SmallVec;
use tracing::{Instrument, Span};

use crate::engine::{Engine, Level, Pinned, Pins, end_pins};
use crate::key::Key;
use crate::store::Parting;
use crate::task_guards::Entry;
use crate::ticket::Ticket;
use crate::time::Time;
use crate::{LockClient, LockError, LockKind, LockRequest, OnLost, Scope};

/// A view of a held lock, which does not keep it. It comes from [`current`](crate::current) or
/// from a [`LockGuard`].
#[derive(Clone)]
pub struct Hold {
    /// One per key. The first is of the first name given.
    levels: SmallVec<[Arc<Level>; 1]>,
    prefix_len: usize,
    /// The holds around it, if it came from `current`.
    outer: Scope,
}

impl Hold {
    /// The lock's key: the prefix and the name. Of several locks, the first one's.
    #[must_use]
    pub fn key(&self) -> &str {
        self.levels[0].key()
    }

    /// A number greater than that of every earlier grant of this name, and below 2^53. A store that
    /// refuses smaller tokens than it has seen is safe even from a holder that lost its lock.
    ///
    /// Of several locks, it is good for every one. A re-entry keeps its holder's token.
    #[must_use]
    pub fn fencing_token(&self) -> i64 {
        highest_token(&self.levels)
    }

    /// The fencing token of `name`, if it is one of this hold's. A hold from
    /// [`current`](crate::current) also answers for the holds around it.
    ///
    /// For a name that a set re-entered, this is its outer holder's token.
    #[must_use]
    pub fn fencing_token_for(&self, name: &str) -> Option<i64> {
        std::iter::once(self)
            .chain(self.outer.holds())
            .find_map(|hold| {
                let named = |level: &&Arc<Level>| level.key().get(hold.prefix_len..) == Some(name);
                hold.levels.iter().find(named).map(|level| level.token())
            })
    }

    /// Checks, without asking the store, that the lock can still be trusted. Call it just before a
    /// commit.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`].
    pub fn ensure_held(&self) -> Result<(), LockError> {
        self.levels
            .iter()
            .try_for_each(|level| level.check().map(drop))
    }

    /// How long the lock can still be trusted, unless it is renewed or taken away. This ends before
    /// the key can expire, and is zero once the lock is lost. It does not ask the store.
    #[must_use]
    pub fn remaining_lease(&self) -> Duration {
        let ends = self.levels.iter().map(|level| level.check().ok());
        let end = ends.min().flatten();
        end.map_or(Duration::ZERO, |end| end - Time::now())
    }

    /// Resolves to [`LockError::Lost`] when the lock can no longer be trusted. If its lease is
    /// running out, that is before the key can expire.
    ///
    /// # Cancellation
    ///
    /// Has no effect on the lock.
    pub async fn lost(&self) -> LockError {
        match &self.levels[..] {
            [only] => only.lost().await,
            several => {
                select_all(several.iter().map(|level| Box::pin(level.lost())))
                    .await
                    .0
            }
        }
    }

    pub(crate) fn within(self, outer: Scope) -> Self {
        Self { outer, ..self }
    }

    pub(crate) fn held_keys(&self) -> impl Iterator<Item = &Key> {
        let held = self.levels.iter().filter(|level| level.check().is_ok());
        held.map(|level| level.key())
    }

    pub(crate) fn pin(&self, engine: &Arc<Engine>, key: &Key) -> Option<Pinned> {
        self.levels
            .iter()
            .find(|level| level.is_of(engine, key))?
            .pin()
    }

    pub(crate) fn pin_all(&self) -> impl Iterator<Item = Pinned> {
        self.levels.iter().filter_map(Level::pin)
    }
}

pub(crate) fn highest_token<'a>(levels: impl IntoIterator<Item = &'a Arc<Level>>) -> i64 {
    let tokens = levels.into_iter().map(|level| level.token());
    tokens.max().expect("a hold has a key")
}

impl fmt::Debug for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map()
            .entries(self.levels.iter().map(|level| (level.key(), level.token())))
            .finish()
    }
}

/// Keeps a lock until it is unlocked or dropped. It has all the methods of a [`Hold`].
///
/// Dropping it never blocks, on any thread, with or without a runtime: the release goes on in the
/// background. A guard does not stop your code when the lock is lost; [`run`](Self::run) does.
#[must_use = "the lock is released as soon as its guard is dropped"]
pub struct LockGuard {
    hold: Hold,
    pub(crate) pins: Pins,
    pub(crate) client: LockClient,
    pub(crate) on_lost: OnLost,
    /// Boxed, since it is large and seldom wanted.
    span: Option<Box<Span>>,
    /// Lists it as a guard of the task that took it, until it is `run`.
    entry: Option<Entry>,
    /// The ticket that it was resumed with.
    pub(crate) ticket: Option<Arc<Ticket>>,
}

impl LockGuard {
    pub(crate) fn new(
        client: LockClient,
        pins: Pins,
        on_lost: OnLost,
        span: Option<Span>,
        entry: Option<Entry>,
    ) -> Self {
        let levels = pins.iter().map(|pin| Arc::clone(pin.level())).collect();
        let hold = Hold {
            levels,
            prefix_len: client.prefix().len(),
            outer: Scope::default(),
        };
        Self {
            hold,
            pins,
            client,
            on_lost,
            span: span.map(Box::new),
            entry,
            ticket: None,
        }
    }

    /// A view of this lock that can be cloned and passed on.
    #[must_use]
    pub fn hold(&self) -> Hold {
        self.hold.clone()
    }

    /// Releases the lock and waits for the store to confirm it. If the store can't be reached, this
    /// still succeeds, and the release is retried in the background.
    ///
    /// The key stays taken while a re-entry or a detached body under this guard is still running.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`] if the lock was not held to the end.
    ///
    /// # Cancellation
    ///
    /// The release goes on in the background.
    pub async fn unlock(mut self) -> Result<(), LockError> {
        self.end_pins().await
    }

    /// By reference, since each future around a guard would have room for a copy.
    async fn end_pins(&mut self) -> Result<(), LockError> {
        let now = self.client.engine().clock.now();
        let held = (self.hold.levels.iter()).try_for_each(|level| level.check_at(now).map(drop));
        held.and(end_pins(&mut self.pins, now).await)
    }

    /// Asks for this guard's locks again, which raises their hold counts. The lock is released when
    /// both guards have ended. Two re-entries of one guard take turns.
    #[track_caller]
    pub fn reenter(&self) -> LockRequest {
        let levels = &self.hold.levels;
        let keys = levels.iter().map(|level| level.key().clone()).collect();
        // Where only some of the keys were re-entered, the weakest kind suits them all.
        let kinds = levels.iter().map(|level| level.kind());
        let kind = kinds
            .clone()
            .find(|kind| kind.is_shared())
            .unwrap_or(levels[0].kind());
        LockRequest::new(self.client.clone(), Ok(keys), Location::caller())
            .kind(kind)
            .under(self.hold())
    }

    /// Turns a write hold into a read hold, with no writer in between. The read hold has the
    /// watchdog's lease and the same fencing token.
    ///
    /// # Errors
    ///
    /// [`LockError::InvalidArgument`] if this is no write hold, and those of [`LockRequest`]. The
    /// lock is then released.
    ///
    /// # Cancellation
    ///
    /// Both holds are released.
    #[track_caller]
    pub fn downgrade(self) -> impl Future<Output = Result<Self, LockError>> + Send {
        let read = self.reenter().kind(LockKind::Read).on_lost(self.on_lost);
        async move {
            if let Some(level) = self
                .hold
                .levels
                .iter()
                .find(|it| it.kind() != LockKind::Write)
            {
                return Err(level.key().invalid("only a write hold can be downgraded"));
            }
            let read = read.await?;
            self.unlock().await.map(|()| read)
        }
    }

    /// Runs `work` so that locking this guard's names inside it is a re-entry. It does not stop
    /// `work` on a loss, and does not keep the lock if the guard ends first.
    ///
    /// # Cancellation
    ///
    /// Dropping the future drops `work`.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        let (client, hold) = (self.client.clone(), self.hold());
        async move { Scope::nested(client, Some(hold)).enter(work).await }
    }

    /// Runs `work` in this guard's [`scope`](Self::scope), and drops it if the lock is lost, unless
    /// the request said [`OnLost::Finish`].
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`].
    ///
    /// # Cancellation
    ///
    /// Dropping the future drops `work`. The guard keeps the lock.
    pub async fn protect<F: Future>(&self, work: F) -> Result<F::Output, LockError> {
        let output = self.drive(pin!(Some(work))).await?;
        self.on_lost.verdict(self.ensure_held(), output)
    }

    /// [`protect`](Self::protect)s `work`, then [`unlock`](Self::unlock)s.
    ///
    /// # Errors
    ///
    /// [`LockError::Lost`].
    ///
    /// # Cancellation
    ///
    /// `work` is dropped first, and then the lock is released in the background.
    pub fn run<F: Future>(mut self, work: F) -> impl Future<Output = Result<F::Output, LockError>> {
        self.entry = None;
        // A tuple drops in order, which matters if this is never polled.
        let parts = (work, self);
        async move {
            let mut whole = parts;
            whole.1.run_pinned(pin!(Some(whole.0))).await
        }
    }

    /// The work is pinned by the caller, so that nested futures don't each have room for a copy.
    pub(crate) async fn run_pinned<F: Future>(
        &mut self,
        work: Pin<&mut Option<F>>,
    ) -> Result<F::Output, LockError> {
        let output = self.drive(work).await?;
        self.conclude(output).await
    }

    /// Unlocks after work that ran to its end.
    pub(crate) async fn conclude<T>(&mut self, output: T) -> Result<T, LockError> {
        let held = self.end_pins().await;
        self.on_lost.verdict(held, output)
    }

    /// Drops `work` however it ends.
    pub(crate) async fn drive<F: Future>(
        &self,
        work: Pin<&mut Option<F>>,
    ) -> Result<F::Output, LockError> {
        let mut work = DropInPlace(work);
        let mut lost = pin!(self.lost());
        let mut watch = true;
        let watched = poll_fn(|cx| {
            // After a stall, the work must not take one more step.
            if watch {
                self.ensure_held()?;
                watch = self.on_lost == OnLost::Cancel;
            }
            let running = work
                .0
                .as_mut()
                .as_pin_mut()
                .expect("the work is polled before it is dropped");
            match running.poll(cx) {
                Poll::Pending if watch => lost.as_mut().poll(cx).map(Err),
                poll => poll.map(Ok),
            }
        });
        self.new_scope()
            .enter(watched)
            .instrument(self.span())
            .await
    }

    /// Sets what the release of its one key is to do besides.
    pub(crate) fn part_with(&self, parting: Option<Parting>) {
        self.hold.levels[0].lease.usage().parting = parting.map(Arc::new);
    }

    pub(crate) fn span(&self) -> Span {
        self.span.as_deref().map_or_else(Span::none, Span::clone)
    }

    pub(crate) fn new_scope(&self) -> Scope {
        Scope::nested(self.client.clone(), Some(self.hold()))
    }
}

struct DropInPlace<'a, F>(Pin<&'a mut Option<F>>);

impl<F> Drop for DropInPlace<'_, F> {
    fn drop(&mut self) {
        self.0.set(None);
    }
}

impl Deref for LockGuard {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.hold
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LockGuard").field(&self.hold).finish()
    }
}
