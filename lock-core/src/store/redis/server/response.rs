//! Reads a batch's replies. Each job is answered, sent on, or left for [`settle`](super::settle).

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use redis::{RedisError, Value};
use tokio::time::Instant;

use super::health::RoundTrip;
use super::request::{Batch, Wait};
use super::session::Session;
use super::settle::Writes;
use super::{Job, Server};
use crate::background::report;
use crate::store::redis::protocol::{Verdict, probe};
use crate::store::redis::replication::Replication;
use crate::store::redis::transport::faults::{self, Remedy};
use crate::store::redis::transport::pipe::Pipe;
use crate::store::{Action, Fault, Outcome};
use crate::time::Time;

/// One batch's replies, as they are read.
struct Response<'a> {
    server: &'a Server,
    session: &'a Session,
    pipe: &'a Pipe<Server>,
    now: Time,
    writes: Writes,
}

impl Server {
    pub(super) fn respond(
        &self,
        mut batch: Batch,
        replies: &mut Vec<Value>,
        session: &Session,
        pipe: &Pipe<Self>,
    ) {
        let (asked, now) = (batch.sent, Instant::now());
        let mut acknowledged = match batch.wait.and_then(|wait| Some((wait, replies.pop()?))) {
            Some((wait, reply)) => self.read_wait(wait, reply, now),
            None => Ok(0),
        };
        if batch.probes {
            let status = replies.drain(replies.len() - probe::COMMANDS.len()..);
            let trip = RoundTrip {
                asked,
                answered: now,
            };
            acknowledged = self.hear_probe(status, trip).and(acknowledged);
        }
        let mut response = Response {
            server: self,
            session,
            pipe,
            now: now.into(),
            writes: Writes::new(batch.epoch, asked),
        };

        let (mut jobs, mut replies) = (batch.jobs.iter_mut().enumerate(), replies.drain(..));
        for (call, size) in batch.calls {
            let jobs = jobs.by_ref().take(size);
            match call.decode(&self.client.layout, &mut replies) {
                Ok(mut decoded) => {
                    if let Some(time) = decoded.server_time {
                        session.saw_server_time(time, now);
                    }
                    for (place, job) in jobs {
                        let verdict = decoded.next(&job.errand.op);
                        response.follow(place, job, verdict);
                    }
                }
                Err(error) => response.remedy(jobs.map(|it| it.1.take()).collect(), &error),
            }
        }
        self.settle(response.writes.among(batch.jobs), acknowledged);
        for (job, answer) in batch.held_back {
            job.answer(answer);
        }
    }

    /// How many replicas have the batch.
    fn read_wait(&self, wait: Wait, reply: Value, now: Instant) -> Result<u32, Fault> {
        let address = &self.connector.address;
        let error = match reply
            .extract_error()
            .and_then(|it| Ok(redis::from_redis_value(it)?))
        {
            Ok(acknowledged) => {
                let replication = &mut self.knowledge.lock().replication;
                replication.waited(acknowledged, wait.patient, now);
                self.replicated.store(replication.successors() > 0, Relaxed);
                return Ok(acknowledged);
            }
            Err(error) => error,
        };
        if !faults::is_denial(&error.to_string()) {
            return Err(faults::of_connection(address, &error));
        }
        if let Some(needed) = self.client.settings.replicas {
            return Err(Fault::config(format!(
                "`replicas({needed})` needs the WAIT command, which {address} refused: {error}"
            )));
        }
        let none = Replication::Exactly(0);
        let earlier = std::mem::replace(&mut self.knowledge.lock().replication, none);
        if !matches!(earlier, Replication::Exactly(_)) {
            let address = address.to_string();
            report(move || {
                tracing::warn!(
                    address,
                    "the server refuses WAIT, so a failover can lose locks"
                );
            });
        }
        Ok(0)
    }
}

impl Response<'_> {
    fn follow(&mut self, place: usize, job: &mut Job, verdict: Verdict) {
        match verdict {
            Verdict::Answer(Ok(outcome)) => self.conclude(place, job, outcome),
            Verdict::Answer(Err(fault)) => job.answer_at(self.now, Err(fault)),
            Verdict::Late => self.came_late(job.take()),
            Verdict::Then(shape) => {
                job.shape = shape;
                self.server.resend(job.take());
            }
        }
    }

    fn conclude(&mut self, place: usize, job: &mut Job, outcome: Outcome) {
        let server = self.server;
        if let Outcome::Resumed { ttl, .. } = outcome {
            server.knowledge.lock().watch_until((self.now + ttl).into());
        }
        match (&job.errand.op.action, &outcome) {
            // The lock may have gone with an earlier server, which is no fault of its holder's.
            (Action::Release { .. } | Action::Keep { .. }, Outcome::Absent) => {
                job.uncertain |= server
                    .knowledge
                    .lock()
                    .health
                    .grace(self.now.into())
                    .is_some();
            }
            (_, Outcome::Absent) => {}
            // A refusal too, since it may be due to someone's grant that won't count either.
            _ if job.needs_replica() => return self.writes.push(place, outcome),
            _ => {}
        }
        job.answer_at(self.now, Ok(outcome));
        let op = &job.errand.op;
        if matches!(op.action, Action::Release { .. }) && server.replicated.load(Relaxed) {
            server.releases.record(op.clone());
            if server.retired.load(SeqCst) {
                server.repeat_releases();
            }
        }
    }

    fn came_late(&self, job: Job) {
        let (server, timeout) = (self.server, self.server.client.settings.response_timeout);
        let expires = job.errand.op.action.expires().unwrap_or(self.now);
        if expires > self.now {
            // The server's clock jumped, or an older job set the call's deadline.
            server.resend(job);
        } else if job.is_acquire() && expires < (self.session.opened + timeout).into() {
            // Its time went on waiting for this connection, which works.
            let remaining = Duration::ZERO;
            job.answer(Ok(Outcome::Recovering { remaining }));
        } else {
            job.answer(Err(faults::silence(&server.connector.address, timeout)));
        }
    }

    fn remedy(&self, jobs: Vec<Job>, error: &RedisError) {
        let server = self.server;
        match faults::remedy(&server.connector.address, error) {
            Remedy::SendScript => {
                self.session.scripts.forget();
                server.knowledge.lock().health.distrust();
                jobs.into_iter().for_each(|job| server.resend(job));
            }
            // Redis 6.2 says this if any one of the keys has moved.
            Remedy::Redirect { asking: true, .. } if jobs.len() > 1 => {
                jobs.into_iter().for_each(|job| self.resend_alone(job));
            }
            Remedy::Redirect { to, asking } => {
                for job in jobs.into_iter().filter_map(Job::again) {
                    if let Some(router) = server.client.router.upgrade() {
                        router.redirect(job, &to, asking);
                    }
                }
            }
            Remedy::Split(fault) => self.split(jobs, &fault),
            Remedy::Reconnect(fault) => {
                self.pipe.reconnect(&fault);
                server.refresh_routes();
                jobs.into_iter()
                    .for_each(|job| server.retry_once(job, &fault));
            }
            Remedy::Fail(fault) => {
                server.refresh_routes();
                // A script that fails half-way is not rolled back.
                jobs.into_iter().for_each(|job| job.abandon(&fault));
            }
        }
    }

    fn resend_alone(&self, mut job: Job) {
        job.alone = true;
        self.server.resend(job);
    }

    /// One of `jobs` may be to blame for `fault`, so each gets a call to itself.
    fn split(&self, jobs: Vec<Job>, fault: &Fault) {
        let together = jobs.len() > 1;
        for mut job in jobs {
            // A release must not wait for the fencing counter's slot to finish moving.
            let simplified = match &mut job.errand.op.action {
                Action::Release { last_token, .. } if !together => last_token.take().is_some(),
                _ => false,
            };
            if together || simplified {
                self.resend_alone(job);
            } else {
                job.answer(Err(fault.clone()));
            }
        }
    }
}
