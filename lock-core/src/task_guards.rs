//! The guards that each task took by hand. No scope knows of them, yet a task that has one is
//! running work, and may deadlock on its next lock.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::Arc;

use foldhash::quality::FixedState;
use parking_lot::Mutex;

use crate::engine::Level;
use crate::key::Key;

const SHARDS: usize = 64;

static GUARDS: [Shard; SHARDS] = [const { Shard::new() }; SHARDS];

/// Aligned so that no two share a cache line.
#[repr(align(128))]
struct Shard(Mutex<Guards>);

struct Guards {
    next_serial: u64,
    /// By task, oldest first.
    levels: BTreeMap<(Task, u64), Arc<Level>>,
}

impl Shard {
    const fn new() -> Self {
        Self(Mutex::new(Guards {
            next_serial: 0,
            levels: BTreeMap::new(),
        }))
    }
}

/// A tokio task, or else a thread.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Task(NonZeroU64);

impl Task {
    pub fn current() -> Self {
        let hasher = FixedState::default();
        let hash = match tokio::task::try_id() {
            Some(task) => hasher.hash_one(task),
            None => !hasher.hash_one(std::thread::current().id()),
        };
        Self(NonZeroU64::MIN.saturating_add(hash))
    }

    fn shard(self) -> &'static Mutex<Guards> {
        &GUARDS[self.0.get() as usize % SHARDS].0
    }

    /// Lists the guard of `level` as this task's, until the entry is dropped.
    pub fn list(self, level: &Arc<Level>) -> Entry {
        let mut guards = self.shard().lock();
        let serial = guards.next_serial;
        guards.next_serial += 1;
        guards.levels.insert((self, serial), Arc::clone(level));
        Entry { task: self, serial }
    }

    /// The guards that this task has now, if it has any.
    pub fn guards(self) -> Option<TaskGuards> {
        let guards = self.shard().lock();
        let before = guards.next_serial;
        let mut own = guards.levels.range((self, 0)..(self, before));
        own.next().map(|_| TaskGuards { task: self, before })
    }
}

pub(crate) struct Entry {
    task: Task,
    serial: u64,
}

impl Drop for Entry {
    fn drop(&mut self) {
        let place = (self.task, self.serial);
        // It may be the last to keep its client, so it is dropped after the shard's guard.
        let _level = self.task.shard().lock().levels.remove(&place);
    }
}

/// The guards that a task had at one moment. Later ones belong to other branches of a join.
#[derive(Clone, Copy)]
pub(crate) struct TaskGuards {
    task: Task,
    before: u64,
}

impl TaskGuards {
    /// The keys of the oldest `limit` that have not ended.
    pub fn keys(self, limit: usize) -> Vec<Key> {
        let guards = self.task.shard().lock();
        let own = guards
            .levels
            .range((self.task, 0)..(self.task, self.before));
        own.take(limit)
            .map(|(_, level)| level.key().clone())
            .collect()
    }
}
