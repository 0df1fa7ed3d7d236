//! Re-entry. A holder is the first level of its lease, and each re-entry is a level under another.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::Lease;
use crate::LossReason;
use crate::time::Time;

/// `T` is what the driver keeps with each level.
pub(crate) struct Level<T> {
    pub lease: Arc<Lease>,
    /// The hold count.
    pub depth: u32,
    /// For a re-entry: the level whose lease it shares, and of which it has a pin.
    pub above: Option<Arc<Self>>,
    pub driver: T,
    /// Its guard, its re-entry and its detached work. At 0 it has ended for good.
    pins: AtomicUsize,
}

impl<T> Level<T> {
    /// The first level of `lease`, with one pin.
    pub fn first(lease: Arc<Lease>, driver: T) -> Self {
        Self {
            lease,
            depth: 1,
            above: None,
            driver,
            pins: AtomicUsize::new(1),
        }
    }

    /// A re-entry with one pin, which takes over a pin of `above`.
    pub fn reentry(above: Arc<Self>, driver: T) -> Self {
        let mut level = Self::first(Arc::clone(&above.lease), driver);
        (level.depth, level.above) = (above.depth + 1, Some(above));
        level
    }

    /// This level and those above it.
    pub fn upwards(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        std::iter::successors(Some(self), |level| level.above.as_ref())
    }

    /// Adds a pin, unless the level has ended.
    pub fn try_pin(&self) -> bool {
        let add = |pins| (pins > 0).then_some(pins + 1);
        self.pins.fetch_update(AcqRel, Acquire, add).is_ok()
    }

    /// Takes a pin away, and shows `ended` each level that ends with it, innermost first. If one of
    /// them has a depth of 1, its lease must be released.
    pub fn unpin(self: &Arc<Self>, mut ended: impl FnMut(&Self)) {
        for level in self.upwards() {
            if level.pins.fetch_sub(1, AcqRel) > 1 {
                return;
            }
            ended(level);
        }
    }

    /// Until when the level can be trusted.
    pub fn trusted_until(&self, now: Time) -> Result<Time, LossReason> {
        match self.pins.load(Acquire) {
            0 => Err(LossReason::Released),
            _ => self.lease.check(now),
        }
    }
}

/// In a loop, since a long chain would overflow the stack.
impl<T> Drop for Level<T> {
    fn drop(&mut self) {
        let mut above = self.above.take();
        while let Some(mut level) = above.and_then(Arc::into_inner) {
            above = level.above.take();
        }
    }
}
