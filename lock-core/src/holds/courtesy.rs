//! Turn-taking between processes, for locks that have no queue in Redis.
//!
//! The process that releases a lock hears of it first, so it would win every race. A release
//! reports how many clients were listening, and the releaser lets that many turns pass before it
//! races again. If nobody takes a turn, it tries after a few milliseconds.
//!
//! Readers that overlap never free the lock, so while a rival listens, new ones let the rest leave.

use std::time::Duration;

use tokio::time::Instant;

/// Time for a rival to wake, apart from the network.
const WAKE_UP: Duration = Duration::from_millis(2);
const MAX_STEP: Duration = Duration::from_millis(50);
const MAX_STEPS: u64 = 8;
/// How long new readers wait for the next one to leave. The rival may have given up by then.
const DRAIN_STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Courtesy {
    /// Release messages heard so far.
    heard: u64,
    yielding: Option<Yielding>,
    draining_until: Option<Instant>,
}

struct Yielding {
    until_heard: u64,
    latest_release: Instant,
    step: Duration,
}

impl Courtesy {
    pub fn heard(&self) -> u64 {
        self.heard
    }

    pub fn hear_release(&mut self, now: Instant) {
        self.heard += 1;
        if let Some(yielding) = &mut self.yielding {
            yielding.latest_release = now;
        }
    }

    /// Waits for the count of messages to reach `until_heard`, after a release that took `round_trip`.
    pub fn yield_until(&mut self, until_heard: u64, now: Instant, round_trip: Duration) {
        self.draining_until = None;
        let step = (WAKE_UP + 2 * round_trip).min(MAX_STEP);
        self.yielding = Some(Yielding {
            until_heard,
            latest_release: now,
            step,
        });
    }

    pub fn drain_readers(&mut self, now: Instant) {
        self.draining_until = Some(now + DRAIN_STEP);
    }

    pub fn draining_until(&self) -> Option<Instant> {
        self.draining_until
    }

    pub fn stop_yielding(&mut self) {
        self.yielding = None;
    }

    /// Those who have waited through more turns come earlier.
    pub fn turn_at(&self) -> Option<Instant> {
        let yielding = self.yielding.as_ref()?;
        let steps = yielding
            .until_heard
            .saturating_sub(self.heard)
            .min(MAX_STEPS);
        (steps > 0).then(|| yielding.latest_release + yielding.step * steps as u32)
    }
}
