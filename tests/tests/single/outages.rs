//! A server that is cut off, silent, stopped, restarted or unwilling.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use lock_core::{ErrorKind, LossReason};
use lock_tests::{
    Fault, Kind, Pick, SHORT_LEASE, assert_fails, assert_lost, eventually, millis, promptly, secs,
    soon,
};
use tokio::time::{Instant, sleep, sleep_until};

use crate::rig::{NAME, Rig, has_own_process, hold_every_kind};

#[tokio::test]
async fn a_short_cut_across_a_renewal_loses_no_lock() {
    let rig = Rig::with_watchdog_timeout(secs(3)).await;
    let start = Instant::now();
    let guards = hold_every_kind(&rig.locks).await;
    let rivals = guards.iter().map(|(kind, guard)| {
        kind.rival()
            .request(&rig.rival, guard.key())
            .wait(secs(10))
            .into_future()
    });
    let cut = async {
        sleep_until(start + millis(500)).await;
        rig.proxy.refuse();
        rig.proxy.cut(Pick::All);
        sleep(millis(1200)).await;
        rig.proxy.heal();
    };
    for outcome in tokio::join!(join_all(rivals), cut).0 {
        assert_fails(outcome, ErrorKind::Busy);
    }
    for (_, guard) in guards {
        guard.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn a_renewal_moves_to_a_new_connection_when_its_own_goes_silent() {
    let rig = Rig::with_watchdog_timeout(secs(3)).await;
    let guard = rig.locks.lock(NAME).await.unwrap();
    sleep(millis(1200)).await;
    rig.proxy.inject(Pick::Existing, Fault::BlackHole);
    assert_fails(rig.rival.lock(NAME).wait(secs(4)).await, ErrorKind::Busy);
    guard.ensure_held().unwrap();
}

#[tokio::test]
async fn a_holder_that_is_cut_off_sees_its_loss_before_a_rival_is_granted() {
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    // Slow replies must not stretch the holder's idea of its lease.
    rig.proxy
        .inject(Pick::All, Fault::DelayReplies(millis(100)));
    let guards = hold_every_kind(&rig.locks).await;
    sleep(SHORT_LEASE / 2).await;
    rig.proxy.inject(Pick::All, Fault::BlackHole);
    join_all(guards.iter().map(async |(kind, guard)| {
        let rival = kind.rival().request(&rig.rival, guard.key());
        let _granted = soon("the rival is granted", rival).await.unwrap();
        assert_fails(guard.ensure_held(), ErrorKind::Lost);
        let loss = promptly("the holder is told", guard.lost()).await;
        assert_lost(&loss, LossReason::Expired);
    }))
    .await;
}

#[tokio::test]
async fn a_late_renewal_does_not_touch_the_next_holders_lease() {
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let cut_off = rig.locks.lock(NAME).await.unwrap();
    sleep(SHORT_LEASE / 2).await;
    rig.proxy.inject(Pick::All, Fault::HoldRequests);
    let next = soon("the lease ends", rig.rival.lock(NAME).lease(secs(3600)))
        .await
        .unwrap();

    let before = rig.script_calls();
    rig.proxy.heal();
    eventually("the renewal arrives", async || rig.script_calls() > before).await;
    assert_fails(cut_off.unlock().await, ErrorKind::Lost);
    assert!(rig.rival.remaining_lease(NAME).await.unwrap().unwrap() > secs(3000));
    next.unlock().await.unwrap();
}

#[tokio::test]
async fn a_renewal_that_finds_the_key_gone_reports_the_loss() {
    let rig = Rig::with_watchdog_timeout(secs(3)).await;
    let guards = hold_every_kind(&rig.locks).await;
    rig.server.run(&["FLUSHALL"]);
    for (_, guard) in guards {
        let loss = soon("the holder is told", guard.lost()).await;
        assert_lost(&loss, LossReason::Removed);
    }
    assert_eq!(rig.keys(), [""; 0]);
}

#[tokio::test]
async fn run_reports_a_loss_that_only_the_release_finds() {
    let rig = Rig::start().await;
    for kind in Kind::ALL {
        let work = kind
            .request(&rig.locks, NAME)
            .run(async { rig.server.run(&["DEL", NAME]) });
        assert_fails(work.await, ErrorKind::Lost);
    }
}

#[tokio::test]
async fn holds_are_checked_at_once_after_a_reconnect() {
    let mut rig = Rig::with_watchdog_timeout(secs(3600)).await;
    let mut guards = hold_every_kind(&rig.locks).await;
    guards.push((
        Kind::Exclusive,
        rig.locks.lock(NAME).lease(secs(3600)).await.unwrap(),
    ));
    rig.server.restart();
    for (_, guard) in guards {
        soon("the holder is told", guard.lost()).await;
        assert_fails(guard.unlock().await, ErrorKind::Lost);
    }
}

#[tokio::test]
async fn after_a_restart_tokens_still_rise_and_new_holds_are_renewed() {
    let mut rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let before = hold_every_kind(&rig.locks).await;
    rig.server.restart();
    let after = soon("locking resumes", hold_every_kind(&rig.locks)).await;
    sleep(2 * SHORT_LEASE).await;
    for ((_, old), (_, new)) in before.into_iter().zip(after) {
        assert!(new.fencing_token() > old.fencing_token());
        assert_fails(old.unlock().await, ErrorKind::Lost);
        new.unlock().await.unwrap();
    }
}

#[tokio::test]
async fn tokens_of_local_handovers_are_outranked_after_data_loss() {
    let rig = Rig::start().await;
    let token = async || rig.locks.lock(NAME).await.unwrap().fencing_token();
    let highest = join_all((0..200).map(|_| token()))
        .await
        .into_iter()
        .max()
        .unwrap();
    lock_tests::until_idle(&rig.locks).await;
    rig.server.run(&["FLUSHALL"]);
    assert!(rig.rival.lock(NAME).await.unwrap().fencing_token() > highest);
}

#[tokio::test]
async fn tokens_rise_when_the_servers_clock_is_behind_the_counter() {
    let rig = Rig::start().await;
    let mut last = rig.locks.lock(NAME).await.unwrap().fencing_token() + 3_600_000_000;
    rig.server.run(&["SET", "__lock:fence", &last.to_string()]);
    for locks in [&rig.locks, &rig.rival, &rig.locks] {
        let burst = (0..50).map(async |_| locks.lock(NAME).await.unwrap().fencing_token());
        for token in join_all(burst).await {
            assert!(token > last, "{token} after {last}");
            last = token;
        }
    }
}

#[tokio::test]
async fn a_flushed_script_cache_goes_unnoticed() {
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let flush = || rig.server.run(&["SCRIPT", "FLUSH"]);
    let renewed = hold_every_kind(&rig.locks).await;
    for kind in Kind::ALL {
        flush();
        let guard = kind
            .request(&rig.locks, NAME)
            .wait(Duration::ZERO)
            .await
            .unwrap();
        flush();
        assert_eq!(rig.locks.hold_count(NAME).await.unwrap(), 1);
        sleep(SHORT_LEASE / 4).await;
        flush();
        guard.unlock().await.unwrap();
        assert!(!rig.server.exists(NAME));
    }
    for (_, guard) in renewed {
        guard.unlock().await.unwrap();
    }
}

/// No caller runs its work or hears `Busy`, whether it is first in the local queue or behind.
async fn assert_callers_are_told_of_the_outage(rig: &Rig) {
    let start = Instant::now();
    let caller = async |kind: Kind, wait: Option<Duration>| {
        let request = kind.request(&rig.locks, &format!("{kind:?}"));
        let request = if let Some(wait) = wait {
            request.wait(wait)
        } else {
            request
        };
        let outcome = soon(
            "the call fails",
            request.run(async { panic!("ran without the lock") }),
        )
        .await;
        let message = assert_fails::<()>(outcome, ErrorKind::Unavailable).to_string();
        assert!(message.contains(&format!("{kind:?}")), "{message}");
        assert!(
            start.elapsed() >= wait.unwrap_or(secs(5)),
            "gave up after {:?}",
            start.elapsed()
        );
    };
    let waits = [None, Some(Duration::ZERO), Some(millis(300)), None, None];
    let callers = Kind::ALL
        .iter()
        .flat_map(|&kind| waits.map(|wait| caller(kind, wait)));
    let (_, query) = tokio::join!(
        join_all(callers),
        soon("the query fails", rig.locks.is_locked(NAME))
    );
    assert_fails(query, ErrorKind::Unavailable);
}

#[tokio::test]
async fn a_stopped_server_is_unavailable_in_bounded_time() {
    let mut rig = Rig::start().await;
    rig.server.stop();
    assert_callers_are_told_of_the_outage(&rig).await;
}

#[tokio::test]
async fn a_silent_server_is_unavailable_in_bounded_time() {
    let rig = Rig::start().await;
    rig.server.pause();
    assert_callers_are_told_of_the_outage(&rig).await;
    rig.server.resume();
    eventually("no key is left", async || rig.keys().is_empty()).await;
}

#[tokio::test]
async fn a_crowd_of_callers_does_not_flood_a_failing_server_with_connections() {
    let rig = Rig::start().await;
    rig.proxy.refuse();
    rig.proxy.cut(Pick::All);
    let start = Instant::now();
    let callers = (0..100).map(|n| {
        tokio::spawn(
            rig.locks
                .lock(format!("key:{n}"))
                .wait(secs(2))
                .into_future(),
        )
    });
    for outcome in join_all(callers).await {
        assert_fails(outcome.unwrap(), ErrorKind::Unavailable);
    }
    let per_second = rig.proxy.accepted() as f64 / start.elapsed().as_secs_f64();
    println!("{per_second:.0} connection attempts a second");
    assert!(per_second < 120.0);
}

#[tokio::test]
async fn a_server_out_of_memory_grants_nothing_but_renews_and_releases() {
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let guards = hold_every_kind(&rig.locks).await;
    rig.server.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let error = assert_fails(rig.locks.try_lock(NAME).await, ErrorKind::Unavailable);
    assert!(error.to_string().contains("memory"), "{error}");

    sleep(SHORT_LEASE * 3 / 2).await;
    for (_, guard) in guards {
        guard.unlock().await.unwrap();
    }
    eventually("no key is left", async || rig.keys().is_empty()).await;
}

#[tokio::test]
async fn a_forked_child_neither_takes_nor_trusts_nor_releases_its_parents_locks() {
    let test = "outages::a_forked_child_neither_takes_nor_trusts_nor_releases_its_parents_locks";
    if !has_own_process(test) {
        return;
    }
    let rig = Rig::start().await;
    let guard = rig.locks.lock(NAME).await.unwrap();
    let fork::Fork::Parent(child) = fork::fork().unwrap() else {
        let lock = |request: lock_core::LockRequest| request.into_future().now_or_never()?.err();
        let errors = [
            lock(rig.locks.lock(NAME)),
            lock(rig.locks.lock("free")),
            lock(guard.reenter()),
            rig.locks
                .is_locked(NAME)
                .now_or_never()
                .and_then(Result::err),
            guard.ensure_held().err(),
        ];
        drop(guard);
        let unclear = errors.map(|it| !it.is_some_and(|it| it.to_string().contains("forked")));
        std::process::exit(
            unclear
                .iter()
                .position(|it| *it)
                .map_or(0, |at| at as i32 + 1),
        );
    };
    assert_eq!(fork::waitpid(child).unwrap(), 0);
    assert!(rig.locks.is_locked(NAME).await.unwrap());
    guard.unlock().await.unwrap();
}
