//! Slow and large uploads, and streamed responses.

use std::{
    future::ready,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::{HeaderMap, header},
    routing::{MethodRouter, any},
};
use futures_util::stream;
use http_body_util::BodyExt;
use lock_core::LockClient;
use lock_tests::{Fault, Pick, Proxy, millis, secs, soon};
use lock_tower::LockLayer;

use crate::support::*;

fn echo() -> MethodRouter {
    any(async |body: Bytes| body)
}

#[tokio::test]
async fn a_json_body_over_the_limit_is_a_413_with_or_without_a_length() {
    let store = Store::start().await;
    let site = Site::orders(
        store.keyed("k:{json.id:int}").optional().body_limit(9),
        echo(),
    )
    .await;
    for protocol in PROTOCOLS {
        assert_eq!(
            site.send_over(protocol, json(r#"{"id":42}"#)).await.ok(),
            r#"{"id":42}"#
        );
        site.send_over(protocol, json(r#"{"id":420}"#))
            .await
            .problem(413, "body-too-large");
        let (chunks, endless) = channel();
        chunks.send(r#"{"id":420}"#.into()).unwrap();
        site.send_over(protocol, json(endless))
            .await
            .problem(413, "body-too-large");
    }
}

#[tokio::test]
async fn a_large_body_that_the_key_does_not_need_reaches_the_handler() {
    let store = Store::start().await;
    let site = Site::orders(store.layer().body_limit(9), echo()).await;
    let body = "x".repeat(100_000);
    for protocol in PROTOCOLS {
        assert!(site.send_over(protocol, json(body.clone())).await.ok() == body);
    }
}

#[tokio::test]
async fn trailers_survive_buffering() {
    let store = Store::start().await;
    let handler = any(async |request: Request| {
        let body = request.into_body().collect().await.unwrap();
        body.trailers().unwrap()["digest"].as_bytes().to_vec()
    });
    let site = Site::orders(store.keyed("k:{json.id:int}"), handler).await;
    let trailers = HeaderMap::from_iter([("digest".parse().unwrap(), "abc".parse().unwrap())]);
    let body = Body::from(r#"{"id":1}"#).with_trailers(ready(Some(Ok(trailers))));
    assert_eq!(
        site.send_over(Protocol::Http2, json(Body::new(body)))
            .await
            .ok(),
        "abc"
    );
}

#[tokio::test]
async fn a_stalled_small_upload_is_a_408_and_never_asks_for_the_lock() {
    let store = Store::start().await;
    let site = Site::orders(
        store
            .layer()
            .wait(Duration::ZERO)
            .upload_timeout(millis(200)),
        echo(),
    )
    .await;
    let _held = store.rival.lock(KEY).await.unwrap();
    for protocol in PROTOCOLS {
        let (chunks, stalled) = channel();
        chunks.send("half".into()).unwrap();
        site.send_over(protocol, with_header(json(stalled), "content-length", "8"))
            .await
            .problem(408, "upload-timeout");
    }
}

#[tokio::test]
async fn a_trickling_upload_fails_in_the_handler_and_frees_the_key() {
    let store = Store::start().await;
    let handler =
        any(async |request: Request| request.into_body().collect().await.unwrap_err().to_string());
    let site = Site::orders(store.layer().upload_timeout(millis(300)), handler).await;
    let trickle = stream::unfold((), async |()| {
        tokio::time::sleep(millis(20)).await;
        Some((anyhow::Ok("x"), ()))
    });
    let reply = site
        .send_over(Protocol::Http2, json(Body::from_stream(trickle)))
        .await;
    assert!(reply.ok().contains("did not arrive within 300ms"));
    assert!(!store.is_held());
}

#[tokio::test]
async fn time_in_the_queue_does_not_count_against_an_upload() {
    let store = Store::start().await;
    let site = Site::orders(store.layer().upload_timeout(secs(2)), echo()).await;
    let held = store.rival.lock(KEY).await.unwrap();
    let (chunks, body) = channel();
    let call = site.start(Protocol::Http1, json(body));
    store.has_waiters(1).await;
    tokio::time::sleep(secs(2)).await;
    drop(held);
    lock_tests::eventually("the handler runs", async || !store.locks.held().is_empty()).await;
    chunks.send("late".into()).unwrap();
    drop(chunks);
    assert_eq!(call.await.unwrap().ok(), "late");
}

/// A handler that answers one request with `body`.
fn respond_once(headers: HeaderMap, body: Body) -> MethodRouter {
    let response = Arc::new(Mutex::new(Some((headers, body))));
    any(move || ready(response.lock().unwrap().take().unwrap()))
}

#[tokio::test]
async fn by_default_a_stream_runs_after_the_release() {
    let store = Store::start().await;
    let (_chunks, body) = channel();
    let site = Site::orders(store.layer(), respond_once(HeaderMap::new(), body)).await;
    let _response = site.open(Protocol::Http1, order()).await.unwrap();
    assert!(!store.is_held());
}

#[tokio::test]
async fn a_held_stream_releases_after_its_end_and_before_the_client_sees_it() {
    let store = Store::start().await;
    let slow = Proxy::start(store.redis.port());
    let layer = LockLayer::new(LockClient::connect(slow.url()).await.unwrap(), TEMPLATE)
        .hold_while_streaming(secs(60));
    slow.inject(Pick::All, Fault::DelayRequests(millis(100)));
    for protocol in PROTOCOLS {
        for headers in [
            HeaderMap::new(),
            HeaderMap::from_iter([(header::CONTENT_LENGTH, 6.into())]),
        ] {
            let (chunks, body) = channel();
            let site = Site::orders(layer.clone(), respond_once(headers, body)).await;
            chunks.send("one".into()).unwrap();
            let mut body = site.open(protocol, order()).await.unwrap().into_body();
            assert_eq!(
                body.frame().await.unwrap().unwrap().into_data().unwrap(),
                "one"
            );
            assert!(
                store
                    .rival
                    .lock(KEY)
                    .wait(millis(200))
                    .await
                    .unwrap_err()
                    .is_busy()
            );
            chunks.send("two".into()).unwrap();
            drop(chunks);
            assert_eq!(
                soon("the body ends", body.collect())
                    .await
                    .unwrap()
                    .to_bytes(),
                "two"
            );
            assert!(!store.is_held());
        }
        for (method, text) in [("GET", "whole"), ("GET", ""), ("HEAD", "whole")] {
            let site = Site::orders(layer.clone(), any(move || ready(text))).await;
            let reply = site
                .send_over(protocol, request(method, "/orders/42", ()))
                .await;
            assert_eq!(
                reply.headers[header::CONTENT_LENGTH],
                text.len().to_string()
            );
            assert_eq!(reply.ok(), if method == "GET" { text } else { "" });
            assert!(!store.is_held());
        }
    }
}

#[tokio::test]
async fn a_held_stream_ends_when_its_client_leaves() {
    let store = Store::start().await;
    for protocol in PROTOCOLS {
        let (chunks, body) = channel();
        let site = Site::orders(
            store.layer().hold_while_streaming(secs(60)),
            respond_once(HeaderMap::new(), body),
        )
        .await;
        let response = site.open(protocol, order()).await.unwrap();
        assert!(store.is_held());
        drop(response);
        store.released().await;
        assert!(chunks.is_closed());
    }
}

#[tokio::test]
async fn the_limit_or_a_loss_aborts_a_held_stream_that_nobody_reads() {
    let store = Store::start().await;
    let layers = [
        store.layer().hold_while_streaming(secs(1)),
        store.layer().lease(secs(1)).hold_while_streaming(secs(60)),
    ];
    for (layer, protocol) in layers.into_iter().zip(PROTOCOLS) {
        let chunk = Bytes::from(vec![0; 65_536]);
        let endless = Body::from_stream(stream::repeat_with(move || anyhow::Ok(chunk.clone())));
        let site = Site::orders(layer, respond_once(HeaderMap::new(), endless)).await;
        let response = site.open(protocol, order()).await.unwrap();
        store.released().await;
        assert!(
            soon("the body ends", response.into_body().collect())
                .await
                .is_err()
        );
    }
}

#[tokio::test]
async fn a_held_stream_keeps_its_trailers_and_reenters_the_lock() {
    let store = Store::start().await;
    for headers in [
        HeaderMap::new(),
        HeaderMap::from_iter([(header::CONTENT_LENGTH, 4.into())]),
    ] {
        let body = Body::from_stream(stream::iter(["da", "ta", ""].map(anyhow::Ok))).with_trailers(
            async {
                let locks = LockClient::ambient().unwrap();
                let count = locks
                    .lock(KEY)
                    .run(locks.hold_count(KEY))
                    .await
                    .unwrap()
                    .unwrap();
                Some(Ok(HeaderMap::from_iter([(
                    "holds".parse().unwrap(),
                    count.into(),
                )])))
            },
        );
        let layer = store.layer().hold_while_streaming(secs(60));
        let site = Site::orders(layer, respond_once(headers, Body::new(body))).await;
        let response = site.open(Protocol::Http2, order()).await.unwrap();
        let body = soon("the body ends", response.into_body().collect())
            .await
            .unwrap();
        assert_eq!(body.trailers().unwrap()["holds"], "2");
        assert_eq!(body.to_bytes(), "data");
    }
}
