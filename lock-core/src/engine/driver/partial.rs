//! Locks taken on the way to a set that may never be complete.

use std::time::Duration;

use parking_lot::Mutex;

use super::{Pinned, Pins};
use crate::engine::terms::EarlierLocks;

/// The caller owns it, and its waiter points to it, so that the locks can be given back if that
/// waiter is evicted.
#[derive(Default)]
pub(crate) struct Partial(Mutex<Pins>);

impl Partial {
    pub fn new(pins: Pins) -> Self {
        Self(Mutex::new(pins))
    }

    pub fn pins(&mut self) -> &Pins {
        self.0.get_mut()
    }

    pub fn push(&self, pin: Pinned) {
        self.0.lock().push(pin);
    }

    pub fn take(&self) -> Pins {
        std::mem::take(&mut self.0.lock())
    }

    /// The locks never guarded any work, so their `min_hold` does not apply.
    pub fn take_unused(&self) -> Pins {
        let pins = self.take();
        for level in pins.iter().map(Pinned::level).filter(|it| it.depth == 1) {
            level.lease.usage().min_hold = Duration::ZERO;
        }
        pins
    }
}

impl EarlierLocks for Partial {
    /// Releases the locks in the background.
    fn abandon(&self) {
        drop(self.take_unused());
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        self.abandon();
    }
}
