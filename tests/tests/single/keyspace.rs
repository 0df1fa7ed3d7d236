//! What a lock looks like in Redis, and that users' data beside it is safe.

use std::collections::HashMap;
use std::time::Duration;

use lock_core::{ErrorKind, StoredKind};
use lock_tests::{
    Kind, Logs, PATIENCE, SHORT_LEASE, assert_fails, eventually, promptly, until_idle,
};
use tracing::Level;

use crate::rig::{NAME, Rig};

const USERS_DATA: &[&[&str]] = &[
    &["SET", NAME, "42"],
    &["HSET", NAME, "total", "1"],
    &["HSET", NAME, "mode", "express", "total", "1"],
    &["RPUSH", NAME, "item"],
    &["SADD", NAME, "item"],
    &["ZADD", NAME, "1", "item"],
];

fn fields(rig: &Rig, key: &str) -> HashMap<String, String> {
    rig.server.query(&["HGETALL", key])
}

fn dump(rig: &Rig) -> Vec<u8> {
    rig.server.query(&["DUMP", NAME])
}

fn ttl(rig: &Rig, key: &str) -> i64 {
    rig.server.query(&["PTTL", key])
}

#[tokio::test]
async fn a_lock_is_a_hash_of_one_owner_and_its_last_release_publishes_zero() {
    let rig = Rig::start().await;
    let mut connection = rig.server.connection();
    let mut listener = connection.as_pubsub();
    listener
        .subscribe(format!("redisson_lock__channel:{{{NAME}}}"))
        .unwrap();
    listener.set_read_timeout(Some(PATIENCE)).unwrap();

    let guard = rig.locks.lock(NAME).await.unwrap();
    let again = guard.reenter().await.unwrap();
    let [(owner, count)] = &Vec::from_iter(fields(&rig, NAME))[..] else {
        panic!("one field")
    };
    let (client, number) = owner.split_once(':').unwrap();
    assert!(
        client == rig.locks.id() && client.parse::<uuid::Uuid>().is_ok(),
        "{owner}"
    );
    assert!(
        number.parse::<u64>().is_ok() && count == "2",
        "{owner} = {count}"
    );
    assert!((20_000..=30_000).contains(&ttl(&rig, NAME)));
    assert_eq!(rig.keys(), [NAME]);

    again.unlock().await.unwrap();
    rig.server.run(&[
        "PUBLISH",
        &format!("redisson_lock__channel:{{{NAME}}}"),
        "nothing so far",
    ]);
    guard.unlock().await.unwrap();
    for expected in ["nothing so far", "0"] {
        assert_eq!(
            listener
                .get_message()
                .unwrap()
                .get_payload::<String>()
                .unwrap(),
            expected
        );
    }
    assert_eq!(rig.keys(), [""; 0]);
}

#[tokio::test]
async fn the_runbooks_commands_find_and_free_a_stuck_lock() {
    let rig = Rig::with_watchdog_timeout(lock_tests::secs(3600)).await;
    let stuck = rig.locks.lock(NAME).await.unwrap();
    let owner = fields(&rig, NAME).into_keys().next().unwrap();
    let pattern = format!("*__lock:client:{}:*", owner.split_once(':').unwrap().0);
    let channels = || {
        rig.server
            .query::<Vec<String>>(&["PUBSUB", "CHANNELS", &pattern])
    };
    eventually("the holder is listed", async || channels().len() == 1).await;
    let channel = &channels()[0];
    assert!(
        channel.contains(&format!(":{}:", std::process::id())),
        "{channel}"
    );

    rig.server.run(&["HDEL", NAME, &owner]);
    rig.server.run(&["PUBLISH", channel, NAME]);
    promptly("the holder is told", stuck.lost()).await;
    rig.assert_rival_gets_in(Kind::Exclusive).await;
}

#[tokio::test]
async fn a_key_without_a_ttl_is_not_a_lock() {
    let rig = Rig::start().await;
    let lookalike: &[&str] = &["HSET", NAME, "mode", "read"];
    for &command in USERS_DATA.iter().chain([&lookalike]) {
        rig.server.run(command);
        let before = dump(&rig);
        for kind in Kind::ALL {
            let refusal = promptly("the call is refused", kind.request(&rig.locks, NAME)).await;
            assert!(
                assert_fails(refusal, ErrorKind::NotALock)
                    .to_string()
                    .contains(NAME)
            );
        }
        assert_fails(rig.locks.force_unlock(NAME).await, ErrorKind::NotALock);
        until_idle(&rig.locks).await;
        assert_eq!(
            (dump(&rig), ttl(&rig, NAME), rig.keys()),
            (before, -1, vec![NAME.to_owned()]),
            "{command:?}"
        );
        rig.server.run(&["DEL", NAME]);
    }
}

#[tokio::test]
async fn another_key_with_a_ttl_counts_as_held_and_is_left_alone() {
    let rig = Rig::start().await;
    for &command in USERS_DATA {
        rig.server.run(command);
        rig.server.run(&["EXPIRE", NAME, "3600"]);
        let before = dump(&rig);
        for kind in Kind::ALL {
            assert_fails(
                kind.request(&rig.locks, NAME).wait(Duration::ZERO).await,
                ErrorKind::Busy,
            );
        }
        assert!(rig.locks.is_locked(NAME).await.unwrap());
        assert_eq!(
            rig.locks.inspect(NAME).await.unwrap().unwrap().kind,
            StoredKind::Foreign,
            "{command:?}"
        );
        assert_fails(rig.locks.force_unlock(NAME).await, ErrorKind::NotALock);
        assert!(
            dump(&rig) == before && ttl(&rig, NAME) > 3_000_000,
            "{command:?}"
        );

        rig.server.run(&["PEXPIRE", NAME, "50"]);
        rig.assert_rival_gets_in(Kind::Exclusive).await;
    }
}

#[tokio::test]
async fn a_users_fields_in_a_held_hash_survive_the_release() {
    let (rig, logs) = (Rig::start().await, Logs::capture());
    for kind in Kind::ALL {
        let name = format!("written-to:{kind:?}");
        let work = async { rig.server.run(&["HSET", &name, "total", "1"]) };
        kind.request(&rig.locks, &name).run(work).await.unwrap();
        assert_eq!(
            fields(&rig, &name),
            [("total".to_owned(), "1".to_owned())].into(),
            "{kind:?}"
        );
        assert_eq!(ttl(&rig, &name), -1, "{kind:?}");
        assert_eq!(logs.at_least(Level::ERROR, &name).len(), 1, "{kind:?}");
    }
}

#[tokio::test]
async fn a_users_fields_in_a_held_hash_survive_force_unlock() {
    let rig = Rig::start().await;
    for kind in Kind::ALL {
        let name = format!("{kind:?}");
        let guard = kind.request(&rig.locks, &name).await.unwrap();
        rig.server.run(&["HSET", &name, "total", "1"]);
        assert!(rig.rival.force_unlock(&name).await.unwrap());
        promptly("the holder is told", guard.lost()).await;
        assert_eq!(
            fields(&rig, &name),
            [("total".to_owned(), "1".to_owned())].into(),
            "{kind:?}"
        );
        assert_eq!(ttl(&rig, &name), -1, "{kind:?}");
    }
}

#[tokio::test]
async fn a_value_written_over_a_lock_is_kept_and_costs_no_other_lock() {
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let overwritten = crate::rig::hold_every_kind(&rig.locks).await;
    let bystander = rig.locks.lock(NAME).await.unwrap();
    for (_, guard) in &overwritten {
        rig.server.run(&["SET", guard.key(), "mine"]);
    }
    tokio::time::sleep(SHORT_LEASE * 3 / 2).await;
    bystander.unlock().await.unwrap();

    let keys: Vec<_> = overwritten
        .iter()
        .map(|(_, guard)| guard.key().to_owned())
        .collect();
    for (_, guard) in overwritten {
        assert_fails(guard.unlock().await, ErrorKind::Lost);
    }
    until_idle(&rig.locks).await;
    for key in keys {
        assert_eq!(
            (
                &*rig.server.query::<String>(&["GET", &key]),
                ttl(&rig, &key)
            ),
            ("mine", -1)
        );
    }
}

#[tokio::test]
async fn one_bad_key_in_a_batch_fails_alone() {
    let rig = Rig::start().await;
    rig.server.run(&["RPUSH", "key:5", "item"]);
    let batch = (0..10).map(|n| rig.locks.lock(format!("key:{n}")).into_future());
    for (n, outcome) in futures_util::future::join_all(batch)
        .await
        .into_iter()
        .enumerate()
    {
        assert_eq!(
            outcome.err().map(|error| error.kind()),
            (n == 5).then_some(ErrorKind::NotALock)
        );
    }
}

#[tokio::test]
async fn bad_input_reaches_no_server() {
    let rig = Rig::start().await;
    let before = rig.script_calls();
    let long = "x".repeat(lock_core::MAX_NAME_LEN + 1);
    for (request, cause) in [
        (rig.locks.lock(""), "empty"),
        (rig.locks.lock(&long), "1024"),
        (rig.locks.lock("__lock:fence"), "__lock:"),
        (rig.locks.lock(NAME).lease(Duration::ZERO), "lease"),
        (rig.locks.lock(NAME).lease(Duration::MAX), "lease"),
        (rig.locks.semaphore(NAME, 0), "permit"),
        (rig.locks.lock_all([NAME, ""]), "empty"),
    ] {
        let message = request.await.unwrap_err().to_string();
        assert!(message.contains(cause) && message.len() < 500, "{message}");
    }
    assert_eq!(rig.script_calls(), before);
}
