//! What either language can do with a lock, so that a test is written once for both directions.

use std::time::Duration;

use lock_core::{LockClient, LockGuard, LockKind, LockRequest};
use lock_tests::{eventually, millis, secs};

use crate::world::World;

/// One holder: a Java thread, or a Rust client with its guards. Taking a lock again re-enters it.
pub trait Party: Sized {
    async fn with_watchdog(world: &World, timeout: Duration) -> Self;

    /// With the default lease, so that nothing expires within a test's patience.
    async fn join(world: &World) -> Self {
        Self::with_watchdog(world, secs(30)).await
    }

    async fn lock(&mut self, name: &str, kind: LockKind);
    async fn lease(&mut self, name: &str, kind: LockKind, lease: Duration);
    async fn try_lock(&mut self, name: &str, kind: LockKind) -> bool;
    /// Whether the lock was still held.
    async fn unlock(&mut self, name: &str, kind: LockKind) -> bool;
    /// Turns a write hold into a read hold.
    async fn downgrade(&mut self, name: &str);
    async fn force_unlock(&mut self, name: &str, kind: LockKind) -> bool;
    async fn is_locked(&mut self, name: &str, kind: LockKind) -> bool;
    /// Of all holders together.
    async fn hold_count(&mut self, name: &str) -> u32;
    /// Resolves when this language's waiter for `name` has made its tries and sleeps.
    async fn waiter_sleeps(world: &World, name: &str);
}

pub struct Rust {
    pub client: LockClient,
    guards: Vec<(String, LockGuard)>,
}

impl Rust {
    /// Another holder on the same client.
    pub fn sibling(&self) -> Self {
        Self {
            client: self.client.clone(),
            guards: Vec::new(),
        }
    }

    fn request(&self, name: &str, kind: LockKind) -> LockRequest {
        match self.guards.iter().rfind(|(held, _)| held == name) {
            Some((_, guard)) => guard.reenter(),
            None => self.client.lock(name).kind(kind),
        }
    }

    fn keep(&mut self, name: &str, guard: LockGuard) {
        self.guards.push((name.to_owned(), guard));
    }

    fn take_guard(&mut self, name: &str) -> LockGuard {
        let index = self.guards.iter().rposition(|(held, _)| held == name);
        self.guards.remove(index.expect("a guard for the name")).1
    }
}

impl Party for Rust {
    async fn with_watchdog(world: &World, timeout: Duration) -> Self {
        let client = LockClient::builder(&world.url)
            .watchdog_timeout(timeout)
            .connect()
            .await;
        Self {
            client: client.unwrap(),
            guards: Vec::new(),
        }
    }

    async fn lock(&mut self, name: &str, kind: LockKind) {
        self.keep(name, self.request(name, kind).await.unwrap());
    }

    async fn lease(&mut self, name: &str, kind: LockKind, lease: Duration) {
        self.keep(name, self.request(name, kind).lease(lease).await.unwrap());
    }

    async fn try_lock(&mut self, name: &str, kind: LockKind) -> bool {
        let attempt = self.request(name, kind).wait(Duration::ZERO).await;
        let taken = attempt.map(|guard| self.keep(name, guard));
        taken
            .inspect_err(|error| assert!(error.is_busy(), "{error}"))
            .is_ok()
    }

    async fn unlock(&mut self, name: &str, _: LockKind) -> bool {
        let released = self.take_guard(name).unlock().await;
        released
            .inspect_err(|error| assert!(error.is_lost(), "{error}"))
            .is_ok()
    }

    async fn downgrade(&mut self, name: &str) {
        let reader = self.take_guard(name).downgrade().await;
        self.keep(name, reader.unwrap());
    }

    async fn force_unlock(&mut self, name: &str, _: LockKind) -> bool {
        self.client.force_unlock(name).await.unwrap()
    }

    async fn is_locked(&mut self, name: &str, _: LockKind) -> bool {
        self.client.is_locked(name).await.unwrap()
    }

    async fn hold_count(&mut self, name: &str) -> u32 {
        self.client.hold_count(name).await.unwrap()
    }

    async fn waiter_sleeps(world: &World, name: &str) {
        eventually("the Rust waiter subscribes", async || {
            world.has_subscriber(name)
        })
        .await;
        // Its try after subscribing leaves no trace to wait for.
        tokio::time::sleep(millis(50)).await;
    }
}
