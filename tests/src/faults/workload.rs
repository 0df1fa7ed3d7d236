//! Which locks the workers ask for, and how.

use std::time::Duration;

use fastrand::Rng;
use lock_core::LockKind;
use serde::{Deserialize, Serialize};

use crate::{millis, secs};

/// The watchdog's lease. It is short so that short faults outlast it.
pub(super) const LEASE: Duration = secs(1);
pub(super) const WORKERS: usize = 4;
pub(super) const PERMITS: u32 = 3;

/// A lock kind, as the history records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Kind {
    Exclusive,
    Fair,
    Read,
    Write,
    Semaphore,
}

impl Kind {
    /// How many holders of this kind a name admits at once.
    pub(super) fn capacity(self) -> usize {
        match self {
            Self::Exclusive | Self::Fair | Self::Write => 1,
            Self::Read => usize::MAX,
            Self::Semaphore => PERMITS as usize,
        }
    }

    pub(super) fn is_sole(self) -> bool {
        self.capacity() == 1
    }
}

impl From<Kind> for LockKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Exclusive => Self::Exclusive,
            Kind::Fair => Self::Fair,
            Kind::Read => Self::Read,
            Kind::Write => Self::Write,
            Kind::Semaphore => Self::Semaphore(PERMITS),
        }
    }
}

/// How a lock is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Way {
    /// A guard, whose holder goes on after a loss and so makes stale writes.
    Guard,
    /// `LockRequest::run`.
    Run,
    /// `#[distributed_lock]`.
    Macro,
    /// `LockLayer` on a router.
    Layer,
}

/// A way to break the lock on purpose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Defect {
    /// Now and then a caller removes the holder's key, as a release without an owner check would.
    RemovesOthersKeys,
    /// One guard is never released, and its watchdog goes on renewing it.
    NeverReleases,
}

/// How hard the workers try.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Load {
    /// Few tasks and long rests, so that a debug build on a busy machine keeps up.
    Light,
    /// For a release build.
    Heavy,
}

/// Names that some tasks of every worker compete for.
#[derive(Debug)]
pub(super) struct Station {
    names: &'static [&'static str],
    /// How many of them each call takes.
    at_once: usize,
    kinds: &'static [Kind],
    pace: Pace,
    tasks: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Pace {
    /// Bursts of holds with no rest between them, so that locks are handed over locally.
    Hot,
    /// Short holds with short rests.
    Busy,
    /// Holds that need renewals, so that every fault finds a holder.
    Slow,
}

const ALL_KINDS: &[Kind] = &[
    Kind::Exclusive,
    Kind::Fair,
    Kind::Read,
    Kind::Write,
    Kind::Semaphore,
];
const MOSTLY_READS: &[Kind] = &[Kind::Read, Kind::Read, Kind::Write];

const POOL: &[&str] = &[
    "p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8", "p9", "p10", "p11",
];

#[rustfmt::skip]
pub(super) const STATIONS: &[Station] = &[
    Station { names: &["hot"], at_once: 1, kinds: &[Kind::Exclusive], pace: Pace::Hot, tasks: 6 },
    Station { names: &["plain"], at_once: 1, kinds: &[Kind::Exclusive], pace: Pace::Busy, tasks: 2 },
    Station { names: POOL, at_once: 1, kinds: &[Kind::Exclusive], pace: Pace::Busy, tasks: 3 },
    Station { names: &["fair"], at_once: 1, kinds: &[Kind::Fair], pace: Pace::Busy, tasks: 2 },
    Station { names: &["read-write"], at_once: 1, kinds: MOSTLY_READS, pace: Pace::Busy, tasks: 2 },
    Station { names: &["permits"], at_once: 1, kinds: &[Kind::Semaphore], pace: Pace::Busy, tasks: 2 },
    Station { names: &["mixed"], at_once: 1, kinds: ALL_KINDS, pace: Pace::Busy, tasks: 1 },
    Station { names: &["a", "b", "c"], at_once: 2, kinds: &[Kind::Exclusive], pace: Pace::Busy, tasks: 1 },
    Station { names: &["slow:plain"], at_once: 1, kinds: &[Kind::Exclusive], pace: Pace::Slow, tasks: 2 },
    Station { names: &["slow:fair"], at_once: 1, kinds: &[Kind::Fair], pace: Pace::Slow, tasks: 1 },
    Station { names: &["slow:read-write"], at_once: 1, kinds: MOSTLY_READS, pace: Pace::Slow, tasks: 1 },
    Station { names: &["slow:permits"], at_once: 1, kinds: &[Kind::Semaphore], pace: Pace::Slow, tasks: 2 },
    Station { names: &["slow:a", "slow:b", "slow:c"], at_once: 2, kinds: &[Kind::Exclusive], pace: Pace::Slow, tasks: 1 },
];

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    STATIONS.iter().flat_map(|station| station.names).copied()
}

/// The names of each station at which every worker can expect a turn soon.
pub(super) fn busy_stations() -> impl Iterator<Item = &'static [&'static str]> {
    // Different kinds on one name exclude each other, but are promised no turns.
    let is_busy = |station: &&Station| station.pace != Pace::Slow && station.kinds != ALL_KINDS;
    let busy = STATIONS.iter().filter(is_busy);
    busy.map(|station| station.names)
}

/// One call that takes a lock.
#[derive(Clone, Debug)]
pub(super) struct Attempt {
    /// One name, or two to take at once.
    pub(super) names: Vec<&'static str>,
    pub(super) kind: Kind,
    pub(super) way: Way,
    pub(super) wait: Duration,
    /// Only calls by hand and by layer use it.
    pub(super) lease: Option<Duration>,
    pub(super) hold: Duration,
    pub(super) reenter: bool,
    /// When the caller drops the call, wherever it is.
    pub(super) cancel_after: Duration,
    pub(super) rest: Duration,
}

impl Station {
    /// How many tasks of each worker compete here.
    pub(super) fn tasks(&self, load: Load) -> usize {
        match load {
            Load::Light => self.tasks.div_ceil(3),
            Load::Heavy => self.tasks,
        }
    }

    pub(super) fn attempt(&self, load: Load, rng: &mut Rng) -> Attempt {
        let mut names = rng.choose_multiple(self.names.iter().copied(), self.at_once);
        rng.shuffle(&mut names);
        let (rest, burst) = match load {
            Load::Light => (millis(rng.u64(..400)), 2),
            Load::Heavy => (millis(rng.u64(..30)), 20),
        };
        let (hold, rest, span) = match self.pace {
            Pace::Hot if rng.u8(..burst) > 0 => (Duration::ZERO, Duration::ZERO, millis(20)),
            Pace::Hot => (Duration::ZERO, rest, millis(20)),
            Pace::Busy => (millis(rng.u64(..2)), rest, millis(20)),
            Pace::Slow => (LEASE.mul_f64(1.5 * rng.f64()), rest, LEASE * 2),
        };
        let (wait, cancel_after) = match rng.u8(..20) {
            0 => (Duration::ZERO, Duration::MAX),
            1 => (span.mul_f64(rng.f64()), Duration::MAX),
            2 => (secs(60), span.mul_f64(rng.f64())),
            _ => (secs(60), Duration::MAX),
        };
        Attempt {
            names,
            kind: self.kinds[rng.usize(..self.kinds.len())],
            way: [Way::Guard, Way::Run, Way::Macro, Way::Layer][rng.usize(..4)],
            wait,
            lease: (rng.u8(..8) == 0).then(|| LEASE.mul_f64(0.2 + 0.8 * rng.f64())),
            hold,
            reenter: rng.u8(..10) == 0,
            cancel_after,
            rest,
        }
    }
}
