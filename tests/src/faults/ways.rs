//! Running a body under a lock by hand, by macro and by layer.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, StatusCode};
use axum::routing::post;
use lock_core::{LockClient, LockError, LockRequest, distributed_lock};
use lock_tower::{LockLayer, RejectionKind};
use tower::ServiceExt;

use super::workload::{Attempt, Kind, PERMITS, Way};

/// Runs `body` under the attempt's lock. Returns an error only if no fault should cause it.
pub(super) async fn under_lock<F>(
    locks: &LockClient,
    attempt: &Attempt,
    body: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Result<(), String>
where
    F: Future<Output = ()> + Send + 'static,
{
    let outcome = match attempt.way {
        Way::Guard => by_guard(request(locks, attempt), body).await,
        Way::Run => request(locks, attempt).run(async { body().await }).await,
        Way::Macro => by_macro(locks, attempt, async { body().await }).await,
        Way::Layer => return by_layer(locks, attempt, body).await,
    };
    match outcome {
        Err(error) if !(error.is_busy() || error.is_lost() || error.is_unavailable()) => {
            Err(error.to_string())
        }
        _ => Ok(()),
    }
}

pub(super) fn request(locks: &LockClient, attempt: &Attempt) -> LockRequest {
    let request = match attempt.names[..] {
        [name] => locks.lock(name).kind(attempt.kind.into()),
        _ => locks.lock_all(&attempt.names),
    };
    match attempt.lease {
        Some(lease) => request.wait(attempt.wait).lease(lease),
        None => request.wait(attempt.wait),
    }
}

async fn by_guard<F: Future>(request: LockRequest, body: impl Fn() -> F) -> Result<(), LockError> {
    let guard = request.await?;
    guard.scope(body()).await;
    // Half of the guards are released by their drop.
    if guard.fencing_token() % 2 == 0 {
        guard.unlock().await?;
    }
    Ok(())
}

async fn by_macro(
    locks: &LockClient,
    attempt: &Attempt,
    body: impl Future<Output = ()>,
) -> Result<(), LockError> {
    macro_rules! call_annotated {
        ($names:ident, $($option:tt)*) => {{
            #[distributed_lock($($option)*, wait = wait)]
            async fn annotated(
                $names: &[&str],
                wait: Duration,
                body: impl Future<Output = ()>,
            ) -> Result<(), LockError> {
                body.await;
                Ok(())
            }
            locks.provide(annotated(&attempt.names, attempt.wait, body)).await
        }};
    }
    match attempt.kind {
        _ if attempt.names.len() > 1 => call_annotated!(names, keys = names),
        Kind::Exclusive => call_annotated!(names, key = names[0]),
        Kind::Fair => call_annotated!(names, key = names[0], kind = "fair"),
        Kind::Read => call_annotated!(names, key = names[0], kind = "read"),
        Kind::Write => call_annotated!(names, key = names[0], kind = "write"),
        Kind::Semaphore => {
            call_annotated!(names, key = names[0], kind = "semaphore", permits = PERMITS)
        }
    }
}

async fn by_layer<F>(
    locks: &LockClient,
    attempt: &Attempt,
    body: impl Fn() -> F + Clone + Send + Sync + 'static,
) -> Result<(), String>
where
    F: Future<Output = ()> + Send + 'static,
{
    let literal = |name: &&str| name.replace('{', "{{").replace('}', "}}");
    let mut layer = LockLayer::all(locks.clone(), attempt.names.iter().map(literal))
        .kind(attempt.kind.into())
        .wait(attempt.wait)
        .on_rejection(|rejection| match rejection.kind() {
            RejectionKind::Busy | RejectionKind::Unavailable | RejectionKind::Lost => {
                StatusCode::OK
            }
            _ => rejection.status(),
        });
    if let Some(lease) = attempt.lease {
        layer = layer.lease(lease);
    }
    let router = Router::new().route("/", post(body)).route_layer(layer);
    let request = Request::post("/").body(Body::empty()).expect("a request");
    let Ok(response) = router.oneshot(request).await;
    match response.status() {
        StatusCode::OK => Ok(()),
        status => Err(format!("the layer answered {status}")),
    }
}
