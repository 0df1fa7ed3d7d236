//! Path parameters, as axum's router left them.

use std::{fmt::Display, sync::Once};

use axum::{
    extract::{FromRequestParts, MatchedPath, RawPathParams},
    http::request::Parts,
};
use futures_util::FutureExt;

use crate::{LockRejection, RejectionKind};

/// The route's decoded parameters, or `None` outside a router.
pub(super) fn parameters(request: &mut Parts) -> Result<Option<RawPathParams>, LockRejection> {
    // This extractor only reads an extension, so it never waits.
    match RawPathParams::from_request_parts(request, &()).now_or_never() {
        Some(Err(rejection)) if rejection.status().is_client_error() => Err(
            LockRejection::bad_request(format!("The path is not valid: {rejection}.")),
        ),
        extracted => Ok(extracted.and_then(Result::ok)),
    }
}

pub(super) fn parameter<'a>(
    request: &Parts,
    parameters: Option<&'a RawPathParams>,
    name: &str,
) -> Result<&'a str, LockRejection> {
    let mut found = parameters
        .into_iter()
        .flatten()
        .filter(|(key, _)| *key == name);
    match (found.next(), found.next()) {
        (Some((_, value)), None) => Ok(value),
        (Some(_), Some(_)) => Err(LockRejection::misconfigured(format_args!(
            "the lock key reads `path.{name}`, which nested routes define twice: rename one of them"
        ))),
        (None, _) => Err(lacks_parameter(
            request,
            parameters.is_some(),
            format_args!("the lock key's `path.{name}` is not defined"),
        )),
    }
}

/// The answer when the key needs a parameter that is not there. `routed` says whether the request
/// has been through a router.
pub(super) fn lacks_parameter(request: &Parts, routed: bool, cause: impl Display) -> LockRejection {
    match request.extensions.get::<MatchedPath>() {
        Some(route) => LockRejection::misconfigured(format_args!(
            "{cause} on the route `{}`: match the key to the route's parameters, or put the \
             `LockLayer` only on routes that have them",
            route.as_str()
        )),
        // axum sends targets such as `OPTIONS *` to the fallback without routing them.
        None if !routed && request.uri.path().starts_with('/') => {
            LockRejection::misconfigured(format_args!(
                "{cause}, because the `LockLayer` runs before any axum router: add it with \
             `Router::route_layer`, or take the key from elsewhere in the request"
            ))
        }
        None => {
            // A fallback looks just like a nested service, which must not run without its lock.
            static ADVICE: Once = Once::new();
            ADVICE.call_once(|| {
                tracing::warn!(
                    "{cause} for a request that matched no route, so the `LockLayer` answers 404: \
                     add it with `route_layer` to let a fallback run, and under `nest_service` add \
                     it to the inner router"
                );
            });
            LockRejection::new(RejectionKind::NoRoute, "No route matches this request.")
        }
    }
}
