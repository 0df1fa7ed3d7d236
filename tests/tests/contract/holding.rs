//! Taking a lock and giving it back.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use lock_core::{ErrorKind, LockError, LossReason};
use lock_tests::{assert_fails, assert_lost, granted, millis, promptly, secs};
use tokio::time::Instant;

use crate::harness::{Case, assert_busy, at_once};

everywhere!(Kind::ALL =>
    others_see_a_hold_only_between_lock_and_unlock,
    a_refusal_names_the_key_and_the_holders_lease,
    a_limited_wait_ends_busy_and_runs_nothing,
    run_returns_the_value_with_the_lock_released,
    a_panic_releases_the_lock,
    force_unlock_tells_the_holder_and_wakes_a_waiter,
    a_view_of_a_hold_ends_with_it,
    blocking_calls_work_without_a_runtime,
);
everywhere!(&[Kind::Exclusive] => try_lock_answers_none_while_the_lock_is_held);

async fn others_see_a_hold_only_between_lock_and_unlock(case: &Case) {
    let [ours, theirs] = case.clients().await;
    for _ in 0..2 {
        let guard = case.lock(&ours).await.unwrap();
        assert_eq!(guard.key(), case.name);
        assert!(theirs.is_locked(&case.name).await.unwrap());
        assert_eq!(case.hold_count(&theirs).await, 1);

        guard.unlock().await.unwrap();
        assert!(!theirs.is_locked(&case.name).await.unwrap());
        assert_eq!(case.hold_count(&theirs).await, 0);
        assert_eq!(theirs.remaining_lease(&case.name).await.unwrap(), None);
    }
}

async fn a_refusal_names_the_key_and_the_holders_lease(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let _guard = case.lock(&ours).lease(secs(100)).await.unwrap();
    for locks in [&ours, &theirs] {
        let error = assert_busy(case.rival(locks)).await;
        assert!(error.to_string().contains(&case.name), "{error}");
        let LockError::Busy { retry_after, .. } = error else {
            unreachable!()
        };
        assert!(
            retry_after.is_some_and(|left| left > secs(80) && left <= secs(100)),
            "{retry_after:?}"
        );
    }
}

async fn a_limited_wait_ends_busy_and_runs_nothing(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let _guard = case.lock(&ours).await.unwrap();
    for locks in [&ours, &theirs] {
        let start = Instant::now();
        let refused = case
            .rival(locks)
            .wait(millis(200))
            .run(async { panic!("ran without the lock") });
        assert_fails::<()>(promptly("the wait ends", refused).await, ErrorKind::Busy);
        assert!(start.elapsed() >= millis(200));
    }
}

async fn run_returns_the_value_with_the_lock_released(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let value = case.lock(&ours).run(async {
        assert_eq!(lock_core::current().unwrap().key(), case.name);
        assert!(theirs.is_locked(&case.name).await.unwrap());
        7
    });
    assert_eq!(value.await.unwrap(), 7);
    assert!(lock_core::current().is_none());
    drop(at_once(case.rival(&theirs)).await.unwrap());
}

async fn a_panic_releases_the_lock(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let work = case
        .lock(&ours)
        .run(async { std::panic::resume_unwind(Box::new("on purpose")) });
    assert!(AssertUnwindSafe(work).catch_unwind().await.is_err());
    assert!(lock_core::current().is_none());
    case.assert_freed(&theirs).await;
}

async fn force_unlock_tells_the_holder_and_wakes_a_waiter(case: &Case) {
    let [ours, theirs, operator] = case.clients().await;
    assert!(!operator.force_unlock(&case.name).await.unwrap());
    let evicted = case.lock(&ours).await.unwrap();
    let waiter = case.queue(&theirs, theirs.write(&case.name)).await;

    assert!(operator.force_unlock(&case.name).await.unwrap());
    let loss = promptly("the holder is told", evicted.lost()).await;
    assert_lost(&loss, LossReason::Removed);
    let successor = granted(waiter).await;
    assert!(successor.fencing_token() > evicted.fencing_token());

    assert_fails(evicted.unlock().await, ErrorKind::Lost);
    assert_eq!(
        case.hold_count(&operator).await,
        1,
        "a late unlock freed the successor's lock"
    );
    successor.unlock().await.unwrap();
}

async fn a_view_of_a_hold_ends_with_it(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&ours).await.unwrap();
    let view = guard.hold();
    view.ensure_held().unwrap();
    guard.unlock().await.unwrap();

    case.assert_freed(&theirs).await;
    assert_fails(view.ensure_held(), ErrorKind::Lost);
    let loss = promptly("the view ends", view.lost()).await;
    assert_lost(&loss, LossReason::Released);
}

async fn blocking_calls_work_without_a_runtime(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let without_a_runtime = || {
        let guard = case.lock(&ours).blocking().unwrap();
        assert_fails(
            case.rival(&theirs).wait(millis(50)).blocking(),
            ErrorKind::Busy,
        );
        guard.unlock_blocking().unwrap();

        let nested = case
            .rival(&theirs)
            .run_blocking(|| case.rival(&theirs).run_blocking(|| 7));
        assert_eq!(nested.unwrap().unwrap(), 7);
    };
    std::thread::scope(|threads| threads.spawn(without_a_runtime).join().unwrap());
}

async fn try_lock_answers_none_while_the_lock_is_held(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = ours
        .try_lock(&case.name)
        .await
        .unwrap()
        .expect("the lock is free");
    assert!(ours.try_lock(&case.name).await.unwrap().is_none());
    assert!(theirs.try_lock(&case.name).await.unwrap().is_none());
    guard.unlock().await.unwrap();
    assert!(theirs.try_lock(&case.name).await.unwrap().is_some());
}
