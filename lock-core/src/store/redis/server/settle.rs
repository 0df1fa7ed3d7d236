//! Passes on the grants and renewals that count, and tries again or fails the rest.

use std::sync::atomic::Ordering::SeqCst;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Job, Server};
use crate::store::redis::replication::Replication;
use crate::store::{Fault, Hint, Outcome};

/// What one batch did that counts only if it would survive the server.
pub(super) struct Writes {
    /// The whole batch, since jobs are too large to sort out.
    jobs: Vec<Job>,
    /// Each with the place of its job.
    outcomes: SmallVec<[(usize, Outcome); 1]>,
    epoch: u64,
    sent: Instant,
    acknowledged: u32,
}

impl Writes {
    pub fn new(epoch: u64, sent: Instant) -> Self {
        Self {
            jobs: Vec::new(),
            outcomes: SmallVec::new(),
            epoch,
            sent,
            acknowledged: 0,
        }
    }

    pub fn push(&mut self, place: usize, outcome: Outcome) {
        self.outcomes.push((place, outcome));
    }

    pub fn among(self, jobs: Vec<Job>) -> Self {
        Self { jobs, ..self }
    }

    fn into_jobs(mut self) -> impl Iterator<Item = Job> {
        self.outcomes.into_iter().map(move |(place, _)| {
            let mut job = self.jobs[place].take();
            job.uncertain = true;
            job
        })
    }
}

impl Server {
    /// If too few replicas `acknowledged`, the monitor first finds out how many there are.
    pub(super) fn settle(&self, mut writes: Writes, acknowledged: Result<u32, Fault>) {
        if writes.outcomes.is_empty() {
            return;
        }
        match acknowledged {
            Ok(acknowledged) => writes.acknowledged = acknowledged,
            Err(fault) => {
                self.refresh_routes();
                return writes.into_jobs().for_each(|job| job.abandon(&fault));
            }
        }
        if let Some(writes) = self.settle_now(writes) {
            self.monitor.review(writes);
        }
    }

    /// For writes that did not count before the monitor's `review`.
    pub(super) fn settle_reviewed(&self, writes: Writes, review: &Result<(), Fault>) {
        let Some(writes) = self.settle_now(writes) else {
            return;
        };
        self.refresh_routes();
        let (wanted, was_patient) = match &self.knowledge.lock().replication {
            Replication::Exactly(replicas) => (*replicas, true),
            replication => (replication.wanted(Instant::now()), false),
        };
        let (address, acknowledged) = (&self.connector.address, writes.acknowledged);
        let fault = review.clone().err().unwrap_or_else(|| {
            Fault::outage(format!(
                "{acknowledged} of the {wanted} replicas needed acknowledged the write on {address}"
            ))
        });
        for mut job in writes.into_jobs() {
            if was_patient || acknowledged >= wanted || std::mem::replace(&mut job.patient, true) {
                job.abandon(&fault);
            } else {
                self.resend(job);
            }
        }
    }

    /// Gives the writes back if too few replicas have them.
    fn settle_now(&self, mut writes: Writes) -> Option<Writes> {
        if self.epoch.load(SeqCst) != writes.epoch {
            writes.into_jobs().for_each(|job| self.resend(job));
            return None;
        }
        let now = Instant::now();
        let knowledge = self.knowledge.lock();
        if !knowledge.replication.counts(writes.acknowledged, now) {
            return Some(writes);
        }
        let has_spread = writes.acknowledged >= knowledge.replication.successors().max(1);
        let evicting = knowledge.health.evicting(now).map(|it| self.eviction(it));
        drop(knowledge);

        if has_spread {
            self.releases.confirm(writes.sent);
        }
        let now = now.into();
        for (place, outcome) in writes.outcomes {
            let job = &mut writes.jobs[place];
            match &evicting {
                Some(fault) if job.is_acquire() => job.take().abandon(fault),
                _ => job.answer_at(now, Ok(outcome)),
            }
        }
        // The engine may have checked its holds just before it heard of these.
        if self.epoch.load(SeqCst) != writes.epoch {
            (self.client.hints)(Hint::Reconnected);
        }
        None
    }
}
