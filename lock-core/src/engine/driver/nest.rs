//! Taking a key: afresh, or inside a hold that the caller's scope already has.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Engine;
use super::acquire::Acquire;
use super::pin::{Driven, Level, Pinned};
use crate::LockError;
use crate::background::sleep_until;
use crate::engine::queue::Report;
use crate::engine::{Caller, Terms, Ungranted, Wait};
use crate::key::Key;
use crate::kind::Nesting;

/// A wake-up may go to a re-entry that nobody polls any more, so the others look for themselves.
const TURN_RECHECK: Duration = Duration::from_millis(250);

/// Those who lock directly under one level take turns.
#[derive(Default)]
pub(super) struct Turn {
    holder: Mutex<Option<Caller>>,
    ended: Notify,
}

impl Turn {
    pub fn end(&self) {
        *self.holder.lock() = None;
        self.ended.notify_one();
    }
}

/// A level's turn, until a new level takes it over.
struct TakenTurn(Option<Arc<Level>>);

impl Drop for TakenTurn {
    fn drop(&mut self) {
        self.0.take().inspect(|level| level.driver.turn().end());
    }
}

impl Engine {
    /// Re-enters `held`, if the caller's scope has the key, or else waits for it.
    pub async fn acquire(
        self: &Arc<Self>,
        key: &Key,
        terms: &Terms,
        wait: Wait,
        held: Option<Pinned>,
    ) -> Result<Pinned, Ungranted> {
        self.store.check_process(key)?;
        if let Some(held) = held {
            return Ok(Box::pin(self.nest(held, terms, wait)).await?);
        }
        let lease = Acquire::new(self, key, terms, wait).await?;
        let driven = Driven::new(Arc::clone(self), lease.usage().token, None);
        Ok(Pinned::new(Level::first(lease, driven)))
    }

    async fn nest(
        self: &Arc<Self>,
        held: Pinned,
        terms: &Terms,
        wait: Wait,
    ) -> Result<Pinned, LockError> {
        let outer = Arc::clone(held.level());
        if terms.condition.is_some() {
            let cause = "this scope holds it already, and neither a ticket nor work that runs once \
                         can re-enter a lock";
            return Err(outer.key().invalid(cause));
        }
        let mut target = match terms.kind.nested_in(outer.kind()) {
            Nesting::Reenter => held,
            Nesting::HoldOfItsOwn => return self.take_beside(&outer, terms, wait).await,
            Nesting::Deadlock => hold_around(&outer).ok_or_else(|| {
                outer.key().invalid(format!(
                    "this scope holds it as {:?}, so asking for it as {:?} would wait for ever; a hold \
                     can't be upgraded, so release it first or take the stronger kind from the start",
                    outer.kind(),
                    terms.kind
                ))
            })?,
        };
        let mut turn = self.take_turn(&outer, terms, wait).await?;
        // The new level takes over the pin and the turn.
        let above = target.0.take().expect("the pin has not ended");
        let inside = turn.0.take().filter(|it| !Arc::ptr_eq(it, &above));
        let driven = Driven::new(Arc::clone(self), above.token(), inside);
        let inner = Pinned::new(Level::reentry(above, driven));
        let level = inner.level();
        level.lease.usage().reenter(level.depth);
        self.store_count(&level.lease).await;
        level.lease.usage().keep_for(terms.min_hold);
        level.check()?;
        Ok(inner)
    }

    /// Takes a read hold inside the write hold `outer`. It has a lease of its own.
    async fn take_beside(
        self: &Arc<Self>,
        outer: &Arc<Level>,
        terms: &Terms,
        wait: Wait,
    ) -> Result<Pinned, LockError> {
        let mut turn = self.take_turn(outer, terms, wait).await?;
        outer.lease.usage().altered = true;
        let terms = Terms {
            under: Some(outer.lease.owner),
            ..terms.clone()
        };
        let lease = Acquire::new(self, outer.key(), &terms, wait)
            .await
            .map_err(Ungranted::into_error)?;
        let driven = Driven::new(Arc::clone(self), outer.token(), turn.0.take());
        let inner = Pinned::new(Level::first(lease, driven));
        // Had the outer hold gone meanwhile, this would be no part of it.
        outer.check().map(|_| inner)
    }

    async fn take_turn(
        &self,
        level: &Arc<Level>,
        terms: &Terms,
        wait: Wait,
    ) -> Result<TakenTurn, LockError> {
        let turn = level.driver.turn();
        let mut ended = pin!(turn.ended.notified());
        let mut warn_at = wait.suspicious_at();
        loop {
            ended.as_mut().enable();
            level.check()?;
            let holder = {
                let mut holder = turn.holder.lock();
                match *holder {
                    Some(holder) => holder,
                    None => {
                        *holder = Some(terms.caller);
                        return Ok(TakenTurn(Some(Arc::clone(level))));
                    }
                }
            };
            let (now, waiter) = (self.clock.now(), terms.caller);
            if warn_at.take_if(|at| *at <= now).is_some() && waiter.is_behind_own(holder) {
                let key = level.key().clone();
                self.report(Report::BehindOwnGuard {
                    key,
                    holder,
                    waiter,
                });
            }
            if wait.is_over(now) {
                return Err(LockError::busy(level.key(), None));
            }
            let recheck = now + TURN_RECHECK;
            tokio::select! {
                biased;
                () = ended.as_mut() => ended.set(turn.ended.notified()),
                () = sleep_until(wait.until.map_or(recheck, |until| until.min(recheck))) => {}
            }
        }
    }
}

/// The write hold that the read hold `level` was taken inside, unless that has ended.
fn hold_around(level: &Arc<Level>) -> Option<Pinned> {
    level
        .upwards()
        .last()?
        .outer()?
        .pin()
        .filter(|it| !it.level().kind().is_shared())
}
