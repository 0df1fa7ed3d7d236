//! How often a key's waiters ask the store, and what they have learnt from it.
//!
//! Each ask spends a credit. A refusal takes them all away, and each piece of news gives one back.
//! A grant earns what its kind's policy says. With no credit, the first in line asks again after a pause.

use std::time::Duration;

use crate::LockKind;
use crate::store::{Fault, FaultKind, Serial, retry_pause};
use crate::time::Time;

/// Expiry sends no message, and messages get lost.
pub(super) const RECHECK: Duration = Duration::from_secs(1);
/// The pause where no messages can be expected.
pub(super) const POLL: Duration = Duration::from_millis(50);
/// How long a wait with no limit bears an outage.
const OUTAGE_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Pace {
    credits: u32,
    retry_at: Time,
    pub latest: Latest,
}

/// The store's latest word on the key. Its serial lets a waiter tell what happened after it came.
pub(super) enum Latest {
    Answered,
    Refused {
        kind: LockKind,
        sent: Serial,
        at: Time,
        ttl: Duration,
    },
    /// It grants nothing until then.
    Recovering {
        until: Time,
    },
    /// It has failed every request from `since` to `at`.
    Failing {
        since: Time,
        at: Time,
        serial: Serial,
        fault: Fault,
    },
}

impl Pace {
    /// Until the store has refused anyone, all who fit may ask together.
    pub fn new(now: Time) -> Self {
        Self {
            credits: u32::MAX,
            retry_at: now,
            latest: Latest::Answered,
        }
    }

    pub fn next_ask(&self, now: Time) -> Time {
        if self.credits > 0 { now } else { self.retry_at }
    }

    pub fn spend(&mut self, now: Time) {
        self.credits = self.credits.saturating_sub(1);
        self.retry_at = now + RECHECK;
    }

    pub fn earn(&mut self, credits: u32) {
        self.credits = self.credits.saturating_add(credits);
    }

    pub fn pause_until(&mut self, at: Time) {
        (self.credits, self.retry_at) = (0, at);
    }

    pub fn retry_by(&mut self, at: Time) {
        self.retry_at = self.retry_at.min(at);
    }

    pub fn granted(&mut self, credits: u32, now: Time) {
        self.latest = Latest::Answered;
        match credits {
            0 => self.pause_until(now + RECHECK),
            _ => self.earn(credits),
        }
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.latest, Latest::Failing { .. })
    }

    pub fn succeeded(&mut self) {
        if self.is_failing() {
            self.latest = Latest::Answered;
        }
    }

    /// Records the failure of a request, and gives the pause before the next.
    pub fn failed(&mut self, fault: Fault, sent: Time, now: Time, serial: Serial) -> Duration {
        let since = match self.latest {
            // Failures that are far apart are no one outage.
            Latest::Failing { since, at, .. } if sent < at + 2 * RECHECK => since,
            _ => sent,
        };
        self.latest = Latest::Failing {
            since,
            at: now,
            serial,
            fault,
        };
        retry_pause(now - since)
    }

    /// The outage, if a caller who came at `came` has seen enough of it.
    pub fn long_outage(&self, came: Option<Time>) -> Option<&Fault> {
        match &self.latest {
            Latest::Failing {
                since, at, fault, ..
            } if fault.kind == FaultKind::Outage => {
                (*at >= came.map_or(*since, |it| it.max(*since)) + OUTAGE_LIMIT).then_some(fault)
            }
            _ => None,
        }
    }
}
