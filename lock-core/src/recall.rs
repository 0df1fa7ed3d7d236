//! Work that one caller does and the rest only hear of. `once`, `every` and lock-tower's
//! idempotency layer are faces of this.
//!
//! The acquire looks for the key's record and the release writes it, so the first caller needs two
//! round trips, and the others one.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::Ungranted;
use crate::settings::{MIN_LEASE, check_range};
use crate::store::{Condition, Expiry, Parting, Stored};
use crate::{LockError, LockGuard, LockRequest};

/// What a caller finds.
pub enum Recalled {
    /// There is no record, and this caller has the lock.
    Nothing(Author),
    /// Someone has been here.
    Record(Record),
}

/// What an earlier holder left.
pub struct Record(pub(crate) Arc<Stored>);

impl Record {
    /// What it stored, or else its mark.
    #[must_use]
    pub fn value(&self) -> &[u8] {
        &self.0.value
    }
}

impl AsRef<[u8]> for Record {
    fn as_ref(&self) -> &[u8] {
        self.value()
    }
}

/// The right to do the work. Dropped before that has begun, it takes its mark back.
pub struct Author {
    guard: LockGuard,
    keep: Duration,
    marked: bool,
}

/// What finished work leaves for later callers.
pub enum Legacy {
    /// This record.
    Value(Vec<u8>),
    /// Its mark, if it made one.
    Mark,
    /// Nothing, as if it had never begun.
    Nothing,
}

impl LockRequest {
    /// Gives the key's record, or else the lock. With the grant, `mark` becomes the record, so the
    /// work runs at most once in `keep`.
    #[doc(hidden)]
    pub async fn recall_or_mark(
        self,
        mark: Vec<u8>,
        keep: Duration,
    ) -> Result<Recalled, LockError> {
        let mark = Some((mark, Expiry::After(keep)));
        self.recall(Condition::NoRecord { stale: None, mark }, keep)
            .await
    }

    pub(crate) async fn recall(
        self,
        condition: Condition,
        keep: Duration,
    ) -> Result<Recalled, LockError> {
        let key = self.first_key()?;
        check_range("keep", keep, MIN_LEASE).map_err(|cause| key.invalid(cause))?;
        let marked = condition.marks();
        match self.scoped().only_if(condition).attempt().await {
            Ok(guard) => Ok(Recalled::Nothing(Author {
                guard,
                keep,
                marked,
            })),
            Err(Ungranted::Recorded(record)) => Ok(Recalled::Record(Record(record))),
            Err(Ungranted::Failed(error)) => Err(*error),
        }
    }
}

impl Author {
    /// The lock's key.
    #[must_use]
    pub fn key(&self) -> &str {
        self.guard.key()
    }

    /// As [`LockGuard::run`], but the release leaves what `legacy` makes of the output. Work that
    /// is cancelled, panics or loses its lock leaves its mark.
    pub async fn run<F: Future>(
        self,
        work: F,
        legacy: impl FnOnce(&mut F::Output) -> Legacy,
    ) -> Result<F::Output, LockError> {
        let mut guard = self.guard;
        let begin = async {
            guard.part_with(None);
            work.await
        };
        let mut output = guard.drive(pin!(Some(begin))).await?;
        guard.part_with(match legacy(&mut output) {
            Legacy::Value(value) if guard.ensure_held().is_ok() => Some(Parting::Record {
                value,
                keep: self.keep,
                marked: self.marked,
            }),
            Legacy::Nothing if self.marked => Some(Parting::Unmark),
            _ => None,
        });
        guard.conclude(output).await
    }
}
