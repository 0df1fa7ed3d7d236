//! A request for one lock or several.

use std::fmt;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use smallvec::SmallVec;
use tracing::level_filters::LevelFilter;
use tracing::{Instrument, Span, debug_span};

use crate::engine::{Caller, Partial, Pinned, Pins, Terms, Ungranted, Wait, end_pins};
use crate::guard::highest_token;
use crate::key::Key;
use crate::settings::{MIN_LEASE, check_range};
use crate::store::Condition;
use crate::task_guards::Task;
use crate::time::Time;
use crate::wait_limit::{DEFAULT_WAIT, Holdings, WaitLimit};
use crate::{Hold, Label, LockClient, LockError, LockGuard, LockKind, LossReason, Scope, detach};

/// The most names in one [`LockClient::lock_all`].
pub const MAX_NAMES: usize = 1024;

/// A lease that ran out this often while later keys were awaited is too short for the set.
const MAX_PASSES: u32 = 8;

const HANDLER_WAIT: Duration = Duration::from_secs(10);
const HANDLER_WAITERS: usize = 1024;

pub(crate) type Keys = SmallVec<[Key; 1]>;

/// What happens to running work when its lock is lost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnLost {
    /// The work is dropped at its next `.await`, and the caller gets [`LockError::Lost`].
    #[default]
    Cancel,
    /// The work runs on, the caller gets its result, and the loss is logged.
    Finish,
}

impl OnLost {
    /// What the caller of finished work gets.
    pub(crate) fn verdict<T>(self, held: Result<(), LockError>, output: T) -> Result<T, LockError> {
        match (self, held) {
            (Self::Cancel, Err(loss)) => Err(loss.after_finished_work()),
            _ => Ok(output),
        }
    }
}

/// A request for a lock. Await it for a [`LockGuard`], or [`run`](Self::run) work under it.
///
/// # Errors
///
/// - [`LockError::Busy`] if someone else still holds the lock when the [`wait`](Self::wait) ends.
/// - [`LockError::Unavailable`] if the store is down when the wait ends. A wait with no limit ends
///   after 5 s of that.
/// - [`LockError::Lost`] for a re-entry of a lock that was lost, and for a lease so short that
///   it runs out before the grant is complete.
/// - Other variants at once, for a bad name or lease, a key that holds other data, a server that
///   forbids locking, or a client that is shutting down.
///
/// # Cancellation
///
/// Dropping the future gives up its place in the queue. A grant that was on its way is released.
#[must_use = "a request does nothing until it is awaited or run"]
pub struct LockRequest {
    client: LockClient,
    keys: Result<Keys, Box<LockError>>,
    terms: Terms,
    wait: WaitLimit,
    disconnect_grace: Duration,
    on_lost: OnLost,
    /// The guard to re-enter, in place of the caller's scope.
    under: Option<Box<Hold>>,
}

impl LockRequest {
    pub(crate) fn new(
        client: LockClient,
        keys: Result<Keys, LockError>,
        site: &'static Location<'static>,
    ) -> Self {
        let terms = Terms {
            kind: LockKind::Exclusive,
            lease: None,
            min_hold: Duration::ZERO,
            max_waiters: usize::MAX,
            max_hold: client.engine().settings.max_hold,
            running: false,
            label: Label::default(),
            caller: Caller::at(site),
            earlier: None,
            under: None,
            condition: None,
            indefinite: false,
        };
        Self {
            client,
            keys: keys.map_err(Box::new),
            terms,
            wait: WaitLimit::WhileHolding,
            disconnect_grace: Duration::MAX,
            on_lost: OnLost::Cancel,
            under: None,
        }
    }

    pub(crate) fn under(mut self, hold: Hold) -> Self {
        self.under = Some(Box::new(hold));
        self
    }

    pub(crate) fn only_if(mut self, condition: Condition) -> Self {
        self.terms.condition = Some(Arc::new(condition));
        self
    }

    /// Neither `max_hold` nor the warning of a long hold applies.
    pub(crate) fn indefinitely(mut self) -> Self {
        (self.terms.indefinite, self.terms.max_hold) = (true, None);
        self
    }

    /// The same request again.
    pub(crate) fn copy(&self) -> Self {
        Self {
            client: self.client.clone(),
            keys: self.keys.clone(),
            terms: self.terms.clone(),
            under: self.under.clone(),
            ..*self
        }
    }

    /// Waits at most this long for other holders. A zero wait tries once, and [`Duration::MAX`] is
    /// no limit. The last attempt may add one response timeout.
    ///
    /// By default a first lock has no limit. A caller that holds another lock might be in a
    /// deadlock, so it waits 60 s. A request with a [`min_hold`](Self::min_hold) tries once.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = WaitLimit::Chosen(wait);
        self
    }

    /// The limit until a [`wait`](Self::wait) is set.
    pub(crate) fn default_wait(mut self, wait: Duration) -> Self {
        self.wait = WaitLimit::Default(wait);
        self
    }

    /// Holds the lock for at most this long, with no watchdog: from [`MIN_LEASE`] to
    /// [`MAX_LEASE`](crate::MAX_LEASE). A re-entry keeps its holder's lease.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.terms.lease = Some(lease);
        self
    }

    /// Asks for this kind of hold, on every name of the request.
    pub fn kind(mut self, kind: LockKind) -> Self {
        self.terms.kind = kind;
        self
    }

    /// Makes a plain lock first come, first served across processes. Read and write locks and
    /// semaphores keep their kind; their processes already take turns.
    pub fn fair(mut self) -> Self {
        if self.terms.kind == LockKind::Exclusive {
            self.terms.kind = LockKind::Fair;
        }
        self
    }

    /// Keeps the key taken for at least this long from the grant, for local callers too. The
    /// release does not wait for that.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.terms.min_hold = min_hold;
        self
    }

    /// Ends the hold as lost once it is this old, in place of the client's
    /// [`max_hold`](crate::ClientBuilder::max_hold). A re-entry keeps its holder's limit.
    pub fn max_hold(mut self, age: Duration) -> Self {
        self.terms.max_hold = Some(age);
        self
    }

    /// Limits how long started work runs on without its caller, in
    /// [`run_detached`](Self::run_detached) or in a [carried](LockClient::carry) request. With zero,
    /// it is dropped at once.
    pub fn disconnect_grace(mut self, grace: Duration) -> Self {
        self.disconnect_grace = grace;
        self
    }

    /// Chooses what happens to running work when the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.on_lost = on_lost;
        self
    }

    /// Fails at once with [`LockError::TooManyWaiters`] if this many of the client's callers
    /// already wait for the key. By default there is no limit.
    pub fn max_waiters(mut self, limit: usize) -> Self {
        self.terms.max_waiters = limit;
        self
    }

    /// Names this use of the lock in metrics and spans.
    pub fn label(mut self, label: impl Into<Label>) -> Self {
        self.terms.label = label.into();
        self
    }

    /// Takes the lock, runs `work` in its scope, and releases it. See [`LockGuard::run`].
    ///
    /// # Errors
    ///
    /// Those of [`LockRequest`], and then `work` has not started. [`LockError::Lost`] if the lock
    /// was lost while it ran.
    ///
    /// # Cancellation
    ///
    /// `work` is dropped first, and then the lock is released in the background.
    pub async fn run<F: Future>(self, work: F) -> Result<F::Output, LockError> {
        let work = pin!(Some(work));
        let mut guard = self.scoped().acquire().await?;
        guard.run_pinned(work).await
    }

    /// Like [`run`](Self::run), but gives `None` if someone else holds the lock. It tries once,
    /// unless a [`wait`](Self::wait) is set. This is Java's `if (lock.tryLock()) { .. }`.
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run), but for [`LockError::Busy`].
    ///
    /// # Cancellation
    ///
    /// As for [`run`](Self::run).
    pub async fn try_run<F: Future>(mut self, work: F) -> Result<Option<F::Output>, LockError> {
        if !matches!(self.wait, WaitLimit::Chosen(_)) {
            self = self.wait(Duration::ZERO);
        }
        unless_busy(self.run(work).await)
    }

    /// Like [`run`](Self::run), but work that has started runs to its end.
    ///
    /// # Errors
    ///
    /// Those of [`run`](Self::run).
    ///
    /// # Cancellation
    ///
    /// While it waits, it just leaves the queue. After that, `work` goes on under the lock in a
    /// spawned task, as [`detach`] describes.
    pub async fn run_detached<F>(self, work: F) -> Result<F::Output, LockError>
    where
        F: Future + Send + 'static,
        F::Output: Send,
    {
        let grace = self.disconnect_grace;
        let guard = self.scoped().acquire().await?;
        detach(guard.run(work), Some(grace)).await
    }

    /// For lock-tower: a handler's defaults, and the place where the application built the layer.
    #[doc(hidden)]
    pub fn for_layer_at(mut self, site: &'static Location<'static>) -> Self {
        self.terms.caller.site = site;
        self.for_handler()
    }

    /// What an annotated handler and a layer ask for, unless they say otherwise.
    pub(crate) fn for_handler(self) -> Self {
        self.default_wait(HANDLER_WAIT).max_waiters(HANDLER_WAITERS)
    }

    /// For lock-tower too: the guard will be `run`, so a task that waits behind it is not stuck.
    #[doc(hidden)]
    pub fn scoped(mut self) -> Self {
        self.terms.caller.scoped = true;
        self
    }

    pub(crate) fn site(&self) -> &'static Location<'static> {
        self.terms.caller.site
    }

    #[cfg(feature = "serde")]
    pub(crate) fn grace(&self) -> Duration {
        self.disconnect_grace
    }

    pub(crate) fn client(&self) -> &LockClient {
        &self.client
    }

    pub(crate) fn first_key(&self) -> Result<&Key, LockError> {
        Ok(&self.keys()?[0])
    }

    fn keys(&self) -> Result<&Keys, LockError> {
        self.keys.as_ref().map_err(|error| LockError::clone(error))
    }

    // Not an `async fn`, which would store the request twice.
    #[expect(clippy::manual_async_fn)]
    pub(crate) fn acquire(mut self) -> impl Future<Output = Result<LockGuard, LockError>> {
        async move { self.attempt().await.map_err(Ungranted::into_error) }
    }

    pub(crate) async fn attempt(&mut self) -> Result<LockGuard, Ungranted> {
        let task = *self.terms.caller.task.insert(Task::current());
        let holdings = Holdings::of(task);
        self.terms.running = holdings.any() || Scope::has_started();
        let limit = self.wait.given(self.terms.min_hold);
        let wait = Wait::starting_now(limit.fixed());
        let (key, label) = (self.first_key()?, &self.terms.label);
        self.validate().map_err(|cause| key.invalid(cause))?;

        let span = is_debugging().then(|| debug_span!("lock.wait", %key, lock = label.as_str()));
        let span = span.unwrap_or_else(Span::none);
        let pins = match (&self.keys()?[..], limit) {
            (keys, WaitLimit::WhileHolding) if holdings.any() => {
                let nested = self.take_while_holding(keys, wait, holdings);
                Box::pin(nested).instrument(span).await
            }
            (keys, _) => self.take_keys(keys, wait).instrument(span).await,
        };
        label.acquire_ended(pins.as_ref().err(), || Time::now() - wait.since);
        let pins = pins.map_err(|why| match (why, limit) {
            (why @ Ungranted::Recorded(_), _) | (why, WaitLimit::Chosen(_)) => why,
            (Ungranted::Failed(error), _) => {
                let waited = limit.fixed().unwrap_or(DEFAULT_WAIT);
                holdings
                    .diagnose(*error, waited, &self.client, self.site())
                    .into()
            }
        })?;

        let lifecycle = &self.client.engine().lifecycle;
        Scope::note_grant(self.disconnect_grace, lifecycle);
        // A loop that passes each guard to a new task must not start work all through the grace.
        let listed = !self.terms.caller.scoped && !lifecycle.is_shutting_down();
        let entry = listed.then(|| task.list(pins[0].level()));
        let token = highest_token(pins.iter().map(Pinned::level));
        let span =
            is_debugging().then(|| debug_span!("lock.hold", %key, lock = label.as_str(), token));
        Ok(LockGuard::new(
            self.client.clone(),
            pins,
            self.on_lost,
            span,
            entry,
        ))
    }

    async fn take_keys(&self, keys: &[Key], wait: Wait) -> Result<Pins, Ungranted> {
        match keys {
            [key] => Ok(Pins::from_buf([self.take(key, &self.terms, wait).await?])),
            _ => Ok(Box::pin(self.take_all(keys, wait)).await?),
        }
    }

    async fn take_while_holding(
        &self,
        keys: &[Key],
        wait: Wait,
        holdings: Holdings,
    ) -> Result<Pins, Ungranted> {
        tokio::select! {
            biased;
            pins = self.take_keys(keys, wait) => pins,
            () = holdings.kept_too_long() => Err(LockError::busy(&keys[0], None).into()),
        }
    }

    fn validate(&self) -> Result<(), String> {
        if self.terms.kind == LockKind::Semaphore(0) {
            return Err("a semaphore needs at least one permit".into());
        }
        check_range("lease", self.terms.lease.unwrap_or(MIN_LEASE), MIN_LEASE)?;
        check_range(
            "max_hold",
            self.terms.max_hold.unwrap_or(MIN_LEASE),
            MIN_LEASE,
        )?;
        check_range("min_hold", self.terms.min_hold, Duration::ZERO)
    }

    fn take<'a>(
        &'a self,
        key: &'a Key,
        terms: &'a Terms,
        wait: Wait,
    ) -> impl Future<Output = Result<Pinned, Ungranted>> {
        let engine = self.client.engine();
        let held = match &self.under {
            Some(hold) => hold.pin(engine, key),
            None => Scope::pin(engine, key),
        };
        engine.acquire(key, terms, wait, held)
    }

    /// Every caller takes its keys in the same order, so no two can wait for each other.
    async fn take_all(&self, keys: &[Key], wait: Wait) -> Result<Pins, LockError> {
        let mut ordered: Vec<&Key> = keys.iter().collect();
        ordered.sort_unstable_by_key(|key| &***key);
        ordered.dedup();
        let mut passes = 0;
        loop {
            passes += 1;
            let mut taken = self.take_each(&ordered, wait).await?;
            let Err(setback) = confirm(&ordered, taken.pins(), self.terms.lease).await else {
                let first = ordered.iter().position(|key| **key == keys[0]).unwrap_or(0);
                let mut pins = taken.take();
                pins.swap(0, first);
                return Ok(pins);
            };
            self.give_back(&taken).await;
            if passes == MAX_PASSES || wait.is_over(Time::now()) {
                return Err(setback);
            }
        }
    }

    async fn give_back(&self, taken: &Partial) {
        let _ = end_pins(&mut taken.take_unused(), self.client.engine().clock.now()).await;
    }

    async fn take_each(&self, keys: &[&Key], wait: Wait) -> Result<Partial, LockError> {
        let taken = Arc::new(Partial::default());
        let mut terms = self.terms.clone();
        for key in keys {
            match self.take(key, &terms, wait).await {
                Ok(pin) => taken.push(pin),
                Err(error) => {
                    self.give_back(&taken).await;
                    return Err(error.into_error());
                }
            }
            terms
                .earlier
                .get_or_insert_with(|| Arc::downgrade(&taken) as _);
        }
        Ok(Partial::new(taken.take()))
    }
}

/// Starts fixed leases afresh, and makes the set's highest token good for each key. Fails if a key
/// lapsed or was given back while a later one was awaited.
async fn confirm(keys: &[&Key], pins: &[Pinned], lease: Option<Duration>) -> Result<(), LockError> {
    if pins.len() < keys.len() {
        return Err(keys[0].lost(LossReason::Expired));
    }
    let token = highest_token(pins.iter().map(Pinned::level));
    let confirmations: Vec<_> = pins
        .iter()
        .map(|pin| confirm_one(pin, lease, token))
        .collect();
    join_all(confirmations)
        .await
        .into_iter()
        .collect::<Result<(), _>>()?;
    // One may have run out while another was confirmed.
    pins.iter()
        .try_for_each(|pin| pin.level().check().map(drop))
}

async fn confirm_one(pin: &Pinned, lease: Option<Duration>, token: i64) -> Result<(), LockError> {
    pin.restart_lease(lease).await?;
    pin.raise_token(token).await
}

/// With tracing's `log` feature, which axum turns on, even a disabled span costs at each poll.
fn is_debugging() -> bool {
    LevelFilter::current() >= LevelFilter::DEBUG
}

pub(crate) fn unless_busy<T>(outcome: Result<T, LockError>) -> Result<Option<T>, LockError> {
    match outcome {
        Err(LockError::Busy { .. }) => Ok(None),
        other => other.map(Some),
    }
}

impl IntoFuture for LockRequest {
    type Output = Result<LockGuard, LockError>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.acquire())
    }
}

impl fmt::Debug for LockRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockRequest")
            .field("keys", &self.keys)
            .field("kind", &self.terms.kind)
            .field("wait", &self.wait)
            .field("lease", &self.terms.lease)
            .finish_non_exhaustive()
    }
}
