//! What the store's answers mean for those who wait.

use std::sync::Arc;
use std::time::Duration;

use super::pace::{Latest, RECHECK};
use super::policy::{Policy, Rivals, Shares};
use super::waiter::{State, Waiter};
use super::{Context, Party, Queue, Timer};
use crate::engine::safety::{Claim, Heard, Request};
use crate::engine::terms::Ungranted;
use crate::store::{Answer, Fault, Outcome, Queueing, Serial, Stored};
use crate::time::Time;
use crate::{LockError, LockKind, LossReason};

/// Where messages can't be sent, rivals poll. A lock that has local waiters leaves them this many turns.
const UNHEARD_RIVALS: u32 = 3;

impl Queue {
    /// Takes in the answer to a waiter's acquire, if it still waits for that.
    pub(super) fn answered(
        &mut self,
        id: Serial,
        request: Serial,
        answer: Answer,
        cx: &mut Context<'_>,
    ) {
        let claim = self.waiters.get_mut(id).map(|it| &mut it.claim);
        match claim.and_then(|it| Claim::answered(it, request, answer, cx.timing)) {
            Some(Heard::Granted(grant)) => self.granted(id, grant, cx),
            Some(Heard::NotGranted(result, request)) => self.not_granted(id, result, request, cx),
            None => {}
        }
    }

    fn not_granted(
        &mut self,
        id: Serial,
        result: Result<Outcome, Fault>,
        request: Request,
        cx: &mut Context<'_>,
    ) {
        let now = cx.now;
        let asked = self.set_state(id, State::Queued);
        let retry_at = match result {
            Ok(Outcome::Recovering { remaining }) => {
                let until = now + remaining;
                if !remaining.is_zero() {
                    self.contention(now).pace.latest = Latest::Recovering { until };
                }
                Some(until)
            }
            Ok(Outcome::Recorded(record)) => {
                self.share(&record, cx);
                None
            }
            Ok(Outcome::NotParked) => {
                let loss = self.key.lost(LossReason::Expired);
                self.set_state(id, State::Ended(loss.into()));
                None
            }
            Ok(refusal) => {
                self.refused(id, &asked, request.serial, refusal, cx);
                None
            }
            Err(fault) if fault.is_transient() => {
                let pause = self.note_failure(fault, request.sent, cx);
                let is_first = self.line.first_key() == Some(id);
                if is_first && self.contention(now).pace.long_outage(None).is_some() {
                    self.wake_all(cx);
                }
                Some(cx.after_about(pause))
            }
            Err(fault) => {
                self.set_state(id, State::Ended(fault.to_error(Some(&self.key)).into()));
                None
            }
        };
        if let Some(at) = retry_at {
            self.contention(now).pace.pause_until(at);
            self.waiter(id).place_due = at;
        }
        self.wake(id, cx);
        self.wake_overdue(cx);
    }

    /// Gives `record` to all in line who look for one, the asker among them.
    fn share(&mut self, record: &Arc<Stored>, cx: &mut Context<'_>) {
        for id in self.line.keys() {
            let waiter = self.waiter(id);
            let condition = waiter.terms.condition.as_ref();
            if matches!(waiter.state, State::Queued)
                && condition.is_some_and(|it| it.accepts(record))
            {
                self.set_state(id, State::Ended(Ungranted::Recorded(Arc::clone(record))));
                self.wake(id, cx);
            }
        }
        if let Some(contention) = &mut self.contention {
            contention.pace.latest = Latest::Answered;
            contention.pace.earn(1);
        }
    }

    fn refused(
        &mut self,
        id: Serial,
        asked: &State,
        sent: Serial,
        refusal: Outcome,
        cx: &mut Context<'_>,
    ) {
        let now = cx.now;
        let ttl = match refusal {
            Outcome::Refused { ttl } => ttl,
            Outcome::OtherKind { ttl } => {
                self.waiter(id).met_other_kind = true;
                ttl
            }
            // One that has left is not searched for through the whole line.
            Outcome::NotFirst { first } if self.owners.get(first).is_none() => {
                let is_first =
                    |it: &Waiter| it.claim.as_ref().is_some_and(|it| it.owner() == first);
                let first = self
                    .waiters
                    .iter()
                    .find(|(_, it)| is_first(it))
                    .map(|it| it.0);
                if let Some(first) = first {
                    self.waiter(first).place_due = now;
                    self.wake(first, cx);
                }
                RECHECK
            }
            _ => RECHECK,
        };
        let waiter = self.waiter(id);
        let kind = waiter.terms.kind;
        let over = waiter.is_on_last_try(now);
        // A key lives through its last millisecond.
        let retry_at = (cx.after_about(RECHECK)).min(now + ttl + Duration::from_millis(1));
        // The key may have come free since, and another's refusal would not speak for its place.
        let outdated = matches!(*asked, State::Asking { news } if news != self.news);
        if outdated {
            self.waiter(id).place_due = now;
        }
        let pace = &mut self.contention(now).pace;
        pace.succeeded();
        match *asked {
            State::Asking { .. } => {
                pace.pause_until(retry_at);
                pace.earn(outdated.into());
                pace.latest = Latest::Refused {
                    kind,
                    sent,
                    at: now,
                    ttl,
                };
            }
            _ => pace.retry_by(retry_at),
        }
        if over {
            self.set_state(
                id,
                State::Ended(LockError::busy(&self.key, Some(ttl)).into()),
            );
        } else if self.line.first_key() == Some(id) {
            self.subscribe(cx);
        }
    }

    /// Gives the pause before the next request.
    pub(super) fn note_failure(
        &mut self,
        fault: Fault,
        sent: Time,
        cx: &mut Context<'_>,
    ) -> Duration {
        let serial = cx.next_serial();
        self.contention(cx.now)
            .pace
            .failed(fault, sent, cx.now, serial)
    }

    /// The store has granted the lock to waiter `id`.
    pub(super) fn note_grant(&mut self, id: Serial, cx: &mut Context<'_>) {
        let (Some(contention), Some(waiter)) = (&mut self.contention, self.waiters.get(id)) else {
            return;
        };
        let kind = waiter.terms.kind;
        let policy = Policy::of(kind);
        if let (Shares::Party(length, seats), Queueing::Joins) = (policy.shares, waiter.queueing) {
            contention.party = Some(Party {
                kind,
                came_before: cx.next_serial(),
                until: cx.now + length,
                seats,
            });
        }
        contention.turns.granted();
        contention.pace.granted(policy.credits, cx.now);
        self.wake_overdue(cx);
    }

    /// Lets the `listeners` of a release have their turns. It was sent at `sent`, when `heard` other
    /// releases had been heard of.
    pub(super) fn yield_to(
        &mut self,
        listeners: Option<u32>,
        kind: LockKind,
        heard: u32,
        sent: Time,
        cx: &mut Context<'_>,
    ) {
        let unheard = if self.line.is_empty() {
            0
        } else {
            UNHEARD_RIVALS
        };
        let (listeners, own) = (listeners.unwrap_or(unheard), self.is_subscribed().into());
        let rivals = match Policy::of(kind).rivals {
            Rivals::Nobody => 0,
            Rivals::OtherListeners => listeners.saturating_sub(own),
            Rivals::Counted => listeners,
        };
        if rivals == 0 {
            return;
        }
        let company_stays = self.holding.total() > 0 && self.holding.is_open_to(kind);
        let (key, contention) = (self.key.clone(), self.contention(cx.now));
        if company_stays {
            return contention.turns.drain(cx.now);
        }
        let until_heard = heard.wrapping_add(own + rivals);
        contention
            .turns
            .yield_until(until_heard, cx.now, cx.now - sent);
        if let Some(turn) = contention.turns.next() {
            contention.linger = None;
            cx.set_alarm(&mut contention.linger, Timer::Linger, &key, turn);
        }
    }
}
