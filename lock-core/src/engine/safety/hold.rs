//! An owner while it holds the lock: renewing, reclaiming and handing over.

use std::sync::Arc;
use std::time::Duration;

use super::{Claim, Closed, Grant, Lease, Owners, Request, Suspicion};
use crate::LossReason;
use crate::engine::terms::Terms;
use crate::engine::timing::Timing;
use crate::key::Key;
use crate::store::{Action, Answer, MAX_HAND_OVERS, Outcome, Reclaim, Serial};
use crate::time::Time;

/// A lock passes between local callers for this long after it was asked for. Then it goes back
/// through the store, where other processes get their turn.
pub(crate) const HAND_OVER_WINDOW: Duration = Duration::from_millis(100);

pub(crate) struct Hold {
    claim: Claim,
    asked_at: Time,
    first_token: i64,
    lease: Arc<Lease>,
    hand_overs: i64,
    /// The store keeps the owner on the key until then, at least.
    kept_until: Time,
    upkeep: Upkeep,
    /// When the next request of its upkeep is to be sent.
    due: Option<Time>,
}

#[derive(Clone, Copy)]
enum Upkeep {
    /// Renewals or, for a fixed lease, the question whether the store still has it.
    Checking,
    /// The store lacks the hold. Unless it takes it back by `until`, the hold is lost.
    Reclaiming { until: Time },
}

/// The margin covers clock drift and late timers.
fn trusted_until(kept_until: Time, length: Duration) -> Time {
    let length = length.as_nanos() as u64;
    Time::from_nanos(kept_until.nanos() - (length / 10).min(length / 100 + 50_000_000))
}

impl Hold {
    pub fn new(grant: Grant, key: &Key, terms: &Terms, now: Time, timing: &Timing) -> Self {
        let (claim, asked_at) = (grant.claim, grant.asked_at);
        let kept_until = asked_at + claim.length;
        let until = trusted_until(kept_until, claim.length);
        let renewal = || {
            terms
                .lease
                .is_none()
                .then(|| timing.renewal_after(asked_at))
        };
        Self {
            lease: Lease::new(key, claim.owner, grant.token, until, terms, now),
            due: claim.suspicion.map(|_| now).or_else(renewal),
            claim,
            asked_at,
            first_token: grant.token,
            hand_overs: 0,
            kept_until,
            upkeep: Upkeep::Checking,
        }
    }

    pub fn lease(&self) -> &Arc<Lease> {
        &self.lease
    }

    /// Has the store asked whether it still has the hold.
    pub fn suspect(&mut self, suspicion: Suspicion, now: Time) {
        self.claim.suspect(suspicion);
        self.due = Some(now);
    }

    /// When [`keep_up`](Self::keep_up) should be called.
    pub fn due(&self) -> Option<Time> {
        self.due.filter(|_| self.claim.in_flight.is_none())
    }

    /// Whether the request in flight will not be the last word.
    pub fn has_more_to_ask(&self) -> bool {
        self.due.is_some()
    }

    /// What to send as `request`. A lost lease has nothing.
    pub fn keep_up(&mut self, request: Request, timing: &Timing) -> Option<Action> {
        let now = request.sent;
        self.lease.check(now).ok()?;
        (self.claim.in_flight, self.due) = (Some(request), None);
        let ttl = match self.lease.is_fixed {
            true => self.kept_until - now,
            false => self.claim.length,
        };
        // The key must outlast its `min_hold` even if this process dies.
        let usage = self.lease.usage();
        let ttl = ttl.max(self.lease.since + usage.min_hold - now);
        Some(match self.upkeep {
            Upkeep::Checking if self.lease.is_fixed => Action::Verify { ttl },
            Upkeep::Checking => Action::Renew { ttl },
            Upkeep::Reclaiming { .. } => Action::Reclaim(Reclaim {
                ttl,
                count: usage.count,
                token: usage.token,
                expires: request.expires(timing),
            }),
        })
    }

    /// `None` for an answer that is no longer awaited.
    pub fn answered(
        &mut self,
        serial: Serial,
        answer: &Answer,
        now: Time,
        timing: &Timing,
    ) -> Option<()> {
        let request = self.claim.in_flight.take_if(|it| it.serial == serial)?;
        if let (Upkeep::Reclaiming { .. }, true) = (self.upkeep, answer.uncertain) {
            self.claim.unanswered_until = Some(request.expires(timing));
        }
        let due = match (&answer.result, self.upkeep) {
            (Ok(Outcome::Done), upkeep) => {
                // A reclaim does not wait for replicas, so it is no renewal.
                if let (Upkeep::Checking, false) = (upkeep, self.lease.is_fixed) {
                    self.confirm(request.sent, self.claim.length, now);
                }
                // One that arose after the send has made another check due.
                self.claim.suspicion.take_if(|_| self.due.is_none());
                self.upkeep = Upkeep::Checking;
                let renewed_at = self.kept_until - self.claim.length;
                (!self.lease.is_fixed).then(|| timing.renewal_after(renewed_at))
            }
            (Ok(_), Upkeep::Checking) if self.claim.suspicion != Some(Suspicion::Forced) => {
                let until = now + timing.response_timeout;
                self.upkeep = Upkeep::Reclaiming { until };
                Some(now)
            }
            (Err(_), Upkeep::Checking) => Some(now + timing.renewal_retry()),
            (Err(_), Upkeep::Reclaiming { until }) if now < until => {
                Some(now + timing.renewal_retry())
            }
            _ => {
                let _ = self.lease.end(LossReason::Removed, now);
                None
            }
        };
        self.due = self.due.into_iter().chain(due).min();
        Some(())
    }

    /// The store has set the lease to at least `length`, on a request that was sent at `sent`.
    pub fn confirm(&mut self, sent: Time, length: Duration, now: Time) {
        if sent + length > self.kept_until {
            (self.claim.length, self.kept_until) = (length, sent + length);
            self.lease
                .extend(trusted_until(self.kept_until, length), now);
        }
    }

    /// Ends the lease and makes one on the next caller's `terms`, if the lock may change hands.
    pub fn hand_over(&mut self, terms: &Terms, now: Time) -> Option<&Arc<Lease>> {
        let (old, claim) = (&self.lease, &self.claim);
        let may = terms.takes_over(old.kind)
            && !old.is_fixed
            && old.usage().is_plain()
            && claim.in_flight.is_none()
            && claim.suspicion.is_none()
            && matches!(self.upkeep, Upkeep::Checking)
            && self.hand_overs < MAX_HAND_OVERS
            && now < self.asked_at + HAND_OVER_WINDOW;
        if !may || old.end(LossReason::Released, now).is_err() {
            return None;
        }
        self.hand_overs += 1;
        let token = self.first_token + self.hand_overs;
        let until = trusted_until(self.kept_until, claim.length);
        self.lease = Lease::new(&old.key, claim.owner, token, until, terms, now);
        Some(&self.lease)
    }

    /// Ends the lease, and gives what a check of it would have given just before.
    pub fn close(
        mut self,
        owners: &Owners,
        now: Time,
        timing: &Timing,
    ) -> (Closed, Result<Time, LossReason>) {
        let verdict = self.lease.end(LossReason::Released, now);
        if let (Some(request), Upkeep::Reclaiming { .. }) =
            (self.claim.in_flight.take(), self.upkeep)
        {
            self.claim.unanswered_until = Some(request.expires(timing));
        }
        let mut closed = self.claim.close(owners);
        closed.last_token = (self.hand_overs > 0).then(|| self.lease.usage().token);
        (closed, verdict)
    }
}
