//! Giving back what a holder or a waiter had, whether it is awaited, dropped or cancelled.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::time::Instant;

use super::Engine;
use super::claim::Claim;
use super::exit::Unflushed;
use super::lease::Lease;
use super::slot::{Occupant, Presence, Slot, Ticket};
use crate::background::sleep_until;
use crate::key::Key;
use crate::store::{Action, Answer, Op, Outcome, Owner};
use crate::{LockError, LockKind, LossReason};

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// What the store must still be told. Await [`finish`](Self::finish) to do it on this runtime;
/// whatever is left when it is dropped goes on in the background.
pub(crate) struct Chore {
    engine: Arc<Engine>,
    /// Boxed, since a chore is moved through several futures.
    task: Option<Box<Task>>,
}

enum Task {
    Count(Arc<Lease>),
    Release(Arc<Lease>, Release),
    Withdraw(Release, Claim),
}

struct Release {
    key: Key,
    kind: LockKind,
    owner: Owner,
    last_token: Option<i64>,
    keep_until: Option<Instant>,
    /// An acquire may land until then, so the last release must be sent later.
    uncertain_until: Option<Instant>,
    expired_by: Instant,
    /// How many release messages the slot had heard before this one.
    heard: u64,
    /// `None` if its holder has been told of a loss, and need not wait for the store.
    trusted_until: Option<Instant>,
}

impl Engine {
    /// Hands the lease to the next local waiter, or else gives the chore of releasing it.
    pub(super) fn end_lease(self: &Arc<Self>, lease: &Arc<Lease>) -> Option<Chore> {
        let release = self
            .table
            .with(&lease.key, |slot| self.vacate(slot, lease))?;
        Some(self.chore(Task::Release(Arc::clone(lease), release)))
    }

    fn vacate(&self, slot: &mut Slot, lease: &Arc<Lease>) -> Option<Release> {
        let now = Instant::now();
        let ending = lease.ending(self, now);
        if ending.may_hand_over
            && !self.is_shutting_down()
            && let Some(mut next) = slot.waiters.first_entry()
            && let next = next.get_mut()
            && next.may_inherit
            && !next.is_asking()
            && next.inheritance.is_none()
        {
            next.inheritance = Some(Arc::clone(lease));
            next.waker.wake_by_ref();
            return None;
        }
        lease.retire();
        Some(Release {
            last_token: ending.last_token,
            keep_until: ending.keep_until,
            uncertain_until: lease.uncertain_until,
            trusted_until: ending.trusted_until,
            ..self.start_leaving(slot, lease.kind, lease.owner, now, ending.expired_by)
        })
    }

    fn start_leaving(
        &self,
        slot: &mut Slot,
        kind: LockKind,
        owner: Owner,
        now: Instant,
        expired_by: Instant,
    ) -> Release {
        let presence = Presence::Leaving {
            until: now + self.settings.response_timeout,
        };
        slot.seat(Occupant {
            kind,
            owner,
            presence,
        });
        Release {
            key: slot.key.clone(),
            kind,
            owner,
            last_token: None,
            keep_until: None,
            uncertain_until: None,
            expired_by,
            heard: slot.contention.as_ref().map_or(0, |it| it.courtesy.heard()),
            trusted_until: None,
        }
    }

    /// Takes a waiter out of line, and gives back whatever it had.
    pub(super) fn dismiss(self: &Arc<Self>, key: &Key, ticket: Ticket) {
        drop(
            self.table
                .with_existing(key, |slot| self.dismiss_from(slot, ticket)),
        );
    }

    /// The result must be dropped outside the table's lock.
    pub(super) fn dismiss_from(
        self: &Arc<Self>,
        slot: &mut Slot,
        ticket: Ticket,
    ) -> impl Sized + use<> {
        let was_first = slot.is_first(ticket);
        let mut waiter = slot.remove_waiter(ticket)?;
        let kind = waiter.kind;
        let release = waiter.inheritance.take().and_then(|lease| {
            let release = self.vacate(slot, &lease)?;
            Some(self.chore(Task::Release(lease, release)))
        });
        let withdrawal = waiter
            .claim
            .take()
            .filter(|it| it.may_hold() || it.queued)
            .map(|claim| {
                let now = Instant::now();
                let expired_by = now + self.settings.response_timeout + claim.ttl;
                let release = self.start_leaving(slot, kind, claim.owner, now, expired_by);
                self.chore(Task::Withdraw(release, claim))
            });
        if was_first {
            slot.nudge();
        }
        Some((release, withdrawal, waiter))
    }

    fn chore(self: &Arc<Self>, task: Task) -> Chore {
        Chore {
            engine: Arc::clone(self),
            task: Some(Box::new(task)),
        }
    }

    /// Counts may be stored out of order, so this repeats until the latest one was the last sent.
    pub(super) async fn store_count(&self, lease: &Lease) {
        loop {
            let count = lease.count();
            match self
                .store
                .submit(lease.op(Action::SetCount(count)))
                .await
                .result
            {
                Ok(Outcome::Absent) => {
                    lease.lose(self, LossReason::Removed);
                    self.table.with_existing(&lease.key, Slot::nudge);
                    return;
                }
                Ok(_) if count != lease.count() => {}
                _ => return,
            }
        }
    }

    /// Sends a release once, and tells the slot how it went.
    async fn release_once(self: &Arc<Self>, release: &Release, unseat: bool) -> Answer {
        let sent = Instant::now();
        let action = match release.keep_until.filter(|until| *until > sent) {
            Some(until) => Action::Keep { ttl: until - sent },
            None => Action::Release {
                last_token: release.last_token,
            },
        };
        let answer = self.store.submit(release.op(action)).await;
        self.table.with(&release.key, |slot| {
            match &answer.result {
                Ok(Outcome::Released { listeners }) if *listeners != Some(0) => {
                    slot.note_answer();
                    release.yield_to_rivals(slot, *listeners, sent);
                }
                Ok(_) => slot.note_answer(),
                Err(fault) if fault.is_transient() => {
                    slot.note_outage(fault.clone(), sent, Instant::now())
                }
                _ => {}
            }
            if unseat {
                slot.unseat(release.owner);
            }
        });
        self.start_watchdog();
        answer
    }

    /// Repeats a release until the store has it and no acquire can follow it, or the key has expired.
    async fn release_surely(self: &Arc<Self>, release: &Release) {
        loop {
            let sent = Instant::now();
            let next = match self.release_once(release, true).await.result {
                Ok(_) => release.uncertain_until.filter(|until| *until > sent),
                Err(fault) => {
                    let retry = fault.is_transient() && Instant::now() < release.expired_by;
                    if !retry && let Some(suppressed) = self.log.releases.admit() {
                        let (key, cause) = (&release.key, fault.cause);
                        tracing::warn!(%key, %cause, suppressed, "a release failed; the key is left to expire");
                    }
                    // The more releases wait for Redis, the less often each one asks.
                    let crowd = self.pending_releases.load(SeqCst) as u32 / 1000;
                    retry.then(|| Instant::now() + RETRY_PAUSE * (1 + crowd))
                }
            };
            match next {
                Some(next) => sleep_until(next).await,
                None => return,
            }
        }
    }

    async fn withdraw(self: &Arc<Self>, mut release: Release, mut claim: Claim) {
        let mut may_hold = claim.uncertain_until.is_some();
        if let Some(attempt) = &mut claim.attempt {
            // The reply may be slow, or its runtime stalled, while the lock is already ours.
            self.release_once(&release, false).await;
            let answer = tokio::select! {
                biased;
                answer = &mut attempt.answer => answer,
                () = sleep_until(attempt.expires) => Answer { result: Ok(Outcome::Absent), uncertain: true },
            };
            may_hold |= answer.uncertain || matches!(answer.result, Ok(Outcome::Granted { .. }));
            claim.conclude(&answer);
        }
        if claim.queued {
            // If this fails, the place lapses by itself.
            self.store.submit(release.op(Action::Leave)).await;
        }
        if may_hold {
            release.uncertain_until = claim.uncertain_until;
            self.release_surely(&release).await;
        } else {
            self.table
                .with_existing(&release.key, |slot| slot.unseat(release.owner));
        }
    }
}

impl Release {
    fn op(&self, action: Action) -> Op {
        Op {
            key: self.key.clone(),
            kind: self.kind,
            owner: self.owner,
            action,
        }
    }

    fn yield_to_rivals(&self, slot: &mut Slot, listeners: Option<u32>, sent: Instant) {
        // With no messages, rivals poll. A lock that changed hands here is hot, so leave them a gap.
        let listeners = listeners.unwrap_or(if self.last_token.is_some() { 3 } else { 0 });
        if self.kind.yields_to_rivals() && listeners > u32::from(slot.is_subscribed()) {
            let readers_stay = self.kind == LockKind::Read && slot.leases().next().is_some();
            let (now, contention) = (Instant::now(), slot.contention());
            if readers_stay {
                return contention.courtesy.drain_readers(now);
            }
            contention
                .courtesy
                .yield_until(self.heard + u64::from(listeners), now, now - sent);
            contention.linger_until = contention.courtesy.turn_at();
        }
    }
}

impl Chore {
    pub(super) fn count(engine: &Arc<Engine>, lease: &Arc<Lease>) -> Self {
        engine.chore(Task::Count(Arc::clone(lease)))
    }

    /// Fails only if the store no longer had a lock that was still trusted.
    pub async fn finish(mut self) -> Result<(), LockError> {
        let (done, result) = match self.task.as_deref() {
            Some(Task::Count(lease)) => {
                self.engine.store_count(lease).await;
                (true, Ok(()))
            }
            Some(Task::Release(lease, release)) if release.trusted_until.is_some() => {
                let answer = self.engine.release_once(release, true).await;
                // A release that was slow may find that the key has simply expired since the work ended.
                let removed = matches!(answer.result, Ok(Outcome::Absent))
                    && !answer.uncertain
                    && Some(Instant::now()) < release.trusted_until;
                let done = answer.result.is_ok() && release.uncertain_until.is_none();
                if removed {
                    lease.lose_in_hindsight(&self.engine);
                }
                (
                    done,
                    if removed {
                        Err(lease.key.lost(LossReason::Removed))
                    } else {
                        Ok(())
                    },
                )
            }
            _ => (false, Ok(())),
        };
        if done {
            self.task = None;
        }
        result
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        let Some(task) = self.task.take() else { return };
        let pending = PendingRelease::new(&self.engine);
        self.engine.background.spawn(async move {
            let engine = &pending.engine;
            match *task {
                Task::Count(lease) => engine.store_count(&lease).await,
                Task::Release(_, release) => engine.release_surely(&release).await,
                Task::Withdraw(release, claim) => engine.withdraw(release, claim).await,
            }
            drop(pending);
        });
    }
}

/// Counts a background chore, for shutdown and for the end of `main`.
struct PendingRelease {
    engine: Arc<Engine>,
    _unflushed: Option<Unflushed>,
}

impl PendingRelease {
    fn new(engine: &Arc<Engine>) -> Self {
        engine.pending_releases.fetch_add(1, SeqCst);
        let unflushed = engine.store.as_memory().is_none().then(Unflushed::new);
        Self {
            engine: Arc::clone(engine),
            _unflushed: unflushed,
        }
    }
}

impl Drop for PendingRelease {
    fn drop(&mut self) {
        self.engine.pending_releases.fetch_sub(1, SeqCst);
    }
}
