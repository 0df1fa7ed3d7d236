//! Acquires that have a [`Condition`], and releases that have a [`Parting`].

use std::sync::Arc;

use super::lock::{Id, Lock};
use super::server::Server;
use crate::LockKind::Exclusive;
use crate::key::Key;
use crate::store::{Acquire, Condition, Expiry, Op, Outcome, Owner, Parting, Stub};
use crate::time::Time;

impl Server {
    pub(super) fn acquire_if(
        &mut self,
        condition: &Condition,
        lock: &mut Lock,
        (id, op, want): (Id, &Op, &Acquire),
        now: Time,
    ) -> Outcome {
        let mark = match condition {
            Condition::Parked(stub) => return self.resume(stub, lock, id, now),
            Condition::NoRecord { mark, .. } => mark,
        };
        let (key, field) = (&op.key, self.field(id, Exclusive));
        if let Some(record) = self.records.get(key, now)
            && record.author != field
            && !self.has_field(lock, &record.author)
            && let record = record.read(now)
            && condition.accepts(&record)
        {
            return Outcome::Recorded(Arc::new(record));
        }
        let is_repeat = lock.holder(id).is_some() || self.records.is_by(key, &field, now);
        if let Some(refusal) = lock.acquire(id, op.kind, want, now) {
            return refusal;
        }
        if let Some((value, expiry)) = mark.as_ref().filter(|_| !is_repeat) {
            self.records.write(key, field, value, *expiry, now);
        }
        let token = self.next_token();
        Outcome::Granted { token }
    }

    fn resume(&mut self, stub: &Stub, lock: &mut Lock, id: Id, now: Time) -> Outcome {
        let parked = lock.parked_for(&stub.field);
        let ends = lock.holders().map(|(_, it)| it.expires).max();
        let Some(ends) = ends.filter(|_| parked.is_some() || self.has_field(lock, &stub.issuer))
        else {
            return Outcome::NotParked;
        };
        let ttl = ends - now;
        if !(lock.holders()).all(|(other, _)| other == id || Some(other) == parked) {
            return Outcome::Refused { ttl };
        }
        lock.admit(
            id,
            Exclusive,
            lock.holder(id).map_or(1, |it| it.count),
            ends,
        );
        let token = self.next_token();
        Outcome::Resumed { token, ttl }
    }

    /// Comes just before the release of `id`.
    pub(super) fn part(
        &mut self,
        parting: &Parting,
        lock: &mut Lock,
        id: Id,
        key: &Key,
        now: Time,
    ) {
        let (field, holder) = (self.field(id, Exclusive), lock.holder(id));
        match (parting, holder) {
            (
                Parting::Record {
                    value,
                    keep,
                    marked,
                },
                _,
            ) => {
                if holder.is_some() || (*marked && self.records.get(key, now).is_none()) {
                    self.records
                        .write(key, field, value, Expiry::After(*keep), now);
                }
            }
            (Parting::Unmark, _) => {
                if self.records.is_by(key, &field, now) {
                    self.records.remove(key);
                }
            }
            (Parting::Park(stub), Some(holder)) => {
                let parked = (lock.parked_for(&stub.field)).unwrap_or((id.0, Owner::default()));
                lock.admit(parked, holder.kind, 0, holder.expires);
                lock.ticket = Some((Arc::clone(stub), parked));
            }
            (Parting::Unpark(stub), Some(_)) => {
                lock.parked_for(&stub.field).and_then(|it| lock.remove(it));
            }
            (Parting::Park(_) | Parting::Unpark(_), None) => {}
        }
    }

    fn has_field(&self, lock: &Lock, field: &str) -> bool {
        (lock.holders()).any(|(id, it)| self.field(id, it.kind) == field)
    }
}
