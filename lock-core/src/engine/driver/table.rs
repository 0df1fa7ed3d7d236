//! The keys that this client holds or waits for, in shards so that threads seldom meet.

use crate::engine::queue::{Context, Deadline, Deadlines, Effects, Event, Queue};
use crate::engine::safety::Owners;
use crate::engine::timing::Timing;
use crate::key::Key;
use crate::store::Serial;
use crate::time::Time;
use hashbrown::HashTable;
use parking_lot::Mutex;

const SHARDS: u64 = 31;
const SPARE_QUEUES: usize = 8;
/// How many of a shard's deadlines run at once. Their requests go out before the next ones run.
const DEADLINES_AT_ONCE: usize = 64;

pub(super) struct Table(Box<[Padded]>);

#[repr(align(64))]
struct Padded(Mutex<Shard>);

/// A queue exists only while it is in use.
pub(super) struct Shard {
    queues: HashTable<Box<Queue>>,
    /// Queues that have ended, whose memory the next ones take.
    #[expect(clippy::vec_box)]
    spare: Vec<Box<Queue>>,
    deadlines: Deadlines,
    last_serial: Serial,
    random: fastrand::Rng,
}

#[derive(Clone, Copy)]
pub(super) struct Moment<'a> {
    pub now: Time,
    pub timing: &'a Timing,
    pub owners: &'a Owners,
    pub shutting_down: bool,
}

impl Table {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let shard = |_| Shard {
            queues: HashTable::new(),
            spare: Vec::new(),
            deadlines: Deadlines::default(),
            last_serial: Serial::default(),
            random: random.fork(),
        };
        Self((0..SHARDS).map(shard).map(Mutex::new).map(Padded).collect())
    }

    pub fn shard_of(&self, key: &Key) -> &Mutex<Shard> {
        // The hash table itself uses the lowest and the highest bits.
        &self.0[((key.hash_code() >> 32) % SHARDS) as usize].0
    }

    pub fn shards(&self) -> impl Iterator<Item = &Mutex<Shard>> {
        self.0.iter().map(|padded| &padded.0)
    }

    /// `read` runs under a lock.
    pub fn for_each(&self, mut read: impl FnMut(&Queue)) {
        for shard in self.shards() {
            shard.lock().queues.iter().for_each(|queue| read(queue));
        }
    }

    pub fn any(&self, test: impl Fn(&Queue) -> bool) -> bool {
        (self.shards()).any(|shard| shard.lock().queues.iter().any(|queue| test(queue)))
    }
}

impl Shard {
    pub fn with_queue<T>(
        &mut self,
        key: &Key,
        moment: Moment<'_>,
        effects: &mut Effects,
        act: impl FnOnce(&mut Queue, &mut Context<'_>) -> T,
    ) -> T {
        let cx = &mut Context {
            now: moment.now,
            timing: moment.timing,
            shutting_down: moment.shutting_down,
            owners: moment.owners,
            last_serial: &mut self.last_serial,
            random: &mut self.random,
            deadlines: &mut self.deadlines,
            effects,
        };
        let queues = &mut self.queues;
        let entry = queues.entry(
            key.hash_code(),
            |it| it.key == *key,
            |it| it.key.hash_code(),
        );
        let mut entry = entry.or_insert_with(|| match self.spare.pop() {
            Some(mut spare) => {
                spare.key = key.clone();
                spare
            }
            None => Box::new(Queue::new(key.clone())),
        });
        let result = act(entry.get_mut(), cx);
        if entry.get_mut().close_if_unused(cx) {
            let (queue, _) = entry.remove();
            if self.spare.len() < SPARE_QUEUES {
                self.spare.push(queue);
            }
            // Gives back the memory of a burst.
            if queues.capacity() > 256 + 8 * queues.len() {
                queues.shrink_to(2 * queues.len(), |it| it.key.hash_code());
            }
        }
        (self.deadlines).tidy(|it| queue_of(&self.queues, it).is_some());
        result
    }

    pub fn run_due(&mut self, moment: Moment<'_>, effects: &mut Effects) {
        for _ in 0..DEADLINES_AT_ONCE {
            let queue_of = |deadline| queue_of(&self.queues, deadline);
            let due = (self.deadlines).pop_due(moment.now, |it| queue_of(it).is_some());
            let Some((key, timer)) = due.and_then(|it| Some((queue_of(it)?.key.clone(), it.timer)))
            else {
                return;
            };
            self.with_queue(&key, moment, effects, |queue, cx| {
                queue.step(Event::Timeout(timer), cx);
            });
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.next()
    }

    pub fn keys(&self) -> Vec<Key> {
        self.queues.iter().map(|queue| queue.key.clone()).collect()
    }
}

/// The queue that has an alarm set to `deadline`, if one still has.
fn queue_of(queues: &HashTable<Box<Queue>>, deadline: Deadline) -> Option<&Queue> {
    let Deadline {
        at,
        key_hash,
        timer,
    } = deadline;
    let has_it = |it: &Queue| it.key.hash_code() == key_hash && it.alarm(timer) == Some(at);
    queues.find(key_hash, |it| has_it(it)).map(Box::as_ref)
}
