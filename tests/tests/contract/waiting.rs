//! Waiting for a holder, in one client and across clients.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;
use lock_core::ErrorKind;
use lock_tests::{assert_fails, granted, millis, promptly, until_count, wakes_by_message};
use tokio::time::sleep;

use crate::harness::{Case, at_once};

everywhere!(Kind::ALL =>
    a_release_wakes_a_waiter,
    local_waiters_are_served_in_order,
    a_zero_wait_lets_a_local_release_finish,
    waiters_that_give_up_are_in_nobodys_way,
    waiters_past_the_limit_are_refused,
);
everywhere!(Kind::SOLE => a_busy_client_leaves_the_others_their_share);

async fn a_release_wakes_a_waiter(case: &Case) {
    let [ours, theirs] = case.clients().await;
    assert!(wakes_by_message(|| case.lock(&ours), || case.rival(&theirs)).await);
}

async fn local_waiters_are_served_in_order(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&theirs).await.unwrap();
    let mut waiters = Vec::new();
    for _ in 0..8 {
        waiters.push(case.queue(&ours, case.rival(&ours)).await);
    }
    drop(guard);
    // Whoever got in out of turn would keep the lock, and block this loop.
    for waiter in waiters {
        drop(granted(waiter).await);
    }
}

async fn a_zero_wait_lets_a_local_release_finish(case: &Case) {
    let [locks] = case.clients().await;
    for _ in 0..20 {
        drop(at_once(case.lock(&locks)).await.unwrap());
        drop(at_once(case.rival(&locks)).await.unwrap());
    }
}

async fn waiters_that_give_up_are_in_nobodys_way(case: &Case) {
    let [ours, theirs, patient] = case.clients().await;
    let guard = case.lock(&ours).await.unwrap();
    for locks in [&ours, &theirs] {
        assert_fails(case.rival(locks).wait(millis(50)).await, ErrorKind::Busy);
        let cancelled = case.queue(locks, case.rival(locks)).await;
        cancelled.abort();
        assert!(cancelled.await.unwrap_err().is_cancelled());
    }
    let waiter = case.queue(&patient, case.rival(&patient)).await;
    drop(guard);
    drop(granted(waiter).await);
}

async fn waiters_past_the_limit_are_refused(case: &Case) {
    let [locks] = case.clients().await;
    let limited = || case.rival(&locks).max_waiters(2);
    let guard = case.lock(&locks).await.unwrap();
    let admitted = [
        case.queue(&locks, limited()).await,
        case.queue(&locks, limited()).await,
    ];
    assert_fails(
        promptly("the third is refused", limited()).await,
        ErrorKind::TooManyWaiters,
    );
    drop(guard);
    for waiter in admitted {
        drop(granted(waiter).await);
    }
}

async fn a_busy_client_leaves_the_others_their_share(case: &Case) {
    const TURNS: usize = 120;
    let clients: [_; 4] = case.clients().await;
    let turns: [AtomicUsize; 4] = Default::default();
    let take_turns = async |client: usize| {
        loop {
            let work = async {
                turns[client].fetch_add(1, Relaxed);
                sleep(millis(10)).await;
            };
            case.lock(&clients[client]).run(work).await.unwrap();
        }
    };
    // Client 0 always has a local waiter to hand the lock to.
    let everyone = join_all([0, 0, 1, 2, 3].map(take_turns));
    let enough = until_count("the lock goes round", TURNS, || {
        turns.iter().map(|n| n.load(Relaxed)).sum()
    });
    tokio::select! { _ = everyone => unreachable!(), () = enough => {} }
    assert!(
        turns.iter().all(|n| n.load(Relaxed) >= TURNS / 20),
        "turns per client: {turns:?}"
    );
}
