//! One key in memory: its holders and its queue.

use std::sync::Arc;

use super::ClientId;
use crate::LockKind;
use crate::kind::Occupancy;
use crate::small_map::SmallMap;
use crate::store::{Acquire, Outcome, Owner, PLACE_TTL, Queueing, Stub};
use crate::time::Time;

pub(super) type Id = (ClientId, Owner);

#[derive(Default)]
pub(super) struct Lock {
    holders: SmallMap<Id, Holder>,
    by_expiry: SmallMap<(Time, Id), ()>,
    occupancy: Occupancy,
    /// By order of arrival.
    queue: SmallMap<u64, Place>,
    arrivals: SmallMap<Id, u64>,
    last_arrival: u64,
    /// The latest ticket, and the holder that stands for it.
    pub ticket: Option<(Arc<Stub>, Id)>,
}

#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub kind: LockKind,
    pub count: u32,
    pub expires: Time,
}

#[derive(Clone, Copy)]
struct Place {
    id: Id,
    kind: LockKind,
    lapses: Time,
}

impl Lock {
    pub fn holder(&self, id: Id) -> Option<Holder> {
        self.holders.get(id).copied()
    }

    pub fn holders(&self) -> impl Iterator<Item = (Id, &Holder)> {
        self.holders.iter()
    }

    /// The holder that stands for the ticket with this field, while that lasts.
    pub fn parked_for(&self, field: &str) -> Option<Id> {
        let (stub, id) = self.ticket.as_ref()?;
        (stub.field == field && self.holder(*id).is_some()).then_some(*id)
    }

    /// Admits `id`, or gives the refusal.
    pub fn acquire(
        &mut self,
        id: Id,
        kind: LockKind,
        want: &Acquire,
        now: Time,
    ) -> Option<Outcome> {
        // A repeat finds its own hold, and a writer may read.
        let is_there = |id| self.holders.get(id).is_some();
        let passes = is_there(id) || want.under.is_some_and(|writer| is_there((id.0, writer)));
        let refusal = if passes {
            None
        } else {
            self.refusal(id, kind, want, now)
        };
        if refusal.is_none() {
            self.leave(id);
            let count = self.holder(id).map_or(1, |it| it.count);
            self.admit(id, kind, count, now + want.ttl);
        } else if want.queueing.takes_place() {
            self.last_arrival += 1;
            let arrival = self.arrivals.get(id).copied().unwrap_or(self.last_arrival);
            let lapses = now + PLACE_TTL;
            self.arrivals.insert(id, arrival);
            self.queue.insert(arrival, Place { id, kind, lapses });
        }
        refusal
    }

    fn refusal(&mut self, id: Id, kind: LockKind, want: &Acquire, now: Time) -> Option<Outcome> {
        let races = kind == LockKind::Exclusive && !want.queueing.takes_place();
        if !self.occupancy.has_room_for(kind) {
            let (expires, first) = self.by_expiry.first_key()?;
            let plain = matches!(
                self.holder(first)?.kind,
                LockKind::Exclusive | LockKind::Fair
            );
            let ttl = expires - now;
            return Some(match races && !plain {
                true => Outcome::OtherKind { ttl },
                false => Outcome::Refused { ttl },
            });
        }
        if races || want.queueing == Queueing::Passes {
            return None;
        }
        while let Some(lapsed) = self.first_place().filter(|it| it.lapses <= now) {
            self.leave(lapsed.id);
        }
        let mut taken = self.occupancy;
        let places = self.queue.iter().map(|(_, place)| place);
        let mut ahead = places
            .take_while(|it| it.id != id)
            .filter(|it| it.lapses > now);
        let ahead = ahead.find(|place| {
            taken.add(place.kind);
            // Nobody passes a waiter by giving a larger size, which would starve it.
            !taken.has_room_for(kind) || !taken.has_room_for(place.kind)
        })?;
        let first = self.first_place()?;
        let is_free_for_own = first.id.0 == id.0 && self.occupancy.has_room_for(first.kind);
        Some(match is_free_for_own {
            true => Outcome::NotFirst { first: first.id.1 },
            false => Outcome::Refused {
                ttl: ahead.lapses - now,
            },
        })
    }

    fn first_place(&self) -> Option<Place> {
        self.queue.get(self.queue.first_key()?).copied()
    }

    /// Whether only those are there who may have held the key together with `id`.
    pub fn can_take_back(&self, id: Id, kind: LockKind) -> bool {
        let read_write = |kind| matches!(kind, LockKind::Read | LockKind::Write);
        self.holders.iter().all(|(other, it)| {
            let own_pair =
                other.0 == id.0 && it.kind != kind && read_write(kind) && read_write(it.kind);
            other == id || it.kind.mixes_with(kind) || own_pair
        })
    }

    /// Adds a holder, or changes it. This never shortens a lease.
    pub fn admit(&mut self, id: Id, kind: LockKind, count: u32, expires: Time) {
        let expires = self
            .remove(id)
            .map_or(expires, |old| old.expires.max(expires));
        self.holders.insert(
            id,
            Holder {
                kind,
                count,
                expires,
            },
        );
        self.by_expiry.insert((expires, id), ());
        self.occupancy.add(kind);
    }

    pub fn remove(&mut self, id: Id) -> Option<Holder> {
        let holder = self.holders.remove(id)?;
        self.by_expiry.remove((holder.expires, id));
        self.occupancy.remove(holder.kind);
        Some(holder)
    }

    /// Whether it had a place.
    pub fn leave(&mut self, id: Id) -> bool {
        let arrival = self.arrivals.remove(id);
        arrival.and_then(|it| self.queue.remove(it)).is_some()
    }

    pub fn drop_expired(&mut self, now: Time) {
        while let Some((_, id)) = self.by_expiry.first_key().filter(|it| it.0 <= now) {
            self.remove(id);
        }
    }

    pub fn is_unused(&self, now: Time) -> bool {
        self.holders.is_empty() && self.queue.iter().all(|(_, place)| place.lapses <= now)
    }
}
