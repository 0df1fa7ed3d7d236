//! The store behind `memory://`: a [`Server`] that answers at once, shared by any number of clients.

mod conditions;
mod lock;
mod records;
mod server;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::server::{ClientId, Server};
use super::{Answer, Errand, Fault, Hint, HintSink};
use crate::clock::Clock;
use crate::key::Key;

pub(crate) struct MemoryStore {
    pub memory: Arc<Memory>,
    client: ClientId,
}

/// What the clients of one store share.
pub(crate) struct Memory {
    pub clock: Arc<Clock>,
    server: Arc<Mutex<Server>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    unavailable: bool,
    /// By client.
    hints: Vec<HintSink>,
}

/// Asks for hints about one key until it is dropped.
pub(crate) struct Subscription {
    server: Arc<Mutex<Server>>,
    client: ClientId,
    key: Key,
}

impl Subscription {
    pub fn new(server: &Arc<Mutex<Server>>, client: ClientId, key: &Key) -> Self {
        server.lock().subscribe(client, key);
        Self {
            server: Arc::clone(server),
            client,
            key: key.clone(),
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.server.lock().unsubscribe(self.client, &self.key);
    }
}

impl Memory {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            clock: Clock::on_callers_runtimes(),
            server: Arc::default(),
            state: Mutex::default(),
        })
    }

    pub fn connect(self: &Arc<Self>, client_id: &str, hints: HintSink) -> MemoryStore {
        let mut state = self.state.lock();
        state.hints.push(hints);
        MemoryStore {
            memory: Arc::clone(self),
            client: self.server.lock().add_client(client_id),
        }
    }

    pub fn set_available(&self, available: bool) {
        // What was due before the change happens before it.
        self.clock.now();
        let mut state = self.state.lock();
        let came_back = std::mem::replace(&mut state.unavailable, !available) && available;
        let clients = if came_back {
            state.hints.clone()
        } else {
            Vec::new()
        };
        drop(state);
        clients.iter().for_each(|hints| hints(Hint::Reconnected));
    }

    /// Ends every lease on `key`, and says whether there was one.
    pub fn expire(&self, key: &Key) -> bool {
        let now = self.clock.now();
        let hints = self.server.lock().remove(key, now);
        let was_held = hints
            .iter()
            .any(|(_, hint)| matches!(hint, Hint::Forced(_)));
        self.deliver(hints);
        was_held
    }

    /// The keys that are held.
    pub fn keys(&self) -> Vec<Key> {
        let now = self.clock.now();
        self.server.lock().held_keys(now)
    }

    fn deliver(&self, hints: Vec<(ClientId, Hint)>) {
        for (client, hint) in hints {
            let sink = Arc::clone(&self.state.lock().hints[client.0]);
            sink(hint);
        }
    }
}

impl MemoryStore {
    pub fn send(&self, mut errand: Errand) {
        let (memory, op) = (&self.memory, &errand.op);
        let (now, mut hints) = (memory.clock.now(), Vec::new());
        let unavailable = memory.state.lock().unavailable;
        let result = match unavailable {
            true => Err(Fault::outage("the in-memory store was made unavailable")),
            false => Ok(memory.server.lock().apply(self.client, op, now, &mut hints)),
        };
        errand.answer(Answer {
            result,
            uncertain: false,
            at: now,
        });
        memory.deliver(hints);
    }

    pub fn subscribe(&self, key: &Key) -> Subscription {
        let subscription = Subscription::new(&self.memory.server, self.client, key);
        (self.memory).deliver(vec![(self.client, Hint::Listening(key.clone()))]);
        subscription
    }
}
