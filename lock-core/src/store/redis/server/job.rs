//! An operation on its way to Redis.

use crate::store::redis::protocol::Shape;
use crate::store::redis::protocol::layout::Layout;
use crate::store::{Action, Answer, Errand, Fault, Outcome};
use crate::time::Time;

/// Redirects, splits and reloads end well within this, unless the cluster contradicts itself.
const MAX_RESENDS: u8 = 8;

pub(crate) struct Job {
    pub errand: Errand,
    pub shape: Shape,
    pub slot: u16,
    /// It follows an ASK redirect.
    pub asking: bool,
    /// It gets a call to itself.
    pub alone: bool,
    /// See [`Answer::uncertain`].
    pub uncertain: bool,
    /// It was already sent again after a broken connection.
    pub reconnected: bool,
    /// The replicas were too slow for it once, so it gives them longer.
    pub patient: bool,
    resends: u8,
}

impl Job {
    pub fn new(errand: Errand, layout: &Layout) -> Self {
        let op = &errand.op;
        let (shape, slot) = (Shape::of(op, layout), layout.routing_slot(&op.key));
        Self {
            errand,
            shape,
            slot,
            asking: false,
            alone: !shape.takes_batches(),
            uncertain: false,
            reconnected: false,
            patient: false,
            resends: 0,
        }
    }

    pub fn shares_call_with(&self, other: &Self) -> bool {
        !(self.alone || other.alone) && self.order() == other.order()
    }

    /// Sorting by this brings together the jobs that can share a call.
    pub fn order(&self) -> (Shape, u16, bool) {
        let anywhere = self.shape.spans_slots() && !self.asking;
        (
            self.shape,
            if anywhere { 0 } else { self.slot },
            self.asking,
        )
    }

    /// Whether it counts only once a replica has it.
    pub fn needs_replica(&self) -> bool {
        self.errand.op.action.needs_replica()
    }

    pub fn is_acquire(&self) -> bool {
        matches!(self.errand.op.action, Action::Acquire(_))
    }

    /// The job, unless it has been sent too often; then it fails.
    pub fn again(mut self) -> Option<Self> {
        self.resends += 1;
        if self.resends <= MAX_RESENDS {
            return Some(self);
        }
        self.answer(Err(Fault::outage(
            "Redis kept redirecting or refusing the script",
        )));
        None
    }

    /// Fails a job that may have taken effect.
    pub fn abandon(mut self, fault: &Fault) {
        self.uncertain = true;
        self.answer(Err(fault.clone()));
    }

    pub fn answer(mut self, result: Result<Outcome, Fault>) {
        self.answer_at(Time::now(), result);
    }

    /// Answers it where it is, in a batch that came `at` this time.
    pub fn answer_at(&mut self, at: Time, result: Result<Outcome, Fault>) {
        let uncertain = self.uncertain;
        self.errand.answer(Answer {
            result,
            uncertain,
            at,
        });
    }

    /// Takes it out of its batch.
    pub fn take(&mut self) -> Self {
        let errand = self.errand.take();
        Self { errand, ..*self }
    }
}
