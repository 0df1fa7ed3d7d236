//! What a caller asks for, and who is asking.

use std::panic::Location;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::settings::MAX_LEASE;
use crate::store::{Condition, Owner, Parting, Stored};
use crate::task_guards::Task;
use crate::time::Time;
use crate::{Label, LockError, LockKind};

#[derive(Clone)]
pub(crate) struct Terms {
    pub kind: LockKind,
    /// `None` is the watchdog's.
    pub lease: Option<Duration>,
    pub min_hold: Duration,
    pub max_waiters: usize,
    pub max_hold: Option<Duration>,
    /// The caller's work has started, so it may lock during a shutdown's grace.
    pub running: bool,
    pub label: Label,
    pub caller: Caller,
    /// The locks of a set that the caller has so far.
    pub earlier: Option<Weak<dyn EarlierLocks>>,
    /// The writer that is taking this read hold. It passes the queue.
    pub under: Option<Owner>,
    pub condition: Option<Arc<Condition>>,
    /// It means to hold the lock for as long as it can, so a long hold is no news.
    pub indefinite: bool,
}

/// Given back if their caller is evicted while it waits for a later one.
pub(crate) trait EarlierLocks: Send + Sync {
    fn abandon(&self);
}

impl Terms {
    /// Whether another caller's renewed lease of this `kind`, as it stands, would meet these terms.
    pub(super) fn takes_over(&self, kind: LockKind) -> bool {
        self.kind == kind
            && self.lease.is_none()
            && self.min_hold.is_zero()
            && self.condition.is_none()
    }

    /// Whether it only joins a hold that is there already. It then asks once, and out of turn.
    pub(super) fn passes_queue(&self) -> bool {
        self.under.is_some() || matches!(self.condition.as_deref(), Some(Condition::Parked(_)))
    }

    /// Takes back the mark that its acquire makes, if it makes one.
    pub(super) fn unmarking(&self) -> Option<Arc<Parting>> {
        let marks = self.condition.as_ref().is_some_and(|it| it.marks());
        marks.then(|| Arc::new(Parting::Unmark))
    }
}

/// How a request ends without a grant.
#[derive(Clone)]
pub(crate) enum Ungranted {
    Failed(Box<LockError>),
    /// Only for a request with [`Condition::NoRecord`].
    Recorded(Arc<Stored>),
}

impl From<LockError> for Ungranted {
    fn from(error: LockError) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl Ungranted {
    /// For a request that looks for no record.
    pub fn into_error(self) -> LockError {
        match self {
            Self::Failed(error) => *error,
            Self::Recorded(_) => unreachable!("the request did not ask for a record"),
        }
    }
}

/// How long a request waits, over all of its keys.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    pub since: Time,
    pub until: Option<Time>,
}

impl Wait {
    pub fn starting_now(wait: Option<Duration>) -> Self {
        let since = Time::now();
        // `Duration::MAX` and its like mean no limit.
        Self {
            since,
            until: wait
                .filter(|wait| *wait <= MAX_LEASE)
                .map(|wait| since + wait),
        }
    }

    pub fn is_over(&self, now: Time) -> bool {
        self.until.is_some_and(|until| now >= until)
    }

    /// When to suspect that a task waits for its own guard. A zero wait is never stuck.
    pub(super) fn suspicious_at(&self) -> Option<Time> {
        let at = self.since + Duration::from_secs(1);
        Some(self.until.map_or(at, |until| until.min(at))).filter(|at| *at > self.since)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Caller {
    pub site: &'static Location<'static>,
    /// The task that waits, once one does.
    pub task: Option<Task>,
    /// The guard's scope is opened for it, so its own later requests re-enter.
    pub scoped: bool,
}

impl Caller {
    pub fn at(site: &'static Location<'static>) -> Self {
        Self {
            site,
            task: None,
            scoped: false,
        }
    }

    /// Whether `holder` is a bare guard of this very task.
    pub(super) fn is_behind_own(&self, holder: Self) -> bool {
        !holder.scoped && holder.task == self.task
    }
}
