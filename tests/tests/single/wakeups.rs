//! A waiter gets in even when the release message goes astray.

#![expect(
    clippy::async_yields_async,
    reason = "each race gives a task to be timed"
)]

use lock_core::LockGuard;
use lock_tests::{
    Fault, Pick, Waiter, beats_the_recheck, eventually, granted, millis, promptly, until_idle,
    wakes_by_message,
};

use crate::rig::{NAME, Rig};

async fn subscribed_waiter(rig: &Rig) -> Waiter {
    let waiter = tokio::spawn(rig.locks.lock(NAME).into_future());
    eventually("the waiter subscribes", async || rig.lock_channels() == 1).await;
    waiter
}

/// `race` releases a rival's guard, and gives the waiter that must then get in.
async fn assert_no_wakeup_is_missed(race: impl AsyncFn(&Rig, LockGuard) -> Waiter) {
    let rig = Rig::start().await;
    let release = async || {
        until_idle(&rig.locks).await;
        eventually("nobody is subscribed", async || rig.lock_channels() == 0).await;
        race(&rig, rig.rival.lock(NAME).await.unwrap()).await
    };
    assert!(beats_the_recheck(release).await);
}

#[tokio::test]
async fn a_release_before_the_subscription_is_confirmed() {
    assert_no_wakeup_is_missed(async |rig, guard| {
        eventually("the subscriber connects", async || {
            rig.proxy.connections(Pick::Subscribers) == 1
        })
        .await;
        rig.proxy.inject(Pick::Subscribers, Fault::HoldRequests);
        let sent = rig.proxy.bytes_sent(Pick::Subscribers);
        let waiter = tokio::spawn(rig.locks.lock(NAME).into_future());
        eventually("SUBSCRIBE is sent", async || {
            rig.proxy.bytes_sent(Pick::Subscribers) > sent
        })
        .await;
        guard.unlock().await.unwrap();
        rig.proxy.heal();
        waiter
    })
    .await;
}

#[tokio::test]
async fn a_release_while_the_subscriber_reconnects() {
    assert_no_wakeup_is_missed(async |rig, guard| {
        let waiter = subscribed_waiter(rig).await;
        rig.proxy.inject(Pick::Subscribers, Fault::HoldRequests);
        rig.proxy.cut(Pick::Subscribers);
        guard.unlock().await.unwrap();
        eventually("the subscriber is back", async || {
            rig.proxy.connections(Pick::Subscribers) == 1
        })
        .await;
        rig.proxy.heal();
        waiter
    })
    .await;
}

#[tokio::test]
async fn a_release_as_the_woken_waiter_is_cancelled() {
    assert_no_wakeup_is_missed(async |rig, guard| {
        let woken = subscribed_waiter(rig).await;
        let remaining = tokio::spawn(rig.locks.lock(NAME).into_future());
        eventually("both wait", async || rig.locks.stats().waiters == 2).await;
        // While this runtime's only thread is blocked, the message arrives and nobody acts on it.
        std::thread::spawn(|| guard.unlock_blocking())
            .join()
            .unwrap()
            .unwrap();
        std::thread::sleep(millis(20));
        woken.abort();
        remaining
    })
    .await;
}

#[tokio::test]
async fn a_release_without_a_message_is_found_by_the_recheck() {
    let rig = Rig::start().await;
    let _held = rig.rival.lock(NAME).await.unwrap();
    let waiter = subscribed_waiter(&rig).await;
    tokio::time::sleep(millis(100)).await;
    rig.server.run(&["DEL", NAME]);
    drop(granted(waiter).await);
}

#[tokio::test]
async fn a_message_is_no_grant() {
    let rig = Rig::start().await;
    let guard = rig.rival.lock(NAME).await.unwrap();
    let waiter = subscribed_waiter(&rig).await;
    for payload in ["0", "1", "", "nonsense"] {
        let channel = format!("redisson_lock__channel:{{{NAME}}}");
        assert!(rig.server.query::<u32>(&["PUBLISH", &channel, payload]) > 0);
    }
    tokio::time::sleep(millis(200)).await;
    assert!(!waiter.is_finished());
    guard.unlock().await.unwrap();
    drop(granted(waiter).await);
}

#[tokio::test]
async fn a_silent_subscriber_is_covered_by_the_recheck_and_then_replaced() {
    let rig = Rig::start().await;
    let guard = rig.rival.lock(NAME).await.unwrap();
    let waiter = subscribed_waiter(&rig).await;
    rig.proxy
        .inject(Pick::ExistingSubscribers, Fault::BlackHole);
    guard.unlock().await.unwrap();
    promptly("the re-check lets the waiter in", waiter)
        .await
        .unwrap()
        .unwrap()
        .unlock()
        .await
        .unwrap();

    // The proxy keeps the silent connection open.
    eventually("the subscriber is replaced", async || {
        rig.proxy.connections(Pick::Subscribers) > 1
    })
    .await;
    assert!(wakes_by_message(|| rig.rival.lock(NAME), || rig.locks.lock(NAME)).await);
}
