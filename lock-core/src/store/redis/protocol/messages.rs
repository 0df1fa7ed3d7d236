//! A question to a holder, and its answer. Both are RESP arrays inside a pub/sub message.
//!
//! A question goes to the holder's own channel, where any other message is a key that was forced
//! open. No key starts as a question does, so a client that knows no questions ignores it.

use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use crate::WorkInfo;
use crate::key::Key;
use crate::store::Statement;

const ASK: &str = "__lock:ask:";

pub(crate) struct Question {
    pub id: uuid::Uuid,
    pub keys: Vec<Key>,
}

impl Question {
    pub fn encode(&self) -> Vec<u8> {
        let mut items = Cmd::new();
        items.arg(self.id.to_string());
        for key in &self.keys {
            items.arg(&**key);
        }
        [ASK.as_bytes(), &items.get_packed_command()].concat()
    }

    pub fn decode(message: &[u8]) -> Option<Self> {
        let items: Vec<String> = unpack(message.strip_prefix(ASK.as_bytes())?)?;
        let (id, keys) = items.split_first()?;
        Some(Self {
            id: id.parse().ok()?,
            keys: keys.iter().map(|key| Key::verbatim(key)).collect(),
        })
    }
}

/// The key, its waiters and whether they listen; the owner, age in ms, label, call site and token.
type Row = (String, usize, bool, String, u64, String, String, i64);

pub(crate) fn encode_answer(statements: &[Statement]) -> Vec<u8> {
    let mut items = Cmd::new();
    for statement in statements {
        for (owner, work) in &statement.holds {
            let age = u64::try_from(work.age.as_millis()).unwrap_or(u64::MAX);
            items.arg((&*statement.key, statement.waiters, statement.is_listening));
            items.arg((owner, age, &work.label, &work.call_site, work.fencing_token));
        }
    }
    items.get_packed_command()
}

pub(crate) fn decode_answer(message: &[u8]) -> Option<Vec<Statement>> {
    let mut statements = Vec::<Statement>::new();
    for row in unpack::<Vec<Row>>(message)? {
        let (key, waiters, is_listening, owner, age, label, call_site, fencing_token) = row;
        let work = WorkInfo {
            age: Duration::from_millis(age),
            label,
            call_site,
            fencing_token,
        };
        match statements.last_mut() {
            Some(last) if *last.key == *key => last.holds.push((owner, work)),
            _ => statements.push(Statement {
                key: Key::verbatim(&key),
                holds: vec![(owner, work)],
                waiters,
                is_listening,
            }),
        }
    }
    Some(statements)
}

fn unpack<T: FromRedisValue>(bytes: &[u8]) -> Option<T> {
    redis::from_redis_value(redis::parse_redis_value(bytes).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Releases ask each other during a rolling deploy, so these bytes must never change.
    #[test]
    fn the_messages_are_fixed() {
        let question =
            "__lock:ask:*2\r\n$36\r\n00000000-0000-0000-0000-000000000000\r\n$3\r\njob\r\n";
        let read = Question::decode(question.as_bytes()).unwrap();
        assert_eq!(read.keys, [Key::verbatim("job")]);
        assert_eq!(read.encode(), question.as_bytes());
        assert!(Question::decode(b"job").is_none());

        let answer = "*8\r\n$3\r\njob\r\n$1\r\n2\r\n$1\r\n1\r\n$4\r\nid:7\r\n$2\r\n50\r\n\
                      $3\r\npay\r\n$4\r\na.rs\r\n$1\r\n9\r\n";
        let read = decode_answer(answer.as_bytes()).unwrap();
        assert_eq!((read[0].waiters, read[0].is_listening), (2, true));
        assert_eq!(read[0].holds[0].1.age, Duration::from_millis(50));
        assert_eq!(encode_answer(&read), answer.as_bytes());
    }
}
