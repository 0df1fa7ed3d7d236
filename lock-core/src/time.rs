//! An instant in 8 bytes. A held lock has a dozen, and each step of the engine adds and compares them.

use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::time::Duration;

use tokio::time::Instant;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
/// Far from zero, since the clock of a paused runtime may be behind the origin.
const AT_ORIGIN: Time = Time::from_nanos(1 << 62);

/// Nanoseconds on tokio's clock. Its arithmetic saturates, centuries from now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Time(NonZeroU64);

impl Time {
    pub fn now() -> Self {
        Instant::now().into()
    }

    pub const fn from_nanos(nanos: u64) -> Self {
        Self(NonZeroU64::MIN.saturating_add(nanos.saturating_sub(1)))
    }

    pub fn nanos(self) -> u64 {
        self.0.get()
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_nanos(self.nanos().saturating_sub(nanos(duration)))
    }
}

impl Sub for Time {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos().saturating_sub(earlier.nanos()))
    }
}

impl From<Instant> for Time {
    fn from(instant: Instant) -> Self {
        match instant.checked_duration_since(*ORIGIN) {
            Some(after) => AT_ORIGIN + after,
            None => AT_ORIGIN - (*ORIGIN - instant),
        }
    }
}

impl From<Time> for Instant {
    fn from(time: Time) -> Self {
        *ORIGIN + (time - AT_ORIGIN) - (AT_ORIGIN - time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instant_on_either_side_of_the_origin_comes_back_exactly() {
        let step = Duration::new(3, 7);
        for instant in [*ORIGIN - step, *ORIGIN, *ORIGIN + step] {
            assert_eq!(Instant::from(Time::from(instant)), instant);
            assert_eq!(Time::from(instant + step) - Time::from(instant), step);
        }
    }

    #[test]
    fn arithmetic_saturates() {
        let now = Time::now();
        assert!(now + Duration::MAX > now + 100 * crate::MAX_LEASE);
        assert!(now - Duration::MAX < now);
        assert_eq!(now - (now + Duration::from_secs(1)), Duration::ZERO);
    }
}
