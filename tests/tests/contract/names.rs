//! Names, prefixes and bad arguments.

use std::time::Duration;

use lock_core::{ErrorKind, MAX_LEASE, MAX_NAME_LEN, MIN_LEASE};
use lock_tests::{assert_fails, granted, promptly};

use crate::harness::{Case, assert_busy, at_once};

everywhere!(Kind::ALL =>
    any_text_is_a_name,
    bad_names_and_leases_are_refused,
    extreme_durations_are_accepted,
    a_prefix_is_part_of_the_key,
    a_prefixed_view_shares_scopes,
);
everywhere!(&[Kind::Exclusive] => the_longest_name_works, similar_names_are_different_locks);

async fn any_text_is_a_name(case: &Case) {
    let [ours, theirs] = case.clients().await;
    for odd in [
        "{tag}:x",
        "a{b",
        "a{}b",
        "a}b",
        " two words ",
        "\r\n\0",
        "'\"]]--%s*",
        "заказ:🔒",
    ] {
        let name = format!("{}{odd}", case.name);
        let guard = case.kind.request(&ours, &name).await.unwrap();
        assert_eq!(guard.key(), name);
        let waiter = case
            .queue(&theirs, case.kind.rival().request(&theirs, &name))
            .await;
        guard.unlock().await.unwrap();
        granted(waiter).await.unlock().await.unwrap();
        assert!(!ours.is_locked(&name).await.unwrap(), "{name:?}");
    }
}

async fn the_longest_name_works(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let name = format!("{:x<MAX_NAME_LEN$}", case.name);
    let _guard = ours.lock(&name).await.unwrap();
    assert_busy(theirs.lock(&name)).await;
}

async fn similar_names_are_different_locks(case: &Case) {
    let [locks] = case.clients().await;
    let name = &case.name;
    let mut guards = Vec::new();
    for similar in [
        name.clone(),
        name.to_uppercase(),
        format!("{name} "),
        format!("{{{name}}}"),
    ] {
        guards.push(at_once(locks.lock(similar)).await.unwrap());
    }
}

async fn bad_names_and_leases_are_refused(case: &Case) {
    let [locks] = case.clients().await;
    for name in ["", &"x".repeat(MAX_NAME_LEN + 1), "__lock:fence"] {
        assert_fails(
            case.kind.request(&locks, name).await,
            ErrorKind::InvalidName,
        );
        assert_fails(locks.force_unlock(name).await, ErrorKind::InvalidName);
        assert_fails(locks.is_locked(name).await, ErrorKind::InvalidName);
    }
    let tick = Duration::from_millis(1);
    for lease in [
        Duration::ZERO,
        MIN_LEASE - tick,
        MAX_LEASE + tick,
        Duration::MAX,
    ] {
        let error = assert_fails(
            case.lock(&locks).lease(lease).await,
            ErrorKind::InvalidArgument,
        );
        let message = error.to_string();
        assert!(
            message.contains("lease") && message.contains(&case.name),
            "{message}"
        );
    }
    assert_fails(
        case.lock(&locks).min_hold(Duration::MAX).await,
        ErrorKind::InvalidArgument,
    );
    assert!(!locks.is_locked(&case.name).await.unwrap());
}

async fn extreme_durations_are_accepted(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let guard = case.lock(&ours).lease(MAX_LEASE).await.unwrap();
    assert!(case.remaining_lease(&theirs).await > MAX_LEASE / 2);
    let waiter = case
        .queue(&theirs, case.rival(&theirs).wait(Duration::MAX))
        .await;
    drop(guard);
    drop(granted(waiter).await);
}

async fn a_prefix_is_part_of_the_key(case: &Case) {
    let [ours, theirs] = case.clients_with(|builder| builder.prefix("app:")).await;
    let guard = case.lock(&ours.with_prefix("billing:")).await.unwrap();
    assert_eq!(guard.key(), format!("app:billing:{}", case.name));

    case.assert_taken(&theirs.with_prefix("bill").with_prefix("ing:"))
        .await;
    assert!(
        theirs
            .is_locked(format!("billing:{}", case.name))
            .await
            .unwrap()
    );
    case.assert_freed(&theirs).await;
    case.assert_freed(&theirs.with_prefix("shipping:")).await;
}

async fn a_prefixed_view_shares_scopes(case: &Case) {
    let [locks] = case.clients().await;
    let view = locks.with_prefix("view:");
    assert_eq!(view.id(), locks.id());
    let in_full = case.kind.request(&locks, &format!("view:{}", case.name));
    let nested = case.lock(&view).run(in_full.run(case.hold_count(&view)));
    assert_eq!(
        promptly("the view re-enters", nested)
            .await
            .unwrap()
            .unwrap(),
        2
    );
}
