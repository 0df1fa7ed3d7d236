//! What keeps a lock, and what happens when the last of it ends.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::Engine;
use super::nest::Turn;
use crate::clock::Clock;
use crate::engine::queue::{Event, Route};
use crate::engine::safety::{self, Lease};
use crate::key::Key;
use crate::time::Time;
use crate::{LockError, LockKind};

pub(crate) type Level = safety::Level<Driven>;

/// The driver's part of a level.
pub(crate) struct Driven {
    pub(super) engine: Arc<Engine>,
    pub(super) token: AtomicI64,
    /// The level whose turn this one has, where that is not the one above it: a write hold for a
    /// read hold inside it, and that read hold for a re-entry of the write hold.
    pub(super) inside: Option<Arc<Level>>,
    /// Boxed, since most levels are never re-entered.
    turn: OnceLock<Box<Turn>>,
}

impl Driven {
    pub(super) fn new(engine: Arc<Engine>, token: i64, inside: Option<Arc<Level>>) -> Self {
        Self {
            engine,
            token: AtomicI64::new(token),
            inside,
            turn: OnceLock::new(),
        }
    }

    pub(super) fn turn(&self) -> &Turn {
        self.turn.get_or_init(Box::default)
    }
}

impl Level {
    pub fn key(&self) -> &Key {
        &self.lease.key
    }

    pub fn kind(&self) -> LockKind {
        self.lease.kind
    }

    pub fn token(&self) -> i64 {
        self.driver.token.load(Acquire)
    }

    pub fn is_of(&self, engine: &Arc<Engine>, key: &Key) -> bool {
        Arc::ptr_eq(&self.driver.engine, engine) && self.lease.key == *key
    }

    /// The level that this one was taken under.
    pub(super) fn outer(&self) -> Option<&Arc<Self>> {
        self.driver.inside.as_ref().or(self.above.as_ref())
    }

    /// Pins this level or, if it has ended, the nearest around it that has not.
    pub fn pin(self: &Arc<Self>) -> Option<Pinned> {
        let mut levels = std::iter::successors(Some(self), |level| level.outer());
        let live = levels.find(|level| level.try_pin())?;
        Some(Pinned(Some(Arc::clone(live))))
    }

    /// Until when the hold can be trusted.
    pub fn check(&self) -> Result<Time, LockError> {
        self.check_at(self.driver.engine.clock.now())
    }

    pub fn check_at(&self, now: Time) -> Result<Time, LockError> {
        self.driver.engine.store.check_process(self.key())?;
        (self.trusted_until(now)).map_err(|reason| self.key().lost(reason))
    }

    pub fn lost(&self) -> impl Future<Output = LockError> {
        watch(&self.lease, || self.check().err())
    }
}

/// Has a `look` now and after each change to the lease, until it finds something.
pub(super) async fn watch<T>(lease: &Lease, look: impl Fn() -> Option<T>) -> T {
    loop {
        let changed = lease.changed.notified();
        if let Some(found) = look() {
            return found;
        }
        changed.await;
    }
}

/// Keeps a level from ending. Dropping the last one releases in the background.
pub(crate) struct Pinned(pub(super) Option<Arc<Level>>);

pub(crate) type Pins = SmallVec<[Pinned; 1]>;

/// What the store has yet to confirm of a pin's end. If this is dropped, that goes on in the background.
struct Ending(Arc<Level>, Unconfirmed);

enum Unconfirmed {
    Count,
    Release,
    Nothing,
}

/// Ends `pins`, and awaits the store's word on them all. The releases go out on the caller's runtime.
/// Fails only if a lock was removed from the store while it was still trusted.
pub(crate) async fn end_pins(pins: &mut Pins, now: Time) -> Result<(), LockError> {
    let end = |mut pin: Pinned| pin.unpin(Route::Caller, |_| now);
    if pins.len() > 1 {
        let all: Vec<_> = pins.drain(..).filter_map(end).map(Ending::finish).collect();
        return Box::pin(join_all(all)).await.into_iter().collect();
    }
    match pins.pop().and_then(end) {
        Some(ending) => ending.finish().await,
        None => Ok(()),
    }
}

impl Pinned {
    pub(super) fn new(level: Level) -> Self {
        Self(Some(Arc::new(level)))
    }

    pub fn level(&self) -> &Arc<Level> {
        self.0.as_ref().expect("only ending a pin empties it")
    }

    fn unpin(&mut self, route: Route, now: impl FnOnce(&Clock) -> Time) -> Option<Ending> {
        let pinned = self.0.take()?;
        let (engine, lease) = (&pinned.driver.engine, &pinned.lease);
        let mut count = None;
        pinned.unpin(|ended| {
            // Before the turn ends, since the next re-entry sets the count too.
            lease.usage().count = *count.insert(ended.depth - 1);
            ended.outer().inspect(|outer| outer.driver.turn().end());
        });
        let unconfirmed = match (count?, route) {
            (1.., _) => Unconfirmed::Count,
            (0, Route::Caller) => Unconfirmed::Release,
            (0, Route::Background) => Unconfirmed::Nothing,
        };
        let unlocked_at = (count == Some(0)).then(|| now(&engine.clock));
        if let Some(now) = unlocked_at {
            engine.step_at(now, &lease.key, Event::Unlocked(Arc::clone(lease), route));
        }
        lease.changed.notify_waiters();
        // Last, since a recorder may be slow or panic.
        unlocked_at.inspect(|now| lease.label.hold_ended(|| *now - lease.since));
        Some(Ending(pinned, unconfirmed))
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.unpin(Route::Background, Clock::now);
    }
}

impl Ending {
    async fn finish(mut self) -> Result<(), LockError> {
        let (engine, lease) = (&self.0.driver.engine, &self.0.lease);
        let mut verdict = Ok(());
        match self.1 {
            Unconfirmed::Release => verdict = watch(lease, || lease.usage().released).await,
            _ => engine.store_count(lease).await,
        }
        self.1 = Unconfirmed::Nothing;
        verdict.map_err(|reason| lease.key.lost(reason))
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let (engine, lease) = (&self.0.driver.engine, &self.0.lease);
        match self.1 {
            Unconfirmed::Release => engine.step(&lease.key, Event::Unawaited(Arc::clone(lease))),
            Unconfirmed::Count => {
                let (own, lease) = (Arc::clone(engine), Arc::clone(lease));
                (engine.background).spawn(async move { own.store_count(&lease).await });
            }
            Unconfirmed::Nothing => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::LockClient;

    /// A guard checks its lease and then ends its pin, and the news may come between the two.
    #[tokio::test]
    async fn a_removal_that_is_found_just_before_the_release_is_reported() {
        let locks = LockClient::in_memory();
        let mut guard = locks.lock("job").await.unwrap();
        assert!(locks.force_unlock("job").await.unwrap());
        let ended = super::end_pins(&mut guard.pins, super::Time::now());
        assert!(ended.await.unwrap_err().is_lost());
    }
}
