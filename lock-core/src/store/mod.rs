//! Where locks live: Redis, or this process's memory. A store runs single operations; waiting,
//! renewal and retrying belong to [`crate::engine`].

mod condition;
mod errand;
pub(crate) mod memory;
mod op;
pub(crate) mod redis;
#[cfg(test)]
pub(crate) mod simulated;

use std::sync::Arc;

pub(crate) use self::condition::{Condition, Expiry, Parting, Stored, Stub};
pub(crate) use self::errand::{Claimant, Errand, Pending, Receipt, Serial};
pub(crate) use self::op::*;
use crate::LockError;
use crate::key::Key;

pub(crate) enum Store {
    Memory(memory::MemoryStore),
    Redis(Arc<redis::RedisStore>),
    #[cfg(test)]
    Simulated(Arc<simulated::Link>),
}

/// Asks for [`Hint`]s about one key until it is dropped.
#[derive(Default)]
pub(crate) struct Subscription {
    memory: Option<memory::Subscription>,
    redis: Option<redis::Subscription>,
}

impl Store {
    /// Starts its operation without blocking. The answer may come before this returns.
    pub fn send(&self, errand: Errand) {
        match self {
            Self::Memory(store) => store.send(errand),
            Self::Redis(store) => store.submit(errand),
            #[cfg(test)]
            Self::Simulated(link) => link.send(errand),
        }
    }

    /// The same, for an answer that is awaited. The operation runs whether or not it is.
    pub fn submit(&self, op: Op) -> Pending {
        let (errand, pending) = Errand::awaited(op);
        self.send(errand);
        pending
    }

    /// Fails in a forked child, which must neither take nor trust its parent's locks.
    pub fn check_process(&self, key: &Key) -> Result<(), LockError> {
        match self {
            Self::Redis(store) => store.check_process().map_err(|it| it.to_error(Some(key))),
            _ => Ok(()),
        }
    }

    /// Tells whoever asked `question` what this client has to `state` of each of its keys.
    pub fn answer(&self, question: &redis::Question, state: impl Fn(&Key) -> Option<Statement>) {
        if let Self::Redis(store) = self {
            store.answer(question, state);
        }
    }

    /// Makes `subscription` ask for hints about `key`, and says whether they can be expected.
    pub fn listen(&self, subscription: &mut Subscription, key: &Key) -> bool {
        match self {
            Self::Memory(store) => {
                subscription
                    .memory
                    .get_or_insert_with(|| store.subscribe(key));
                true
            }
            Self::Redis(store) => store.listen(&mut subscription.redis, key),
            #[cfg(test)]
            Self::Simulated(link) => {
                subscription
                    .memory
                    .get_or_insert_with(|| link.subscribe(key));
                true
            }
        }
    }
}

/// News from the store. None of it grants or takes away a lock; it says when to look.
pub(crate) enum Hint {
    /// Someone released the key.
    Released(Key),
    /// Messages about the key will arrive from now on; earlier ones were missed.
    Listening(Key),
    /// Someone forced the key open.
    Forced(Key),
    /// Someone wants to know what this client does with its locks.
    Asked(redis::Question),
    /// A connection or a route changed, so any hold or message may have been lost.
    Reconnected,
}

impl Hint {
    /// What a message on a client's own channel means.
    pub fn of_message(text: &str) -> Self {
        match redis::Question::decode(text.as_bytes()) {
            Some(question) => Self::Asked(question),
            None => Self::Forced(Key::verbatim(text)),
        }
    }
}

pub(crate) type HintSink = Arc<dyn Fn(Hint) + Send + Sync>;
