//! The layer that supplies a client and locks nothing.

use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use lock_core::LockClient;
use tower::{Layer, Service};

use crate::take_ready;

/// Gives its client to every `#[distributed_lock]` function that a request reaches and that names
/// no `client`. It takes no lock.
///
/// ```
/// use axum::{Router, extract::Path, routing::post};
/// use lock_core::{LockClient, distributed_lock};
/// use lock_tower::{LockRejection, ProvideLayer};
///
/// #[distributed_lock(key = "lock:order:{id}", wait = "3s", detach)]
/// async fn pay(Path(id): Path<u64>) -> Result<String, LockRejection> {
///     Ok(format!("paid order {id}"))
/// }
///
/// fn app(locks: LockClient) -> Router {
///     Router::new().route("/orders/{id}/pay", post(pay)).layer(ProvideLayer::new(locks))
/// }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ProvideLayer {
    locks: LockClient,
}

impl ProvideLayer {
    /// Provides `locks` to the services that this layer wraps.
    pub fn new(locks: LockClient) -> Self {
        Self { locks }
    }
}

impl<S> Layer<S> for ProvideLayer {
    type Service = Provide<S>;

    fn layer(&self, inner: S) -> Provide<S> {
        Provide {
            inner,
            locks: self.locks.clone(),
        }
    }
}

/// The service that [`ProvideLayer`] makes. Dropping its future drops the inner service's.
#[derive(Clone, Debug)]
pub struct Provide<S> {
    inner: S,
    locks: LockClient,
}

impl<S, R> Service<R> for Provide<S>
where
    S: Service<R, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
{
    type Response = S::Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: R) -> Self::Future {
        let mut inner = take_ready(&mut self.inner);
        Box::pin(self.locks.provide(async move { inner.call(request).await }))
    }
}
