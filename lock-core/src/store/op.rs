//! The operations that a store runs, and their answers.
//!
//! An operation may run twice, late or out of order, so each is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use super::{Condition, Parting, Stored};
use crate::key::Key;
use crate::time::Time;
use crate::{LockError, LockInfo, LockKind, WorkInfo};

/// How often a lease may pass between callers of one process. Each hand-over takes the next token,
/// so a store leaves this many free after a grant's.
pub(crate) const MAX_HAND_OVERS: i64 = 48;

/// A place in the store's queue lapses this long after its waiter last asked.
pub(crate) const PLACE_TTL: Duration = Duration::from_secs(4);

/// Numbers a claim on a key. It never acquires that key again once its release was issued.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Owner(pub u64);

#[derive(Clone)]
pub(crate) struct Op {
    pub key: Key,
    pub kind: LockKind,
    pub owner: Owner,
    pub action: Action,
}

impl Op {
    /// An operation on behalf of no holder.
    pub fn unowned(key: Key, action: Action) -> Self {
        key.op(LockKind::Exclusive, Owner::default(), action)
    }
}

impl Key {
    pub fn op(&self, kind: LockKind, owner: Owner, action: Action) -> Op {
        Op {
            key: self.clone(),
            kind,
            owner,
            action,
        }
    }
}

#[derive(Clone)]
pub(crate) enum Action {
    Acquire(Acquire),
    /// Puts back a hold that the store has lost. `Done` only if the store has granted nothing
    /// since, and no conflicting holder is there; otherwise `Absent`.
    Reclaim(Reclaim),
    Renew {
        ttl: Duration,
    },
    /// Makes a fixed lease last at least `ttl` from now. It never shortens one.
    Extend {
        ttl: Duration,
    },
    /// Makes every later grant of the key get a higher token, if the owner still holds it.
    RaiseToken(i64),
    /// Asks whether the owner still holds the lock, and if so makes it last the `ttl` that is left
    /// of its fixed lease. A clock that jumped, or an older copy of the data, may leave it less.
    Verify {
        ttl: Duration,
    },
    SetCount(u32),
    /// `last_token` is the last one that hand-overs gave out, if there were any.
    Release {
        last_token: Option<i64>,
        parting: Option<Arc<Parting>>,
    },
    /// Ends the hold, but leaves the key taken for `ttl`.
    Keep {
        ttl: Duration,
    },
    /// Gives up a place in the store's queue.
    Leave,
    Inspect(Detail),
    /// Removes exactly the holders that an inspection found.
    Evict(Box<Found>),
}

impl Action {
    /// The store refuses it after this.
    pub fn expires(&self) -> Option<Time> {
        match self {
            Self::Acquire(Acquire { expires, .. }) | Self::Reclaim(Reclaim { expires, .. }) => {
                Some(*expires)
            }
            _ => None,
        }
    }

    pub fn condition(&self) -> Option<&Condition> {
        match self {
            Self::Acquire(acquire) => acquire.condition.as_deref(),
            _ => None,
        }
    }

    /// Whether it counts only once a replica has it. A reclaim adds nothing to its holder's trust,
    /// and can't wait for the replicas of a server that has just started.
    pub fn needs_replica(&self) -> bool {
        matches!(
            self,
            Self::Acquire(_) | Self::Renew { .. } | Self::Extend { .. } | Self::RaiseToken(_)
        )
    }
}

#[derive(Clone)]
pub(crate) struct Acquire {
    pub ttl: Duration,
    pub queueing: Queueing,
    /// The writer that is taking this read hold.
    pub under: Option<Owner>,
    pub condition: Option<Arc<Condition>>,
    /// The store refuses it after this, so a release sent later is sure to be the last word.
    pub expires: Time,
}

/// What an acquire has to do with the store's queue. It never decides whether there is room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Queueing {
    /// It takes no place.
    StaysOut,
    /// It takes a place if it is refused.
    Joins,
    /// The same, but it is its client's turn already, so it waits for nobody in the queue.
    Passes,
}

impl Queueing {
    pub fn takes_place(self) -> bool {
        self != Self::StaysOut
    }
}

#[derive(Clone)]
pub(crate) struct Reclaim {
    pub ttl: Duration,
    pub count: u32,
    /// The hold's latest token. Every later grant gets a higher one.
    pub token: i64,
    /// As [`Acquire::expires`].
    pub expires: Time,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Detail {
    Lease,
    Holders,
}

#[derive(Clone)]
pub(crate) struct Found {
    pub info: LockInfo,
    /// The channels on which the holders' clients listen.
    pub channels: Vec<String>,
}

/// What a client says of a key that it holds.
pub(crate) struct Statement {
    pub key: Key,
    /// By `<client id>:<owner number>`.
    pub holds: Vec<(String, WorkInfo)>,
    pub waiters: usize,
    /// Whether it is among the clients that listen for the key's release.
    pub is_listening: bool,
}

pub(crate) enum Outcome {
    Granted {
        token: i64,
    },
    /// Grants a parked lock, which has `ttl` left.
    Resumed {
        token: i64,
        ttl: Duration,
    },
    /// The ticket has ended.
    NotParked,
    Recorded(Arc<Stored>),
    /// Unless a message says so sooner, it is worth trying again after `ttl`.
    Refused {
        ttl: Duration,
    },
    /// Refuses a plain acquire that did not queue: readers, a writer or permits have the name.
    /// Their waiters queue in the store, so only one who queues too is sure of a turn.
    OtherKind {
        ttl: Duration,
    },
    /// The store may have lost locks, and grants nothing while their holders put them back.
    Recovering {
        remaining: Duration,
    },
    Done,
    /// `listeners` counts the clients that heard of it, unless publishing was refused. After a read
    /// or a write, it leaves out those that keep to the store's queue, as this one does.
    Released {
        listeners: Option<u32>,
    },
    /// The lock is free for the first in the queue, which is this other waiter of the same client.
    NotFirst {
        first: Owner,
    },
    /// The owner does not hold the lock, or there is no lock to inspect.
    Absent,
    Found(Box<Found>),
}

pub(crate) struct Answer {
    pub result: Result<Outcome, Fault>,
    /// A copy of the operation may have taken effect unseen, or may yet.
    pub uncertain: bool,
    /// When it had come. A batch's answers share one reading of the clock.
    pub at: Time,
}

#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub kind: FaultKind,
    pub cause: Arc<str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultKind {
    /// It may work later.
    Outage,
    /// The key's cluster slot is migrating; it will work afterwards.
    Migrating,
    /// It won't work until someone changes a setting.
    Config,
    NotALock,
}

impl Fault {
    pub fn new(kind: FaultKind, cause: impl Into<Arc<str>>) -> Self {
        Self {
            kind,
            cause: cause.into(),
        }
    }

    pub fn outage(cause: impl Into<Arc<str>>) -> Self {
        Self::new(FaultKind::Outage, cause)
    }

    pub fn config(cause: impl Into<Arc<str>>) -> Self {
        Self::new(FaultKind::Config, cause)
    }

    pub fn unexpected(reply: impl std::fmt::Display) -> Self {
        Self::outage(format!("Redis sent an unexpected reply: {reply}"))
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FaultKind::Outage | FaultKind::Migrating)
    }

    pub fn to_error(&self, key: Option<&Key>) -> LockError {
        let cause = self.cause.to_string();
        match (self.kind, key.map(Key::to_string)) {
            (FaultKind::Outage | FaultKind::Migrating, key) => {
                LockError::Unavailable { key, cause }
            }
            (FaultKind::NotALock, Some(key)) => LockError::NotALock { key, cause },
            (_, Some(key)) => LockError::config(format!("lock `{key}`: {cause}")),
            (_, None) => LockError::config(cause),
        }
    }
}

/// The pause before the next try, when the store has been failing for this long.
pub(crate) fn retry_pause(failing_for: Duration) -> Duration {
    (failing_for / 4).clamp(Duration::from_millis(50), Duration::from_millis(800))
}
