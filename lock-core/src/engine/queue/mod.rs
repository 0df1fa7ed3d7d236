//! One key's callers in this process: who asks the store, and when.
//!
//! Waiters stand in line, first in, first out. The first asks the store once the local holders
//! leave room for it and the [`pace`] allows. It steps out of line while it asks, so that the next
//! may ask too if both would fit. A waiter whose time is up asks out of turn, or shares an answer.
//!
//! A waiter sends its own requests when it is polled, and a grant is only offered to it. One that
//! is woken and then not polled is evicted, so a neglected future keeps nothing from others.
//!
//! A granted waiter's owner moves on to [`holds`], and from there, or from a waiter that leaves, to
//! [`release`].
//!
//! Nothing here reads a clock or does I/O. An [`Event`] or a poll goes in, and [`Effect`]s come out.

mod answers;
mod deadlines;
mod effects;
mod holds;
mod line;
mod pace;
mod policy;
mod release;
mod turns;
mod waiter;

use std::sync::Arc;

use self::deadlines::Alarm;
pub(super) use self::deadlines::{Deadline, Deadlines, Timer};
pub(super) use self::effects::*;
use self::holds::Holder;
use self::pace::{POLL, Pace};
use self::release::Release;
use self::turns::Turns;
pub(super) use self::waiter::Ask;
use self::waiter::Waiter;
use super::safety::{Lease, Suspicion};
use crate::LockKind;
use crate::key::Key;
use crate::kind::Occupancy;
use crate::small_map::SmallMap;
use crate::store::{Owner, Receipt, Serial, Subscription};
use crate::time::Time;

pub(super) struct Queue {
    pub key: Key,
    /// By their serials, which give the order of arrival.
    waiters: SmallMap<Serial, Box<Waiter>>,
    /// The waiters that have yet to ask in their turn.
    line: SmallMap<Serial, ()>,
    /// The owners that no longer wait.
    owners: SmallMap<Owner, Entry>,
    holding: Occupancy,
    leaving: Occupancy,
    /// The waiters that have stepped out of line to ask.
    asking: Occupancy,
    /// Counts the signs that the key may have come free.
    news: u32,
    /// Boxed, since most keys never meet a rival.
    contention: Option<Box<Contention>>,
}

enum Entry {
    Holder(Holder),
    Release(Release),
}

impl Entry {
    fn as_holder(&mut self) -> Option<&mut Holder> {
        match self {
            Self::Holder(holder) => Some(holder),
            Self::Release(_) => None,
        }
    }

    fn as_release(&mut self) -> Option<&mut Release> {
        match self {
            Self::Holder(_) => None,
            Self::Release(release) => Some(release),
        }
    }
}

struct Contention {
    pace: Pace,
    turns: Turns,
    party: Option<Party>,
    listening: Listening,
    /// Waiters whose time is up, and who wait only for a request in flight.
    overdue: Vec<Serial>,
    /// Keeps a queue with no callers, in case its last holder comes straight back.
    linger: Alarm,
    /// No roll call is held before this.
    next_roll_call: Time,
}

/// The readers or permits that were in line when the store let one of their kind in.
struct Party {
    kind: LockKind,
    came_before: Serial,
    until: Time,
    /// How many may still pass the store's queue.
    seats: u32,
}

enum Listening {
    No,
    /// The driver has the subscription.
    Subscribing,
    Yes(Box<Subscription>),
}

impl Queue {
    pub fn new(key: Key) -> Self {
        Self {
            key,
            waiters: SmallMap::default(),
            line: SmallMap::default(),
            owners: SmallMap::default(),
            holding: Occupancy::default(),
            leaving: Occupancy::default(),
            asking: Occupancy::default(),
            news: 0,
            contention: None,
        }
    }

    pub fn step(&mut self, event: Event, cx: &mut Context<'_>) {
        let now = cx.now;
        match event {
            Event::Cancelled(id) => self.dismiss(id, cx),
            Event::Unlocked(lease, route) => self.unlock(lease, route, cx),
            Event::Unawaited(lease) => self.stop_awaiting(&lease, cx),
            Event::Verify(lease) => self.update(lease.owner, cx, |hold| {
                lease.usage().is_being_checked = true;
                hold.suspect(Suspicion::Forgotten, now);
            }),
            Event::Extended(owner, sent, length) => {
                self.update(owner, cx, |hold| hold.confirm(sent, length, now))
            }
            Event::Answered(owner, Receipt { request, waiter }, answer) => {
                match self.owners.get(owner) {
                    None => self.answered(waiter, request, answer, cx),
                    Some(Entry::Holder(_)) => self.checked(owner, request, answer, cx),
                    Some(Entry::Release(_)) => self.released(owner, request, answer, cx),
                }
            }
            Event::Timeout(Timer::Owner(owner)) => match self.owners.get_mut(owner) {
                None => {}
                Some(Entry::Holder(holder)) => {
                    holder.alarm = None;
                    self.tend_hold(owner, cx);
                }
                Some(Entry::Release(release)) => {
                    release.alarm = None;
                    self.tend_release(owner, cx);
                }
            },
            Event::Timeout(Timer::Waiter(id)) => self.waiter_timed_out(id, cx),
            Event::Timeout(Timer::Linger) => self.contention(now).linger = None,
            Event::Subscribed(subscription, live) => self.subscribed(subscription, live, cx),
            Event::Released => {
                self.contention(now).turns.hear_release(now);
                self.note_news(cx);
            }
            Event::Missed => self.note_news(cx),
            Event::Suspected(suspicion) => {
                for id in self.waiters.keys() {
                    self.waiter(id)
                        .claim
                        .iter_mut()
                        .for_each(|it| it.suspect(suspicion));
                }
                for owner in self.owners.keys() {
                    self.update(owner, cx, |hold| hold.suspect(suspicion, now));
                }
                self.note_news(cx);
            }
            Event::Review => {
                for owner in self.owners.keys() {
                    self.tend_hold(owner, cx);
                }
                self.wake_all(cx);
            }
        }
        self.schedule_first(cx);
    }

    /// When `timer` is to go off.
    pub fn alarm(&self, timer: Timer) -> Option<Time> {
        match timer {
            Timer::Owner(owner) => match self.owners.get(owner)? {
                Entry::Holder(holder) => holder.alarm,
                Entry::Release(release) => release.alarm,
            },
            Timer::Waiter(id) => self.waiters.get(id)?.alarm,
            Timer::Linger => self.contention.as_ref()?.linger,
        }
    }

    /// Makes the queue as new if it has nothing to remember, and says whether it did.
    #[inline]
    pub fn close_if_unused(&mut self, cx: &mut Context<'_>) -> bool {
        let unused = self.waiters.is_empty()
            && self.owners.is_empty()
            && self.alarm(Timer::Linger).is_none();
        if unused
            && let Some(contention) = self.contention.take()
            && let Listening::Yes(subscription) = contention.listening
        {
            cx.effects.push(Effect::Unsubscribe(subscription));
        }
        unused
    }

    pub fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.owners.iter().filter_map(|(_, entry)| match entry {
            Entry::Holder(holder) => Some(holder.hold.lease()),
            Entry::Release(_) => None,
        })
    }

    pub fn holders(&self) -> usize {
        self.holding.total()
    }

    /// The releases that nobody awaits.
    pub fn pending_releases(&self) -> usize {
        let is_pending = |it: &(_, &Entry)| matches!(it.1, Entry::Release(it) if it.is_pending);
        self.owners.iter().filter(is_pending).count()
    }

    pub fn waiters(&self) -> usize {
        self.waiters.len()
    }

    /// Whether anything but holds is left, which a shutdown should wait for.
    pub fn is_busy(&self) -> bool {
        !self.waiters.is_empty() || self.owners.len() > self.holding.total()
    }

    pub fn is_subscribed(&self) -> bool {
        (self.contention.as_ref()).is_some_and(|it| !matches!(it.listening, Listening::No))
    }

    fn contention(&mut self, now: Time) -> &mut Contention {
        self.contention.get_or_insert_with(|| {
            Box::new(Contention {
                pace: Pace::new(now),
                turns: Turns::default(),
                party: None,
                listening: Listening::No,
                overdue: Vec::new(),
                linger: None,
                next_roll_call: now,
            })
        })
    }

    fn pace(&self) -> Option<&Pace> {
        self.contention.as_ref().map(|it| &it.pace)
    }

    fn note_success(&mut self) {
        if let Some(contention) = &mut self.contention {
            contention.pace.succeeded();
        }
    }

    /// The key may have come free, so it is worth one more ask.
    fn note_news(&mut self, cx: &mut Context<'_>) {
        self.news = self.news.wrapping_add(1);
        if let Some(contention) = &mut self.contention {
            contention.pace.earn(1);
        }
        self.wake_overdue(cx);
    }

    /// The same for news from this process, which is no sign that an outage is over.
    fn note_local_news(&mut self, cx: &mut Context<'_>) {
        match self.pace().is_some_and(Pace::is_failing) {
            true => self.wake_overdue(cx),
            false => self.note_news(cx),
        }
    }

    /// Also moves a subscription whose key has gone to another server.
    fn subscribe(&mut self, cx: &mut Context<'_>) {
        let listening = &mut self.contention(cx.now).listening;
        let subscription = match std::mem::replace(listening, Listening::Subscribing) {
            Listening::Subscribing => return,
            Listening::No => Box::default(),
            Listening::Yes(subscription) => subscription,
        };
        let key = self.key.clone();
        cx.effects.push(Effect::Subscribe(key, subscription));
    }

    fn subscribed(&mut self, subscription: Box<Subscription>, live: bool, cx: &mut Context<'_>) {
        let contention = self.contention(cx.now);
        if !live {
            contention.pace.retry_by(cx.after_about(POLL));
        }
        match contention.listening {
            Listening::Subscribing => contention.listening = Listening::Yes(subscription),
            _ => cx.effects.push(Effect::Unsubscribe(subscription)),
        }
    }
}
