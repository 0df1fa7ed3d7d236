//! One key's local state: who holds it and who waits, first in, first out.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::task::Waker;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::claim::Claim;
use super::courtesy::Courtesy;
use super::lease::Lease;
use super::{Engine, Partial};
use crate::LockKind;
use crate::key::Key;
use crate::store::{Fault, Owner, Subscription};

/// A waiter's place in line.
pub(super) type Ticket = u64;

pub(super) struct Slot {
    pub key: Key,
    /// For the first claim made in this slot, which takes it while `unclaimed`.
    pub first_owner: Owner,
    pub unclaimed: bool,
    pub occupants: SmallVec<[Occupant; 1]>,
    /// Boxed, since a node of the map has room for eleven and most lines have one.
    pub waiters: BTreeMap<Ticket, Box<Waiter>>,
    /// A waiter behind the first may own something. Otherwise a roll call can skip a long line.
    pub astir: bool,
    /// Goes up whenever it is worth asking the store again.
    pub nudges: u64,
    /// Boxed, since most keys never meet a rival.
    pub contention: Option<Box<Contention>>,
}

pub(super) struct Occupant {
    pub kind: LockKind,
    pub owner: Owner,
    pub presence: Presence,
}

pub(super) enum Presence {
    Holding(Arc<Lease>),
    /// Its release is in flight. Waiters let that finish, but not for ever.
    Leaving {
        until: Instant,
    },
}

pub(super) struct Waiter {
    pub kind: LockKind,
    pub may_inherit: bool,
    pub waker: Waker,
    /// It may ask the store although it is not first.
    pub invited: bool,
    /// The store says that it is its turn.
    pub prodded: bool,
    pub claim: Option<Claim>,
    /// A lease handed over to it, and not yet picked up.
    pub inheritance: Option<Arc<Lease>>,
    /// See [`Terms::earlier`](super::Terms::earlier).
    pub earlier: Option<Weak<Partial>>,
    /// How often the watchdog has woken it since it was last polled.
    pub unanswered: u32,
    /// How often the watchdog has taken it out of line before.
    pub evictions: u32,
}

#[derive(Default)]
pub(super) struct Contention {
    pub subscription: Option<Subscription>,
    pub courtesy: Courtesy,
    pub outage: Option<Outage>,
    /// Waiters whose time is up, and who only let a release in flight finish.
    pub impatient: Vec<Waker>,
    /// With no caller, the slot stays this long, in case the releaser comes straight back.
    pub linger_until: Option<Instant>,
}

/// The store has failed every operation on this key from `since` to `latest`.
pub(super) struct Outage {
    pub since: Instant,
    pub latest: Instant,
    pub fault: Fault,
}

/// The local occupants that leave no room for a waiter.
pub(super) struct Obstacle {
    /// When the first of them stops counting, at the latest.
    pub until: Instant,
    /// The holders would leave no room even after the releases in flight.
    pub held: bool,
}

impl Slot {
    pub fn new(key: Key, first_owner: Owner) -> Self {
        Self {
            key,
            first_owner,
            unclaimed: true,
            occupants: SmallVec::new(),
            waiters: BTreeMap::new(),
            astir: false,
            nudges: 0,
            contention: None,
        }
    }

    pub fn is_unused(&self) -> bool {
        self.occupants.is_empty()
            && self.waiters.is_empty()
            && self
                .contention
                .as_ref()
                .is_none_or(|it| it.linger_until.is_none())
    }

    pub fn is_subscribed(&self) -> bool {
        self.contention
            .as_ref()
            .is_some_and(|it| it.subscription.is_some())
    }

    pub fn contention(&mut self) -> &mut Contention {
        self.contention.get_or_insert_default()
    }

    pub fn leases(&self) -> impl Iterator<Item = &Arc<Lease>> {
        self.occupants
            .iter()
            .filter_map(|occupant| match &occupant.presence {
                Presence::Holding(lease) => Some(lease),
                Presence::Leaving { .. } => None,
            })
    }

    /// Adds `occupant`, in place of its earlier self if there is one.
    pub fn seat(&mut self, occupant: Occupant) {
        match self
            .occupants
            .iter_mut()
            .find(|it| it.owner == occupant.owner)
        {
            Some(seat) => *seat = occupant,
            None => self.occupants.push(occupant),
        }
    }

    pub fn unseat(&mut self, owner: Owner) {
        if let Some(at) = self.occupants.iter().position(|it| it.owner == owner) {
            self.occupants.swap_remove(at);
        }
        if let Some(contention) = &mut self.contention {
            contention.impatient.drain(..).for_each(Waker::wake);
        }
        self.nudge();
    }

    pub fn obstacle(&self, kind: LockKind, engine: &Engine, now: Instant) -> Option<Obstacle> {
        if kind.fits_beside(self.occupants.iter().map(|it| it.kind)) {
            return None;
        }
        let present = self
            .occupants
            .iter()
            .filter_map(|it| Some((it, it.present_until(engine, now)?)));
        let present: SmallVec<[_; 4]> = present.collect();
        if kind.fits_beside(present.iter().map(|(it, _)| it.kind)) {
            return None;
        }
        let holders = present
            .iter()
            .filter(|(it, _)| matches!(it.presence, Presence::Holding(_)));
        Some(Obstacle {
            held: !kind.fits_beside(holders.map(|(it, _)| it.kind)),
            until: present.iter().map(|(_, until)| *until).min()?,
        })
    }

    /// Whether a newcomer would wait for nobody in this process, and for no rival that is known of.
    pub fn has_seat_for(&self, kind: LockKind, engine: &Engine, now: Instant) -> bool {
        let holders = self
            .leases()
            .filter(|it| it.check(engine, now).is_ok())
            .map(|it| it.kind);
        (self.waiters.is_empty() || !self.is_subscribed())
            && kind.fits_beside(holders.chain(self.waiters.values().map(|it| it.kind)))
    }

    pub fn is_first(&self, ticket: Ticket) -> bool {
        self.waiters
            .first_key_value()
            .is_none_or(|(first, _)| *first >= ticket)
    }

    pub fn remove_waiter(&mut self, ticket: Ticket) -> Option<Box<Waiter>> {
        let waiter = self.waiters.remove(&ticket)?;
        if self.waiters.is_empty() {
            // An emptied map keeps a node, which would be most of a hold's memory.
            self.waiters = BTreeMap::new();
        }
        Some(waiter)
    }

    /// Lets the readers straight after `ticket` ask the store together.
    pub fn invite_readers_after(&mut self, ticket: Ticket) {
        let later = self
            .waiters
            .range_mut((Bound::Excluded(ticket), Bound::Unbounded));
        for (_, waiter) in later.take_while(|(_, it)| it.kind == LockKind::Read && !it.invited) {
            waiter.invited = true;
            waiter.waker.wake_by_ref();
        }
    }

    pub fn prod(&mut self, owner: Owner) {
        let claims =
            |it: &&mut Box<Waiter>| it.claim.as_ref().is_some_and(|claim| claim.owner == owner);
        if let Some(waiter) = self.waiters.values_mut().find(claims) {
            waiter.prodded = true;
            waiter.waker.wake_by_ref();
        }
    }

    pub fn wake_first(&self) {
        self.waiters
            .first_key_value()
            .inspect(|(_, waiter)| waiter.waker.wake_by_ref());
    }

    pub fn wake_all(&self) {
        self.waiters
            .values()
            .for_each(|waiter| waiter.waker.wake_by_ref());
    }

    pub fn nudge(&mut self) {
        self.nudges += 1;
        self.wake_first();
    }

    pub fn hear_release(&mut self, now: Instant) {
        self.contention().courtesy.hear_release(now);
        self.stop_lingering_by(now);
        self.nudge();
    }

    pub fn stop_lingering_by(&mut self, now: Instant) {
        if let Some(contention) = &mut self.contention {
            contention.linger_until.take_if(|until| *until <= now);
        }
    }

    /// Has the watchdog check the holds, and the first waiter ask again.
    pub fn doubt(&mut self, now: Instant) {
        self.leases().for_each(|lease| lease.doubt(now));
        for claim in self.waiters.values_mut().filter_map(|it| it.claim.as_mut()) {
            claim.doubted = claim.attempt.is_some();
        }
        self.nudge();
    }

    pub fn outage(&self) -> Option<&Outage> {
        self.contention.as_ref()?.outage.as_ref()
    }

    /// Records that an operation sent at `sent` has failed.
    pub fn note_outage(&mut self, fault: Fault, sent: Instant, now: Instant) {
        let since = self.outage().map(|outage| outage.since);
        self.contention().outage = Some(Outage {
            since: since.unwrap_or(sent),
            latest: now,
            fault,
        });
        if since.is_none() {
            // Those further back now have a limit to their wait.
            self.wake_all();
        }
    }

    pub fn note_answer(&mut self) {
        if let Some(contention) = &mut self.contention {
            contention.outage = None;
        }
    }
}

impl Occupant {
    /// `None` once it no longer counts: its lease is lost, or its release is overdue.
    pub fn present_until(&self, engine: &Engine, now: Instant) -> Option<Instant> {
        match &self.presence {
            Presence::Holding(lease) => lease.check(engine, now).ok(),
            Presence::Leaving { until } => Some(*until).filter(|until| now < *until),
        }
    }
}

impl Waiter {
    pub fn is_asking(&self) -> bool {
        self.claim
            .as_ref()
            .is_some_and(|claim| claim.attempt.is_some())
    }

    pub fn may_own_a_lock(&self) -> bool {
        self.is_asking() || self.inheritance.is_some() || self.earlier.is_some()
    }

    pub fn is_queued_in_store(&self) -> bool {
        self.claim.as_ref().is_some_and(|claim| claim.queued)
    }
}
