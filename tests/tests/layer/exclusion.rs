//! Who gets in, and when the key is free again.

use std::time::Duration;

use axum::{Router, body::Bytes, routing::any};
use futures_util::future::join_all;
use lock_core::{LockClient, LockError, distributed_lock};
use lock_tests::{Fault, Pick, Proxy, millis, secs, soon};
use lock_tower::{LockLayer, Locked, ProvideLayer};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

/// Sends 40 read-modify-writes to two instances at once, and returns the count that they leave.
async fn count_through(protocol: Protocol, configure: fn(LockLayer) -> LockLayer) -> u32 {
    let store = Store::start().await;
    let data = redis::Client::open(store.redis.url())
        .unwrap()
        .get_multiplexed_async_connection()
        .await
        .unwrap();
    let increment = any(move || {
        let mut data = data.clone();
        data.set_response_timeout(secs(10));
        async move {
            let count: Option<u32> = redis::cmd("GET")
                .arg("count")
                .query_async(&mut data)
                .await
                .unwrap();
            tokio::time::sleep(millis(5)).await;
            redis::cmd("SET")
                .arg("count")
                .arg(count.unwrap_or(0) + 1)
                .exec_async(&mut data)
                .await
                .unwrap();
        }
    });
    let mut calls = Vec::new();
    for locks in [&store.locks, &store.rival] {
        let site = Site::orders(
            configure(LockLayer::new(locks.clone(), TEMPLATE)),
            increment.clone(),
        )
        .await;
        let spellings = ["/orders/42", "/orders/042", "/orders/+42", "/orders/%342"];
        calls.extend(
            spellings
                .repeat(5)
                .into_iter()
                .map(|uri| site.start(protocol, post(uri))),
        );
    }
    for reply in join_all(calls).await {
        reply.unwrap().ok();
    }
    store.redis.query(&["GET", "count"])
}

#[tokio::test]
async fn two_instances_lose_no_update_though_they_do_without_the_lock() {
    for protocol in PROTOCOLS {
        assert_eq!(count_through(protocol, |layer| layer).await, 40);
        assert!(count_through(protocol, |layer| layer.when(|_| false)).await < 40);
    }
}

#[tokio::test]
async fn streams_of_one_connection_exclude_each_other_but_not_other_keys() {
    let (store, work) = (Store::start().await, Work::gated());
    let site = Site::orders(store.layer(), work.handler()).await;
    let calls = ["/orders/42", "/orders/42", "/orders/43"]
        .map(|uri| site.start(Protocol::Http2, post(uri)));
    work.started.reaches(2).await;
    store.has_waiters(1).await;
    assert!(store.is_held() && store.redis.exists("lock:order:43"));
    assert_eq!(work.started.get(), 2);
    work.finish(3);
    for reply in join_all(calls).await {
        reply.unwrap().ok();
    }
}

#[tokio::test]
async fn the_next_request_on_a_connection_does_not_reenter() {
    let store = Store::start().await;
    // The first request's re-entry keeps its hold alive past its response.
    let keep = any(async || {
        let kept = LockClient::ambient().unwrap().lock(KEY).await.unwrap();
        tokio::spawn(async move { kept.lost().await });
    });
    let site = Site::orders(store.layer().wait(Duration::ZERO), keep).await;
    let mut socket = site.socket().await;
    let head = "POST /orders/42 HTTP/1.1\r\nhost: shop.test\r\n";
    socket
        .write_all(format!("{head}\r\n{head}connection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    let mut replies = String::new();
    soon("both are answered", socket.read_to_string(&mut replies))
        .await
        .unwrap();
    let statuses: Vec<_> = replies
        .split("HTTP/1.1 ")
        .skip(1)
        .map(|reply| &reply[..3])
        .collect();
    assert_eq!(statuses, ["200", "409"]);
}

#[tokio::test]
async fn the_lock_is_released_before_the_response() {
    let store = Store::start().await;
    let slow = Proxy::start(store.redis.port());
    let locks = LockClient::connect(slow.url()).await.unwrap();
    slow.inject(Pick::All, Fault::DelayRequests(millis(100)));
    let site = Site::orders(LockLayer::new(locks, TEMPLATE), tell_key()).await;
    for protocol in PROTOCOLS {
        assert_eq!(site.send_over(protocol, order()).await.ok(), KEY);
        assert!(!store.is_held());
    }
}

#[tokio::test]
async fn a_panic_frees_the_key() {
    let store = Store::start().await;
    let handler =
        any(async |body: Bytes| assert!(body.is_empty(), "this handler panics on purpose"));
    let site = Site::orders(store.layer(), handler).await;
    for protocol in PROTOCOLS {
        assert!(
            site.open(protocol, request("POST", "/orders/42", "panic"))
                .await
                .is_err()
        );
        site.send_over(protocol, order()).await.ok();
        assert!(!store.is_held());
    }
}

#[distributed_lock(key = "lock:order:{id}", wait = "0s")]
async fn outer(id: u64, work: Work) -> Result<(), LockError> {
    inner(id, work).await
}

#[distributed_lock(key = "lock:order:{id}", wait = "0s")]
async fn inner(id: u64, work: Work) -> Result<(), LockError> {
    work.run().await;
    Ok(())
}

#[tokio::test]
async fn annotated_functions_reenter_the_layers_lock() {
    let (store, work) = (Store::start().await, Work::gated());
    let gate = work.clone();
    let handler = any(move || async move {
        outer(42, gate.clone()).await.unwrap();
        gate.run().await;
    });
    let call = Site::orders(store.layer(), handler)
        .await
        .start(Protocol::Http1, order());
    for (stage, count) in [(1, 3), (2, 1)] {
        work.started.reaches(stage).await;
        assert_eq!(store.rival.hold_count(KEY).await.unwrap(), count);
        assert!(store.rival.try_lock(KEY).await.unwrap().is_none());
        work.finish(1);
    }
    call.await.unwrap().ok();
    assert!(!store.is_held());
}

#[tokio::test]
async fn handlers_get_the_client_from_a_layer_that_takes_no_lock() {
    let store = Store::start().await;
    let handler = any(async |lock: Option<Locked>| {
        format!("{} {:?}", lock.is_some(), inner(42, Work::open()).await)
    });
    let app = Router::new()
        .route(
            "/provided",
            handler
                .clone()
                .layer(ProvideLayer::new(store.locks.clone())),
        )
        .route(
            "/skipped",
            handler.clone().layer(store.layer().when(|_| false)),
        )
        .route("/bare", handler);
    let site = Site::serve(app).await;
    assert_eq!(site.send(post("/provided")).await.ok(), "false Ok(())");
    assert_eq!(site.send(post("/skipped")).await.ok(), "false Ok(())");
    assert_eq!(site.send(post("/bare")).await.ok(), "false Err(NoClient)");
}

#[tokio::test]
async fn the_extractor_gives_rising_tokens() {
    let store = Store::start().await;
    let site = Site::orders(
        store.layer(),
        any(async |lock: Locked| lock.fencing_token().to_string()),
    )
    .await;
    let token = async || site.send(order()).await.ok().parse::<i64>().unwrap();
    let first = token().await;
    let between = store.rival.lock(KEY).await.unwrap().fencing_token();
    assert!(first < between && between < token().await);
}

#[tokio::test]
async fn min_hold_refuses_a_double_submit_without_delaying_the_first() {
    let (store, work) = (Store::start().await, Work::open());
    let site = Site::orders(
        store.layer().wait(Duration::ZERO).min_hold(secs(60)),
        work.handler(),
    )
    .await;
    site.send(order()).await.ok();
    site.send(order()).await.problem(409, "busy");
    assert!(store.redis.query::<i64>(&["PTTL", KEY]) > 30_000);
    assert_eq!(work.started.get(), 1);
}

#[tokio::test]
async fn a_hold_is_reported_where_the_layer_was_built() {
    let store = Store::start().await;
    let locks = || store.locks.clone();
    let layers = [
        LockLayer::new(locks(), TEMPLATE),
        LockLayer::try_new(locks(), TEMPLATE).unwrap(),
        LockLayer::from_fn(locks(), || KEY),
    ];
    for layer in layers {
        let handler = any(async || LockClient::ambient().unwrap().held()[0].call_site.file());
        assert_eq!(
            Site::orders(layer, handler).await.send(order()).await.ok(),
            file!()
        );
    }
}
