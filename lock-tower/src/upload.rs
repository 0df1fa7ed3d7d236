//! Request bodies: keeps a slow upload from holding a lock.

use std::{
    error::Error,
    future::ready,
    iter, mem,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use http_body::{Frame, SizeHint};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::time::{Sleep, sleep};

use crate::{LockRejection, RejectionKind};

#[derive(Clone, Copy, Debug)]
pub(crate) struct UploadLimits {
    /// The most bytes that the layer keeps in memory.
    pub size: usize,
    pub time: Duration,
}

impl Default for UploadLimits {
    fn default() -> Self {
        // The size is that of axum's own extractors.
        Self {
            size: 2 * 1024 * 1024,
            time: Duration::from_secs(30),
        }
    }
}

impl UploadLimits {
    /// Reads all of `body`, and leaves an equal one in its place.
    pub async fn buffer(self, body: &mut Body) -> Result<Bytes, LockRejection> {
        if body.size_hint().lower() > self.size as u64 {
            return Err(too_large());
        }
        let collected = Limited::new(Deadline::new(mem::take(body), self.time), self.size)
            .collect()
            .await
            .map_err(|error| unreadable(&*error))?;
        let trailers = collected.trailers().cloned();
        let bytes = collected.to_bytes();
        *body = Body::from(bytes.clone());
        if trailers.is_some() {
            *body = Body::new(mem::take(body).with_trailers(ready(trailers.map(Ok))));
        }
        Ok(bytes)
    }

    /// Makes `body` safe to read under a lock.
    ///
    /// One that is known to be small is read now, so it never holds the key; HTTP/1 also notices
    /// a disconnect only once the body is read. Any other may be endless, so it gets a deadline.
    pub async fn bound(self, body: &mut Body) -> Result<(), LockRejection> {
        match body.size_hint().upper() {
            _ if body.is_end_stream() => {}
            Some(size) if size <= self.size as u64 => drop(self.buffer(body).await?),
            _ => *body = Body::new(Deadline::new(mem::take(body), self.time)),
        }
        Ok(())
    }
}

fn too_large() -> LockRejection {
    LockRejection::new(
        RejectionKind::BodyTooLarge,
        "The request body is over this route's size limit.",
    )
}

fn unreadable(error: &(dyn Error + 'static)) -> LockRejection {
    iter::successors(Some(error), |&error| error.source())
        .find_map(|cause| match cause.downcast_ref::<LockRejection>() {
            Some(timeout) => Some(timeout.clone()),
            None => cause.is::<LengthLimitError>().then(too_large),
        })
        .unwrap_or_else(|| {
            LockRejection::new(
                RejectionKind::BadRequest,
                "The request body could not be read.",
            )
        })
}

/// A body that fails unless it ends in time. The limit is on the whole, since a limit on each
/// frame would let a trickle last for ever.
struct Deadline {
    body: Body,
    limit: Duration,
    /// Starts when the reader first has to wait, so time in the lock's queue does not count.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Deadline {
    fn new(body: Body, limit: Duration) -> Self {
        Self {
            body,
            limit,
            timer: None,
        }
    }
}

impl HttpBody for Deadline {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { body, limit, timer } = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(cx) {
            // Unwrapped, so that axum's extractors still recognise an outer layer's size limit.
            return Poll::Ready(frame).map_err(axum::Error::into_inner);
        }
        ready!(
            timer
                .get_or_insert_with(|| Box::pin(sleep(*limit)))
                .as_mut()
                .poll(cx)
        );
        let detail = format!("The request body did not arrive within {limit:?}.");
        Poll::Ready(Some(Err(LockRejection::new(
            RejectionKind::UploadTimeout,
            detail,
        )
        .into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
