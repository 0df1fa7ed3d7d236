//! From a request to the names that it locks.

mod function;
mod json;
mod placeholder;
mod route;
mod template;
mod templates;
#[cfg(test)]
mod tests;
mod value;

use std::sync::Arc;

use axum::{body::Bytes, http::request::Parts, response::Response};
use futures_util::future::BoxFuture;
use smallvec::SmallVec;

pub use function::{IntoKeys, KeyFn};
pub use template::TemplateError;
pub(crate) use templates::Templates;

use crate::LockRejection;

// The `pub` types below appear in hidden methods of public traits. Users can't name them, which
// seals those traits.

/// The names that a request locks. With none, it runs without a lock.
pub type Names = SmallVec<[String; 1]>;

/// Why a request stops before its handler.
pub enum Refusal {
    Rejection(LockRejection),
    /// The application's own answer, from an extractor or a key function.
    Response(Box<Response>),
}

impl From<LockRejection> for Refusal {
    fn from(rejection: LockRejection) -> Self {
        Self::Rejection(rejection)
    }
}

#[derive(Clone)]
pub enum KeySource {
    Templates(Templates),
    Function {
        names: Arc<NamesFn>,
        reads_body: bool,
    },
}

type NamesFn = dyn Fn(&mut Parts, Bytes) -> BoxFuture<'_, Result<Names, Refusal>> + Send + Sync;

impl KeySource {
    pub(crate) fn reads_body(&self) -> bool {
        match self {
            Self::Templates(templates) => templates.reads_body(),
            Self::Function { reads_body, .. } => *reads_body,
        }
    }

    pub(crate) async fn names(
        &self,
        parts: &mut Parts,
        body: Bytes,
        optional: bool,
    ) -> Result<Names, Refusal> {
        match self {
            Self::Templates(templates) => Ok(templates.render(parts, &body, optional)?),
            Self::Function { names, .. } => names(parts, body).await,
        }
    }
}
