//! What goes into a queue, and what comes out.

use std::sync::{Arc, Weak};
use std::task::Waker;
use std::time::Duration;

use super::deadlines::{Alarm, Deadline, Deadlines, Timer};
use crate::LossReason;
use crate::engine::safety::{Lease, Owners, Request, Suspicion};
use crate::engine::terms::{Caller, EarlierLocks};
use crate::engine::timing::Timing;
use crate::key::Key;
use crate::signals::Renewal;
use crate::store::{Answer, Fault, Op, Owner, Receipt, Serial, Subscription};
use crate::time::Time;
use smallvec::SmallVec;

/// All that can happen to a queue, but for the poll of a waiter.
pub(crate) enum Event {
    /// The waiter's future was dropped.
    Cancelled(Serial),
    /// The lease's last level has ended.
    Unlocked(Arc<Lease>, Route),
    /// Nobody waits for this lease's release any more.
    Unawaited(Arc<Lease>),
    /// A holder wants the store asked whether it still has the hold.
    Verify(Arc<Lease>),
    /// The store has extended a fixed lease to this length, on a request that was sent then.
    Extended(Owner, Time, Duration),
    Answered(Owner, Receipt, Answer),
    Timeout(Timer),
    /// The result of [`Effect::Subscribe`], and whether messages can be expected.
    Subscribed(Box<Subscription>, bool),
    /// Someone has released the key.
    Released,
    /// A release may have gone unheard.
    Missed,
    /// The store may have lost holds.
    Suspected(Suspicion),
    /// Some leases were ended from outside, or the client is shutting down.
    Review,
}

/// What the driver must do, once it has unlocked the table.
pub(crate) enum Effect {
    Send(Op, Receipt, Route),
    Wake(Waker),
    /// Dropping a waker runs foreign code too.
    Discard(Waker),
    /// Wakes those who watch this lease.
    Changed(Arc<Lease>),
    /// Tells a holder who awaits its release whether it held the lock to the end.
    Released(Arc<Lease>, Result<(), LossReason>),
    /// Makes or renews the subscription, and brings it back as [`Event::Subscribed`].
    Subscribe(Key, Box<Subscription>),
    Unsubscribe(Box<Subscription>),
    /// Releases the earlier locks of an evicted waiter's set.
    GiveBack(Weak<dyn EarlierLocks>),
    /// The number of releases that nobody awaits has changed by this much.
    Pending(isize),
    Report(Report),
}

/// Which runtime carries a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// That of the caller, who waits for the answer.
    Caller,
    Background,
}

/// Something for the log or the metrics.
pub(crate) enum Report {
    Lost(Arc<Lease>, LossReason),
    Checked(Arc<Lease>, Renewal, Option<Fault>),
    LongHold(Arc<Lease>),
    BehindOwnGuard {
        key: Key,
        holder: Caller,
        waiter: Caller,
    },
    ReleaseFailed(Key, Fault),
}

pub(crate) type Effects = SmallVec<[Effect; 4]>;

/// All that a step may read or write outside its queue.
pub(crate) struct Context<'a> {
    pub now: Time,
    pub timing: &'a Timing,
    /// During a shutdown, nothing is handed over.
    pub shutting_down: bool,
    pub owners: &'a Owners,
    pub last_serial: &'a mut Serial,
    pub random: &'a mut fastrand::Rng,
    pub deadlines: &'a mut Deadlines,
    pub effects: &'a mut Effects,
}

impl Context<'_> {
    pub(super) fn next_serial(&mut self) -> Serial {
        self.last_serial.0 += 1;
        *self.last_serial
    }

    pub(super) fn request(&mut self) -> Request {
        Request {
            serial: self.next_serial(),
            sent: self.now,
        }
    }

    /// For any request but a waiter's.
    pub(super) fn send(&mut self, op: Op, request: Request, route: Route) {
        let receipt = Receipt {
            request: request.serial,
            waiter: Serial::default(),
        };
        self.effects.push(Effect::Send(op, receipt, route));
    }

    /// Has `timer` go off at `at`, or sooner: an earlier setting stays, which spares most updates.
    pub(super) fn set_alarm(&mut self, alarm: &mut Alarm, timer: Timer, key: &Key, at: Time) {
        if alarm.is_none_or(|earlier| at < earlier) {
            *alarm = Some(at);
            let key_hash = key.hash_code();
            self.deadlines.push(Deadline {
                at,
                key_hash,
                timer,
            });
        }
    }

    pub(super) fn report(&mut self, report: Report) {
        self.effects.push(Effect::Report(report));
    }

    /// About `pause` from now, so that clients don't ask in step.
    pub(super) fn after_about(&mut self, pause: Duration) -> Time {
        self.now + pause.mul_f64(0.75 + self.random.f64() / 2.0)
    }
}
