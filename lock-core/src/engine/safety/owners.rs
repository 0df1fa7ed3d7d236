//! Owner numbers. No key gets the same one twice.
//!
//! Redis makes a batch of plain locks by copying if they have one owner. So a plain claim that
//! is alone on its key takes the shared number, which changes when any owner that has it is closed.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::LockKind;
use crate::store::Owner;

/// The shared numbers are odd, and the others even. The queue calls both methods under
/// the key's own lock, and closes each owner before it forgets it.
#[derive(Default)]
pub(crate) struct Owners {
    shared: AtomicU64,
    unique: AtomicU64,
}

impl Owners {
    pub(super) fn draw(&self, kind: LockKind, is_alone: bool) -> Owner {
        // Other kinds have keys that are named after their owner, and two locks may share the rest.
        Owner(match (kind, is_alone) {
            (LockKind::Exclusive, true) => self.shared.load(Relaxed) | 1,
            _ => self.unique.fetch_add(2, Relaxed) + 2,
        })
    }

    pub(super) fn retire(&self, Owner(number): Owner) {
        if number == self.shared.load(Relaxed) | 1 {
            self.shared.fetch_max(number + 2, Relaxed);
        }
    }
}
