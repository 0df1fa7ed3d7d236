//! Services other than axum routers, and readiness.

use std::{convert::Infallible, time::Duration};

use axum::{
    body::Bytes,
    http::{Request, Response},
};
use futures_util::FutureExt;
use http_body_util::{BodyExt, Full};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use lock_core::LockError;
use lock_tests::{Logs, millis, soon};
use lock_tower::{Body, LockByLayer, OnDisconnect, ProvideLayer};
use tower::{BoxError, Layer, Service, ServiceExt, limit::ConcurrencyLimit, service_fn};

use crate::support::*;

#[tokio::test]
async fn it_wraps_a_plain_hyper_service() {
    let store = Store::start().await;
    let echo = service_fn(async |request: Request<Body>| {
        let key = lock_core::current().unwrap().key().to_owned();
        let body = request.into_body().collect().await?.to_bytes();
        Ok::<_, BoxError>(Response::new(Full::new(Bytes::from(
            [key.as_bytes(), &body].concat(),
        ))))
    });
    let service = TowerToHyperService::new(
        store
            .keyed("lock:order:{json.id:int}")
            .wait(Duration::ZERO)
            .layer(echo),
    );
    let (site, listener) = Site::listen().await;
    tokio::spawn(async move {
        loop {
            let socket = TokioIo::new(listener.accept().await.unwrap().0);
            tokio::spawn(
                hyper::server::conn::http1::Builder::new()
                    .serve_connection(socket, service.clone()),
            );
        }
    });
    assert_eq!(
        site.send(json(r#"{"id":42}"#)).await.ok(),
        r#"lock:order:42{"id":42}"#
    );
    let _held = store.rival.lock(KEY).await.unwrap();
    site.send(json(r#"{"id":42}"#)).await.problem(409, "busy");
}

#[tokio::test]
async fn an_inner_error_passes_through_after_the_release() {
    let store = Store::start().await;
    let failing = service_fn(async |_| Err::<(), _>("broken"));
    assert_eq!(
        store
            .keyed(KEY)
            .layer(failing)
            .oneshot(order())
            .await
            .unwrap_err(),
        "broken"
    );
    assert!(!store.is_held());
}

/// `ConcurrencyLimit` panics if the instance that is called is not the one that was polled ready.
async fn assert_readiness_is_forwarded<S, E>(
    layer: impl Layer<ConcurrencyLimit<tower::util::BoxCloneService<Request<Body>, (), E>>, Service = S>,
) where
    S: Service<Request<Body>>,
    E: Send + 'static,
{
    let mut service = layer.layer(ConcurrencyLimit::new(
        service_fn(async |_| Ok(())).boxed_clone(),
        1,
    ));
    assert!(service.ready().await.is_ok());
    let call = service.call(order());
    assert!(service.ready().now_or_never().is_none());
    assert!(soon("the call ends", call).await.is_ok());
    assert!(soon("it is ready again", service.ready()).await.is_ok());
}

#[tokio::test]
async fn every_layer_forwards_readiness() {
    let store = Store::start().await;
    let locks = store.locks.clone();
    assert_readiness_is_forwarded::<_, Infallible>(store.keyed(KEY)).await;
    assert_readiness_is_forwarded::<_, Infallible>(ProvideLayer::new(locks.clone())).await;
    assert_readiness_is_forwarded::<_, LockError>(LockByLayer::new(move |_: &Request<Body>| {
        locks.lock(KEY)
    }))
    .await;
}

/// A message from a queue. It is neither `Clone` nor `Debug`.
struct Job {
    order: Option<u64>,
}

const JOB: Job = Job { order: Some(42) };

fn consumer(
    store: &Store,
    work: &Work,
    on_disconnect: OnDisconnect,
) -> impl Service<Job, Response = (), Error = BoxError, Future: Send> + Clone + use<> {
    let (locks, work) = (store.locks.clone(), work.clone());
    let layer = LockByLayer::new(move |job: &Job| {
        Some(
            locks
                .lock(format!("lock:order:{}", job.order?))
                .wait(millis(50)),
        )
    });
    layer
        .on_disconnect(on_disconnect)
        .layer(service_fn(move |_| work.clone().run().map(Ok)))
}

#[tokio::test]
async fn any_service_is_locked_by_a_function_of_its_request() {
    let (store, work) = (Store::start().await, Work::gated());
    let consumer = consumer(&store, &work, OnDisconnect::default());
    let first = tokio::spawn(consumer.clone().oneshot(JOB));
    work.started.reaches(1).await;
    assert!(store.is_held());
    let refused = consumer.clone().oneshot(JOB).await.unwrap_err();
    assert!(refused.downcast_ref::<LockError>().unwrap().is_busy());

    let unlocked = tokio::spawn(consumer.oneshot(Job { order: None }));
    work.started.reaches(2).await;
    work.finish(2);
    first.await.unwrap().unwrap();
    unlocked.await.unwrap().unwrap();
    assert!(!store.is_held());
}

#[tokio::test]
async fn a_dropped_call_finishes_unless_told_to_cancel() {
    for (on_disconnect, finished) in [(OnDisconnect::default(), 1), (OnDisconnect::Cancel, 0)] {
        let (store, work) = (Store::start().await, Work::gated());
        let call = tokio::spawn(consumer(&store, &work, on_disconnect).oneshot(JOB));
        work.started.reaches(1).await;
        call.abort();
        assert!(call.await.unwrap_err().is_cancelled());
        work.finish(1);
        store.released().await;
        assert_eq!(work.finished.get(), finished);
    }
}

#[tokio::test]
async fn calls_joined_in_one_task_take_turns_without_a_warning() {
    const JOINED: &str = "lock:joined";
    let (store, logs) = (Store::start().await, Logs::capture());
    let work = Work::gated();
    let (locks, gate) = (store.locks.clone(), work.clone());
    let gated = service_fn(move |_| gate.clone().run().map(Ok::<_, BoxError>));
    let http = store.keyed(JOINED).layer(gated.clone());
    let general = LockByLayer::new(move |_| locks.lock(JOINED)).layer(gated);
    // Each call starts waiting behind the one before it, which then finishes.
    let queued = async |started| {
        work.started.reaches(started).await;
        store.has_waiters(1).await;
        // Long enough for a task that is stuck behind its own guard to be warned.
        tokio::time::sleep(millis(1500)).await;
        assert_eq!(work.started.get(), started);
    };
    let (first, second, third, ()) = tokio::join!(
        http.clone().oneshot(order()),
        work.started.reaches(1).then(|()| general.oneshot(order())),
        work.started.reaches(2).then(|()| http.oneshot(order())),
        async {
            queued(1).await;
            work.finish(1);
            queued(2).await;
            work.finish(2);
        },
    );
    assert!(first.is_ok() && second.is_ok() && third.is_ok());
    assert_eq!(work.finished.get(), 3);
    assert_eq!(logs.at_least(tracing::Level::WARN, JOINED), [""; 0]);
}
