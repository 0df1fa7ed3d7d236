//! Re-entry follows the call tree.

use lock_core::{ErrorKind, Scope};
use lock_tests::{assert_fails, eventually, granted, millis, promptly, secs};
use tokio::time::sleep;

use crate::exclusion::Room;
use crate::harness::{Case, assert_busy, at_once};

everywhere!(Kind::ALL =>
    a_guard_counts_its_reentries_and_keeps_its_token,
    nested_calls_reenter_until_the_outermost_ends,
    the_outermost_lease_rules,
    a_reentry_keeps_the_lock_after_the_first_guard_ends,
    a_scope_used_after_its_hold_acquires_afresh,
    a_loss_reaches_every_reentry,
    a_scope_covers_only_its_own_name,
);
everywhere!(Kind::SOLE =>
    a_bare_guard_is_reentered_only_through_its_scope,
    a_spawned_task_reenters_only_when_handed_the_scope,
    reentries_under_one_holder_take_turns,
);
everywhere!(&[Kind::Exclusive, Kind::Fair, Kind::Write] => a_sole_holder_reenters_as_any_kind);
on_servers!(Kind::SOLE => another_client_does_not_reenter);

async fn a_guard_counts_its_reentries_and_keeps_its_token(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let first = case.lock(&ours).await.unwrap();
    let second = first.reenter().await.unwrap();
    let third = second.reenter().await.unwrap();
    assert_eq!(third.fencing_token(), first.fencing_token());

    for (guard, count) in [(third, 3), (second, 2), (first, 1)] {
        assert_eq!(case.hold_count(&theirs).await, count);
        case.assert_taken(&theirs).await;
        guard.unlock().await.unwrap();
    }
    assert_eq!(case.hold_count(&theirs).await, 0);
}

async fn nested_calls_reenter_until_the_outermost_ends(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let outer = case.lock(&ours).await.unwrap();
    let token = outer.fencing_token();
    let waiter = case.queue(&theirs, case.rival(&theirs)).await;
    let nested = async {
        let innermost = async {
            assert_eq!(lock_core::current().unwrap().fencing_token(), token);
            case.hold_count(&ours).await
        };
        let count = case.lock(&ours).run(case.lock(&ours).run(innermost)).await;
        assert_eq!(count.unwrap().unwrap(), 3);
        assert_eq!(case.hold_count(&ours).await, 1);
        assert!(!waiter.is_finished());
    };
    promptly("the nested calls return", outer.run(nested))
        .await
        .unwrap();
    drop(granted(waiter).await);
}

async fn the_outermost_lease_rules(case: &Case) {
    let [locks] = case.clients().await;
    let fixed = case.lock(&locks).lease(secs(3600)).await.unwrap();
    for inner in [fixed.reenter(), fixed.reenter().lease(millis(20))] {
        inner.run(sleep(millis(50))).await.unwrap();
        assert!(case.remaining_lease(&locks).await > secs(3000));
    }
    fixed.unlock().await.unwrap();

    let watched = case.lock(&locks).await.unwrap();
    let left = watched
        .reenter()
        .lease(secs(3600))
        .run(case.remaining_lease(&locks))
        .await;
    assert!(left.unwrap() <= secs(30));
}

async fn a_reentry_keeps_the_lock_after_the_first_guard_ends(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let first = case.lock(&ours).await.unwrap();
    let second = first.reenter().await.unwrap();
    let local = case.queue(&ours, case.rival(&ours)).await;
    first.unlock().await.unwrap();

    case.assert_taken(&theirs).await;
    second.ensure_held().unwrap();
    assert!(!local.is_finished());
    drop(second);
    drop(granted(local).await);
}

async fn a_scope_used_after_its_hold_acquires_afresh(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&ours).await.unwrap();
    let (stale, token) = (
        guard.scope(async { Scope::current() }).await,
        guard.fencing_token(),
    );
    guard.unlock().await.unwrap();

    let rival = case.rival(&theirs).await.unwrap();
    stale
        .clone()
        .enter(async { assert_busy(case.lock(&ours)).await })
        .await;
    rival.unlock().await.unwrap();
    let fresh = stale.enter(async { case.lock(&ours).await }).await.unwrap();
    assert!(fresh.fencing_token() > token);
    assert_eq!(case.hold_count(&ours).await, 1);
}

async fn a_loss_reaches_every_reentry(case: &Case) {
    let [ours, operator] = case.clients().await;
    let outer = case.lock(&ours).await.unwrap();
    let inner = outer.reenter().await.unwrap();
    operator.force_unlock(&case.name).await.unwrap();

    promptly("the re-entry hears of the loss", inner.lost()).await;
    assert_fails(inner.reenter().await, ErrorKind::Lost);
    assert_fails(inner.unlock().await, ErrorKind::Lost);
    assert_fails(outer.unlock().await, ErrorKind::Lost);
    assert!(
        !operator.is_locked(&case.name).await.unwrap(),
        "a count change revived the key"
    );
}

async fn a_scope_covers_only_its_own_name(case: &Case) {
    let [locks] = case.clients().await;
    let other_name = format!("{}:other", case.name);
    let _other = locks.lock(&other_name).await.unwrap();
    let inside = async { assert_busy(locks.lock(&other_name)).await };
    case.lock(&locks).run(inside).await.unwrap();
}

async fn a_bare_guard_is_reentered_only_through_its_scope(case: &Case) {
    let [locks] = case.clients().await;
    let guard = case.lock(&locks).await.unwrap();
    assert_busy(case.lock(&locks)).await;

    let inside = guard.scope(async {
        let again = at_once(case.lock(&locks)).await.unwrap();
        assert_eq!(case.hold_count(&locks).await, 2);
        sleep(millis(20)).await;
        drop(again);
    });
    tokio::join!(inside, assert_busy(case.lock(&locks)));
    eventually("a dropped re-entry is counted down", async || {
        case.hold_count(&locks).await == 1
    })
    .await;
    assert_busy(case.lock(&locks)).await;
}

async fn a_spawned_task_reenters_only_when_handed_the_scope(case: &Case) {
    let [locks] = case.clients().await;
    let (stranger, heir) = (case.lock(&locks), case.lock(&locks));
    let work = async {
        tokio::spawn(assert_busy(stranger)).await.unwrap();
        let scope = Scope::current();
        let inherited = tokio::spawn(async move { scope.enter(at_once(heir)).await });
        let inherited = inherited.await.unwrap().unwrap();
        assert_eq!(
            inherited.fencing_token(),
            lock_core::current().unwrap().fencing_token()
        );
    };
    case.lock(&locks).run(work).await.unwrap();
}

async fn reentries_under_one_holder_take_turns(case: &Case) {
    let [locks] = case.clients().await;
    let room = Room::default();
    let deeper = async || case.lock(&locks).run(sleep(millis(30))).await.unwrap();
    let branch = async || case.lock(&locks).run(room.visit(deeper())).await.unwrap();
    let holder = case
        .lock(&locks)
        .run(async { tokio::join!(branch(), branch()) });
    promptly("both branches finish", holder).await.unwrap();
    assert_eq!(room.most_at_once(), 1);
}

async fn a_sole_holder_reenters_as_any_kind(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&ours).await.unwrap();
    for inner in lock_tests::Kind::ALL {
        let again = guard
            .scope(async { at_once(inner.request(&ours, &case.name)).await })
            .await;
        again
            .unwrap_or_else(|error| panic!("{inner:?}: {error}"))
            .unlock()
            .await
            .unwrap();
        assert_busy(theirs.read(&case.name)).await;
    }
    guard.unlock().await.unwrap();
    assert!(!theirs.is_locked(&case.name).await.unwrap());
}

async fn another_client_does_not_reenter(case: &Case) {
    let [ours, theirs] = case.clients().await;
    case.lock(&ours)
        .run(case.assert_taken(&theirs))
        .await
        .unwrap();
}
