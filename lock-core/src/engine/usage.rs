//! What a holder has done with its lock, as far as a renewal, a reclaim or the release must know,
//! and what it waits to hear. None of it decides trust.

use std::sync::Arc;
use std::time::Duration;

use super::terms::Terms;
use crate::LossReason;
use crate::store::Parting;

pub(crate) struct Usage {
    /// The highest token that the holder may have used.
    pub token: i64,
    pub count: u32,
    pub min_hold: Duration,
    /// The holder did more with the key than hold it.
    pub altered: bool,
    /// What the release is to do besides.
    pub parting: Option<Arc<Parting>>,
    /// The holder waits for the store to be asked whether it has the hold.
    pub(super) is_being_checked: bool,
    /// Whether the lock was still held, once an awaited release has ended.
    pub(super) released: Option<Result<(), LossReason>>,
}

impl Usage {
    pub(super) fn new(token: i64, terms: &Terms) -> Self {
        Self {
            token,
            count: 1,
            min_hold: terms.min_hold,
            altered: terms.condition.is_some(),
            parting: terms.unmarking(),
            is_being_checked: false,
            released: None,
        }
    }

    /// Whether the next caller could take the key over as it is.
    pub(super) fn is_plain(&self) -> bool {
        self.min_hold.is_zero() && !self.altered
    }

    pub(super) fn reenter(&mut self, count: u32) {
        (self.count, self.altered) = (count, true);
    }

    pub(super) fn keep_for(&mut self, min_hold: Duration) {
        self.min_hold = self.min_hold.max(min_hold);
    }

    pub(super) fn raise_token(&mut self, token: i64) {
        (self.token, self.altered) = (token.max(self.token), true);
    }

    /// The lease never guarded any work, so its `min_hold` does not apply.
    pub(super) fn mark_unused(&mut self) {
        (self.min_hold, self.count) = (Duration::ZERO, 0);
    }
}
