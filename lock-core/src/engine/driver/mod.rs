//! Runs the queues: gives them events and the time, and carries out their effects.
//!
//! Every change goes through [`Engine::with_queue`]. It locks one shard of the [`table`], lets the
//! key's queue take a step, unlocks, and only then sends, wakes and logs.

mod acquire;
mod amend;
mod exit;
mod nest;
mod partial;
mod pin;
mod reports;
mod shutdown;
mod statement;
mod table;

use std::cell::Cell;
use std::cmp::Reverse;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use self::exit::Unflushed;
pub(crate) use self::partial::Partial;
pub(crate) use self::pin::{Level, Pinned, Pins, end_pins};
use self::reports::Throttles;
use self::table::Table;
use super::queue::{Context, Effect, Effects, Event, Queue, Route};
use super::safety::{Lease, Owners, Suspicion};
use super::timing::Timing;
use crate::background::Background;
use crate::clock::{Clock, Timers};
use crate::key::Key;
use crate::lifecycle::Lifecycle;
use crate::settings::{MAX_LEASE, Settings};
use crate::store::{Answer, Claimant, Errand, Hint, HintSink, Op, Owner, Receipt, Store};
use crate::time::Time;
use crate::{ClientStats, HeldLock, LossReason};
use parking_lot::Mutex;

thread_local! {
    /// Counts the answers taken in on this thread, so that a caller sees one that came at once.
    static ANSWERS: Cell<u64> = const { Cell::new(0) };
}

/// Aligned, so that its busy reference count does not share a cache line with what all threads read.
#[repr(align(64))]
pub(crate) struct Engine {
    pub id: String,
    pub settings: Settings,
    pub store: Store,
    pub background: Background,
    pub clock: Arc<Clock>,
    pub lifecycle: Lifecycle,
    timing: Timing,
    owners: Owners,
    table: Table,
    pending: Mutex<Pending>,
    log: Throttles,
}

/// The releases that nobody awaits. They keep the engine alive, and the end of `main` waits for them.
#[derive(Default)]
struct Pending {
    /// Threads carry out their effects in any order, so this can dip below 0.
    count: isize,
    keep_alive: Option<(Arc<Engine>, Option<Unflushed>)>,
}

/// What an engine is built on.
pub(crate) struct Parts {
    pub id: String,
    pub settings: Settings,
    pub store: Store,
    pub background: Background,
    pub clock: Arc<Clock>,
    /// Decides the jitter.
    pub seed: u64,
}

impl Engine {
    /// `parts` is given the place for its store's hints.
    pub fn new<E>(parts: impl FnOnce(HintSink) -> Result<Parts, E>) -> Result<Arc<Self>, E> {
        let this = Arc::new(std::sync::OnceLock::<Weak<Self>>::new());
        let engine = Arc::clone(&this);
        let parts = parts(Arc::new(move |hint| {
            (engine.get().and_then(Weak::upgrade)).inspect(|engine| engine.hear(hint));
        }))?;
        let engine = Arc::new(Self {
            timing: Timing {
                watchdog_timeout: parts.settings.watchdog_timeout,
                response_timeout: parts.settings.response_timeout,
                warn_after: parts.settings.warn_after.min(MAX_LEASE),
                epoch: parts.clock.now(),
            },
            id: parts.id,
            settings: parts.settings,
            store: parts.store,
            background: parts.background,
            clock: parts.clock,
            lifecycle: Lifecycle::default(),
            owners: Owners::default(),
            table: Table::new(parts.seed),
            pending: Mutex::default(),
            log: Throttles::default(),
        });
        let weak = this.get_or_init(|| Arc::downgrade(&engine));
        engine.clock.attach(Weak::<Self>::clone(weak));
        exit::flush_releases_when_main_returns();
        Ok(engine)
    }

    fn with_queue<T>(
        self: &Arc<Self>,
        key: &Key,
        act: impl FnOnce(&mut Queue, &mut Context<'_>) -> T,
    ) -> T {
        self.with_queue_at(self.clock.now(), key, act)
    }

    /// `now` may be a little old, as it would be for a thread that is paused on its way here.
    fn with_queue_at<T>(
        self: &Arc<Self>,
        now: Time,
        key: &Key,
        act: impl FnOnce(&mut Queue, &mut Context<'_>) -> T,
    ) -> T {
        let mut effects = Effects::new();
        let mut shard = self.table.shard_of(key).lock();
        let result = shard.with_queue(key, self.moment(now), &mut effects, act);
        let next = shard.next_deadline();
        drop(shard);
        self.carry_out(&mut effects, next);
        result
    }

    fn step(self: &Arc<Self>, key: &Key, event: Event) {
        self.step_at(self.clock.now(), key, event);
    }

    fn step_at(self: &Arc<Self>, now: Time, key: &Key, event: Event) {
        self.with_queue_at(now, key, |queue, cx| queue.step(event, cx));
    }

    fn step_all(self: &Arc<Self>, event: impl Fn() -> Event) {
        for shard in self.table.shards() {
            let keys = shard.lock().keys();
            keys.iter().for_each(|key| self.step(key, event()));
        }
    }

    fn moment(&self, now: Time) -> table::Moment<'_> {
        table::Moment {
            now,
            timing: &self.timing,
            owners: &self.owners,
            shutting_down: self.lifecycle.is_shutting_down(),
        }
    }

    fn carry_out(self: &Arc<Self>, effects: &mut Effects, next_deadline: Option<Time>) {
        if let Some(at) = next_deadline {
            self.clock.set_alarm(at);
        }
        // Last, since a subscriber may be slow.
        let mut reports = Vec::new();
        for effect in effects.drain(..) {
            match effect {
                Effect::Send(op, receipt, route) => self.send(op, receipt, route),
                Effect::Wake(waker) => waker.wake(),
                Effect::Discard(waker) => drop(waker),
                Effect::Changed(lease) => lease.changed.notify_waiters(),
                Effect::Released(lease, verdict) => {
                    lease.usage().released = Some(verdict);
                    lease.changed.notify_waiters();
                }
                Effect::Subscribe(key, mut subscription) => {
                    let live = self.store.listen(&mut subscription, &key);
                    self.step(&key, Event::Subscribed(subscription, live));
                }
                Effect::Unsubscribe(subscription) => drop(subscription),
                Effect::GiveBack(set) => set.upgrade().iter().for_each(|set| set.abandon()),
                Effect::Pending(change) => self.count_pending(change),
                Effect::Report(report) => reports.push(report),
            }
        }
        for report in reports {
            // A recorder that panics must not end the task that renews leases.
            let _ = catch_unwind(AssertUnwindSafe(|| self.report(report)));
        }
    }

    fn send(self: &Arc<Self>, op: Op, receipt: Receipt, route: Route) {
        let errand = Errand::of_claimant(op, Arc::<Self>::clone(self), receipt);
        match route {
            Route::Caller => self.store.send(errand),
            Route::Background => self.background.enter(|| self.store.send(errand)),
        }
    }

    fn count_pending(self: &Arc<Self>, change: isize) {
        exit::flush_releases_when_main_returns();
        let mut pending = self.pending.lock();
        pending.count += change;
        if pending.count <= 0 {
            pending.keep_alive = None;
        } else if pending.keep_alive.is_none() {
            let unflushed = self.background.outlives_callers().then(Unflushed::new);
            pending.keep_alive = Some((Arc::clone(self), unflushed));
        }
    }

    fn hear(self: &Arc<Self>, hint: Hint) {
        match hint {
            Hint::Released(key) => self.step(&key, Event::Released),
            Hint::Listening(key) => self.step(&key, Event::Missed),
            Hint::Forced(key) => self.step(&key, Event::Suspected(Suspicion::Forced)),
            Hint::Asked(question) => self.store.answer(&question, |key| self.statement(key)),
            Hint::Reconnected => self.step_all(|| Event::Suspected(Suspicion::Forgotten)),
        }
    }

    /// Tells this client's holders of `key` that the store no longer has them, if `removed` says so
    /// of their owner number, and lets its waiters try.
    pub fn note_removal(self: &Arc<Self>, key: &Key, removed: impl Fn(u64) -> bool) {
        self.with_queue(key, |queue, cx| {
            for lease in queue.leases().filter(|lease| removed(lease.owner.0)) {
                let _ = lease.end(LossReason::Removed, cx.now);
            }
            queue.step(Event::Review, cx);
            queue.step(Event::Missed, cx);
        });
    }

    /// Oldest first.
    pub fn held(&self) -> Vec<HeldLock> {
        let (now, mut held) = (self.clock.now(), Vec::new());
        self.table.for_each(|queue| {
            held.extend(queue.leases().map(|it| describe(it, queue.waiters(), now)));
        });
        held.sort_by_key(|hold| Reverse(hold.age));
        held
    }

    /// This client's holds on `key`.
    pub fn held_on(self: &Arc<Self>, key: &Key) -> Vec<(Owner, HeldLock)> {
        self.with_queue(key, |queue, cx| {
            let hold = |it: &Arc<Lease>| (it.owner, describe(it, queue.waiters(), cx.now));
            queue.leases().map(hold).collect()
        })
    }

    pub fn stats(&self) -> ClientStats {
        let mut stats = ClientStats::default();
        self.table.for_each(|queue| {
            stats.keys += 1;
            stats.holds += queue.holders();
            stats.waiters += queue.waiters();
            stats.pending_releases += queue.pending_releases();
            stats.subscriptions += usize::from(queue.is_subscribed());
        });
        stats
    }
}

fn describe(lease: &Lease, waiters: usize, now: Time) -> HeldLock {
    HeldLock {
        key: lease.key.to_string(),
        kind: lease.kind,
        age: now - lease.since,
        call_site: lease.caller.site,
        waiters,
        lost: lease.check(now).is_err(),
    }
}

impl Claimant for Engine {
    fn answered(self: Arc<Self>, op: &Op, receipt: Receipt, answer: Answer) {
        ANSWERS.set(ANSWERS.get() + 1);
        self.step_at(
            answer.at,
            &op.key,
            Event::Answered(op.owner, receipt, answer),
        );
    }
}

impl Timers for Engine {
    fn run_due(self: Arc<Self>, now: Time) {
        let (mut effects, mut next) = (Effects::new(), None);
        for shard in self.table.shards() {
            let mut shard = shard.lock();
            shard.run_due(self.moment(now), &mut effects);
            next = next.into_iter().chain(shard.next_deadline()).min();
        }
        self.carry_out(&mut effects, next);
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.clock.detach_dropped();
    }
}
