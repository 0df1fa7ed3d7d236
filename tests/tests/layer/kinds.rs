//! Lock kinds, several keys, and which requests are locked.

use std::time::Duration;

use axum::{http::Method, routing::any};
use futures_util::future::join_all;
use lock_core::{LockClient, LockKind, StoredKind};
use lock_tests::{eventually, millis};
use lock_tower::{LockLayer, Locked};

use crate::support::*;

fn call(method: &str) -> axum::extract::Request {
    request(method, "/orders/42", ())
}

#[tokio::test]
async fn get_and_head_share_a_read_lock_and_the_rest_write() {
    let (store, work) = (Store::start().await, Work::gated());
    let site = Site::orders(store.layer().read_write().wait(millis(50)), work.handler()).await;
    let readers = ["GET", "HEAD", "GET"].map(|method| site.start(Protocol::Http1, call(method)));
    work.started.reaches(3).await;
    for method in ["POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PURGE"] {
        site.send(call(method)).await.problem(409, "busy");
    }
    work.finish(3);
    for reply in join_all(readers).await {
        reply.unwrap().ok();
    }

    let writer = site.start(Protocol::Http1, call("PUT"));
    work.started.reaches(4).await;
    assert_eq!(
        store.rival.inspect(KEY).await.unwrap().unwrap().kind,
        StoredKind::Write
    );
    site.send(call("GET")).await.problem(409, "busy");
    work.finish(1);
    writer.await.unwrap().ok();
}

#[tokio::test]
async fn a_kind_applies_to_every_method() {
    let store = Store::start().await;
    let _reader = store.rival.read(KEY).await.unwrap();
    let site =
        async |kind| Site::orders(store.layer().kind(kind).wait(Duration::ZERO), tell_key()).await;
    site(LockKind::Read).await.send(call("POST")).await.ok();
    site(LockKind::Write)
        .await
        .send(call("GET"))
        .await
        .problem(409, "busy");
}

#[tokio::test]
async fn at_most_n_requests_per_tenant_run_across_instances() {
    let (store, work) = (Store::start().await, Work::gated());
    let instance = async |locks| {
        let layer = LockLayer::new(locks, "lock:tenant:{header.x-tenant:str}")
            .semaphore(2)
            .fair()
            .wait(millis(50));
        Site::orders(layer, work.handler()).await
    };
    let sites = [
        instance(store.locks.clone()).await,
        instance(store.rival.clone()).await,
    ];
    let from = |tenant| with_header(order(), "x-tenant", tenant);
    let calls = [(0, "acme"), (1, "acme"), (0, "other")]
        .map(|(at, tenant)| sites[at].start(Protocol::Http2, from(tenant)));
    work.started.reaches(3).await;
    for site in &sites {
        site.send(from("acme")).await.problem(409, "busy");
    }
    work.finish(4);
    for reply in join_all(calls).await {
        reply.unwrap().ok();
    }
    sites[0].send(from("acme")).await.ok();
}

#[tokio::test]
async fn a_fair_layer_serves_instances_in_order_of_arrival() {
    let store = Store::start().await;
    let held = store.rival.lock(KEY).await.unwrap();
    let mut calls = Vec::new();
    for _ in 0..5 {
        let locks = lock_core::LockClient::connect(store.redis.url())
            .await
            .unwrap();
        let handler = any(async |lock: Locked| lock.fencing_token().to_string());
        let site = Site::orders(LockLayer::new(locks.clone(), TEMPLATE).fair(), handler).await;
        calls.push(site.start(Protocol::Http1, order()));
        // A waiter subscribes only after its first try has put it in the queue.
        eventually("it is queued", async || locks.stats().subscriptions > 0).await;
    }
    drop(held);
    let tokens: Vec<i64> = join_all(calls)
        .await
        .into_iter()
        .map(|reply| reply.unwrap().ok().parse().unwrap())
        .collect();
    assert!(tokens.is_sorted(), "{tokens:?}");
}

const ACCOUNTS: [&str; 2] = [
    "lock:account:{query.from:int}",
    "lock:account:{query.to:int}",
];

#[tokio::test]
async fn opposite_transfers_do_not_deadlock() {
    let store = Store::start().await;
    let handler = any(async |lock: Locked| {
        tokio::time::sleep(millis(2)).await;
        ["lock:account:1", "lock:account:2"]
            .map(|name| lock.fencing_token_for(name))
            .iter()
            .flatten()
            .count()
            .to_string()
    });
    let mut calls = Vec::new();
    for locks in [&store.locks, &store.rival] {
        let site = Site::orders(LockLayer::all(locks.clone(), ACCOUNTS), handler.clone()).await;
        assert_eq!(site.send(post("/orders/1?from=1&to=01")).await.ok(), "1");
        let uris = ["/orders/1?from=1&to=2", "/orders/1?from=2&to=1"].repeat(8);
        calls.extend(
            uris.into_iter()
                .map(|uri| site.start(Protocol::Http2, post(uri))),
        );
    }
    for reply in join_all(calls).await {
        assert_eq!(reply.unwrap().ok(), "2");
    }
}

#[tokio::test]
async fn several_keys_are_all_or_none_and_optional_skips_only_the_absent() {
    let store = Store::start().await;
    let layer = LockLayer::all(store.locks.clone(), ACCOUNTS)
        .optional()
        .wait(Duration::ZERO);
    let site = Site::orders(layer, tell_key()).await;
    let _held = store.rival.lock("lock:account:2").await.unwrap();
    site.send(post("/orders/1?from=1&to=2"))
        .await
        .problem(409, "busy");
    site.send(post("/orders/1?to=2")).await.problem(409, "busy");
    assert_eq!(
        site.send(post("/orders/1?from=1")).await.ok(),
        "lock:account:1"
    );
    assert_eq!(site.send(post("/orders/1")).await.ok(), "unlocked");
}

#[tokio::test]
async fn methods_and_a_predicate_choose_what_is_locked() {
    let store = Store::start().await;
    let layer = store
        .layer()
        .wait(Duration::ZERO)
        .methods([Method::GET, Method::PUT]);
    let site = Site::orders(
        layer.when(|request| request.uri.query() != Some("dry-run")),
        tell_key(),
    )
    .await;
    let _held = store.rival.lock(KEY).await.unwrap();
    for (method, status) in [("GET", 409), ("HEAD", 409), ("PUT", 409), ("POST", 200)] {
        assert_eq!(site.send(call(method)).await.status, status, "{method}");
    }
    assert_eq!(
        site.send(request("PUT", "/orders/42?dry-run", ()))
            .await
            .ok(),
        "unlocked"
    );
}

#[tokio::test]
async fn every_kind_works_on_the_in_memory_store() {
    use LockKind::*;
    let locks = LockClient::in_memory();
    let several = LockLayer::all(locks.clone(), ["lock:other", TEMPLATE]);
    let kinds = [Exclusive, Fair, Read, Write, Semaphore(2)];
    let layers = kinds.map(|kind| LockLayer::new(locks.clone(), TEMPLATE).kind(kind));
    for layer in layers.into_iter().chain([several]) {
        let work = Work::gated();
        let site = Site::orders(layer.wait(millis(50)), work.handler()).await;
        let guard = locks.write(KEY).await.unwrap();
        site.send(call("POST")).await.problem(409, "busy");
        guard.unlock().await.unwrap();

        let reply = site.start(Protocol::Http1, call("POST"));
        work.started.reaches(1).await;
        assert!(locks.try_lock(KEY).await.unwrap().is_none());
        work.finish(1);
        reply.await.unwrap().ok();
        assert!(!locks.is_locked(KEY).await.unwrap());
    }
}
