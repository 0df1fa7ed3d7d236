//! Where work runs that no caller awaits.

use std::cell::Cell;
use std::io;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep};

thread_local!(static IS_OWN_THREAD: Cell<bool> = const { Cell::new(false) });

/// A runtime on a thread of its own, which ends when this is dropped.
pub(crate) struct Thread {
    pub handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl Thread {
    pub fn start() -> io::Result<Self> {
        let (started, handle) = std::sync::mpsc::channel();
        let (stop, stopped) = oneshot::channel();
        // Built on its own thread, because a runtime must not be dropped inside another.
        std::thread::Builder::new()
            .name("lock-watchdog".into())
            .spawn(move || {
                match Builder::new_current_thread()
                    .enable_all()
                    .thread_keep_alive(Duration::from_secs(1))
                    .build()
                {
                    Ok(runtime) => {
                        IS_OWN_THREAD.set(true);
                        let _ = started.send(Ok(runtime.handle().clone()));
                        let _ = runtime.block_on(stopped);
                    }
                    Err(error) => drop(started.send(Err(error))),
                }
            })?;
        Ok(Self {
            handle: handle.recv().map_err(io::Error::other)??,
            _stop: stop,
        })
    }
}

pub(crate) enum Background {
    /// The client's own thread, which a stalled application runtime can't hold up.
    Thread(Thread),
    /// The caller's runtime, so that the in-memory store follows a paused clock.
    Caller,
}

impl Background {
    pub fn handle(&self) -> Handle {
        match self {
            Self::Thread(thread) => thread.handle.clone(),
            Self::Caller => any_runtime(),
        }
    }

    /// Whether its work goes on when the application's runtimes have ended.
    pub fn outlives_callers(&self) -> bool {
        matches!(self, Self::Thread(_))
    }

    /// Runs `work` so that the requests it makes travel on the background's connections.
    pub fn enter(&self, work: impl FnOnce()) {
        let _entered = match self {
            // With no runtime they do so anyway, and a thread that is ending can't enter one.
            Self::Thread(thread) if Handle::try_current().is_ok() => Some(thread.handle.enter()),
            _ => None,
        };
        work();
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        match self {
            Self::Thread(thread) => drop(thread.handle.spawn(task)),
            // Memory answers at once, so most tasks end here, before the caller looks again.
            Self::Caller => {
                let mut task = Box::pin(task);
                if task
                    .as_mut()
                    .poll(&mut Context::from_waker(Waker::noop()))
                    .is_pending()
                {
                    any_runtime().spawn(task);
                }
            }
        }
    }
}

/// Runs `log`, but not on a thread that renews leases, which a slow subscriber must not hold up.
pub(crate) fn report(log: impl FnOnce() + Send + 'static) {
    match Handle::try_current().ok().filter(|_| IS_OWN_THREAD.get()) {
        Some(runtime) => drop(runtime.spawn_blocking(log)),
        None => log(),
    }
}

/// The caller's runtime, or a spare one for callers that have none.
pub(crate) fn any_runtime() -> Handle {
    static SPARE: LazyLock<Thread> =
        LazyLock::new(|| Thread::start().expect("a thread for lock timers should start"));
    Handle::try_current().unwrap_or_else(|_| SPARE.handle.clone())
}

/// A timer that works outside a runtime too.
pub(crate) fn sleep_until(deadline: impl Into<Instant>) -> Sleep {
    let deadline = deadline.into();
    if Handle::try_current().is_ok() {
        return tokio::time::sleep_until(deadline);
    }
    let runtime = any_runtime();
    let _entered = runtime.enter();
    tokio::time::sleep_until(deadline)
}
