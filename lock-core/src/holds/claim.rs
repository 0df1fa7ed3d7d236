//! What one waiter may have left in the store.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::{Answer, Outcome, Owner, Pending};

/// Every attempt of a claim has the same owner, so a repeat after a lost reply finds its own hold.
pub(super) struct Claim {
    pub owner: Owner,
    pub ttl: Duration,
    pub attempt: Option<Attempt>,
    /// It may have a place in the store's queue.
    pub queued: bool,
    /// Holds came into doubt while its attempt was in flight.
    pub doubted: bool,
    /// An attempt may have been granted unseen, or may yet be until this instant.
    pub uncertain_until: Option<Instant>,
}

/// An acquire in flight.
pub(super) struct Attempt {
    pub answer: Pending,
    pub sent: Instant,
    pub expires: Instant,
}

impl Claim {
    pub fn new(owner: Owner, ttl: Duration) -> Self {
        Self {
            owner,
            ttl,
            attempt: None,
            queued: false,
            doubted: false,
            uncertain_until: None,
        }
    }

    /// Ends the attempt in flight, and gives the time at which it was sent.
    pub fn conclude(&mut self, answer: &Answer) -> Option<Instant> {
        let attempt = self.attempt.take()?;
        if answer.uncertain {
            self.uncertain_until = Some(attempt.expires);
        }
        if matches!(answer.result, Ok(Outcome::Granted { .. })) {
            self.queued = false;
        }
        Some(attempt.sent)
    }

    pub fn may_hold(&self) -> bool {
        self.attempt.is_some() || self.uncertain_until.is_some()
    }
}
