//! The time, and the one alarm that runs a client's deadlines.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::runtime;
use tokio::sync::Notify;
use tokio::time::sleep_until;

use crate::background::any_runtime;
use crate::time::Time;

const UNSET: u64 = u64::MAX;

thread_local! {
    /// The clock that this thread is catching up, and how far it has got.
    static REPLAYING: Cell<Option<(*const Clock, Time)>> = const { Cell::new(None) };
}

pub(crate) trait Timers: Send + Sync {
    /// Runs some of the deadlines that are due by `now`, and sets the alarm for the rest.
    fn run_due(self: Arc<Self>, now: Time);
}

pub(crate) struct Clock {
    /// A [`Time`]'s nanoseconds.
    alarm: AtomicU64,
    changed: Notify,
    timers: Mutex<Vec<Weak<dyn Timers>>>,
    runner: Runner,
}

enum Runner {
    /// Whoever made the clock spawns [`Clock::run`].
    Dedicated,
    /// It runs on each of these runtimes, whose clocks a test may pause. Such a clock jumps, and a
    /// runtime may stop. Neither is to cost a lease, so reading the time first runs each missed
    /// deadline, as if on time.
    Callers(Mutex<Vec<runtime::Id>>),
}

impl Clock {
    pub fn dedicated() -> Arc<Self> {
        Self::new(Runner::Dedicated)
    }

    pub fn on_callers_runtimes() -> Arc<Self> {
        Self::new(Runner::Callers(Mutex::default()))
    }

    fn new(runner: Runner) -> Arc<Self> {
        Arc::new(Self {
            alarm: AtomicU64::new(UNSET),
            changed: Notify::new(),
            timers: Mutex::default(),
            runner,
        })
    }

    pub fn attach(&self, timers: Weak<dyn Timers>) {
        self.timers.lock().push(timers);
    }

    /// Lets [`run`](Self::run) end if nothing is attached any more.
    pub fn detach_dropped(&self) {
        self.timers.lock().retain(|it| it.strong_count() > 0);
        self.changed.notify_waiters();
    }

    /// Call this with no lock held.
    pub fn now(&self) -> Time {
        let now = Time::now();
        if let Runner::Dedicated = self.runner {
            return now;
        }
        let outer = REPLAYING.get();
        if let Some((_, then)) = outer.filter(|(clock, _)| std::ptr::eq(*clock, self)) {
            return then;
        }
        while let Some(then) = self.take_alarm(now) {
            REPLAYING.set(Some((self, then)));
            self.run_timers(then);
            REPLAYING.set(outer);
        }
        now
    }

    /// Has the timers run at `at`, or sooner.
    pub fn set_alarm(self: &Arc<Self>, at: Time) {
        let at = at.nanos();
        if at < self.alarm.load(SeqCst) && at < self.alarm.fetch_min(at, SeqCst) {
            self.changed.notify_waiters();
        }
        if let Runner::Callers(runtimes) = &self.runner {
            let runtime = any_runtime();
            let mut runtimes = runtimes.lock();
            if !runtimes.contains(&runtime.id()) {
                runtimes.push(runtime.id());
                drop(runtimes);
                let running = RunningOn(Arc::clone(self), runtime.id());
                runtime.spawn(async move {
                    Arc::clone(&running.0).run().await;
                    drop(running);
                });
            }
        }
    }

    /// Ends once nothing is attached.
    pub async fn run(self: Arc<Self>) {
        loop {
            let changed = self.changed.notified();
            if self.timers.lock().is_empty() {
                return;
            }
            let now = self.now();
            if self.take_alarm(now).is_some() {
                self.run_timers(now);
                // Lets the requests that they made go out.
                tokio::task::yield_now().await;
                continue;
            }
            match self.alarm.load(SeqCst) {
                UNSET => changed.await,
                alarm => tokio::select! {
                    biased;
                    () = changed => {}
                    () = sleep_until(Time::from_nanos(alarm).into()) => {}
                },
            }
        }
    }

    fn take_alarm(&self, now: Time) -> Option<Time> {
        let now = now.nanos();
        let unset_if_due = |alarm| (alarm <= now).then_some(UNSET);
        let alarm = self.alarm.fetch_update(SeqCst, SeqCst, unset_if_due).ok()?;
        Some(Time::from_nanos(alarm))
    }

    fn run_timers(&self, now: Time) {
        let timers: SmallVec<[_; 2]> = self
            .timers
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        timers.into_iter().for_each(|timers| timers.run_due(now));
    }
}

struct RunningOn(Arc<Clock>, runtime::Id);

impl Drop for RunningOn {
    fn drop(&mut self) {
        if let Runner::Callers(runtimes) = &self.0.runner {
            runtimes.lock().retain(|id| *id != self.1);
        }
    }
}
