//! Writes a batch of jobs, but for those that the server must not run now.

use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::health::Grace;
use super::session::Session;
use super::{Job, Knowledge, Server};
use crate::store::redis::protocol::probe::{self, Cache};
use crate::store::redis::protocol::{Call, Commands, Context};
use crate::store::redis::replication::Replication;
use crate::store::redis::transport::connection::Writer;
use crate::store::redis::transport::pipe::Expected;
use crate::store::{Action, Fault, Outcome};

/// Long waits would hold up the probe that shows a replica to be gone.
const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub(crate) struct Batch {
    /// In the order of their calls.
    pub(super) jobs: Vec<Job>,
    /// Each with its number of jobs.
    pub(super) calls: SmallVec<[(Call, usize); 2]>,
    /// Jobs that were not written, with their answers.
    pub(super) held_back: Vec<(Job, Result<Outcome, Fault>)>,
    /// A probe follows the calls, and then a WAIT.
    pub(super) probes: bool,
    pub(super) wait: Option<Wait>,
    pub(super) epoch: u64,
    pub(super) sent: Instant,
}

#[derive(Clone, Copy)]
pub(super) struct Wait {
    pub replicas: u32,
    pub patient: bool,
}

impl Batch {
    pub(super) fn into_jobs(self) -> impl Iterator<Item = Job> {
        let held_back = self.held_back.into_iter().map(|(job, _)| job);
        self.jobs.into_iter().chain(held_back)
    }
}

impl Server {
    pub(super) fn request(
        &self,
        mut jobs: Vec<Job>,
        session: &Session,
        out: &mut Writer,
    ) -> (Batch, Expected) {
        // Stable, so that fair waiters keep their order.
        jobs.sort_by_key(Job::order);
        let mut batch = Batch {
            jobs,
            calls: SmallVec::new(),
            held_back: Vec::new(),
            probes: false,
            wait: None,
            epoch: self.epoch.load(SeqCst),
            sent: Instant::now(),
        };
        let concerns_a_hold = |job: &Job| {
            job.needs_replica()
                || matches!(
                    job.errand.op.action,
                    Action::Verify { .. } | Action::Reclaim(_)
                )
        };
        if batch.jobs.iter().any(concerns_a_hold) {
            self.plan(&mut batch);
        }

        let commands = &mut *session.commands.lock();
        commands.clear();
        self.write_calls(&mut batch, session, commands);
        for command in probe::COMMANDS.iter().filter(|_| batch.probes) {
            commands.push(|words| _ = words.text(command));
        }
        let mut delay = Duration::ZERO;
        if let Some(Wait { replicas, patient }) = batch.wait {
            let longest = if patient { LONGEST_WAIT } else { FIRST_WAIT };
            delay = longest.min(self.client.settings.response_timeout / 2);
            // A timeout of 0 would mean for ever.
            let millis = delay.as_millis().max(1);
            commands.push(|words| _ = words.text("WAIT").number(replicas).number(millis));
        }
        out.queue(commands.as_bytes());
        let replies = commands.len();
        (batch, Expected { replies, delay })
    }

    /// Decides what is held back, and what must be asked along with the rest.
    fn plan(&self, batch: &mut Batch) {
        let now = batch.sent;
        let knowledge = &mut *self.knowledge.lock();
        knowledge.note_use(&batch.jobs, now);
        let (health, replication) = (&knowledge.health, &knowledge.replication);

        let grace = health.grace(now);
        let evicting = health
            .evicting(now)
            .filter(|_| health.is_current(false, now));
        let evicting = evicting.map(|cache| self.eviction(cache));
        let recovering = health.recovering_until(now).map(|end| end - now);
        let mut answers = Vec::new();
        let held_back = batch.jobs.extract_if(.., |job| {
            let answer = hold_back(
                &mut job.errand.op.action,
                grace,
                recovering,
                evicting.as_ref(),
                now,
            );
            answer.map(|answer| answers.push(answer)).is_some()
        });
        let held_back: Vec<_> = held_back.collect();
        batch.held_back = held_back.into_iter().zip(answers).collect();

        if batch.jobs.iter().any(Job::needs_replica) {
            batch.probes = !health.is_current(batch.jobs.iter().any(Job::is_acquire), now);
            let replicas = replication.wanted(now);
            let patient = matches!(replication, Replication::Exactly(_))
                || batch.jobs.iter().any(|job| job.patient);
            batch.wait = (replicas > 0).then_some(Wait { replicas, patient });
        }
    }

    fn write_calls(&self, batch: &mut Batch, session: &Session, commands: &mut Commands) {
        for jobs in batch.jobs.chunk_by(Job::shares_call_with) {
            let ops: SmallVec<[_; 8]> = jobs.iter().map(|job| &job.errand.op).collect();
            let expires = ops.iter().filter_map(|op| op.action.expires()).min();
            let context = Context {
                layout: &self.client.layout,
                scripts: &session.scripts,
                deadline: expires.map_or(0, |expires| session.server_time_at(expires.into())),
                asking: jobs[0].asking,
            };
            let call = Call::encode(jobs[0].shape, &ops, &context, commands);
            batch.calls.push((call, jobs.len()));
        }
    }

    pub(super) fn eviction(
        &self,
        Cache {
            policy,
            used,
            limit,
        }: &Cache,
    ) -> Fault {
        Fault::outage(format!(
            "{} is evicting keys or about to, and may evict a held lock: it uses {used} of {limit} \
             bytes under maxmemory-policy {policy}. Set that to noeviction, or give the server more \
             memory; `allow_eviction` accepts the risk",
            self.connector.address
        ))
    }
}

impl Knowledge {
    /// Keeps the monitor at work for as long as `jobs` may leave a hold here.
    fn note_use(&mut self, jobs: &[Job], now: Instant) {
        let leases = jobs.iter().filter_map(|job| match &job.errand.op.action {
            Action::Acquire(acquire) => Some(acquire.ttl),
            Action::Reclaim(reclaim) => Some(reclaim.ttl),
            Action::Renew { ttl } | Action::Extend { ttl } | Action::Verify { ttl } => Some(*ttl),
            _ => None,
        });
        self.watch_until(now + leases.max().unwrap_or_default());
    }

    pub(super) fn watch_until(&mut self, end: Instant) {
        self.in_use_until = end.max(self.in_use_until);
    }
}

/// The answer to an action that must not reach the server. Within a grace there are only reclaims,
/// and outside it only acquires.
fn hold_back(
    action: &mut Action,
    grace: Option<Grace>,
    recovering: Option<Duration>,
    evicting: Option<&Fault>,
    now: Instant,
) -> Option<Result<Outcome, Fault>> {
    match (action, grace) {
        (Action::Acquire(_), None) if evicting.is_some() => evicting.cloned().map(Err),
        (Action::Acquire(_), _) => {
            recovering.map(|remaining| Ok(Outcome::Recovering { remaining }))
        }
        (Action::Reclaim(reclaim), Some(grace)) if now < grace.earliest_end => {
            reclaim.expires = reclaim.expires.min(grace.earliest_end.into());
            None
        }
        (Action::Reclaim(_), _) => Some(Ok(Outcome::Absent)),
        _ => None,
    }
}
