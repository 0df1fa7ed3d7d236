//! The keys' records in memory.

use std::collections::HashMap;
use std::time::Duration;

use crate::key::Key;
use crate::store::{Expiry, Stored};
use crate::time::Time;
use foldhash::fast::RandomState;

#[derive(Default)]
pub(super) struct Records {
    by_key: HashMap<Key, Record, RandomState>,
    /// Periods count from the first write.
    epoch: Option<Time>,
    /// Expired records are swept when the table grows to this size.
    sweep_at: usize,
}

pub(super) struct Record {
    pub author: String,
    value: Vec<u8>,
    expires: Time,
}

impl Record {
    pub fn read(&self, now: Time) -> Stored {
        Stored {
            author: self.author.clone().into(),
            value: self.value.clone(),
            remaining: self.expires - now,
        }
    }
}

impl Records {
    pub fn get(&self, key: &Key, now: Time) -> Option<&Record> {
        self.by_key.get(key).filter(|it| now < it.expires)
    }

    pub fn is_by(&self, key: &Key, author: &str, now: Time) -> bool {
        self.get(key, now).is_some_and(|it| it.author == author)
    }

    pub fn write(&mut self, key: &Key, author: String, value: &[u8], expiry: Expiry, now: Time) {
        if self.by_key.len() >= self.sweep_at {
            self.by_key.retain(|_, it| now < it.expires);
            self.sweep_at = (self.by_key.len() * 2).max(64);
        }
        let age = now - *self.epoch.get_or_insert(now);
        let expires = match expiry {
            Expiry::After(keep) => now + keep,
            Expiry::EndOfPeriod(period) => {
                now + period - Duration::from_nanos((age.as_nanos() % period.as_nanos()) as u64)
            }
        };
        let record = Record {
            author,
            value: value.to_vec(),
            expires,
        };
        self.by_key.insert(key.clone(), record);
    }

    pub fn remove(&mut self, key: &Key) {
        self.by_key.remove(key);
    }
}
