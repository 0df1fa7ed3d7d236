//! Replica acknowledgement, through a plain URL.

use std::time::Instant;

use futures_util::future::join_all;
use lock_core::{LockClient, LockError, LossReason};
use lock_tests::{Fault, Node, Pick, Proxy, Setup, eventually, millis, secs, soon};
use tokio::time::sleep;

use crate::support::*;

fn primary_and_replica() -> (Node, Node) {
    let primary = Node::start(&Setup::default());
    let replica = primary.start_replica(&Setup::default());
    (primary, replica)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_grant_is_on_the_replica_before_it_counts() {
    let setup = Setup {
        proxied: true,
        ..Setup::default()
    };
    let primary = Node::start(&setup);
    let replica = primary.start_replica(&Setup::default());
    // Only the replica goes through the proxy.
    let lag = Fault::DelayReplies(millis(100));
    primary.proxy().inject(Pick::All, lag);
    let locks = connect(&format!("redis://127.0.0.1:{}", primary.port())).await;
    for (n, kind) in KINDS.into_iter().enumerate() {
        let guard = locks.lock(format!("name:{n}")).kind(kind).await.unwrap();
        assert!(replica.exists(guard.key()), "{kind:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_replica_means_an_error_and_no_hold_until_it_resumes() {
    let (primary, replica) = primary_and_replica();
    let (a, b) = (connect(&primary.url()).await, connect(&primary.url()).await);
    replica.pause();

    let error = a.try_lock("name").await.unwrap_err();
    assert!(error.is_unavailable(), "{error}");
    assert_mentions(error, "replica");
    assert!(a.held().is_empty());
    eventually("the key is cleaned up", async || !primary.exists("name")).await;

    replica.resume();
    for kind in KINDS {
        pass_on(&a, &b, "name", kind).await;
        pass_on(&b, &a, "name", kind).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_no_replica_acknowledges_does_not_count() {
    let (primary, replica) = primary_and_replica();
    let careful = short_lease(&primary.url()).connect().await.unwrap();
    let careless = short_lease(&primary.url())
        .replicas(0)
        .connect()
        .await
        .unwrap();
    let guard = take(&careful, "careful").await;
    replica.pause();

    assert_renewed(&[take(&careless, "careless").await]).await;
    let loss = guard.ensure_held().unwrap_err();
    assert!(
        matches!(
            loss,
            LockError::Lost {
                reason: LossReason::Expired,
                ..
            }
        ),
        "{loss}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_a_replica_holds_up_no_release_or_query() {
    let (primary, replica) = primary_and_replica();
    let locks = LockClient::builder(primary.url()).response_timeout(secs(60));
    let locks = locks.connect().await.unwrap();
    let guard = take(&locks, "held").await;
    replica.pause();
    let stuck = tokio::spawn(locks.try_lock("stuck"));
    eventually("the primary waits", async || {
        primary.info("blocked_clients") == Some(1)
    })
    .await;

    soon("the release is done", guard.unlock()).await.unwrap();
    assert!(
        !soon("the query is answered", locks.is_locked("held"))
            .await
            .unwrap()
    );
    assert!(!stuck.is_finished());
    replica.resume();
    assert!(stuck.await.unwrap().unwrap().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_wait_for_a_paused_replica_together_and_not_in_turn() {
    let (primary, replica) = primary_and_replica();
    let locks = connect(&primary.url()).await;
    replica.pause();
    let start = Instant::now();
    let attempts = (0..50).map(async |n| {
        sleep(millis(10 * n)).await;
        locks.try_lock(format!("name:{n}")).await
    });
    for outcome in join_all(attempts).await {
        assert!(outcome.unwrap_err().is_unavailable());
    }
    assert!(start.elapsed() < lock_tests::PATIENCE);
    eventually("the keys are cleaned up", async || {
        primary.query::<Vec<String>>(&["KEYS", "name:*"]).is_empty()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_plain_url_follows_the_replicas_that_its_server_reports() {
    let primary = Node::start(&Setup::default());
    let locks = connect(&primary.url()).await;
    take_and_release(&locks, "name").await;

    let mut replica = primary.start_replica(&Setup::default());
    replica.pause();
    eventually("the new replica is required", async || {
        locks.try_lock("name").await.is_err()
    })
    .await;

    replica.stop();
    take_and_release(&locks, "name").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_replica_is_noticed_under_steady_traffic() {
    let (primary, mut replica) = primary_and_replica();
    let locks = connect(&primary.url()).await;
    take_and_release(&locks, "name").await;
    replica.stop();
    let callers = (0..50).map(async |n| {
        sleep(millis(10 * n)).await;
        take_and_release(&locks, &format!("name:{n}")).await;
    });
    join_all(callers).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_explicit_number_of_replicas_never_drops() {
    let (primary, _replica) = primary_and_replica();
    let mut second = primary.start_replica(&Setup::default());
    let locks = LockClient::builder(primary.url())
        .replicas(2)
        .connect()
        .await
        .unwrap();
    take_and_release(&locks, "name").await;

    second.stop();
    let error = locks.lock("name").wait(secs(3)).await.unwrap_err();
    assert!(error.is_unavailable(), "{error}");
    take_and_release(&connect(&primary.url()).await, "name").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_primary_that_is_demoted_during_the_wait_grants_nothing_even_without_info() {
    let (primary, replica) = primary_and_replica();
    run_line(&primary, "ACL SETUSER app on >pw ~* &* +@all -info");
    let locks = connect(&with_login(&primary.url(), "app:pw")).await;
    take_and_release(&locks, "name").await;
    replica.pause();
    primary.run(&["ACL", "LOG", "RESET"]);

    let acquire = tokio::spawn(locks.try_lock("name"));
    eventually("the client has tried INFO, and waits again", async || {
        !primary
            .query::<Vec<redis::Value>>(&["ACL", "LOG"])
            .is_empty()
            && primary.info("blocked_clients") == Some(1)
    })
    .await;
    primary.run(&["REPLICAOF", "127.0.0.1", &replica.port().to_string()]);

    assert!(acquire.await.unwrap().unwrap_err().is_unavailable());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_report_of_no_replicas_is_not_believed_for_longer() {
    let primary = Node::start(&Setup::default());
    let proxy = Proxy::start(primary.port());
    let locks = LockClient::builder(proxy.url()).response_timeout(secs(60));
    let locks = locks.connect().await.unwrap();
    take_and_release(&locks, "name").await;
    sleep(millis(1100)).await;
    proxy.inject(Pick::Commands, Fault::HoldReplies);
    let early = tokio::spawn(locks.try_lock("early"));
    eventually("the grant is made", async || primary.exists("early")).await;

    let replica = primary.start_replica(&Setup::default());
    replica.pause();
    sleep(millis(1100)).await;
    proxy.heal();
    let _early = early.await.unwrap();

    assert!(locks.try_lock("late").await.unwrap_err().is_unavailable());
}
