//! Whose turn it is to ask the store.

use super::pace::Latest;
use super::policy::{Places, Policy, Rivals};
use super::waiter::{State, Waiter};
use super::{Context, Effect, Party, Queue, Route};
use crate::engine::safety::Claim;
use crate::store::{PLACE_TTL, Queueing, Receipt, Serial};
use crate::time::Time;
use crate::{LockError, LockKind};

/// What a waiter with no request in flight should do.
pub(super) enum Plan {
    Ask(Purpose),
    Sleep(Option<Time>),
    Fail(LockError),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Turn,
    /// Out of turn: to take or renew its place in the store's queue, or to find a grant whose reply
    /// was lost.
    Place,
    /// Its time is up.
    LastTry,
}

impl Queue {
    pub(super) fn plan(&mut self, id: Serial, cx: &mut Context<'_>) -> Plan {
        let now = cx.now;
        let waiter = self.waiters.get(id).expect("the waiter has joined");
        let (wait, kind) = (waiter.wait, waiter.terms.kind);
        if waiter.is_on_last_try(now) {
            let plan = self.last_try(id, waiter, now);
            if let Plan::Sleep(_) = plan {
                self.contention(now).overdue.push(id);
            }
            return plan;
        }
        if wait.until.is_none()
            && let Some(fault) = self.pace().and_then(|it| it.long_outage(Some(wait.since)))
            && self.holding.has_room_for(kind)
        {
            return Plan::Fail(fault.to_error(Some(&self.key)));
        }
        match self.next_ask(id, waiter, now) {
            Some((at, purpose)) if at <= now => Plan::Ask(purpose),
            next => {
                if next.is_some() {
                    self.listen_for_turns(id, cx);
                }
                Plan::Sleep(next.map(|(at, _)| at).into_iter().chain(wait.until).min())
            }
        }
    }

    /// When a queued waiter should ask, unless something happens sooner.
    fn next_ask(&self, id: Serial, waiter: &Waiter, now: Time) -> Option<(Time, Purpose)> {
        let kind = waiter.terms.kind;
        let first = self.line.first_key() == Some(id);
        let in_turn = first && self.has_room_to_ask(id, waiter, now);
        let keeps_place = Policy::of(kind).places == Places::Each
            || waiter.may_be_known()
            || (first && (in_turn || self.is_behind_company(kind)) && self.wants_place(id, waiter));

        let turn = || {
            (
                self.pace().map_or(now, |it| it.next_ask(now)),
                Purpose::Turn,
            )
        };
        let place = (waiter.place_due.max(now), Purpose::Place);
        let asks = [in_turn.then(turn), keeps_place.then_some(place)];
        let (at, purpose) = asks.into_iter().flatten().min()?;
        Some((self.next_turn(waiter).map_or(at, |it| it.max(at)), purpose))
    }

    /// One of a party does not wait for the answer to a release, or a rival would have the seat.
    fn has_room_to_ask(&self, id: Serial, waiter: &Waiter, now: Time) -> bool {
        let (kind, staying) = (waiter.terms.kind, self.holding.and(self.asking));
        staying.and(self.leaving).has_room_for(kind)
            || staying.has_room_for(kind) && self.is_in_party(id, waiter, now)
    }

    /// Until when the waiter lets other processes go first. One with a place has its turn already.
    fn next_turn(&self, waiter: &Waiter) -> Option<Time> {
        let turn = self.contention.as_ref()?.turns.next()?;
        let has_rivals = Policy::of(waiter.terms.kind).rivals != Rivals::Nobody;
        (has_rivals && waiter.place_until.is_none()).then_some(turn)
    }

    /// Whether local holders keep `kind` out, while holders in other processes could join them.
    fn is_behind_company(&self, kind: LockKind) -> bool {
        self.holding.is_shared() && !self.holding.is_open_to(kind)
    }

    fn wants_place(&self, id: Serial, waiter: &Waiter) -> bool {
        let kind = waiter.terms.kind;
        match Policy::of(kind).places {
            Places::Each => true,
            Places::First => self.asking.total() == 0 && self.line.first_key() == Some(id),
            Places::AmongOtherKinds => waiter.met_other_kind || self.is_behind_company(kind),
        }
    }

    /// Unless a local holder is the answer, only the store can tell `Busy` from `Unavailable`.
    fn last_try(&self, id: Serial, waiter: &Waiter, now: Time) -> Plan {
        let kind = waiter.terms.kind;
        let busy = |retry_after| Plan::Fail(LockError::busy(&self.key, retry_after));
        // One who joins a hold is in nobody's way, and waits for nobody.
        let queues = !waiter.terms.passes_queue();
        if queues && !self.holding.has_room_for(kind) {
            let until = self.leases().find_map(|lease| lease.check(now).ok());
            return busy(until.map(|until| until - now));
        }
        // A stream of impatient readers must not starve a writer that waits for local readers.
        let first = self.line.first_key().and_then(|it| self.waiters.get(it));
        if queues && first.is_some_and(|first| self.is_behind_company(first.terms.kind)) {
            return busy(None);
        }
        match self.pace().map(|pace| &pace.latest) {
            Some(Latest::Failing { serial, fault, .. }) if *serial > id => {
                return Plan::Fail(fault.to_error(Some(&self.key)));
            }
            Some(&Latest::Refused {
                kind: refused,
                sent,
                at,
                ttl,
            }) if queues && refused == kind && sent > id && waiter.wait.is_over(at) => {
                return busy(Some(ttl));
            }
            Some(&Latest::Recovering { until }) if now < until => return Plan::Sleep(Some(until)),
            _ => {}
        }
        let may_share =
            self.asking.total() > 0 && self.pace().is_some_and(|it| it.next_ask(now) > now);
        match queues && (!self.has_room_to_ask(id, waiter, now) || may_share) {
            true => Plan::Sleep(None),
            false => Plan::Ask(Purpose::LastTry),
        }
    }

    /// Wakes the first in line if it should ask, or else sets its alarm for when it should.
    pub(super) fn schedule_first(&mut self, cx: &mut Context<'_>) {
        let Some(id) = self.line.first_key() else {
            return;
        };
        let waiter = self.waiters.get(id).expect("the line has only waiters");
        if let State::Queued = waiter.state
            && !waiter.is_on_last_try(cx.now)
            && let Some((at, _)) = self.next_ask(id, waiter, cx.now)
        {
            if at <= cx.now {
                return self.wake(id, cx);
            }
            self.listen_for_turns(id, cx);
            self.set_alarm(id, at, cx);
        }
    }

    /// Turns are counted in messages, so a waiter that lets others go first needs them.
    fn listen_for_turns(&mut self, id: Serial, cx: &mut Context<'_>) {
        let turn = (self.waiters.get(id)).and_then(|it| self.next_turn(it));
        if turn.is_some_and(|at| at > cx.now) && !self.is_subscribed() {
            self.subscribe(cx);
        }
    }

    pub(super) fn ask(&mut self, id: Serial, purpose: Purpose, cx: &mut Context<'_>) {
        let waiter = self.waiters.get(id).expect("the waiter has joined");
        let mut queueing = match purpose {
            Purpose::Turn if self.is_in_party(id, waiter, cx.now) => Queueing::Passes,
            Purpose::Turn | Purpose::Place if self.wants_place(id, waiter) => Queueing::Joins,
            _ => Queueing::StaysOut,
        };
        if let Some(party) = self.party().filter(|_| queueing == Queueing::Passes) {
            party.seats -= 1;
        }
        if let Some(contention) = self
            .contention
            .as_mut()
            .filter(|_| purpose != Purpose::Place)
        {
            contention.pace.spend(cx.now);
        }
        let state = match purpose {
            Purpose::Place => State::TakingPlace,
            Purpose::Turn | Purpose::LastTry => State::Asking { news: self.news },
        };
        self.set_state(id, state);

        let is_alone = self.waiters.len() == 1 && self.owners.is_empty();
        let waiter = self.waiters.get_mut(id).expect("the waiter has joined");
        waiter.queueing = queueing;
        if queueing.takes_place() || waiter.may_be_known() {
            waiter.place_due = cx.now + PLACE_TTL / 3;
        }
        if waiter.place_until.is_some() {
            queueing = queueing.max(Queueing::Joins);
        }
        let (request, terms, timing) = (cx.request(), &waiter.terms, cx.timing);
        waiter.place_until = queueing
            .takes_place()
            .then(|| request.expires(timing) + PLACE_TTL);
        let claim =
            (waiter.claim).get_or_insert_with(|| Claim::new(terms, is_alone, cx.owners, timing));
        let action = claim.ask(request, terms, queueing, timing);
        let receipt = Receipt {
            request: request.serial,
            waiter: id,
        };
        let op = self.key.op(terms.kind, claim.owner(), action);
        cx.effects.push(Effect::Send(op, receipt, Route::Caller));
    }

    fn party(&mut self) -> Option<&mut Party> {
        self.contention.as_mut()?.party.as_mut()
    }

    /// A holder's release is on its way. The next of its party may ask right behind it.
    pub(super) fn note_leaving(&mut self, kind: LockKind, cx: &mut Context<'_>) {
        if let Some(party) = self
            .party()
            .filter(|it| it.kind == kind && cx.now < it.until)
        {
            party.seats = party.seats.saturating_add(1);
            self.note_local_news(cx);
        }
    }

    fn is_in_party(&self, id: Serial, waiter: &Waiter, now: Time) -> bool {
        let party = self.contention.as_ref().and_then(|it| it.party.as_ref());
        party.is_some_and(|party| {
            waiter.terms.kind == party.kind
                && id < party.came_before
                && now < party.until
                && party.seats > 0
        })
    }

    /// Whether a newcomer would wait for nobody in this process, and not for the store.
    pub(super) fn has_room_for_newcomer(&self, kind: LockKind) -> bool {
        let mut ahead = self.holding.and(self.asking);
        let held_up = self
            .pace()
            .is_some_and(|it| !matches!(it.latest, Latest::Answered));
        (self.line.is_empty() || !held_up)
            && ahead.has_room_for(kind)
            && self.line.iter().all(|(id, ())| {
                ahead.add(self.waiters.get(id).map_or(kind, |it| it.terms.kind));
                ahead.has_room_for(kind)
            })
    }
}
