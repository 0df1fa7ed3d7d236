//! The in-memory store, on a paused clock.

use futures_util::FutureExt;
use lock_core::{ErrorKind, LockClient};
use lock_tests::{secs, soon};

#[tokio::test(start_paused = true)]
async fn a_waiter_that_gives_up_in_an_outage_leaves_the_queue() {
    let locks = LockClient::in_memory();
    let store = locks.memory_store().unwrap();
    let guard = locks.lock("job").fair().await.unwrap();
    let waiter = tokio::spawn(locks.lock("job").fair().wait(secs(3)).into_future());
    tokio::time::sleep(secs(1)).await;

    store.set_available(false);
    assert!(waiter.await.unwrap().is_err());
    store.set_available(true);
    guard.unlock().await.unwrap();

    assert!(locks.lock("job").fair().wait(secs(1)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn a_hold_ended_by_max_hold_expires_though_its_guard_lives() {
    let builder = LockClient::builder("memory://").max_hold(secs(5));
    let locks = builder.connect().await.unwrap();
    let hung = locks.lock("job").await.unwrap();

    let next = locks.lock("job").wait(secs(40)).await.unwrap();

    assert!(next.fencing_token() > hung.fencing_token());
    assert_eq!(hung.ensure_held().unwrap_err().kind(), ErrorKind::Lost);
}

#[tokio::test(start_paused = true)]
async fn a_writer_may_still_read_during_a_shutdown() {
    let locks = LockClient::in_memory();
    let writer = locks.write("report").await.unwrap();
    let closing = locks.clone();
    let shutdown = tokio::spawn(async move { closing.shutdown(secs(10)).await });
    tokio::time::sleep(secs(1)).await;

    writer.downgrade().await.unwrap().unlock().await.unwrap();

    assert!(shutdown.await.unwrap().is_clean());
}

#[tokio::test(start_paused = true)]
async fn fair_waiters_that_came_in_an_outage_leave_nothing_in_the_queue() {
    let locks = LockClient::in_memory();
    let store = locks.memory_store().unwrap();
    let guard = locks.lock("job").fair().await.unwrap();
    store.set_available(false);
    let waiters: Vec<_> = (0..50)
        .map(|_| tokio::spawn(locks.lock("job").fair().wait(secs(60)).run(async {})))
        .collect();
    tokio::time::sleep(secs(1)).await;
    store.set_available(true);
    tokio::time::sleep(secs(5)).await;

    guard.unlock().await.unwrap();

    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
    assert!(locks.lock("job").fair().wait(secs(1)).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_unpolled_heir_is_cleared_away_from_behind_a_waiter_that_has_come_back() {
    let locks = LockClient::in_memory();
    let guard = locks.lock("job").await.unwrap();
    let mut returning = locks.lock("job").into_future();
    assert!((&mut returning).now_or_never().is_none());
    tokio::time::sleep(secs(2)).await;
    guard.unlock().await.unwrap();

    let guard = locks.lock("job").await.unwrap();
    let mut heir = locks.lock("job").into_future();
    assert!((&mut heir).now_or_never().is_none());
    guard.unlock().await.unwrap();

    assert!(soon("the waiter gets in", returning).await.is_ok());
}
