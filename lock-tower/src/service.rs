//! The way of one HTTP request through the layer: key, lock, handler, release.

use std::{
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    BoxError,
    body::{Body, Bytes, HttpBody},
    http::{Method, Request, request::Parts},
    response::{IntoResponse, Response},
};
use futures_util::future::BoxFuture;
use lock_core::{LockError, LockGuard};
use tower::Service;

use crate::{key::Refusal, layer::Config, streaming, take_ready};

/// The service that [`LockLayer`](crate::LockLayer) makes.
///
/// It accepts any request body and passes it on as a [`Body`]. A refusal is a response, so the
/// only errors are the inner service's. For what dropping its future does, see
/// [`OnDisconnect`](crate::OnDisconnect).
#[derive(Clone, Debug)]
pub struct LockService<S> {
    inner: S,
    config: Arc<Config>,
}

impl<S> LockService<S> {
    pub(crate) fn new(inner: S, config: Arc<Config>) -> Self {
        Self { inner, config }
    }
}

impl<S, B> Service<Request<B>> for LockService<S>
where
    S: Service<Request<Body>, Response: IntoResponse, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut inner = take_ready(&mut self.inner);
        let config = Arc::clone(&self.config);
        let (mut parts, mut body) = request.map(Body::new).into_parts();
        Box::pin(async move {
            let guard = match acquire(&config, &mut parts, &mut body).await {
                Ok(guard) => guard,
                Err(Refusal::Rejection(rejection)) => return Ok((config.on_rejection)(rejection)),
                Err(Refusal::Response(response)) => return Ok(*response),
            };
            let streaming_limit = config
                .streaming_limit
                .filter(|_| parts.method != Method::HEAD);
            // Even `call` waits for the lock, since a service may start its work there.
            // It is boxed because each future around it would otherwise have room for a copy.
            let handler = Box::pin(async move {
                inner
                    .call(Request::from_parts(parts, body))
                    .await
                    .map(IntoResponse::into_response)
            });
            let Some(guard) = guard else {
                return config.locks.provide(handler).await;
            };
            let outcome = config
                .on_disconnect
                .apply(respond(guard, handler, streaming_limit))
                .await;
            outcome.unwrap_or_else(|lost| Ok((config.on_rejection)(lost.into())))
        })
    }
}

/// Takes the request's lock, if it has one.
async fn acquire(
    config: &Config,
    parts: &mut Parts,
    body: &mut Body,
) -> Result<Option<LockGuard>, Refusal> {
    if !config.applies_to(parts) {
        return Ok(None);
    }
    let reads_body = config.keys.reads_body();
    let bytes = if reads_body {
        config.upload.buffer(body).await?
    } else {
        Bytes::new()
    };
    let names = config.keys.names(parts, bytes, config.optional).await?;
    if names.is_empty() {
        return Ok(None);
    }
    if !reads_body {
        config.upload.bound(body).await?;
    }
    let guard = config.lock(&names, &parts.method).await;
    guard
        .map(Some)
        .map_err(|error| Refusal::Rejection(error.into()))
}

/// Runs the handler under `guard`, and releases it before the response or at the end of its body.
async fn respond<E>(
    guard: LockGuard,
    handler: impl Future<Output = Result<Response, E>>,
    streaming_limit: Option<Duration>,
) -> Result<Result<Response, E>, LockError> {
    let Some(limit) = streaming_limit else {
        return guard.run(handler).await;
    };
    match guard.protect(handler).await? {
        Ok(response) if !response.body().is_end_stream() => {
            Ok(Ok(streaming::hold_until_end(guard, response, limit)))
        }
        done => guard.run(async { done }).await,
    }
}
