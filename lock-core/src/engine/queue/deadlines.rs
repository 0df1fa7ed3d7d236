//! Everything that is to happen at a certain time, earliest first.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::store::{Owner, Serial};
use crate::time::Time;

/// Up to this many entries are not worth tidying.
const SLACK: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Timer {
    /// A renewal, a loss, a repeated release, or the end of a release's patience.
    Owner(Owner),
    /// A waiter is to be woken, or evicted if it was not polled since it was woken.
    Waiter(Serial),
    /// A queue with no callers need no longer remember whose turn it is.
    Linger,
}

/// When a timer is to go off. Whatever the timer is for keeps this, and dropping it cancels the timer.
pub(super) type Alarm = Option<Time>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Deadline {
    pub at: Time,
    pub key_hash: u64,
    pub timer: Timer,
}

/// A deadline counts only while its alarm `is_set` to it. The others are dropped in bulk.
#[derive(Default)]
pub(crate) struct Deadlines {
    heap: BinaryHeap<Reverse<Deadline>>,
    /// No more than this many counted at the last look.
    counted: usize,
}

impl Deadlines {
    pub(super) fn push(&mut self, deadline: Deadline) {
        self.heap.push(Reverse(deadline));
    }

    /// No timer goes off before this.
    pub fn next(&self) -> Option<Time> {
        self.heap.peek().map(|it| it.0.at)
    }

    pub fn pop_due(&mut self, now: Time, is_set: impl Fn(Deadline) -> bool) -> Option<Deadline> {
        while let Some(&Reverse(next)) = self.heap.peek() {
            match is_set(next) {
                true if next.at > now => break,
                true => return self.heap.pop().map(|it| it.0),
                false => self.heap.pop(),
            };
        }
        self.recount(self.counted.min(self.heap.len()));
        None
    }

    pub fn tidy(&mut self, is_set: impl Fn(Deadline) -> bool) {
        if self.heap.len() > 2 * self.counted + SLACK {
            self.heap.retain(|it| is_set(it.0));
            self.recount(self.heap.len());
        }
    }

    /// Also gives back the memory of a burst.
    fn recount(&mut self, counted: usize) {
        self.counted = counted;
        if self.heap.capacity() > 8 * (self.heap.len() + SLACK) {
            self.heap.shrink_to_fit();
        }
    }
}
