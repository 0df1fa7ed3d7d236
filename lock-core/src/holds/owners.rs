//! Owner numbers. One never acquires a key again once its release of that key was issued.
//!
//! Claims on different keys may share a number, and a batch whose locks have one owner costs Redis
//! much less. So the first claim in each slot gets the shared number, which is retired as soon as
//! one of the slots that took it is gone.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::store::Owner;

pub(super) struct Owners {
    next: AtomicU64,
    shared: AtomicU64,
}

impl Default for Owners {
    fn default() -> Self {
        Self {
            next: AtomicU64::new(2),
            shared: AtomicU64::new(1),
        }
    }
}

impl Owners {
    pub fn unique(&self) -> Owner {
        Owner(self.next.fetch_add(1, Relaxed))
    }

    /// Call this, and [`retire`](Self::retire), under the lock of the key's slot.
    pub fn shared(&self) -> Owner {
        Owner(self.shared.load(Relaxed))
    }

    pub fn retire(&self, owner: Owner) {
        if self.shared() == owner {
            let _ = self
                .shared
                .compare_exchange(owner.0, self.unique().0, Relaxed, Relaxed);
        }
    }
}
