//! Leases, the watchdog, and the loss of a lock.

use std::future::pending;
use std::sync::Arc;

use lock_core::{ErrorKind, LossReason, OnLost};
use lock_tests::{SHORT_LEASE, assert_fails, assert_lost, granted, millis, promptly, secs, soon};
use tokio::time::{Instant, sleep};

use crate::harness::Case;

everywhere!(Kind::ALL =>
    the_lease_is_30_seconds_unless_one_is_given,
    the_watchdog_keeps_a_lock_for_three_leases,
    a_fixed_lease_is_lost_before_a_rival_gets_in,
    a_loss_stops_the_work,
    work_may_ask_to_finish_after_a_loss,
    max_hold_ends_a_hold_as_lost,
    min_hold_keeps_the_key_without_delaying_the_return,
    a_waiter_gets_its_own_lease_and_not_its_predecessors,
);
on_servers!(Kind::ALL => a_lock_survives_while_every_worker_is_blocked);

async fn the_lease_is_30_seconds_unless_one_is_given(case: &Case) {
    let [locks] = case.clients().await;
    for (request, lease) in [
        (case.lock(&locks).lease(secs(3600)), secs(3600)),
        (case.lock(&locks), secs(30)),
    ] {
        let left = request.run(case.remaining_lease(&locks)).await.unwrap();
        assert!(
            left <= lease && left > lease - secs(10),
            "{left:?} of {lease:?}"
        );
    }
}

async fn the_watchdog_keeps_a_lock_for_three_leases(case: &Case) {
    let [ours, theirs] = case.short_lease_clients().await;
    let guard = case.lock(&ours).await.unwrap();
    // The end of a re-entry must not end the renewals.
    guard.reenter().await.unwrap().unlock().await.unwrap();
    assert_fails(
        case.rival(&theirs).wait(3 * SHORT_LEASE).await,
        ErrorKind::Busy,
    );
    assert!(case.remaining_lease(&theirs).await <= SHORT_LEASE);
    guard.unlock().await.unwrap();
}

async fn a_lock_survives_while_every_worker_is_blocked(case: &Case) {
    let [ours, theirs] = case.short_lease_clients().await;
    let guard = case.lock(&ours).await.unwrap();
    let workers = tokio::runtime::Handle::current().metrics().num_workers();
    let everyone = Arc::new(std::sync::Barrier::new(workers + 1));
    for _ in 0..workers {
        let everyone = Arc::clone(&everyone);
        tokio::spawn(async move {
            everyone.wait();
            everyone.wait();
        });
    }
    everyone.wait();
    std::thread::sleep(3 * SHORT_LEASE);
    everyone.wait();

    case.assert_taken(&theirs).await;
    guard.unlock().await.unwrap();
}

async fn a_fixed_lease_is_lost_before_a_rival_gets_in(case: &Case) {
    let lease = millis(600);
    // A watchdog this quick would renew the lease, if it renewed fixed ones.
    let [ours, theirs] = case.short_lease_clients().await;
    for locks in [&ours, &theirs] {
        let start = Instant::now();
        let expired = case.lock(&ours).lease(lease).await.unwrap();
        let successor = promptly("the lease ends", case.rival(locks)).await.unwrap();
        assert_fails(expired.ensure_held(), ErrorKind::Lost);
        assert!(
            start.elapsed() >= lease * 9 / 10,
            "let in after {:?}",
            start.elapsed()
        );

        let loss = promptly("a late listener hears of the loss", expired.lost()).await;
        assert_lost(&loss, LossReason::Expired);
        assert_fails(expired.unlock().await, ErrorKind::Lost);
        assert_eq!(case.hold_count(locks).await, 1);
        successor.unlock().await.unwrap();
    }
}

async fn a_loss_stops_the_work(case: &Case) {
    let [ours, operator] = case.clients().await;
    let expiring = case.lock(&ours).lease(millis(500)).run(pending::<()>());
    assert_fails(
        promptly("the work is stopped", expiring).await,
        ErrorKind::Lost,
    );

    let evicted = case.lock(&ours).run(async {
        operator.force_unlock(&case.name).await.unwrap();
        pending::<()>().await;
    });
    assert_fails(
        promptly("the work is stopped", evicted).await,
        ErrorKind::Lost,
    );
}

async fn work_may_ask_to_finish_after_a_loss(case: &Case) {
    let [locks] = case.clients().await;
    let work = case
        .lock(&locks)
        .lease(millis(500))
        .on_lost(OnLost::Finish)
        .run(async {
            lock_core::current().unwrap().lost().await;
            sleep(millis(20)).await;
            "finished"
        });
    assert_eq!(soon("the work finishes", work).await.unwrap(), "finished");
}

async fn max_hold_ends_a_hold_as_lost(case: &Case) {
    let [ours, theirs] = case
        .clients_with(|builder| builder.max_hold(millis(500)))
        .await;
    let start = Instant::now();
    let hung = case.lock(&ours).run(pending::<()>());
    let loss = promptly("the hold is ended", hung).await.unwrap_err();
    assert_lost(&loss, LossReason::MaxHold);
    assert!(start.elapsed() >= millis(500));
    drop(
        promptly("a rival gets the lock", case.rival(&theirs))
            .await
            .unwrap(),
    );
}

async fn min_hold_keeps_the_key_without_delaying_the_return(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let start = Instant::now();
    case.lock(&ours)
        .min_hold(millis(700))
        .run(async {})
        .await
        .unwrap();
    case.assert_freed(&ours).await;
    assert!(
        start.elapsed() >= millis(690),
        "let in after {:?}",
        start.elapsed()
    );

    promptly(
        "the call returns",
        case.lock(&ours).min_hold(secs(100)).run(async {}),
    )
    .await
    .unwrap();
    case.assert_taken(&ours).await;
    case.assert_taken(&theirs).await;
    assert!(case.remaining_lease(&theirs).await > secs(80));
}

async fn a_waiter_gets_its_own_lease_and_not_its_predecessors(case: &Case) {
    let [locks] = case.clients().await;
    let watched = case.lock(&locks).await.unwrap();
    let fixed = case
        .queue(&locks, case.rival(&locks).lease(secs(3600)))
        .await;
    let watched_again = case.queue(&locks, case.rival(&locks)).await;

    drop(watched);
    let fixed = granted(fixed).await;
    assert!(case.remaining_lease(&locks).await > secs(3000));
    drop(fixed);
    let _watched = granted(watched_again).await;
    assert!(case.remaining_lease(&locks).await <= secs(30));
}
