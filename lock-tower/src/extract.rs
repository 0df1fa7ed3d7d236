//! The extractor that gives a handler its lock.

use std::{convert::Infallible, ops::Deref};

use axum::{
    extract::{FromRequestParts, OptionalFromRequestParts},
    http::request::Parts,
};
use lock_core::Hold;

use crate::LockRejection;

/// Extracts the lock that the innermost [`LockLayer`](crate::LockLayer) took for this request.
///
/// With no lock held, the request gets a logged 500. Where the layer may skip the lock, extract
/// an `Option<Locked>`.
///
/// ```
/// use lock_tower::{LockRejection, Locked};
///
/// async fn pay(lock: Locked) -> Result<String, LockRejection> {
///     lock.ensure_held()?;
///     Ok(format!("paid with fencing token {}", lock.fencing_token()))
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Locked(pub Hold);

impl Deref for Locked {
    type Target = Hold;

    fn deref(&self) -> &Hold {
        &self.0
    }
}

impl<S: Sync> FromRequestParts<S> for Locked {
    type Rejection = LockRejection;

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Self, LockRejection> {
        lock_core::current().map(Self).ok_or_else(|| {
            LockRejection::misconfigured(
                "a handler extracts `Locked`, but no lock is held: add a `LockLayer` to its route, \
                 or extract `Option<Locked>` if the layer may skip the lock",
            )
        })
    }
}

impl<S: Sync> OptionalFromRequestParts<S> for Locked {
    type Rejection = Infallible;

    async fn from_request_parts(_: &mut Parts, _: &S) -> Result<Option<Self>, Infallible> {
        Ok(lock_core::current().map(Self))
    }
}
