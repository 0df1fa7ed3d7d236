//! What a holder has the store change: its lease, its token or its count.

use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::time::Duration;

use super::Engine;
use super::pin::{Pinned, watch};
use crate::engine::queue::Event;
use crate::engine::safety::Lease;
use crate::store::{Action, Outcome};
use crate::{LockError, LossReason};

impl Pinned {
    /// Starts a fixed lease of `length` afresh, if it has been waiting for other keys. A re-entry
    /// never changes its lease.
    pub async fn restart_lease(&self, length: Option<Duration>) -> Result<(), LockError> {
        let level = self.level();
        level.check()?;
        let now = level.driver.engine.clock.now();
        match length.filter(|it| level.depth == 1 && now - level.lease.since > *it / 100) {
            Some(length) => self.extend(length).await,
            None => Ok(()),
        }
    }

    /// Makes a fixed lease last at least `length` from now.
    pub async fn extend(&self, length: Duration) -> Result<(), LockError> {
        let level = self.level();
        let (engine, lease) = (&level.driver.engine, &level.lease);
        let sent = engine.clock.now();
        engine
            .require(lease, || Action::Extend { ttl: length })
            .await?;
        engine.step(&lease.key, Event::Extended(lease.owner, sent, length));
        level.check().map(drop)
    }

    /// Makes every later grant of the key exceed `token`. A re-entry keeps its holder's token; any
    /// other level takes this one.
    pub async fn raise_token(&self, token: i64) -> Result<(), LockError> {
        let level = self.level();
        if level.token() < token {
            let (engine, lease) = (&level.driver.engine, &level.lease);
            lease.usage().raise_token(token);
            engine.require(lease, || Action::RaiseToken(token)).await?;
            if level.outer().is_none() {
                level.driver.token.fetch_max(token, AcqRel);
            }
        }
        level.check().map(drop)
    }
}

impl Engine {
    /// Counts may be stored out of order, so this repeats until the latest one was the last sent.
    /// The lease is what excludes others, so a count that can't be stored is no failure.
    pub(super) async fn store_count(self: &Arc<Self>, lease: &Arc<Lease>) {
        let mut stored = None;
        let count = || lease.usage().count;
        while let count @ 1.. = count()
            && stored.replace(count) != Some(count)
            && self
                .require(lease, || Action::SetCount(count))
                .await
                .is_ok()
        {}
    }

    /// Runs an operation that needs the store to have the hold. If it doesn't, the hold is put
    /// back and the operation repeated, or else the hold is lost.
    async fn require(
        self: &Arc<Self>,
        lease: &Arc<Lease>,
        action: impl Fn() -> Action,
    ) -> Result<(), LockError> {
        let key = &lease.key;
        for _ in 0..2 {
            let answer = self
                .store
                .submit(key.op(lease.kind, lease.owner, action()))
                .await;
            if let Outcome::Done = answer.result.map_err(|fault| fault.to_error(Some(key)))? {
                return Ok(());
            }
            self.step(key, Event::Verify(Arc::clone(lease)));
            let checked = watch(lease, || match lease.check(self.clock.now()) {
                Ok(_) if lease.usage().is_being_checked => None,
                verdict => Some(verdict),
            });
            checked.await.map_err(|reason| key.lost(reason))?;
        }
        Err(key.lost(LossReason::Removed))
    }
}
