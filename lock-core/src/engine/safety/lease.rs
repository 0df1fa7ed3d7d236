//! One holder's right to a lock, and how long it can be trusted.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::Closed;
use crate::engine::terms::{Caller, Terms};
use crate::engine::usage::Usage;
use crate::key::Key;
use crate::store::Owner;
use crate::time::Time;
use crate::{Label, LockKind, LossReason};

/// Shared by the holder, who checks it, and its hold, which extends it.
pub(crate) struct Lease {
    pub key: Key,
    pub kind: LockKind,
    pub owner: Owner,
    pub since: Time,
    /// The watchdog does not renew it.
    pub is_fixed: bool,
    pub caller: Caller,
    pub label: Label,
    /// For the driver, which tells those who wait for its end, or for news in its usage.
    pub changed: Notify,
    /// Its owner once it is lost. That is released only when the holder's work has stopped, and
    /// waits here so that a forgotten guard leaves nothing in the queue.
    pub lost: Mutex<Option<Box<Closed>>>,
    usage: Mutex<Usage>,
    /// When `max_hold` ends it.
    limit: Option<Time>,
    /// Valid until then, or else ended for good.
    trust: Mutex<Result<Time, LossReason>>,
}

impl Lease {
    pub(super) fn new(
        key: &Key,
        owner: Owner,
        token: i64,
        until: Time,
        terms: &Terms,
        now: Time,
    ) -> Arc<Self> {
        Arc::new(Self {
            key: key.clone(),
            kind: terms.kind,
            owner,
            since: now,
            is_fixed: terms.lease.is_some(),
            caller: terms.caller,
            label: terms.label.clone(),
            changed: Notify::new(),
            lost: Mutex::new(None),
            usage: Mutex::new(Usage::new(token, terms)),
            limit: terms.max_hold.map(|age| now + age),
            trust: Mutex::new(Ok(until)),
        })
    }

    /// Until when the lease can be trusted.
    pub fn check(&self, now: Time) -> Result<Time, LossReason> {
        self.change(now, Ok)
    }

    /// Ends the lease, and gives what [`check`](Self::check) would have given just before.
    pub fn end(&self, reason: LossReason, now: Time) -> Result<Time, LossReason> {
        self.change(now, |_| Err(reason))
    }

    pub(super) fn extend(&self, until: Time, now: Time) {
        let _ = self.change(now, |_| Ok(until));
    }

    /// The only way to read or change trust. It changes only a lease that is still valid.
    fn change(
        &self,
        now: Time,
        to: impl FnOnce(Time) -> Result<Time, LossReason>,
    ) -> Result<Time, LossReason> {
        let trust = &mut *self.trust.lock();
        let until = (*trust)?;
        let (end, reason) = match self.limit {
            Some(limit) if limit < until => (limit, LossReason::MaxHold),
            _ => (until, LossReason::Expired),
        };
        let verdict = if now < end { Ok(end) } else { Err(reason) };
        *trust = verdict.and_then(|_| to(until));
        verdict
    }

    pub fn usage(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock()
    }
}
