//! The scripts' rules and pub/sub as plain data. The simulation runs the same server.

use std::collections::HashMap;

use super::lock::{Id, Lock};
use super::records::Records;
use crate::key::Key;
use crate::store::{Action, Found, Hint, MAX_HAND_OVERS, Op, Outcome};
use crate::time::Time;
use crate::{HolderInfo, LockInfo, LockKind, ProcessInfo, StoredKind};
use foldhash::fast::RandomState;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClientId(pub usize);

type Hints = Vec<(ClientId, Hint)>;

#[derive(Default)]
pub(crate) struct Server {
    /// The UUID of each.
    clients: Vec<String>,
    locks: HashMap<Key, Lock, RandomState>,
    pub(super) records: Records,
    listeners: HashMap<Key, Vec<ClientId>, RandomState>,
    last_token: i64,
    /// After a restart it grants nothing until then, and takes holds back.
    recovering_until: Option<Time>,
    /// Expired locks that nobody asks for again are swept when the table grows to this size.
    sweep_at: usize,
}

impl Server {
    pub fn add_client(&mut self, uuid: &str) -> ClientId {
        self.clients.push(uuid.to_owned());
        ClientId(self.clients.len() - 1)
    }

    pub fn subscribe(&mut self, client: ClientId, key: &Key) {
        self.listeners.entry(key.clone()).or_default().push(client);
    }

    pub fn unsubscribe(&mut self, client: ClientId, key: &Key) {
        if let Some(listeners) = self.listeners.get_mut(key)
            && let Some(at) = listeners.iter().position(|it| *it == client)
        {
            listeners.remove(at);
            if listeners.is_empty() {
                self.listeners.remove(key);
            }
        }
    }

    /// Runs `op`, and adds the messages that it sends to `hints`.
    pub fn apply(&mut self, client: ClientId, op: &Op, now: Time, hints: &mut Hints) -> Outcome {
        if self.locks.len() >= self.sweep_at {
            self.sweep(now);
        }
        let mut lock = self.locks.remove(&op.key).unwrap_or_default();
        lock.drop_expired(now);
        let outcome = self.run(&mut lock, (client, op.owner), op, now, hints);
        if !lock.is_unused(now) {
            self.locks.insert(op.key.clone(), lock);
        }
        outcome
    }

    fn run(&mut self, lock: &mut Lock, id: Id, op: &Op, now: Time, hints: &mut Hints) -> Outcome {
        let recovering = self.recovering_until.filter(|until| now < *until);
        let held = lock.holder(id).filter(|it| it.count > 0);
        match (&op.action, held) {
            // Its sender has given up on it, and may have sent its last release.
            (Action::Acquire(want), _) if now >= want.expires => return Outcome::Absent,
            (Action::Acquire(want), _) => {
                if let Some(until) = recovering {
                    return Outcome::Recovering {
                        remaining: until - now,
                    };
                }
                if let Some(condition) = &want.condition {
                    return self.acquire_if(condition, lock, (id, op, want), now);
                }
                if let Some(refusal) = lock.acquire(id, op.kind, want, now) {
                    return refusal;
                }
                let token = self.next_token();
                return Outcome::Granted { token };
            }
            (Action::Reclaim(hold), _) => {
                if recovering.is_none() || now >= hold.expires || !lock.can_take_back(id, op.kind) {
                    return Outcome::Absent;
                }
                lock.admit(id, op.kind, hold.count, now + hold.ttl);
                self.last_token = self.last_token.max(hold.token);
            }
            (Action::Inspect(_), _) => return self.inspect(lock, now),
            (Action::Leave, _) => {
                if lock.leave(id) {
                    self.publish(&op.key, hints);
                }
            }
            (Action::Evict(found), _) => {
                let shown = |field: String| found.info.holders.iter().any(|it| it.owner == field);
                let evicted = lock
                    .holders()
                    .filter(|(id, it)| shown(self.field(*id, it.kind)));
                let evicted: Vec<_> = evicted.map(|(id, _)| id).collect();
                if !self.evict(lock, &evicted, &op.key, hints) {
                    return Outcome::Absent;
                }
            }
            (Action::Release { parting, .. }, _) => {
                if let Some(parting) = parting {
                    self.part(parting, lock, id, &op.key, now);
                }
                let Some(holder) = lock.remove(id) else {
                    return Outcome::Absent;
                };
                // A reader that leaves others behind makes room for nobody.
                if holder.kind != LockKind::Read || lock.holders().next().is_none() {
                    self.publish(&op.key, hints);
                }
                // Those who wait for a record take no turn with the lock.
                let races =
                    parting.is_none() && !matches!(op.kind, LockKind::Read | LockKind::Write);
                let listeners = self.listeners.get(&op.key).filter(|_| races);
                let listeners = listeners.map_or(0, Vec::len);
                return Outcome::Released {
                    listeners: listeners.try_into().ok(),
                };
            }
            (Action::Keep { ttl }, _) => match lock.remove(id) {
                Some(holder) => lock.admit(id, holder.kind, 0, now + *ttl),
                None => return Outcome::Absent,
            },
            (_, None) => return Outcome::Absent,
            (Action::Renew { ttl } | Action::Extend { ttl } | Action::Verify { ttl }, Some(it)) => {
                lock.admit(id, it.kind, it.count, now + *ttl);
            }
            (Action::SetCount(count), Some(it)) => lock.admit(id, it.kind, *count, it.expires),
            (Action::RaiseToken(token), Some(_)) => self.last_token = self.last_token.max(*token),
        }
        Outcome::Done
    }

    pub(super) fn next_token(&mut self) -> i64 {
        let token = self.last_token + 1;
        self.last_token = token + MAX_HAND_OVERS;
        token
    }

    /// Removes every holder of `key`, and gives the messages that say so.
    pub fn remove(&mut self, key: &Key, now: Time) -> Hints {
        let mut hints = Hints::new();
        if let Some(mut lock) = self.locks.remove(key) {
            lock.drop_expired(now);
            let all: Vec<_> = lock.holders().map(|(id, _)| id).collect();
            self.evict(&mut lock, &all, key, &mut hints);
            self.locks.insert(key.clone(), lock);
        }
        hints
    }

    pub fn held_keys(&mut self, now: Time) -> Vec<Key> {
        self.sweep(now);
        let held = self
            .locks
            .iter()
            .filter(|(_, lock)| lock.holders().next().is_some());
        held.map(|(key, _)| key.clone()).collect()
    }

    /// Forgets every lock, but no record. Like Redis, which has its clock, it keeps the order of tokens.
    #[cfg(test)]
    pub fn restart(&mut self, recovering_until: Time) {
        self.locks.clear();
        self.recovering_until = Some(recovering_until);
    }

    #[cfg(test)]
    pub fn is_recovering(&self, now: Time) -> bool {
        self.recovering_until.is_some_and(|until| now < until)
    }

    /// Whether `client` has a hold or a subscription.
    #[cfg(test)]
    pub fn knows(&mut self, client: ClientId, now: Time) -> bool {
        self.sweep(now);
        (self.locks.values().flat_map(Lock::holders)).any(|(id, it)| id.0 == client && it.count > 0)
            || self.listeners.values().any(|it| it.contains(&client))
    }

    /// The holders hear first, so that they stop before the next one starts.
    fn evict(&self, lock: &mut Lock, holders: &[Id], key: &Key, hints: &mut Hints) -> bool {
        for id in holders {
            lock.remove(*id);
            hints.push((id.0, Hint::Forced(key.clone())));
        }
        self.publish(key, hints);
        !holders.is_empty()
    }

    fn publish(&self, key: &Key, hints: &mut Hints) {
        let listeners = self.listeners.get(key).into_iter().flatten();
        hints.extend(listeners.map(|client| (*client, Hint::Released(key.clone()))));
    }

    pub(super) fn field(&self, (client, owner): Id, kind: LockKind) -> String {
        let side = if kind == LockKind::Write {
            ":write"
        } else {
            ""
        };
        format!("{}:{}{side}", self.clients[client.0], owner.0)
    }

    fn inspect(&self, lock: &Lock, now: Time) -> Outcome {
        // A writer may have read holds beside it.
        let Some((_, strongest)) = lock.holders().min_by_key(|(_, it)| it.kind.is_shared()) else {
            return Outcome::Absent;
        };
        let kind = match strongest.kind {
            LockKind::Exclusive | LockKind::Fair => StoredKind::Exclusive,
            LockKind::Read => StoredKind::Read,
            LockKind::Write => StoredKind::Write,
            LockKind::Semaphore(permits) => StoredKind::Semaphore(permits),
        };
        let holders = lock.holders().map(|(id, holder)| HolderInfo {
            owner: self.field(id, holder.kind),
            count: holder.count,
            process: Some(ProcessInfo::this_process()),
            work: None,
        });
        let longest = lock.holders().map(|(_, it)| it.expires - now).max();
        let info = LockInfo::stored(kind, holders.collect(), longest.unwrap_or_default());
        Outcome::Found(Box::new(Found {
            info,
            channels: Vec::new(),
        }))
    }

    fn sweep(&mut self, now: Time) {
        self.locks.retain(|_, lock| {
            lock.drop_expired(now);
            !lock.is_unused(now)
        });
        self.sweep_at = (self.locks.len() * 2).max(1024);
    }
}
