//! Work that goes on when its caller goes away.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::runtime::Handle;
use tracing::{Instrument, Span};

use crate::background::any_runtime;
use crate::holds::Pinned;
use crate::{Scope, admit_event};

/// Runs `work` in place, but does not let a cancellation cut it in half.
///
/// [`LockRequest::run_detached`](crate::LockRequest::run_detached) and the lock layer are built on
/// this.
///
/// # Cancellation
///
/// If the future is dropped after its first poll, `work` moves to a spawned task, which keeps the
/// enclosing scope's locks. There it runs to its end, or is dropped once `grace` has passed. It
/// keeps its tracing span but no other task-local value.
pub fn detach<F>(work: F, grace: Option<Duration>) -> impl Future<Output = F::Output> + Send
where
    F: Future + Send + 'static,
{
    Detach {
        work: Some(Box::pin(work)),
        grace,
        home: None,
    }
}

struct Detach<F: Future + Send + 'static> {
    work: Option<Pin<Box<F>>>,
    grace: Option<Duration>,
    /// Set once the work has started and is unfinished.
    home: Option<Home>,
}

/// Where the work ran before it was dropped.
struct Home {
    pins: Vec<Pinned>,
    scope: Scope,
    span: Span,
    runtime: Handle,
}

impl<F: Future + Send + 'static> Future for Detach<F> {
    type Output = F::Output;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // Out of `self` while it runs, so that work that panics is not spawned.
        let mut work = self
            .work
            .take()
            .expect("a finished future is not polled again");
        let poll = work.as_mut().poll(cx);
        if poll.is_ready() {
            self.home = None;
            return poll;
        }
        self.work = Some(work);
        self.home.get_or_insert_with(|| {
            let scope = Scope::current();
            Home {
                pins: scope.pin_all(),
                scope,
                span: Span::current(),
                runtime: any_runtime(),
            }
        });
        poll
    }
}

impl<F: Future + Send + 'static> Drop for Detach<F> {
    fn drop(&mut self) {
        let (Some(work), Some(home)) = (self.work.take(), self.home.take()) else {
            return;
        };
        let grace = self.grace;
        let Home {
            pins,
            scope,
            span,
            runtime,
        } = home;
        // A tuple drops in order, so the work stops before the locks go, however the task ends.
        let mut parts = (work, pins);
        let task = async move {
            let parts = &mut parts;
            match grace {
                None => drop(parts.0.as_mut().await),
                Some(grace) => {
                    if tokio::time::timeout(grace, parts.0.as_mut()).await.is_err()
                        && let Some(suppressed) = admit_event()
                    {
                        tracing::warn!(
                            ?grace,
                            suppressed,
                            "work under a lock outlived its caller and its grace period, and was cancelled"
                        );
                    }
                }
            }
        };
        runtime.spawn(scope.enter(task).instrument(span));
    }
}
