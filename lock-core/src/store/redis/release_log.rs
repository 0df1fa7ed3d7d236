//! Releases that no replica is known to have.
//!
//! A release does not wait for replicas. If a failover loses it, the key would stay taken for the
//! rest of its lease, so it is sent again when the primary may have changed.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::store::Op;

#[derive(Default)]
pub(super) struct ReleaseLog(Mutex<VecDeque<(Instant, Op)>>);

impl ReleaseLog {
    pub fn record(&self, release: Op) {
        self.0.lock().push_back((Instant::now(), release));
    }

    /// A replica has acknowledged a write that was sent at `sent`, so it has all before that.
    pub fn confirm(&self, sent: Instant) {
        let mut log = self.0.lock();
        let confirmed = log.iter().take_while(|(done, _)| *done <= sent).count();
        log.drain(..confirmed);
    }

    pub fn take(&self) -> Vec<Op> {
        self.0
            .lock()
            .drain(..)
            .map(|(_, release)| release)
            .collect()
    }
}
