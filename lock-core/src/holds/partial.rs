//! Locks taken on the way to a set that may never be complete.

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{Chore, Pinned, Pins};

/// The caller owns it, and its waiter points to it, so that the watchdog can give the locks back if
/// nobody polls that waiter.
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

    pub fn give_back(&self) -> SmallVec<[Option<Chore>; 1]> {
        self.take().into_iter().map(Pinned::end_unused).collect()
    }
}

impl Drop for Partial {
    fn drop(&mut self) {
        self.give_back();
    }
}
