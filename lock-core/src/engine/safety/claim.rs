//! An owner before it holds the lock, and after.

use std::time::Duration;

use super::Owners;
use crate::engine::terms::Terms;
use crate::engine::timing::Timing;
use crate::store::{Acquire, Action, Answer, Fault, Outcome, Owner, Queueing, Serial};
use crate::time::Time;

/// Only an answer with its serial is taken for its own.
#[derive(Clone, Copy)]
pub(crate) struct Request {
    pub serial: Serial,
    pub sent: Time,
}

impl Request {
    /// After this, the store does not let the request take a lock.
    pub fn expires(self, timing: &Timing) -> Time {
        self.sent + timing.response_timeout
    }
}

/// An owner that may ask for the lock. A repeat after a lost reply finds its own hold.
pub(crate) struct Claim {
    pub(super) owner: Owner,
    /// Of its lease in the store.
    pub(super) length: Duration,
    pub(super) in_flight: Option<Request>,
    /// The gravest that the store's latest grant or check may not have seen.
    pub(super) suspicion: Option<Suspicion>,
    /// A request may have taken the lock unseen, or may yet until then.
    pub(super) unanswered_until: Option<Time>,
}

/// Why the store may no longer have a hold.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Suspicion {
    /// The server may have changed. A hold that it lacks is put back.
    Forgotten,
    /// Someone forced the key open. A hold that it lacks is lost.
    Forced,
}

pub(crate) enum Heard {
    Granted(Grant),
    NotGranted(Result<Outcome, Fault>, Request),
}

/// A claim, with the store's word that it has the key.
pub(crate) struct Grant {
    pub(super) claim: Claim,
    pub(super) token: i64,
    pub(super) asked_at: Time,
}

/// An owner that has no valid lease and can never get one, with what its release must know.
pub(crate) struct Closed {
    owner: Owner,
    pub length: Duration,
    /// An acquire that was in flight.
    pub acquire: Option<Request>,
    pub unanswered_until: Option<Time>,
    /// The last token that hand-overs gave out.
    pub last_token: Option<i64>,
}

impl Claim {
    pub fn new(terms: &Terms, is_alone: bool, owners: &Owners, timing: &Timing) -> Self {
        Self {
            owner: owners.draw(terms.kind, is_alone),
            length: terms.lease.unwrap_or(timing.watchdog_timeout),
            in_flight: None,
            suspicion: None,
            unanswered_until: None,
        }
    }

    pub fn ask(
        &mut self,
        request: Request,
        terms: &Terms,
        queueing: Queueing,
        timing: &Timing,
    ) -> Action {
        (self.in_flight, self.suspicion) = (Some(request), None);
        Action::Acquire(Acquire {
            ttl: self.length.max(terms.min_hold),
            queueing,
            under: terms.under,
            condition: terms.condition.clone(),
            expires: request.expires(timing),
        })
    }

    /// `None` for an answer that is no longer awaited. A grant takes the claim out of its `slot`.
    pub fn answered(
        slot: &mut Option<Self>,
        serial: Serial,
        answer: Answer,
        timing: &Timing,
    ) -> Option<Heard> {
        let claim = slot.as_mut()?;
        let request = claim.in_flight.take_if(|it| it.serial == serial)?;
        if answer.uncertain {
            claim.unanswered_until = Some(request.expires(timing));
        }
        let token;
        (token, claim.length) = match answer.result {
            Ok(Outcome::Granted { token }) => (token, claim.length),
            Ok(Outcome::Resumed { token, ttl }) => (token, ttl),
            other => return Some(Heard::NotGranted(other, request)),
        };
        Some(Heard::Granted(Grant {
            claim: slot.take()?,
            token,
            asked_at: request.sent,
        }))
    }

    pub fn suspect(&mut self, suspicion: Suspicion) {
        self.suspicion = self.suspicion.max(Some(suspicion));
    }

    pub fn close(self, owners: &Owners) -> Closed {
        owners.retire(self.owner);
        Closed {
            owner: self.owner,
            length: self.length,
            acquire: self.in_flight,
            unanswered_until: self.unanswered_until,
            last_token: None,
        }
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    pub fn in_flight(&self) -> Option<Request> {
        self.in_flight
    }

    pub fn may_hold_unseen(&self) -> bool {
        self.unanswered_until.is_some()
    }
}

impl Closed {
    pub fn owner(&self) -> Owner {
        self.owner
    }
}
