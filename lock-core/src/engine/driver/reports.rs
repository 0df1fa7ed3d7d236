//! The engine's log lines and metrics.

use super::Engine;
use crate::background::report;
use crate::engine::queue::Report;
use crate::signals::{Renewal, Throttle};

#[derive(Default)]
pub(super) struct Throttles {
    losses: Throttle,
    renewals: Throttle,
    releases: Throttle,
    long_holds: Throttle,
    own_guards: Throttle,
}

/// Logs a warning, unless the throttle has had too many of late.
macro_rules! warn {
    ($throttle:expr, $message:literal, $($fields:tt)+) => {
        if let Some(suppressed) = $throttle.admit() {
            report(move || tracing::warn!($($fields)+, suppressed, $message));
        }
    };
}

impl Engine {
    pub(super) fn report(&self, event: Report) {
        match event {
            Report::Lost(lease, reason) => {
                lease.label.lost(reason);
                warn!(self.log.losses, "a lock was lost",
                    key = %lease.key, %reason, call_site = %lease.caller.site);
            }
            Report::Checked(lease, renewal, fault) => {
                lease.label.renewal_ended(renewal);
                if let (Renewal::Unknown, Some(fault)) = (renewal, fault) {
                    warn!(self.log.renewals, "a lock's renewal failed; retrying",
                        key = %lease.key, cause = %fault.cause);
                }
            }
            Report::LongHold(lease) => {
                let age = self.timing.warn_after;
                warn!(self.log.long_holds, "a lock has been held for a long time",
                    key = %lease.key, call_site = %lease.caller.site, ?age);
            }
            Report::BehindOwnGuard {
                key,
                holder,
                waiter,
            } => {
                warn!(self.log.own_guards,
                    "a task is waiting for a lock that its own guard holds; unless these are branches \
                     of a join, use `guard.reenter()`, `guard.scope(..)` or `run`",
                    %key, held_at = %holder.site, waiting_at = %waiter.site);
            }
            Report::ReleaseFailed(key, fault) => {
                warn!(self.log.releases, "a release failed; the key is left to expire",
                    %key, cause = %fault.cause);
            }
        }
    }
}
