//! The lock kinds and their admission rules.

/// Who may hold a name together. Two different kinds on one name exclude each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LockKind {
    /// One holder. This is Redisson's `RLock`.
    #[default]
    Exclusive,
    /// One holder, first come, first served across processes.
    Fair,
    /// Any number of holders, and no writer. The read side of Redisson's `RReadWriteLock`.
    Read,
    /// One holder, and no reader. The write side of Redisson's `RReadWriteLock`.
    Write,
    /// At most this many holders.
    Semaphore(u32),
}

/// What a request gets from a scope that already holds its key.
pub(crate) enum Nesting {
    Reenter,
    /// A read hold of its own, which may outlive the write hold.
    ReadUnderWrite,
    /// It would wait for its own holder.
    Deadlock,
}

impl LockKind {
    /// How many holders of this kind fit on one name.
    pub(crate) fn seats(self) -> u32 {
        match self {
            Self::Exclusive | Self::Fair | Self::Write => 1,
            Self::Read => u32::MAX,
            Self::Semaphore(permits) => permits,
        }
    }

    /// Whether each holder has a lease apart from the key's.
    pub(crate) fn is_shared(self) -> bool {
        matches!(self, Self::Read | Self::Semaphore(_))
    }

    /// Whether waiters take a place in a queue in the store.
    pub(crate) fn queues_in_store(self) -> bool {
        self != Self::Exclusive
    }

    /// Whether Redisson's waiters, which only race, may be after the same lock.
    pub(crate) fn yields_to_rivals(self) -> bool {
        matches!(self, Self::Exclusive | Self::Read | Self::Write)
    }

    /// Whether there is room for one more of this kind beside `others`.
    pub(crate) fn fits_beside(self, others: impl IntoIterator<Item = Self>) -> bool {
        let mut free = self.seats();
        others.into_iter().all(|other| {
            free -= 1;
            other == self && free > 0
        })
    }

    pub(crate) fn nested_in(self, held: Self) -> Nesting {
        match (held, self) {
            (Self::Write, Self::Read) => Nesting::ReadUnderWrite,
            _ if held == self || !held.is_shared() => Nesting::Reenter,
            _ => Nesting::Deadlock,
        }
    }
}
