//! Logs, spans and metrics.

use std::future::pending;
use std::time::Duration;

use futures_util::future::join_all;
use lock_core::{ErrorKind, LockClient, OnLost};
use lock_tests::{Logs, Pick, SHORT_LEASE, assert_fails, eventually, millis, secs};
use metrics_util::debugging::{DebugValue, DebuggingRecorder};
use tokio::time::sleep;
use tracing::Level;

use crate::rig::{NAME, Rig, has_own_process, hold_every_kind};

#[tokio::test]
async fn normal_running_is_quiet() {
    if !has_own_process("signals::normal_running_is_quiet") {
        return;
    }
    let logs = Logs::capture();
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let guards = hold_every_kind(&rig.locks).await;
    let waiters = guards.iter().map(|(kind, guard)| {
        kind.rival()
            .request(&rig.rival, guard.key())
            .wait(SHORT_LEASE * 3 / 2)
            .into_future()
    });
    assert!(join_all(waiters).await.iter().all(Result::is_err));
    drop(guards);
    join_all((0..100).map(|_| rig.locks.lock(NAME).run(sleep(millis(1))))).await;
    rig.locks.check().await.unwrap();
    assert!(rig.locks.shutdown(secs(5)).await.is_clean());
    assert_eq!(logs.at_least(Level::INFO, ""), [""; 0]);
}

#[tokio::test]
async fn an_outage_is_logged_in_a_few_lines_however_many_locks_it_hits() {
    if !has_own_process("signals::an_outage_is_logged_in_a_few_lines_however_many_locks_it_hits") {
        return;
    }
    let logs = Logs::capture();
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let guards =
        join_all((0..300).map(|n| rig.locks.lock(format!("held:{n}")).into_future())).await;
    rig.proxy.refuse();
    rig.proxy.cut(Pick::All);
    let callers = (0..300).map(|n| {
        rig.locks
            .lock(format!("wanted:{n}"))
            .wait(secs(3))
            .into_future()
    });
    for outcome in join_all(callers).await {
        assert_fails(outcome, ErrorKind::Unavailable);
    }
    for guard in guards {
        assert_fails(guard.unwrap().unlock().await, ErrorKind::Lost);
    }

    let lines = logs.at_least(Level::INFO, "");
    assert!(
        lines.len() <= 30,
        "{} lines: {:#?}",
        lines.len(),
        &lines[..30]
    );
    assert!(
        !logs.at_least(Level::WARN, "renew").is_empty(),
        "{lines:#?}"
    );
    assert!(
        !logs.at_least(Level::WARN, "held:").is_empty(),
        "{lines:#?}"
    );
}

#[tokio::test]
async fn waits_and_holds_have_spans() {
    let (logs, locks) = (Logs::capture(), LockClient::in_memory());
    locks
        .lock("spanned-key")
        .label("spanned-label")
        .run(async {})
        .await
        .unwrap();
    let spans = logs.containing("spanned-key");
    assert_eq!(
        Vec::from_iter(spans.iter().filter_map(|entry| entry.span)),
        ["lock.wait", "lock.hold"]
    );
    assert!(
        spans
            .iter()
            .all(|entry| entry.text.contains("spanned-label")),
        "{spans:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_long_hold_is_reported_once_with_its_call_site() {
    let (logs, locks) = (Logs::capture(), LockClient::in_memory());
    let (request, line) = (locks.lock("long-held-key"), line!());
    let guard = request.await.unwrap();
    sleep(secs(59)).await;
    assert_eq!(logs.at_least(Level::WARN, "long-held-key"), [""; 0]);

    sleep(secs(15)).await;
    let [warning] = &logs.at_least(Level::WARN, "long-held-key")[..] else {
        panic!("one warning")
    };
    assert!(
        warning.contains(&format!("{}:{line}", file!())),
        "{warning}"
    );
    guard.unlock().await.unwrap();
}

#[tokio::test]
async fn warn_after_sets_when_a_hold_on_redis_is_reported() {
    let (logs, server) = (Logs::capture(), lock_tests::RedisServer::start());
    let locks = LockClient::builder(server.url())
        .warn_after(millis(200))
        .connect()
        .await
        .unwrap();
    let _guard = locks.lock("slow-key").lease(secs(3600)).await.unwrap();
    eventually("the hold is reported", async || {
        logs.at_least(Level::WARN, "slow-key").len() == 1
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_task_stuck_behind_its_own_guard_is_told_where_and_what_to_do() {
    let (logs, locks) = (Logs::capture(), LockClient::in_memory());
    let (first, first_line) = (locks.lock("self-blocked-key"), line!());
    let (second, second_line) = (locks.lock("self-blocked-key"), line!());
    let stuck = tokio::spawn(async {
        let _guard = first.await.unwrap();
        second.wait(secs(30)).await
    });
    assert_fails(stuck.await.unwrap(), ErrorKind::Busy);

    let [warning] = &logs.at_least(Level::WARN, "self-blocked-key")[..] else {
        panic!("one warning")
    };
    for expected in [
        format!("{}:{first_line}", file!()),
        format!("{}:{second_line}", file!()),
        "reenter".to_owned(),
    ] {
        assert!(warning.contains(&expected), "{warning}");
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_for_another_task_is_not_reported() {
    let (logs, locks) = (Logs::capture(), LockClient::in_memory());
    let task = || {
        tokio::spawn(
            locks
                .lock("shared-key")
                .run(async { sleep(secs(30)).await }),
        )
    };
    assert!(
        join_all([task(), task()])
            .await
            .iter()
            .all(|outcome| matches!(outcome, Ok(Ok(()))))
    );
    assert_eq!(logs.at_least(Level::WARN, "shared-key"), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_loss_is_logged_when_the_work_finishes_regardless() {
    let (logs, locks) = (Logs::capture(), LockClient::in_memory());
    let request = locks
        .lock("overrun-key")
        .lease(secs(1))
        .on_lost(OnLost::Finish);
    request.run(sleep(secs(2))).await.unwrap();
    assert_eq!(logs.at_least(Level::WARN, "overrun-key").len(), 1);
}

#[tokio::test]
async fn metrics_count_outcomes_by_label_and_never_by_key() {
    if !has_own_process("signals::metrics_count_outcomes_by_label_and_never_by_key") {
        return;
    }
    let rig = Rig::with_watchdog_timeout(SHORT_LEASE).await;
    let recorder = DebuggingRecorder::new();
    let snapshots = recorder.snapshotter();
    recorder.install().unwrap();

    let pay = || rig.locks.lock(NAME).label("pay");
    let guard = pay().await.unwrap();
    assert_fails(pay().wait(SHORT_LEASE / 2).await, ErrorKind::Busy);
    guard.unlock().await.unwrap();
    assert_fails(
        pay().lease(millis(300)).run(pending::<()>()).await,
        ErrorKind::Lost,
    );
    rig.locks.lock(NAME).run(async {}).await.unwrap();
    rig.proxy.refuse();
    rig.proxy.cut(Pick::All);
    assert_fails(pay().wait(Duration::ZERO).await, ErrorKind::Unavailable);

    let mut series = std::collections::BTreeMap::new();
    for (key, _, _, value) in snapshots.snapshot().into_vec() {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let values = match value {
            DebugValue::Counter(count) => vec![count as f64],
            DebugValue::Gauge(level) => vec![level.0],
            DebugValue::Histogram(samples) => samples.iter().map(|sample| sample.0).collect(),
        };
        series.insert(format!("{} {}", key.key().name(), labels.join(" ")), values);
    }
    println!("{series:#?}");
    assert!(series.keys().all(|name| !name.contains(NAME)));
    assert_eq!(series["lock_acquires_total pay granted"], [2.0]);
    assert_eq!(series["lock_acquires_total pay busy"], [1.0]);
    assert_eq!(series["lock_acquires_total pay unavailable"], [1.0]);
    assert_eq!(series["lock_acquires_total manual granted"], [1.0]);
    assert_eq!(series["lock_losses_total pay expired"], [1.0]);
    assert!(series["lock_renewals_total pay renewed"][0] >= 1.0);
    assert!(
        series["lock_wait_seconds pay"]
            .iter()
            .any(|&wait| wait >= 0.5)
    );
    assert!(matches!(series["lock_hold_seconds pay"][..], [first, _] if first >= 0.5));
}
