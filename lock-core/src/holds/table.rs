//! The keys that this client holds or waits for.

use hashbrown::HashTable;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::owners::Owners;
use super::slot::Slot;
use crate::key::Key;

pub(super) const SHARDS: usize = 32;

/// A slot exists only while it is in use.
#[derive(Default)]
pub(super) struct Table {
    shards: [Shard; SHARDS],
    pub owners: Owners,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Slots>);

#[derive(Default)]
struct Slots {
    slots: HashTable<Slot>,
    /// No slot here needs the watchdog before this.
    quiet_until: Option<Instant>,
}

fn hash(slot: &Slot) -> u64 {
    slot.key.hash_code()
}

impl Table {
    fn shard(&self, key: &Key) -> &Mutex<Slots> {
        // The hash table itself uses the lowest and the highest bits.
        &self.shards[(key.hash_code() >> 40) as usize % SHARDS].0
    }

    /// The caller removes the slot if this is true.
    fn retire_if_unused(&self, slot: &Slot) -> bool {
        let unused = slot.is_unused();
        if unused {
            self.owners.retire(slot.first_owner);
        }
        unused
    }

    /// `act` runs under a lock, so it must not call back into the table.
    pub fn with<T>(&self, key: &Key, act: impl FnOnce(&mut Slot) -> T) -> T {
        let mut shard = self.shard(key).lock();
        shard.quiet_until = None;
        let entry = shard
            .slots
            .entry(key.hash_code(), |slot| slot.key == *key, hash);
        let mut entry = entry.or_insert_with(|| Slot::new(key.clone(), self.owners.shared()));
        let result = act(entry.get_mut());
        if self.retire_if_unused(entry.get()) {
            entry.remove();
        }
        result
    }

    pub fn with_existing<T>(&self, key: &Key, act: impl FnOnce(&mut Slot) -> T) -> Option<T> {
        let mut shard = self.shard(key).lock();
        let mut entry = shard
            .slots
            .find_entry(key.hash_code(), |slot| slot.key == *key)
            .ok()?;
        let result = act(entry.get_mut());
        if self.retire_if_unused(entry.get()) {
            entry.remove();
        }
        Some(result)
    }

    pub fn for_each(&self, mut act: impl FnMut(&mut Slot)) {
        for Shard(shard) in &self.shards {
            shard.lock().slots.iter_mut().for_each(&mut act);
        }
    }

    pub fn any(&self, test: impl Fn(&Slot) -> bool) -> bool {
        self.shards
            .iter()
            .any(|Shard(shard)| shard.lock().slots.iter().any(&test))
    }

    /// Has the next sweep visit `key`.
    pub fn stir(&self, key: &Key) {
        self.shard(key).lock().quiet_until = None;
    }

    /// Visits the slots of the shard numbered `shard`, if it is due or `regardless`. `visit` says when
    /// its slot is next due, and the earliest such time is returned.
    pub fn sweep(
        &self,
        shard: usize,
        now: Instant,
        regardless: bool,
        mut visit: impl FnMut(&mut Slot) -> Instant,
    ) -> Option<Instant> {
        let shard = &mut *self.shards[shard].0.lock();
        if !regardless && shard.quiet_until.is_some_and(|until| now < until) {
            return shard.quiet_until;
        }
        shard.quiet_until = None;
        shard.slots.retain(|slot| {
            let due = visit(slot);
            shard.quiet_until = Some(shard.quiet_until.map_or(due, |until| until.min(due)));
            !self.retire_if_unused(slot)
        });
        // Give back the memory of a burst.
        if shard.slots.capacity() > 256 + 8 * shard.slots.len() {
            shard.slots.shrink_to(2 * shard.slots.len(), hash);
        }
        shard.quiet_until
    }
}
