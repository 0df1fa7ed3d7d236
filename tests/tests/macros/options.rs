//! `wait`, `lease`, `min_hold`, `when`, `on_lost`, `detach` and `or_else`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use lock_core::{ErrorKind, LockClient, LockError, MAX_LEASE, MIN_LEASE, distributed_lock};
use lock_tests::{eventually, millis, secs, soon};

use crate::support::{Gate, Locked, Store};

on_both_stores!(
    wait_ends_in_busy,
    lease_sets_the_time_to_live,
    a_bad_computed_lease_is_an_error,
    min_hold_outlasts_the_call,
    when_false_evaluates_no_key,
    loss_cancels_the_body,
    on_lost_finish_keeps_the_result,
    detach_outlives_the_caller,
    detach_holds_without_a_lock_too,
    or_else_serves_any_type,
);

async fn wait_ends_in_busy(store: &Store) {
    #[distributed_lock(key = "job", wait = "150ms")]
    async fn literal(gate: Gate) -> Locked {
        gate.pass().await
    }
    #[distributed_lock(key = "job", wait = patience * 2)]
    async fn computed(gate: Gate, patience: Duration) -> Locked {
        gate.pass().await
    }
    let _held = store.rival.lock("job").await.unwrap();
    let gate = Gate::opened();
    let start = Instant::now();
    let both = async {
        [
            literal(gate.clone()).await,
            computed(gate.clone(), millis(75)).await,
        ]
    };
    for result in soon("the waits end", store.locks.provide(Box::pin(both))).await {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::Busy);
    }
    assert!(start.elapsed() >= millis(300));
    assert_eq!(gate.traffic().entered, 0);
}

async fn lease_sets_the_time_to_live(store: &Store) {
    macro_rules! assert_lease {
        ($expected:expr $(, $lease:expr)?) => {{
            #[distributed_lock(key = "job", client = locks $(, lease = $lease)?)]
            async fn remaining(locks: &LockClient) -> Locked<Option<Duration>> {
                locks.remaining_lease("job").await
            }
            let remaining = remaining(&store.locks).await.unwrap().unwrap();
            assert!(remaining <= $expected && remaining + secs(10) > $expected, "{remaining:?}");
        }};
    }
    assert_lease!(secs(30));
    assert_lease!(secs(120), "2m");
    assert_lease!(secs(90), "1m 30s");
    assert_lease!(secs(90), "1.5min");
    assert_lease!(secs(100), " 100 Seconds ");
    assert_lease!(secs(7200), "2H");
    assert_lease!(secs(300), secs(300));
    assert_lease!(MAX_LEASE, "365d");
}

#[test]
fn the_lease_limits_are_those_that_the_macro_checks() {
    assert_eq!((MIN_LEASE, MAX_LEASE), (millis(10), secs(365 * 86_400)));
}

async fn a_bad_computed_lease_is_an_error(store: &Store) {
    #[distributed_lock(key = "job", lease = Duration::ZERO)]
    async fn job() -> Locked {
        panic!("must not run");
    }
    let error = store.spawn(job()).await.unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
}

async fn min_hold_outlasts_the_call(store: &Store) {
    #[distributed_lock(key = "job", wait = "0s", min_hold = "1m")]
    async fn submit() -> Locked {
        Ok(())
    }
    soon("the call returns", store.locks.provide(submit()))
        .await
        .unwrap();
    for locks in [&store.locks, &store.rival] {
        assert!(locks.provide(submit()).await.unwrap_err().is_busy());
    }
}

async fn when_false_evaluates_no_key(store: &Store) {
    #[distributed_lock(key = id.unwrap(), when = id.is_some())]
    async fn is_locked(id: Option<u8>) -> Locked<bool> {
        Ok(lock_core::current().is_some())
    }
    assert!(store.locks.provide(is_locked(Some(1))).await.unwrap());
    assert!(!is_locked(None).await.unwrap(), "and needs no client");
}

async fn loss_cancels_the_body(store: &Store) {
    #[distributed_lock(key = "job", lease = "500ms")]
    async fn job(gate: Gate) -> Locked {
        gate.pass().await
    }
    let result = soon("the lease ends", store.spawn(job(Gate::default()))).await;
    assert_eq!(result.unwrap().unwrap_err().kind(), ErrorKind::Lost);
}

async fn on_lost_finish_keeps_the_result(store: &Store) {
    #[distributed_lock(key = "job", lease = "500ms", on_lost = "finish")]
    async fn job() -> Locked<Locked> {
        let hold = lock_core::current().unwrap();
        hold.lost().await;
        tokio::time::sleep(millis(20)).await;
        Ok(hold.ensure_held())
    }
    let result = soon("the body ends", store.spawn(job())).await.unwrap();
    assert!(result.unwrap().unwrap_err().is_lost());
}

#[distributed_lock(key = "job", detach, when = locked)]
async fn detached(gate: Gate, locked: bool, _unused: Arc<()>) -> Locked {
    gate.pass().await
}

/// Starts a detached call and drops its caller. The `Arc` is also one of the call's arguments.
async fn abandon(store: &Store, gate: &Gate, locked: bool) -> Arc<()> {
    let argument = Arc::new(());
    let call = store.spawn(detached(gate.clone(), locked, argument.clone()));
    gate.entered_by(1).await;
    call.abort();
    assert!(call.await.unwrap_err().is_cancelled());
    argument
}

async fn detach_outlives_the_caller(store: &Store) {
    let gate = Gate::default();
    let argument = abandon(store, &gate, true).await;
    assert!(store.keeps_rival_out("job").await);
    assert_eq!(Arc::strong_count(&argument), 2);

    gate.open();
    let _next = soon("the body ends", store.rival.lock("job"))
        .await
        .unwrap();
    assert_eq!(gate.traffic().left, 1);
    assert_eq!(Arc::strong_count(&argument), 1);
}

async fn detach_holds_without_a_lock_too(store: &Store) {
    let gate = Gate::default();
    abandon(store, &gate, false).await;
    gate.open();
    eventually("the body ends", async || gate.traffic().left == 1).await;
}

async fn or_else_serves_any_type(store: &Store) {
    #[distributed_lock(key = "job", wait = "0s", or_else = Some)]
    async fn by_path() -> Option<LockError> {
        None
    }
    #[distributed_lock(key = "job", wait = "0s", or_else = |e| if e.is_busy() { fallback } else { 0 })]
    async fn by_closure(fallback: u8) -> u8 {
        1
    }
    #[distributed_lock(key = "job", wait = "0s", or_else = drop)]
    async fn unit(gate: &Gate) {
        gate.pass().await.unwrap();
    }
    let gate = Gate::opened();
    let all = async || {
        unit(&gate).await;
        (
            by_path().await.map(|error| error.kind()),
            by_closure(9).await,
            gate.traffic().left,
        )
    };
    assert_eq!(store.locks.provide(all()).await, (None, 1, 1));
    let _held = store.rival.lock("job").await.unwrap();
    assert_eq!(
        store.locks.provide(all()).await,
        (Some(ErrorKind::Busy), 9, 1)
    );
}
