//! A client's settings, as far as the engine's deadlines need them.

use std::time::Duration;

use crate::time::Time;

pub(crate) struct Timing {
    pub watchdog_timeout: Duration,
    pub response_timeout: Duration,
    pub warn_after: Duration,
    pub epoch: Time,
}

impl Timing {
    /// A third of the lease later, rounded down so that renewals gather into batches.
    pub fn renewal_after(&self, sent: Time) -> Time {
        let lease = self.watchdog_timeout.as_nanos() as u64;
        let due = sent.nanos() + lease / 3;
        Time::from_nanos(due - due.saturating_sub(self.epoch.nanos()) % (lease / 32))
    }

    pub fn renewal_retry(&self) -> Duration {
        (self.watchdog_timeout / 12).min(Duration::from_millis(200))
    }
}
