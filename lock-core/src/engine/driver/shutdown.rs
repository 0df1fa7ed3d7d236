//! Ending a client without cutting work in half.

use std::sync::Arc;
use std::time::Duration;

use super::{Engine, describe};
use crate::background::sleep_until;
use crate::engine::queue::Event;
use crate::engine::safety::Lease;
use crate::settings::MAX_LEASE;
use crate::time::Time;
use crate::{LossReason, ShutdownReport};

const POLL: Duration = Duration::from_millis(5);
/// Time for work that was told of its loss to stop.
const WIND_DOWN: Duration = Duration::from_millis(500);

impl Engine {
    pub async fn shutdown(self: &Arc<Self>, grace: Duration) -> ShutdownReport {
        self.lifecycle.begin_grace();
        self.step_all(|| Event::Review);
        let running = || self.lifecycle.has_running_work() || self.table.any(|it| it.holders() > 0);
        wait_while(running, grace.min(MAX_LEASE)).await;

        self.lifecycle.end_grace();
        // Waiters go first, so that no grant is made after the holders were told.
        self.step_all(|| Event::Review);
        let (now, mut told) = (self.clock.now(), Vec::new());
        self.table
            .for_each(|queue| told.extend(queue.leases().cloned()));
        told.retain(|lease| lease.end(LossReason::Shutdown, now).is_ok());
        told.sort_by_key(|lease| lease.since);
        self.step_all(|| Event::Review);

        // A key is released only when its guard goes, since until then its work may be running.
        let has_guard = |lease: &Arc<Lease>| lease.usage().count > 0;
        wait_while(|| told.iter().any(has_guard), WIND_DOWN).await;
        let releasing = || self.table.any(|queue| queue.is_busy());
        wait_while(releasing, self.settings.response_timeout).await;

        let now = self.clock.now();
        let holds = |leases: Vec<_>| {
            leases
                .iter()
                .map(|it: &Arc<_>| describe(it, 0, now))
                .collect()
        };
        let (unfinished, cancelled) = told.into_iter().partition(has_guard);
        ShutdownReport {
            cancelled: holds(cancelled),
            unfinished: holds(unfinished),
            unreleased: self.stats().pending_releases,
        }
    }
}

async fn wait_while(condition: impl Fn() -> bool, limit: Duration) {
    let deadline = Time::now() + limit;
    while condition() && Time::now() < deadline {
        sleep_until(deadline.min(Time::now() + POLL)).await;
    }
}
