//! Several names at once. On a cluster they fall in different slots.

use futures_util::future::join_all;
use lock_core::{ErrorKind, LockClient};
use lock_tests::{SHORT_LEASE, assert_fails, eventually, granted, millis, promptly, soon};
use tokio::sync::Mutex;

use crate::harness::{Case, assert_busy, at_once};

everywhere!(&[Kind::Several] =>
    every_name_is_held_renewed_and_released,
    a_refusal_leaves_no_name_held,
    a_waiter_gets_all_names_when_the_last_is_free,
    opposite_orders_do_not_deadlock,
    duplicates_are_merged,
    names_that_the_scope_holds_are_reentered,
    one_token_is_good_for_every_name,
    a_waiter_behind_a_set_gets_a_greater_token,
    the_current_hold_gives_an_outer_holds_token,
    losing_one_name_loses_the_hold,
    an_empty_or_huge_set_is_refused,
);

fn names<const N: usize>(case: &Case) -> [String; N] {
    std::array::from_fn(|n| format!("{}:{n}", case.name))
}

async fn counts<const N: usize>(locks: &LockClient, names: &[String; N]) -> Vec<u32> {
    join_all(
        names
            .iter()
            .map(async |name| locks.hold_count(name).await.unwrap()),
    )
    .await
}

async fn every_name_is_held_renewed_and_released(case: &Case) {
    let [ours, theirs] = case.short_lease_clients().await;
    let names: [_; 8] = names(case);
    let guard = ours.lock_all(&names).await.unwrap();
    tokio::time::sleep(SHORT_LEASE * 3 / 2).await;
    assert_eq!(counts(&theirs, &names).await, [1; 8]);
    guard.unlock().await.unwrap();
    assert_eq!(counts(&theirs, &names).await, [0; 8]);
}

async fn a_refusal_leaves_no_name_held(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let names: [_; 3] = names(case);
    for taken in &names {
        let guard = theirs.lock(taken).await.unwrap();
        let error = assert_fails(
            ours.lock_all(&names).wait(millis(50)).await,
            ErrorKind::Busy,
        );
        assert!(error.to_string().contains(taken), "{error}");
        case.queue(&ours, ours.lock_all(&names)).await.abort();
        guard.unlock().await.unwrap();
        eventually("no name is held", async || {
            counts(&theirs, &names).await == [0; 3]
        })
        .await;
    }
}

async fn a_waiter_gets_all_names_when_the_last_is_free(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let [a, b, c] = names(case);
    let (first, last) = (
        theirs.lock(&a).await.unwrap(),
        theirs.lock(&c).await.unwrap(),
    );
    let waiter = case.queue(&ours, ours.lock_all([&a, &b, &c])).await;
    first.unlock().await.unwrap();
    tokio::time::sleep(millis(100)).await;
    assert!(!waiter.is_finished());

    drop(last);
    let _all = granted(waiter).await;
    for name in [a, b, c] {
        assert_busy(theirs.lock(name)).await;
    }
}

async fn opposite_orders_do_not_deadlock(case: &Case) {
    let clients: [_; 3] = case.clients().await;
    let accounts = names::<3>(case).map(|name| (name, Mutex::new(())));
    let routes = [(0, 1), (1, 0), (1, 2), (2, 1), (2, 0), (0, 2)];
    let transfers = routes
        .iter()
        .zip(clients.iter().cycle())
        .map(async |(&(from, to), locks)| {
            let (from, to) = (&accounts[from], &accounts[to]);
            for _ in 0..15 {
                let _guard = soon("a transfer starts", locks.lock_all([&from.0, &to.0]))
                    .await
                    .unwrap();
                let _both =
                    [from, to].map(|account| account.1.try_lock().expect("two transfers met"));
                tokio::time::sleep(millis(1)).await;
            }
        });
    join_all(transfers).await;
}

async fn duplicates_are_merged(case: &Case) {
    let [locks] = case.clients().await;
    let names @ [a, b] = &names(case);
    let _guard = at_once(locks.lock_all([a, b, a])).await.unwrap();
    assert_eq!(counts(&locks, names).await, [1, 1]);
}

async fn names_that_the_scope_holds_are_reentered(case: &Case) {
    let [locks] = case.clients().await;
    let names @ [a, b] = &names(case);
    let outer = locks.lock(b).await.unwrap();
    let both = outer.scope(at_once(locks.lock_all(names))).await.unwrap();
    assert_eq!(both.fencing_token_for(b), Some(outer.fencing_token()));
    let inside = both.scope(locks.lock(a).run(counts(&locks, names)));
    assert_eq!(
        promptly("one name is re-entered", inside).await.unwrap(),
        [2, 2]
    );

    both.unlock().await.unwrap();
    assert_eq!(counts(&locks, names).await, [0, 1]);
}

async fn one_token_is_good_for_every_name(case: &Case) {
    let [ours, theirs] = case.clients().await;
    let [a, b, absent] = names(case);
    let token_of = async |name| theirs.lock(name).await.unwrap().fencing_token();
    let before = [token_of(&a).await, token_of(&b).await];

    let guard = ours.lock_all([&a, &b]).await.unwrap();
    let token = guard.fencing_token();
    for name in [&a, &b] {
        assert_eq!(guard.fencing_token_for(name), Some(token));
        let again = guard.scope(at_once(ours.lock(name))).await.unwrap();
        assert_eq!(again.fencing_token(), token);
    }
    assert_eq!((guard.key(), guard.fencing_token_for(&absent)), (&*a, None));
    drop(guard);

    let after = [token_of(&a).await, token_of(&b).await];
    assert!((0..2).all(|n| before[n] < token && token < after[n]));
}

/// A hand-over would count up from the first name's own token.
async fn a_waiter_behind_a_set_gets_a_greater_token(case: &Case) {
    let [locks] = case.clients().await;
    let names: [_; 3] = names(case);
    let guard = locks.lock_all(&names).await.unwrap();
    let waiter = case.queue(&locks, locks.lock(&names[0])).await;
    let token = guard.fencing_token();
    drop(guard);
    assert!(granted(waiter).await.fencing_token() > token);
}

async fn the_current_hold_gives_an_outer_holds_token(case: &Case) {
    let [locks] = case.clients().await;
    let [a, b] = names(case);
    let outer = locks.lock(&a).await.unwrap();
    let inner = locks
        .lock(&b)
        .run(async { lock_core::current().unwrap().fencing_token_for(&a) });
    assert_eq!(outer.scope(inner).await, Ok(Some(outer.fencing_token())));
}

async fn losing_one_name_loses_the_hold(case: &Case) {
    let [ours, operator] = case.clients().await;
    let names: [_; 3] = names(case);
    let guard = ours.lock_all(&names).await.unwrap();
    operator.force_unlock(&names[1]).await.unwrap();
    let loss = promptly("the holder is told", guard.lost()).await;
    assert!(loss.to_string().contains(&names[1]), "{loss}");
    assert_fails(guard.unlock().await, ErrorKind::Lost);
    eventually("the other names are released", async || {
        counts(&ours, &names).await == [0; 3]
    })
    .await;
}

async fn an_empty_or_huge_set_is_refused(case: &Case) {
    let [locks] = case.clients().await;
    assert_fails(
        locks.lock_all(names::<0>(case)).await,
        ErrorKind::InvalidName,
    );
    assert_fails(
        locks.lock_all(names::<1025>(case)).await,
        ErrorKind::InvalidName,
    );
    assert_fails(
        locks.lock_all([&case.name, ""]).await,
        ErrorKind::InvalidName,
    );
    assert!(!locks.is_locked(&case.name).await.unwrap());
}
