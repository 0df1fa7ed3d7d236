//! Turn-taking with rivals that have no place in the store's queue.
//!
//! The process that releases a lock hears of it first, so it would win every race. A release
//! reports how many clients were listening, and the releaser lets that many turns pass before it
//! races again. If nobody takes a turn, it tries after a few milliseconds.
//!
//! Readers that overlap never free the lock, so while a rival listens, new ones let the rest leave.

use crate::time::Time;
use std::time::Duration;

/// Time for a rival to wake, apart from the network.
const WAKE_UP: Duration = Duration::from_millis(2);
const MAX_STEP: Duration = Duration::from_millis(50);
const MAX_STEPS: u32 = 8;
/// How long new readers wait for the next one to leave. The rival may have given up by then.
const DRAIN_STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Turns {
    /// Release messages heard so far.
    heard: u32,
    state: State,
}

#[derive(Default)]
enum State {
    #[default]
    Racing,
    Yielding {
        until_heard: u32,
        latest_release: Time,
        step: Duration,
    },
    Draining {
        until: Time,
    },
}

impl Turns {
    pub fn heard(&self) -> u32 {
        self.heard
    }

    pub fn hear_release(&mut self, now: Time) {
        self.heard = self.heard.wrapping_add(1);
        if let State::Yielding { latest_release, .. } = &mut self.state {
            *latest_release = now;
        }
    }

    /// Waits for the count of messages to reach `until_heard`, after a release that took `round_trip`.
    pub fn yield_until(&mut self, until_heard: u32, now: Time, round_trip: Duration) {
        self.state = State::Yielding {
            until_heard,
            latest_release: now,
            step: (WAKE_UP + 2 * round_trip).min(MAX_STEP),
        };
    }

    pub fn drain(&mut self, now: Time) {
        let until = now + DRAIN_STEP;
        self.state = State::Draining { until };
    }

    pub fn granted(&mut self) {
        if let State::Yielding { .. } = self.state {
            self.state = State::Racing;
        }
    }

    /// When this client may next ask. Those who have waited through more turns come earlier.
    pub fn next(&self) -> Option<Time> {
        match self.state {
            State::Racing => None,
            State::Draining { until } => Some(until),
            State::Yielding {
                until_heard,
                latest_release,
                step,
            } => {
                let steps = u32::try_from(until_heard.wrapping_sub(self.heard).cast_signed()).ok();
                let steps = steps.filter(|steps| *steps > 0)?;
                Some(latest_release + step * steps.min(MAX_STEPS))
            }
        }
    }
}
