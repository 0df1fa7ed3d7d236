//! Stores to run on, and a body that a test can stop half way.

use std::sync::Arc;

use lock_core::{LockClient, LockError};
use lock_tests::{RedisServer, eventually, soon};
use tokio::sync::watch;

pub type Locked<T = ()> = Result<T, LockError>;

/// Runs each `async fn(&Store)` as two tests: on Redis and in memory.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        on_both_stores!(@on redis: $($test)*);
        on_both_stores!(@on memory: $($test)*);
    };
    (@on $store:ident: $($test:ident)*) => {
        mod $store {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            async fn $test() {
                let store = crate::support::Store::$store();
                let test = Box::pin(super::$test(&store));
                tokio::time::timeout(lock_tests::secs(60), test).await.expect("the test hangs");
            }
        )*}
    };
}

pub struct Store {
    pub locks: LockClient,
    /// On Redis, a client that shares nothing with `locks` but the server.
    pub rival: LockClient,
    _server: Option<RedisServer>,
}

impl Store {
    pub fn redis() -> Self {
        let server = RedisServer::start();
        Self {
            locks: LockClient::connect_lazy(server.url()).unwrap(),
            rival: LockClient::connect_lazy(server.url()).unwrap(),
            _server: Some(server),
        }
    }

    pub fn memory() -> Self {
        let locks = LockClient::in_memory();
        Self {
            rival: locks.clone(),
            locks,
            _server: None,
        }
    }

    /// Runs `call` on a task of its own, with `locks` as its client.
    pub fn spawn<F>(&self, call: F) -> tokio::task::JoinHandle<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        tokio::spawn(self.locks.provide(call))
    }

    pub async fn keeps_rival_out(&self, key: &str) -> bool {
        self.rival.try_lock(key).await.unwrap().is_none()
    }

    pub async fn is_free(&self, key: &str) -> bool {
        !self.rival.is_locked(key).await.unwrap()
    }

    pub async fn becomes_free(&self, key: &str) {
        eventually("the lock is released", async || self.is_free(key).await).await;
    }
}

/// The key that the calling code runs under, checked against the store.
pub async fn held_key() -> Locked<String> {
    let key = lock_core::current().expect("a hold").key().to_owned();
    assert!(LockClient::ambient()?.is_locked(&key).await?);
    Ok(key)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub entered: usize,
    pub left: usize,
    open: bool,
}

/// Holds bodies back until the test opens it, and counts them.
#[derive(Clone, Default)]
pub struct Gate(Arc<watch::Sender<Traffic>>);

impl Gate {
    pub fn opened() -> Self {
        let gate = Self::default();
        gate.open();
        gate
    }

    pub async fn pass(&self) -> Locked {
        self.0.send_modify(|traffic| traffic.entered += 1);
        self.until(|traffic| traffic.open).await;
        self.0.send_modify(|traffic| traffic.left += 1);
        Ok(())
    }

    pub fn open(&self) {
        self.0.send_modify(|traffic| traffic.open = true);
    }

    pub async fn entered_by(&self, bodies: usize) {
        soon("the body starts", self.until(|t| t.entered >= bodies)).await;
    }

    pub fn traffic(&self) -> Traffic {
        *self.0.borrow()
    }

    async fn until(&self, condition: impl FnMut(&Traffic) -> bool) {
        self.0.subscribe().wait_for(condition).await.unwrap();
    }
}
