//! How the waiters of each kind behave. Who may hold a name together is in [`crate::kind`].

use std::time::Duration;

use crate::LockKind;
use crate::engine::safety::HAND_OVER_WINDOW;
use crate::store::PLACE_TTL;

pub(super) struct Policy {
    pub places: Places,
    pub shares: Shares,
    /// How many more may ask once one has been granted. See [`super::pace`].
    pub credits: u32,
    pub rivals: Rivals,
}

/// Which of a client's waiters take a place in the store's queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Places {
    /// The first, once it has met holders of another kind.
    AmongOtherKinds,
    First,
    Each,
}

/// How a client's waiters share a turn that the store has given to one of them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shares {
    Nothing,
    /// The lock may pass straight to the next.
    HandOver,
    /// Those who are in line already form a party, which passes the store's queue for this long. It
    /// starts with these seats, and gains one for each holder that leaves.
    Party(Duration, u32),
}

/// Who only races for the lock, as Redisson's waiters do, and so must be left [`super::turns`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rivals {
    Nobody,
    /// All who hear of a release, but for this client.
    OtherListeners,
    /// Those whom the store counts for a release: it leaves out all who keep to its queue.
    Counted,
}

impl Policy {
    pub fn of(kind: LockKind) -> Self {
        use Places::{AmongOtherKinds, Each, First};
        use Rivals::{Counted, Nobody, OtherListeners};
        use Shares::{HandOver, Nothing, Party};
        const ALL: u32 = u32::MAX;
        let (places, shares, credits, rivals) = match kind {
            LockKind::Exclusive => (AmongOtherKinds, HandOver, 0, OtherListeners),
            LockKind::Fair => (Each, Nothing, 0, Nobody),
            LockKind::Read => (First, Party(PLACE_TTL, ALL), ALL, Counted),
            LockKind::Write => (First, HandOver, 0, Counted),
            // A permit that is free may be kept for an earlier waiter. Two credits double the number
            // who ask with each round trip.
            LockKind::Semaphore(_) => (First, Party(HAND_OVER_WINDOW, 0), 2, Nobody),
        };
        Self {
            places,
            shares,
            credits,
            rivals,
        }
    }
}
