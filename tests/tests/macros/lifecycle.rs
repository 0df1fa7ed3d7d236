//! When the lock is taken, and every way in which it is given back.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::try_join_all;
use lock_core::{LockClient, LockError, distributed_lock};
use lock_tests::{RedisServer, eventually, millis, soon};

use crate::support::{Gate, Locked, Store, held_key};

on_both_stores!(
    holds_until_the_body_returns,
    releases_on_question_mark,
    releases_on_panic,
    releases_on_cancellation,
    a_cancelled_waiter_never_runs,
    concurrent_calls_lose_no_update,
    nested_calls_reenter,
    join_siblings_exclude_each_other,
    the_body_sees_its_hold,
);

#[distributed_lock(key = "job")]
async fn job(gate: Gate) -> Locked {
    gate.pass().await
}

async fn holds_until_the_body_returns(store: &Store) {
    let gate = Gate::default();
    let call = store.spawn(job(gate.clone()));
    gate.entered_by(1).await;
    assert!(store.keeps_rival_out("job").await);
    gate.open();
    call.await.unwrap().unwrap();
    assert!(store.is_free("job").await);
}

async fn releases_on_question_mark(store: &Store) {
    #[distributed_lock(key = "job")]
    async fn parse(text: &str) -> anyhow::Result<u8> {
        held_key().await?;
        Ok(text.parse()?)
    }
    let error = store.spawn(parse("x")).await.unwrap().unwrap_err();
    assert!(error.is::<std::num::ParseIntError>());
    assert!(store.is_free("job").await);
}

async fn releases_on_panic(store: &Store) {
    #[distributed_lock(key = "job")]
    async fn explode() -> Locked {
        std::panic::panic_any(held_key().await?);
    }
    let panic = store.spawn(explode()).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref::<String>().unwrap(), "job");
    let next = store.rival.provide(job(Gate::opened()));
    soon("the next call runs", next).await.unwrap();
}

async fn releases_on_cancellation(store: &Store) {
    let gate = Gate::default();
    let call = store.spawn(job(gate.clone()));
    gate.entered_by(1).await;
    assert!(store.keeps_rival_out("job").await);
    call.abort();
    store.becomes_free("job").await;
    assert_eq!(gate.traffic().left, 0);
}

async fn a_cancelled_waiter_never_runs(store: &Store) {
    #[distributed_lock(key = "job", detach)]
    async fn detached(gate: Gate) -> Locked {
        gate.pass().await
    }
    let held = store.rival.lock("job").await.unwrap();
    let gate = Gate::opened();
    let calls = [
        store.spawn(job(gate.clone())),
        store.spawn(detached(gate.clone())),
    ];
    eventually("both wait", async || store.locks.stats().waiters == 2).await;
    for call in calls {
        call.abort();
        assert!(call.await.unwrap_err().is_cancelled());
    }
    held.unlock().await.unwrap();
    let next = store.spawn(job(Gate::opened()));
    soon("a later call runs", next).await.unwrap().unwrap();
    assert_eq!(gate.traffic().entered, 0);
}

#[distributed_lock(key = "counter", when = locked)]
async fn increment(counter: Arc<AtomicU32>, locked: bool) -> Locked {
    let before = counter.load(SeqCst);
    tokio::time::sleep(millis(2)).await;
    counter.store(before + 1, SeqCst);
    Ok(())
}

async fn concurrent_calls_lose_no_update(store: &Store) {
    let count = async |locked| {
        let counter = Arc::new(AtomicU32::new(0));
        let clients = [&store.locks, &store.rival].into_iter().cycle().take(40);
        let calls = clients.map(|locks| locks.provide(increment(counter.clone(), locked)));
        try_join_all(calls).await.unwrap();
        counter.load(SeqCst)
    };
    assert!(count(false).await < 40, "the race must show without a lock");
    assert_eq!(count(true).await, 40);
}

async fn nested_calls_reenter(store: &Store) {
    #[distributed_lock(key = "job", wait = "0s", client = locks)]
    async fn count(locks: &LockClient) -> Locked<u32> {
        locks.hold_count("job").await
    }
    #[distributed_lock(key = "job", client = locks)]
    async fn around(locks: &LockClient) -> Locked<[u32; 2]> {
        Ok([count(locks).await?, locks.hold_count("job").await?])
    }
    assert_eq!(around(&store.locks).await.unwrap(), [2, 1]);
    assert!(store.is_free("job").await);
}

async fn join_siblings_exclude_each_other(store: &Store) {
    let counter = Arc::new(AtomicU32::new(0));
    let both = async {
        tokio::try_join!(
            increment(counter.clone(), true),
            increment(counter.clone(), true)
        )
    };
    store.locks.provide(both).await.unwrap();
    assert_eq!(counter.load(SeqCst), 2);
}

async fn the_body_sees_its_hold(store: &Store) {
    #[distributed_lock(key = "job")]
    async fn token() -> Locked<i64> {
        let hold = lock_core::current().unwrap();
        hold.ensure_held()?;
        Ok(hold.fencing_token())
    }
    let first = store.locks.provide(token()).await.unwrap();
    assert!(store.rival.provide(token()).await.unwrap() > first);
    assert!(lock_core::current().is_none());
}

#[tokio::test]
async fn the_body_never_runs_while_redis_is_down() {
    #[distributed_lock(key = "job", wait = "100ms", client = locks)]
    async fn impatient(locks: &LockClient, gate: &Gate) -> Locked {
        gate.pass().await
    }
    let mut server = RedisServer::start();
    let locks = LockClient::connect(server.url()).await.unwrap();
    server.stop();
    let gate = Gate::opened();
    let result = soon("the call fails", impatient(&locks, &gate)).await;
    assert!(
        matches!(result, Err(LockError::Unavailable { .. })),
        "{result:?}"
    );
    assert_eq!(gate.traffic().entered, 0);
}
