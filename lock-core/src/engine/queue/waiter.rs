//! A waiter's life: joining, being polled, being woken, and leaving.

use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::deadlines::Alarm;
use super::line::Plan;
use super::{Context, Effect, Queue, Report, Route, Timer};
use crate::LockError;
use crate::engine::safety::{Claim, Lease};
use crate::engine::terms::{Terms, Ungranted, Wait};
use crate::store::{Answer, Queueing, Serial};
use crate::time::Time;

/// A waiter that is not polled within this time of being woken is evicted.
const POLL_WITHIN: Duration = Duration::from_millis(400);
/// The same for one with more to lose: a place in the store's queue, or the earlier locks of its set.
const POLL_WITHIN_AT_MOST: Duration = Duration::from_secs(4);

/// What a caller brings to each poll.
pub(crate) struct Ask<'a> {
    pub terms: &'a Terms,
    pub wait: Wait,
    /// Drawn at the first poll. An evicted waiter comes back to the same place.
    pub id: Option<Serial>,
    /// How often it has joined the line.
    pub joins: u32,
}

/// Once it is ready, the waiter has left the queue.
type Progress = Poll<Result<Arc<Lease>, Ungranted>>;

pub(super) struct Waiter {
    pub terms: Terms,
    pub wait: Wait,
    pub state: State,
    /// From its first request until its grant.
    pub claim: Option<Claim>,
    /// It may have a place in the store's queue until then.
    pub place_until: Option<Time>,
    /// When to take or renew its place in the store's queue, if it should have one.
    pub place_due: Time,
    /// That of its latest request.
    pub queueing: Queueing,
    /// The store has refused it for holders of another kind.
    pub met_other_kind: bool,
    attention: Attention,
    /// Doubles with each eviction, so that a caller on a very slow runtime gets its lock in the end.
    poll_within: Duration,
    /// When to warn that it waits for its own task's guard.
    warn_at: Option<Time>,
    pub alarm: Alarm,
}

pub(super) enum State {
    Queued,
    /// Still in line. It only takes or renews its place in the store's queue.
    TakingPlace,
    /// Out of line. `news` is the queue's count when it asked.
    Asking {
        news: u32,
    },
    Offered(Arc<Lease>),
    Ended(Ungranted),
}

enum Attention {
    Polled,
    Asleep(Waker),
    Woken { evict_at: Time },
}

impl Waiter {
    /// One that passes the queue waits for nobody, so it has one try too.
    pub fn is_on_last_try(&self, now: Time) -> bool {
        self.wait.is_over(now) || self.terms.passes_queue()
    }

    /// Whether the store may have a place or a hold for it.
    pub fn may_be_known(&self) -> bool {
        self.place_until.is_some() || self.claim.as_ref().is_some_and(Claim::may_hold_unseen)
    }
}

impl Queue {
    pub fn poll(&mut self, ask: &mut Ask<'_>, waker: &Waker, cx: &mut Context<'_>) -> Progress {
        let id = match ask.id.filter(|it| self.waiters.get(*it).is_some()) {
            Some(id) => id,
            None => match self.join(ask, cx) {
                Ok(id) => id,
                Err(error) => return Poll::Ready(Err(error.into())),
            },
        };
        let attention = std::mem::replace(&mut self.waiter(id).attention, Attention::Polled);
        let progress = self.act(id, cx);
        match (self.waiters.get_mut(id), attention) {
            (Some(waiter), Attention::Asleep(old)) if old.will_wake(waker) => {
                waiter.attention = Attention::Asleep(old);
            }
            (waiter, attention) => {
                if let Attention::Asleep(old) = attention {
                    cx.effects.push(Effect::Discard(old));
                }
                if let Some(waiter) = waiter {
                    waiter.attention = Attention::Asleep(waker.clone());
                }
            }
        }
        self.schedule_first(cx);
        progress
    }

    fn join(&mut self, ask: &mut Ask<'_>, cx: &mut Context<'_>) -> Result<Serial, LockError> {
        let terms = ask.terms;
        if ask.id.is_none()
            && self.waiters.len() >= terms.max_waiters
            && !terms.passes_queue()
            && !self.has_room_for_newcomer(terms.kind)
        {
            return Err(LockError::TooManyWaiters {
                key: self.key.to_string(),
                limit: terms.max_waiters,
            });
        }
        let id = *ask.id.get_or_insert_with(|| cx.next_serial());
        let behind_own_guard = self.holding.total() > 0
            && (self.leases().next()).is_some_and(|it| terms.caller.is_behind_own(it.caller));
        let waiter = Waiter {
            terms: terms.clone(),
            wait: ask.wait,
            state: State::Queued,
            claim: None,
            place_until: None,
            place_due: cx.now,
            queueing: Queueing::StaysOut,
            met_other_kind: false,
            attention: Attention::Polled,
            poll_within: POLL_WITHIN * (1 << ask.joins.min(6)),
            warn_at: ask.wait.suspicious_at().filter(|_| behind_own_guard),
            alarm: None,
        };
        ask.joins += 1;
        self.waiters.insert(id, Box::new(waiter));
        self.line.insert(id, ());
        Ok(id)
    }

    fn act(&mut self, id: Serial, cx: &mut Context<'_>) -> Progress {
        let now = cx.now;
        let waiter = self.waiter(id);
        let in_flight = waiter.claim.as_ref().and_then(Claim::in_flight);
        if waiter.warn_at.take_if(|at| *at <= now).is_some() {
            self.warn_if_behind_own_guard(id, cx);
        }
        // The store answers sooner, unless the runtime that the request went out on has stalled.
        if let Some(late) = in_flight.filter(|it| it.sent + 3 * cx.timing.response_timeout <= now) {
            self.answered(id, late.serial, Answer::none(now), cx);
        }
        let wake_at = match &self.waiter(id).state {
            State::Offered(_) => match self.remove(id, cx) {
                State::Offered(lease) => return Poll::Ready(Ok(lease)),
                _ => unreachable!("it was offered a lease"),
            },
            State::Ended(why) => {
                let why = why.clone();
                self.dismiss(id, cx);
                return Poll::Ready(Err(why));
            }
            // Its answer depends on its runtime, so it must show now and then that that still runs.
            State::TakingPlace | State::Asking { .. } => Some(now + POLL_WITHIN),
            State::Queued => match self.plan(id, cx) {
                Plan::Ask(purpose) => {
                    self.ask(id, purpose, cx);
                    Some(now + POLL_WITHIN)
                }
                Plan::Sleep(until) => until,
                Plan::Fail(error) => {
                    self.dismiss(id, cx);
                    return Poll::Ready(Err(error.into()));
                }
            },
        };
        let waiter = self.waiter(id);
        let holds_others = waiter.terms.earlier.as_ref().map(|_| now + 2 * POLL_WITHIN);
        let wake_at = [wake_at, holds_others, waiter.warn_at]
            .into_iter()
            .flatten();
        if let Some(at) = wake_at.min() {
            self.set_alarm(id, at, cx);
        }
        Poll::Pending
    }

    fn warn_if_behind_own_guard(&mut self, id: Serial, cx: &mut Context<'_>) {
        let waiter = self.waiter(id).terms.caller;
        let mut holders = self.leases().map(|lease| lease.caller);
        if let Some(holder) = holders.find(|holder| waiter.is_behind_own(*holder)) {
            let key = self.key.clone();
            cx.report(Report::BehindOwnGuard {
                key,
                holder,
                waiter,
            });
        }
    }

    pub(super) fn waiter(&mut self, id: Serial) -> &mut Waiter {
        self.waiters.get_mut(id).expect("the waiter has joined")
    }

    /// Keeps `line` and `asking` in step with the waiter's state, and gives the old one.
    pub(super) fn set_state(&mut self, id: Serial, state: State) -> State {
        let kind = self.waiter(id).terms.kind;
        match state {
            State::Queued | State::TakingPlace => self.line.insert(id, ()),
            _ => drop(self.line.remove(id)),
        }
        if let State::Asking { .. } = state {
            self.asking.add(kind);
        }
        let old = std::mem::replace(&mut self.waiter(id).state, state);
        if let State::Asking { .. } = old {
            self.asking.remove(kind);
        }
        old
    }

    pub(super) fn set_alarm(&mut self, id: Serial, at: Time, cx: &mut Context<'_>) {
        if let Some(waiter) = self.waiters.get_mut(id) {
            let timer = Timer::Waiter(id);
            cx.set_alarm(&mut waiter.alarm, timer, &self.key, at);
        }
    }

    pub(super) fn wake(&mut self, id: Serial, cx: &mut Context<'_>) {
        let Some(waiter) = self.waiters.get_mut(id) else {
            return;
        };
        let Attention::Asleep(_) = waiter.attention else {
            return;
        };
        let evict_at = cx.now
            + match waiter.place_until.is_some() || waiter.terms.earlier.is_some() {
                true => waiter.poll_within.max(POLL_WITHIN_AT_MOST),
                false => waiter.poll_within,
            };
        let woken = Attention::Woken { evict_at };
        if let Attention::Asleep(waker) = std::mem::replace(&mut waiter.attention, woken) {
            cx.effects.push(Effect::Wake(waker));
        }
        self.set_alarm(id, evict_at, cx);
    }

    pub(super) fn wake_all(&mut self, cx: &mut Context<'_>) {
        for id in self.waiters.keys() {
            self.wake(id, cx);
        }
    }

    pub(super) fn wake_overdue(&mut self, cx: &mut Context<'_>) {
        if let Some(contention) = &mut self.contention {
            for id in std::mem::take(&mut contention.overdue) {
                self.wake(id, cx);
            }
        }
    }

    pub(super) fn waiter_timed_out(&mut self, id: Serial, cx: &mut Context<'_>) {
        let waiter = self.waiter(id);
        waiter.alarm = None;
        match waiter.attention {
            Attention::Woken { evict_at } if evict_at <= cx.now => self.evict(id, cx),
            Attention::Woken { evict_at } => self.set_alarm(id, evict_at, cx),
            Attention::Polled | Attention::Asleep(_) => self.wake(id, cx),
        }
    }

    fn evict(&mut self, id: Serial, cx: &mut Context<'_>) {
        let earlier = self.waiter(id).terms.earlier.clone();
        cx.effects.extend(earlier.map(Effect::GiveBack));
        self.dismiss(id, cx);
        // Where one is neglected, those behind it may be too. A roll call finds them all at once.
        let next_roll_call = &mut self.contention(cx.now).next_roll_call;
        if *next_roll_call <= cx.now {
            *next_roll_call = cx.now + 2 * POLL_WITHIN;
            self.wake_all(cx);
        }
    }

    /// Takes a waiter out of the queue, and gives back whatever it had.
    pub(super) fn dismiss(&mut self, id: Serial, cx: &mut Context<'_>) {
        let Some(waiter) = self.waiters.get(id) else {
            return;
        };
        // The store's latest answer was for this waiter, and may not be true for the next.
        let is_news = self.line.first_key() == Some(id) || waiter.claim.is_some();
        self.withdraw(id, cx);
        if let State::Offered(lease) = self.remove(id, cx) {
            lease.usage().mark_unused();
            self.unlock(lease, Route::Background, cx);
        }
        if is_news {
            self.note_local_news(cx);
        }
    }

    fn remove(&mut self, id: Serial, cx: &mut Context<'_>) -> State {
        let waiter = self.waiters.remove(id).expect("the waiter has joined");
        self.line.remove(id);
        if let State::Asking { .. } = waiter.state {
            self.asking.remove(waiter.terms.kind);
        }
        if let Attention::Asleep(waker) = waiter.attention {
            cx.effects.push(Effect::Discard(waker));
        }
        waiter.state
    }
}
