//! First come, first served. Order across processes is in `processes`.

use lock_core::ErrorKind;
use lock_tests::{assert_fails, granted, millis, secs, soon, until_idle};
use tokio::time::sleep;

use crate::harness::{Case, assert_busy, at_once};

everywhere!(&[Kind::Fair] =>
    waiters_are_served_in_order_of_arrival_across_clients,
    order_holds_when_leases_lapse,
    a_newcomer_does_not_pass_a_waiter,
    a_waiter_that_gives_up_leaves_at_once,
);
on_servers!(&[Kind::Fair] => a_live_waiter_keeps_its_place_for_longer_than_a_dead_one_would);

async fn waiters_are_served_in_order_of_arrival_across_clients(case: &Case) {
    let clients: [_; 3] = case.clients().await;
    let guard = case.lock(&clients[0]).await.unwrap();
    let mut waiters = Vec::new();
    for client in [1, 1, 0, 2, 1, 0] {
        waiters.push(
            case.queue(&clients[client], case.lock(&clients[client]))
                .await,
        );
        case.until_places(waiters.len()).await;
    }
    drop(guard);
    // Whoever got in out of turn would keep the lock, and block this loop.
    for waiter in waiters {
        drop(granted(waiter).await);
    }
}

async fn order_holds_when_leases_lapse(case: &Case) {
    let [holder, clients @ ..] = case.clients::<4>().await;
    let guard = case.lock(&holder).await.unwrap();
    let mut waiters = Vec::new();
    for locks in &clients {
        waiters.push(case.queue(locks, case.lock(locks).lease(millis(400))).await);
    }
    drop(guard);
    let mut never_unlocked = Vec::new();
    for waiter in waiters {
        never_unlocked.push(
            soon("the lease ahead lapses", waiter)
                .await
                .unwrap()
                .unwrap(),
        );
    }
    assert!(never_unlocked.is_sorted_by_key(|guard| guard.fencing_token()));
}

async fn a_newcomer_does_not_pass_a_waiter(case: &Case) {
    let [ours, theirs] = case.clients().await;
    for _ in 0..5 {
        let guard = case.lock(&ours).await.unwrap();
        let waiter = case.queue(&theirs, case.lock(&theirs)).await;
        guard.unlock().await.unwrap();
        assert_busy(case.lock(&ours)).await;
        granted(waiter).await.unlock().await.unwrap();
        until_idle(&theirs).await;
    }
}

async fn a_waiter_that_gives_up_leaves_at_once(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&ours).await.unwrap();
    assert_busy(case.lock(&theirs)).await;
    assert_fails(case.lock(&theirs).wait(millis(50)).await, ErrorKind::Busy);
    case.queue(&theirs, case.lock(&theirs)).await.abort();
    guard.unlock().await.unwrap();

    until_idle(&theirs).await;
    drop(at_once(case.lock(&ours)).await.unwrap());
}

async fn a_live_waiter_keeps_its_place_for_longer_than_a_dead_one_would(case: &Case) {
    let [holder, early, late] = case.clients().await;
    let guard = case.lock(&holder).await.unwrap();
    let first = case.queue(&early, case.lock(&early)).await;
    sleep(secs(3)).await;
    let second = case.queue(&late, case.lock(&late)).await;
    sleep(millis(2500)).await;
    drop(guard);
    drop(granted(first).await);
    drop(granted(second).await);
}
