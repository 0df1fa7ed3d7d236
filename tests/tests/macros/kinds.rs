//! `kind`, `permits` and `keys`.

use futures_util::future::try_join_all;
use lock_core::{LockClient, LockKind, distributed_lock};
use lock_tests::{eventually, millis, soon};

use crate::support::{Gate, Locked, Store};

on_both_stores!(
    each_word_selects_its_kind,
    readers_share_and_a_writer_waits,
    a_semaphore_admits_its_permits,
    keys_are_all_held,
    keys_are_all_or_none,
    keys_in_opposite_orders_do_not_deadlock,
);

async fn each_word_selects_its_kind(store: &Store) {
    macro_rules! assert_kind {
        ($expected:pat, $($option:tt)*) => {{
            #[distributed_lock(client = locks, $($option)*)]
            async fn kind(locks: &LockClient) -> Locked<LockKind> {
                Ok(locks.held()[0].kind)
            }
            assert!(matches!(kind(&store.locks).await.unwrap(), $expected));
        }};
    }
    assert_kind!(LockKind::Exclusive,);
    assert_kind!(LockKind::Exclusive, kind = "exclusive");
    assert_kind!(LockKind::Fair, kind = "fair");
    assert_kind!(LockKind::Read, kind = "read");
    assert_kind!(LockKind::Write, kind = " Write ");
    assert_kind!(LockKind::Semaphore(3), permits = 3, kind = "semaphore");
    assert_kind!(LockKind::Read, keys = ["a", "b"], kind = "read");
}

async fn readers_share_and_a_writer_waits(store: &Store) {
    #[distributed_lock(key = "page", kind = "read")]
    async fn read(gate: Gate) -> Locked {
        gate.pass().await
    }
    #[distributed_lock(key = "page", kind = "write")]
    async fn write(gate: Gate) -> Locked<usize> {
        Ok(gate.traffic().left)
    }
    let gate = Gate::default();
    store.spawn(read(gate.clone()));
    tokio::spawn(store.rival.provide(read(gate.clone())));
    gate.entered_by(2).await;

    let writer = store.spawn(write(gate.clone()));
    eventually("the writer waits", async || {
        store.locks.stats().waiters == 1
    })
    .await;
    gate.open();
    let readers_done = soon("the writer runs", writer).await.unwrap().unwrap();
    assert_eq!(readers_done, 2);
}

async fn a_semaphore_admits_its_permits(store: &Store) {
    #[distributed_lock(key = "pool", kind = "semaphore", permits = size, wait = "0s")]
    async fn work(gate: Gate, size: u32) -> Locked {
        gate.pass().await
    }
    let gate = Gate::default();
    for inside in 1..=2 {
        store.spawn(work(gate.clone(), 2));
        gate.entered_by(inside).await;
    }
    let third = store.rival.provide(work(Gate::opened(), 2)).await;
    assert!(third.unwrap_err().is_busy());
}

#[distributed_lock(keys = ["account:{from}", format!("account:{to}")], wait = wait)]
async fn transfer(from: u8, to: u8, wait: std::time::Duration, gate: Gate) -> Locked {
    tokio::task::yield_now().await;
    gate.pass().await
}

async fn keys_are_all_held(store: &Store) {
    #[distributed_lock(keys = skus)]
    async fn tokens(skus: &[u32]) -> Locked<usize> {
        let hold = lock_core::current().unwrap();
        let names = skus.iter().map(u32::to_string);
        Ok(names.filter_map(|sku| hold.fencing_token_for(&sku)).count())
    }
    assert_eq!(store.locks.provide(tokens(&[7, 8, 7])).await.unwrap(), 3);

    let gate = Gate::default();
    store.spawn(transfer(1, 2, millis(0), gate.clone()));
    gate.entered_by(1).await;
    assert!(store.keeps_rival_out("account:1").await);
    assert!(store.keeps_rival_out("account:2").await);
}

async fn keys_are_all_or_none(store: &Store) {
    let _held = store.rival.lock("account:2").await.unwrap();
    let call = store.spawn(transfer(1, 2, millis(50), Gate::opened()));
    assert!(call.await.unwrap().unwrap_err().is_busy());
    store.becomes_free("account:1").await;
}

async fn keys_in_opposite_orders_do_not_deadlock(store: &Store) {
    let gate = Gate::opened();
    let sides = [(&store.locks, 1, 2), (&store.rival, 2, 1)];
    let calls = sides.into_iter().cycle().take(40).map(|(locks, from, to)| {
        locks.provide(transfer(from, to, lock_tests::PATIENCE, gate.clone()))
    });
    try_join_all(calls).await.unwrap();
    assert_eq!(gate.traffic().left, 40);
}
