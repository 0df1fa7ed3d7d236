//! Giving back what the store may have of a closed owner: a hold, a place or a mark.
//!
//! So that no lock is stranded, a release is repeated until the store has acknowledged one that was
//! sent after every request that could take the lock was answered or had expired. It gives up once
//! the key has expired.

use std::mem;
use std::sync::Arc;

use super::deadlines::Alarm;
use super::{Context, Effect, Entry, Queue, Report, Route, Timer};
use crate::engine::safety::{Closed, Lease, Request};
use crate::store::{Action, Answer, Outcome, Owner, Parting, Serial, retry_pause};
use crate::time::Time;
use crate::{LockKind, LossReason};

pub(super) struct Release {
    closed: Closed,
    kind: LockKind,
    since: Time,
    /// The end of the `min_hold`.
    keep_until: Option<Time>,
    parting: Option<Arc<Parting>>,
    /// It may have a place in the store's queue until then.
    place_until: Option<Time>,
    release_at: Option<Time>,
    /// After a failure, nothing is sent before this.
    paused_until: Option<Time>,
    sent: Option<(Request, GivesBack)>,
    farewell: Option<Farewell>,
    /// It is counted as on its way, and so worth waiting for.
    is_leaving: bool,
    /// It is counted as one that nobody awaits.
    pub is_pending: bool,
    pub alarm: Alarm,
}

#[derive(Clone, Copy)]
enum GivesBack {
    Hold,
    Place,
}

/// A holder's release, until its first answer.
struct Farewell {
    lease: Arc<Lease>,
    route: Route,
    /// If the holder had not lost the lock.
    trusted_until: Option<Time>,
    /// How many release messages had been heard before.
    heard: u32,
}

impl Release {
    fn new(closed: Closed, kind: LockKind, parting: Option<Arc<Parting>>, now: Time) -> Self {
        Self {
            closed,
            kind,
            since: now,
            keep_until: None,
            parting,
            place_until: None,
            release_at: Some(now),
            paused_until: None,
            sent: None,
            farewell: None,
            is_leaving: false,
            is_pending: false,
            alarm: None,
        }
    }

    /// The oldest request that is awaited.
    fn in_flight(&self) -> Option<Request> {
        (self.closed.acquire).or(self.sent.map(|it| it.0))
    }

    /// When there is something to send, once nothing is in flight.
    fn due(&self) -> Option<Time> {
        let due = self.place_until.map(|_| self.since).or(self.release_at)?;
        Some(self.paused_until.map_or(due, |pause| pause.max(due)))
    }

    fn next_action(&mut self, now: Time) -> Option<(GivesBack, Action)> {
        self.place_until.take_if(|until| *until <= now);
        if self.sent.is_some() || self.paused_until.is_some_and(|until| now < until) {
            return None;
        }
        if self.release_at.take_if(|at| *at <= now).is_none() {
            let leaves = self.place_until.is_some() && self.closed.acquire.is_none();
            return leaves.then_some((GivesBack::Place, Action::Leave));
        }
        let last_token = self.closed.last_token;
        let action = match (self.parting.clone(), self.keep_until) {
            (None, Some(until)) if now < until => Action::Keep { ttl: until - now },
            (parting, _) => Action::Release {
                last_token,
                parting,
            },
        };
        Some((GivesBack::Hold, action))
    }

    /// Takes in the answer to request `serial`. Gives that request if it was a release.
    fn answered(&mut self, serial: Serial, answer: &Answer, cx: &Context<'_>) -> Option<Request> {
        let (closed, now) = (&mut self.closed, cx.now);
        if let Some(acquire) = closed.acquire.take_if(|it| it.serial == serial) {
            if answer.uncertain {
                closed.unanswered_until = Some(acquire.expires(cx.timing));
            }
            // The first release may have overtaken it.
            let granted = matches!(
                answer.result,
                Ok(Outcome::Granted { .. } | Outcome::Resumed { .. })
            );
            if answer.uncertain || granted {
                self.release_at = Some(now);
            }
            return None;
        }
        let (request, what) = self.sent.take_if(|(it, _)| it.serial == serial)?;
        let retries = answer.result.as_ref().is_err_and(|fault| {
            let expiry = (self.since + closed.length).max(self.keep_until.unwrap_or(self.since));
            fault.is_transient() && now < expiry + cx.timing.response_timeout
        });
        if retries {
            self.paused_until = Some(now + retry_pause(now - self.since));
        }
        let GivesBack::Hold = what else {
            self.place_until.take_if(|_| !retries);
            return None;
        };
        let again = match answer.result {
            Ok(_) => closed.unanswered_until.filter(|it| *it > request.sent),
            Err(_) => retries.then_some(now),
        };
        self.release_at = self.release_at.or(again);
        // A further release only undoes a late acquire, which may have marked the key again.
        (self.parting).take_if(|it| answer.result.is_ok() && !matches!(**it, Parting::Unmark));
        Some(request)
    }
}

impl Queue {
    /// Releases the owner of `lease`, whose holder is done with it.
    pub(super) fn release(&mut self, lease: Arc<Lease>, mut route: Route, cx: &mut Context<'_>) {
        let (owner, kind) = (lease.owner, lease.kind);
        let (alarm, held) = (self.alarm(Timer::Owner(owner)), self.close(owner, cx));
        let was_held = held.is_some();
        let (closed, verdict) = held.unwrap_or_else(|| {
            let lost = lease.lost.lock().take().expect("a lease is unlocked once");
            (*lost, lease.check(cx.now))
        });
        let mut usage = lease.usage();
        if let Err(reason) = verdict {
            if was_held {
                cx.report(Report::Lost(Arc::clone(&lease), reason));
            }
            // A holder who has lost the lock need not wait for the store. A lease that ran out since
            // its last check covered the work, but nobody knows when one was removed.
            let is_removed = reason == LossReason::Removed;
            usage.released = Some(if is_removed { Err(reason) } else { Ok(()) });
            route = Route::Background;
        }
        let mut release = Release::new(closed, kind, usage.parting.take(), cx.now);
        release.keep_until = (!usage.min_hold.is_zero()).then(|| lease.since + usage.min_hold);
        release.alarm = alarm;
        drop(usage);
        release.farewell = Some(Farewell {
            lease,
            route,
            trusted_until: verdict.ok(),
            heard: self.contention.as_ref().map_or(0, |it| it.turns.heard()),
        });
        self.owners.insert(owner, Entry::Release(release));
        self.tend_release(owner, cx);
        if was_held {
            self.note_leaving(kind, cx);
        }
    }

    /// Gives back whatever a waiter's requests may have left. Its grant may be made though the reply
    /// is slow, so a release goes out without waiting for that.
    pub(super) fn withdraw(&mut self, id: Serial, cx: &mut Context<'_>) {
        let waiter = self.waiter(id);
        let Some(claim) = waiter.claim.take() else {
            return;
        };
        let may_hold = claim.in_flight().is_some() || claim.may_hold_unseen();
        let (mut closed, terms) = (claim.close(cx.owners), &waiter.terms);
        if may_hold || waiter.place_until.is_some() {
            let owner = closed.owner();
            closed.length = closed.length.max(terms.min_hold);
            let mut release = Release::new(closed, terms.kind, terms.unmarking(), cx.now);
            release.release_at.take_if(|_| !may_hold);
            release.place_until = waiter.place_until.take();
            self.owners.insert(owner, Entry::Release(release));
            self.tend_release(owner, cx);
        }
    }

    /// Does all that is due for a release, and brings its alarm and the counts up to date.
    pub(super) fn tend_release(&mut self, owner: Owner, cx: &mut Context<'_>) {
        let Some(release) = self.owners.get_mut(owner).and_then(Entry::as_release) else {
            return;
        };
        let is_late = |request: &Request| request.expires(cx.timing) <= cx.now;
        if let Some(late) = release.in_flight().filter(is_late) {
            return self.released(owner, late.serial, Answer::none(cx.now), cx);
        }
        let route = (release.farewell.as_ref()).map_or(Route::Background, |it| it.route);
        if let Some((what, action)) = release.next_action(cx.now) {
            let (request, _) = *release.sent.insert((cx.request(), what));
            cx.send(self.key.op(release.kind, owner, action), request, route);
        }
        let in_flight = release.in_flight();
        let due = in_flight.map(|it| it.expires(cx.timing)).or(release.due());

        let is_pending = due.is_some() && route == Route::Background;
        let was_pending = mem::replace(&mut release.is_pending, is_pending);
        match (was_pending, is_pending) {
            // Before anyone is told that it goes on without them.
            (false, true) => cx.effects.insert(0, Effect::Pending(1)),
            (true, false) => cx.effects.push(Effect::Pending(-1)),
            _ => {}
        }
        let is_leaving = in_flight.is_some() && release.paused_until.is_none();
        let was_leaving = mem::replace(&mut release.is_leaving, is_leaving);
        match (was_leaving, is_leaving) {
            (false, true) => self.leaving.add(release.kind),
            (true, false) => self.leaving.remove(release.kind),
            _ => {}
        }
        match due {
            Some(at) => cx.set_alarm(&mut release.alarm, Timer::Owner(owner), &self.key, at),
            None => drop(self.owners.remove(owner)),
        }
        if due.is_none() || was_leaving && !is_leaving {
            self.note_local_news(cx);
        }
    }

    /// Takes in the answer to a request of a closed owner.
    pub(super) fn released(
        &mut self,
        owner: Owner,
        request: Serial,
        answer: Answer,
        cx: &mut Context<'_>,
    ) {
        if let Some(release) = self.owners.get_mut(owner).and_then(Entry::as_release)
            && let Some(Request { sent, .. }) = release.answered(request, &answer, cx)
        {
            let gives_up = release.release_at.is_none();
            if let Some(farewell) = release.farewell.take() {
                self.see_off(farewell, &answer, sent, cx);
            }
            match answer.result {
                Ok(_) => self.note_success(),
                Err(fault) if gives_up => cx.report(Report::ReleaseFailed(self.key.clone(), fault)),
                Err(fault) => drop(self.note_failure(fault, sent, cx)),
            }
        }
        self.tend_release(owner, cx);
    }

    fn see_off(&mut self, farewell: Farewell, answer: &Answer, sent: Time, cx: &mut Context<'_>) {
        // A release that was slow may find that the key has simply expired since the work ended.
        let is_trusted = farewell.trusted_until.is_some_and(|until| cx.now < until);
        let (lease, mut verdict) = (farewell.lease, Ok(()));
        match answer.result {
            Ok(Outcome::Absent) if is_trusted && !answer.uncertain => {
                cx.report(Report::Lost(Arc::clone(&lease), LossReason::Removed));
                verdict = Err(LossReason::Removed);
            }
            Ok(Outcome::Released { listeners }) => {
                self.yield_to(listeners, lease.kind, farewell.heard, sent, cx)
            }
            _ => {}
        }
        if farewell.route == Route::Caller {
            cx.effects.push(Effect::Released(lease, verdict));
        }
    }

    /// Sends the release of `lease` again, since the runtime that it went out on may never run again.
    pub(super) fn stop_awaiting(&mut self, lease: &Arc<Lease>, cx: &mut Context<'_>) {
        if let Some(release) = self.owners.get_mut(lease.owner).and_then(Entry::as_release)
            && let Some(farewell) = &mut release.farewell
            && Arc::ptr_eq(&farewell.lease, lease)
            && farewell.route == Route::Caller
        {
            farewell.route = Route::Background;
            (farewell.trusted_until, release.sent, release.release_at) = (None, None, Some(cx.now));
            self.tend_release(lease.owner, cx);
        }
    }
}
