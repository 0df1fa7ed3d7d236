//! The watchdog: renews leases in batches, and clears away waiters that nobody polls.
//!
//! It sweeps the table on a tick, so that a busy client never has to tell it anything. It runs only
//! while the table has entries.

use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Notify;
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep, timeout};

use super::Engine;
use super::lease::Lease;
use super::slot::{Slot, Ticket, Waiter};
use super::table::SHARDS;
use crate::LockKind;
use crate::store::Op;

/// The longest tick, and the time between two roll calls of the waiters.
const ROLL_CALL: Duration = Duration::from_millis(200);
/// For a waiter with more to lose: the earlier locks of its set, or a place in the store's fair
/// queue, which lasts this long.
const MORE_ROLL_CALLS: u32 = 20;

/// A sweep waits for renewals beyond this many, which bounds their memory. It stops waiting when
/// answers stall, so that a dead server does not hold up the renewals on others.
const RENEWALS_IN_FLIGHT: usize = 2048;
const STALL: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Watchdog {
    running: AtomicBool,
    /// It is sleeping past its tick, since the table had only leases that are not yet due.
    dozing: AtomicBool,
    roused: Notify,
    hurried: Notify,
}

impl Watchdog {
    /// Sweeps the whole table now.
    pub fn hurry(&self) {
        self.hurried.notify_one();
    }
}

/// Lets the watchdog start again, even if its runtime ends under it.
struct Running(Arc<Engine>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.watchdog.running.store(false, SeqCst);
    }
}

impl Engine {
    /// Call this after adding to the table.
    pub(super) fn start_watchdog(self: &Arc<Self>) {
        let Watchdog {
            running,
            dozing,
            roused,
            ..
        } = &self.watchdog;
        if dozing.load(SeqCst) && dozing.swap(false, SeqCst) {
            roused.notify_one();
        }
        if running.load(SeqCst) || running.swap(true, SeqCst) {
            return;
        }
        let running = Running(Arc::clone(self));
        self.background.handle().spawn(async move {
            let engine = Arc::clone(&running.0);
            engine.watch().await;
            drop(running);
            // Someone may have come after the last sweep and found the watchdog still running.
            if engine.table.any(|_| true) {
                engine.start_watchdog();
            }
        });
    }

    async fn watch(self: &Arc<Self>) {
        let tick = (self.settings.renewal_interval() / 4).min(ROLL_CALL);
        let mut renewals = FuturesUnordered::new();
        let mut next_roll_call = Instant::now();
        let mut next_tick = pin!(sleep(tick));
        loop {
            let hurried = loop {
                tokio::select! {
                    Some(()) = renewals.next() => {}
                    () = &mut next_tick => break false,
                    () = self.watchdog.roused.notified() => {
                        let soon = next_tick.deadline().min(Instant::now() + tick);
                        next_tick.as_mut().reset(soon);
                    }
                    () = self.watchdog.hurried.notified() => break true,
                }
            };
            let roll_call = Instant::now() >= next_roll_call;
            if roll_call {
                next_roll_call = Instant::now() + ROLL_CALL;
            }
            // Set first, so that a caller who comes after the sweep has passed is sure to see it.
            self.watchdog.dozing.store(true, SeqCst);
            let mut quiet_until = None;
            for shard in 0..SHARDS {
                let now = Instant::now();
                let (due, next) = self.sweep(shard, now, hurried, roll_call);
                quiet_until = quiet_until.into_iter().chain(next).min();
                if due.is_empty() {
                    continue;
                }
                renewals.extend(
                    due.into_iter()
                        .map(|(lease, op)| self.renew(lease, op, now)),
                );
                while renewals.len() > RENEWALS_IN_FLIGHT
                    && timeout(STALL, renewals.next()).await.is_ok()
                {}
            }
            let soon = Instant::now() + tick;
            let doze_until = quiet_until.filter(|until| *until > soon);
            next_tick.as_mut().reset(doze_until.unwrap_or(soon));
            if doze_until.is_none() {
                self.watchdog.dozing.store(false, SeqCst);
            }
            if renewals.is_empty() && !self.table.any(|_| true) {
                return;
            }
        }
    }

    fn renew(
        self: &Arc<Self>,
        lease: Arc<Lease>,
        op: Op,
        sent: Instant,
    ) -> impl Future<Output = ()> {
        // Once the task's budget is spent, every answer that is ready would be polled in vain.
        let answer = unconstrained(self.store.submit(op));
        async move {
            if !lease.tended(self, answer.await, sent) {
                if lease.check(self, Instant::now()).is_err() {
                    self.table.with_existing(&lease.key, Slot::nudge);
                }
                self.table.stir(&lease.key);
                self.start_watchdog();
            }
        }
    }

    /// Gives the renewals that are due, and the time at which the shard next needs a sweep.
    fn sweep(
        self: &Arc<Self>,
        shard: usize,
        now: Instant,
        regardless: bool,
        roll_call: bool,
    ) -> (Vec<(Arc<Lease>, Op)>, Option<Instant>) {
        // Renewing a little early gathers renewals into batches, and spares sweeps.
        let horizon = now + self.settings.renewal_interval() / 4;
        let (mut renewals, mut dismissed, mut sets) = (Vec::new(), Vec::new(), Vec::new());
        let quiet_until = self.table.sweep(shard, now, regardless, |slot| {
            self.clear_out(slot, now);
            if roll_call {
                for ticket in call_roll(slot) {
                    sets.extend(slot.waiters[&ticket].earlier.clone());
                    dismissed.push(self.dismiss_from(slot, ticket));
                }
            }
            let (mut due, mut leases) = (None, 0);
            for lease in slot.leases() {
                let (op, next) = lease.tend(self, now, horizon);
                renewals.extend(op.map(|op| (Arc::clone(lease), op)));
                due = Some(due.map_or(next, |due| next.min(due)));
                leases += 1;
            }
            let only_leases = slot.waiters.is_empty() && leases == slot.occupants.len();
            due.filter(|_| only_leases).unwrap_or(now)
        });
        drop(dismissed);
        for set in sets.iter().filter_map(Weak::upgrade) {
            set.give_back();
        }
        (renewals, quiet_until)
    }

    /// Frees the seats of lost leases, though their guards live on. A shutdown keeps them to report.
    fn clear_out(&self, slot: &mut Slot, now: Instant) {
        slot.stop_lingering_by(now);
        let before = slot.occupants.len();
        if !self.is_shutting_down() {
            slot.occupants
                .retain(|occupant| occupant.present_until(self, now).is_some());
        }
        if slot.occupants.len() < before {
            slot.nudge();
        }
    }
}

/// Wakes the waiters that others depend on, and gives those that stayed unpolled after earlier
/// calls. One that is polled again takes its old place.
fn call_roll(slot: &mut Slot) -> Vec<Ticket> {
    let mut absent = Vec::new();
    // Where the first is neglected, those behind it may be too.
    let everyone = slot
        .waiters
        .first_key_value()
        .is_some_and(|(_, first)| first.unanswered > 0);
    let reach = if std::mem::take(&mut slot.astir) || everyone {
        usize::MAX
    } else {
        1
    };
    for (place, (ticket, waiter)) in slot.waiters.iter_mut().take(reach).enumerate() {
        if everyone || place == 0 || waiter.may_own_a_lock() || waiter.unanswered > 0 {
            if waiter.unanswered >= patience_with(waiter) {
                absent.push(*ticket);
            }
            slot.astir |= place > 0;
            waiter.unanswered += 1;
            waiter.waker.wake_by_ref();
        }
    }
    absent
}

/// Doubles each time, so that a caller on a very slow runtime still gets its lock in the end.
fn patience_with(waiter: &Waiter) -> u32 {
    let calls = 2 << waiter.evictions.min(6);
    let queued = waiter.kind == LockKind::Fair && !waiter.is_asking();
    match queued || waiter.earlier.is_some() {
        true => calls.max(MORE_ROLL_CALLS),
        false => calls,
    }
}
