//! The holds on a key: offering them to waiters, keeping them up, and ending them.

use std::sync::Arc;

use super::deadlines::Alarm;
use super::policy::{Policy, Shares};
use super::waiter::State;
use super::{Context, Effect, Entry, Queue, Report, Route, Timer};
use crate::LossReason;
use crate::engine::safety::{Closed, Grant, Hold, Lease};
use crate::signals::Renewal;
use crate::store::{Answer, Outcome, Owner, Serial};
use crate::time::Time;

pub(super) struct Holder {
    pub hold: Hold,
    pub alarm: Alarm,
    /// When to report a long hold.
    warn_at: Option<Time>,
}

impl Queue {
    fn holder(&mut self, owner: Owner) -> Option<&mut Holder> {
        self.owners.get_mut(owner).and_then(Entry::as_holder)
    }

    /// Changes a hold, unless it has ended, and does whatever follows from that.
    pub(super) fn update(
        &mut self,
        owner: Owner,
        cx: &mut Context<'_>,
        change: impl FnOnce(&mut Hold),
    ) {
        if let Some(holder) = self.holder(owner) {
            change(&mut holder.hold);
            self.tend_hold(owner, cx);
        }
    }

    /// Does all that is due for a hold, and sets its alarm for the rest.
    pub(super) fn tend_hold(&mut self, owner: Owner, cx: &mut Context<'_>) {
        let Some(holder) = self.owners.get_mut(owner).and_then(Entry::as_holder) else {
            return;
        };
        let (hold, now) = (&mut holder.hold, cx.now);
        if holder.warn_at.take_if(|at| *at <= now).is_some() {
            cx.report(Report::LongHold(Arc::clone(hold.lease())));
        }
        if hold.due().is_some_and(|due| due <= now) {
            let request = cx.request();
            if let Some(action) = hold.keep_up(request, cx.timing) {
                let op = self.key.op(hold.lease().kind, owner, action);
                cx.send(op, request, Route::Background);
            }
        }
        match hold.lease().check(now) {
            Ok(end) => {
                let sooner = [hold.due(), holder.warn_at].into_iter().flatten();
                let at = sooner.fold(end, Time::min);
                cx.set_alarm(&mut holder.alarm, Timer::Owner(owner), &self.key, at);
            }
            Err(reason) => {
                let lease = Arc::clone(hold.lease());
                *lease.lost.lock() = self.close(owner, cx).map(|(closed, _)| Box::new(closed));
                cx.effects.push(Effect::Changed(Arc::clone(&lease)));
                cx.report(Report::Lost(lease, reason));
                self.note_local_news(cx);
            }
        }
    }

    /// Ends a hold, if `owner` has one. Also gives what a check of its lease would have given.
    pub(super) fn close(
        &mut self,
        owner: Owner,
        cx: &mut Context<'_>,
    ) -> Option<(Closed, Result<Time, LossReason>)> {
        let Entry::Holder(holder) = self.owners.remove(owner)? else {
            unreachable!("an owner is closed once");
        };
        self.holding.remove(holder.hold.lease().kind);
        Some(holder.hold.close(cx.owners, cx.now, cx.timing))
    }

    /// The store has granted the lock to waiter `id`.
    pub(super) fn granted(&mut self, id: Serial, grant: Grant, cx: &mut Context<'_>) {
        let waiter = self.waiters.get_mut(id).expect("the waiter has joined");
        waiter.place_until = None;
        let terms = &waiter.terms;
        let hold = Hold::new(grant, &self.key, terms, cx.now, cx.timing);
        let lease = Arc::clone(hold.lease());
        let is_misfit = !self.holding.is_open_to(terms.kind) && terms.under.is_none();
        let holder = Holder {
            hold,
            alarm: None,
            warn_at: None,
        };
        self.owners.insert(lease.owner, Entry::Holder(holder));
        self.holding.add(lease.kind);
        if is_misfit {
            self.end_the_older(&lease, cx);
        }
        self.note_grant(id, cx);
        self.offer(id, lease, cx);
    }

    fn offer(&mut self, id: Serial, lease: Arc<Lease>, cx: &mut Context<'_>) {
        let (owner, indefinite) = (lease.owner, self.waiter(id).terms.indefinite);
        if let Some(holder) = self.owners.get_mut(owner).and_then(Entry::as_holder) {
            holder.warn_at = (!indefinite).then(|| cx.now + cx.timing.warn_after);
            // An alarm this early serves a short hold's release too.
            let soon = cx.now + cx.timing.response_timeout;
            cx.set_alarm(&mut holder.alarm, Timer::Owner(owner), &self.key, soon);
        }
        self.set_state(id, State::Offered(lease));
        self.wake(id, cx);
        self.tend_hold(owner, cx);
    }

    /// The store has granted `lease` beside local holders that exclude it. So it had lost whichever
    /// came first, and the tokens show which that is.
    fn end_the_older(&mut self, lease: &Lease, cx: &mut Context<'_>) {
        let conflicts =
            |it: &&Arc<Lease>| it.owner != lease.owner && !it.kind.mixes_with(lease.kind);
        let token = lease.usage().token;
        for other in self.leases().filter(conflicts).cloned().collect::<Vec<_>>() {
            let is_newer = other.usage().token > token;
            let older = if is_newer { lease } else { &other };
            let _ = older.end(LossReason::Removed, cx.now);
            self.tend_hold(other.owner, cx);
        }
    }

    /// Takes in the answer to a renewal, a check or a reclaim.
    pub(super) fn checked(
        &mut self,
        owner: Owner,
        serial: Serial,
        answer: Answer,
        cx: &mut Context<'_>,
    ) {
        let (holder, now) = (self.holder(owner).expect("the owner holds"), cx.now);
        let is_last = !holder.hold.has_more_to_ask();
        if holder
            .hold
            .answered(serial, &answer, now, cx.timing)
            .is_none()
        {
            return;
        }
        let lease = Arc::clone(holder.hold.lease());
        let renewal = match (lease.check(now), &answer.result) {
            (Err(_), _) => Some(Renewal::Lost),
            (Ok(_), Err(_)) => Some(Renewal::Unknown),
            (Ok(_), Ok(Outcome::Done)) => Some(Renewal::Renewed),
            // A reclaim comes next.
            (Ok(_), Ok(_)) => None,
        };
        if let Some(Renewal::Renewed | Renewal::Unknown) = renewal
            && is_last
            && std::mem::take(&mut lease.usage().is_being_checked)
        {
            cx.effects.push(Effect::Changed(Arc::clone(&lease)));
        }
        if answer.result.is_ok() {
            self.note_success();
        }
        if let Some(renewal) = renewal {
            cx.report(Report::Checked(lease, renewal, answer.result.err()));
        }
        self.tend_hold(owner, cx);
    }

    /// Hands the lock to the next waiter, or else releases it.
    pub(super) fn unlock(&mut self, lease: Arc<Lease>, route: Route, cx: &mut Context<'_>) {
        match self.hand_over(&lease, cx) {
            Some(()) => lease.usage().released = Some(Ok(())),
            None => self.release(lease, route, cx),
        }
    }

    fn hand_over(&mut self, lease: &Lease, cx: &mut Context<'_>) -> Option<()> {
        let id = self.line.first_key()?;
        let next = self.waiters.get(id)?;
        let hands_over = Policy::of(lease.kind).shares == Shares::HandOver && !cx.shutting_down;
        if !hands_over || !matches!(next.state, State::Queued) {
            return None;
        }
        let holder = self.owners.get_mut(lease.owner)?.as_holder()?;
        let lease = Arc::clone(holder.hold.hand_over(&next.terms, cx.now)?);
        self.offer(id, lease, cx);
        self.withdraw(id, cx);
        Some(())
    }
}
