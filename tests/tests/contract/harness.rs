//! Runs each test on each store, with one thread per kind of lock.

use std::pin::pin;
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use futures_util::future::poll_immediate;
use lock_core::{ClientBuilder, ErrorKind, LockClient, LockError, LockGuard, LockRequest};
use lock_tests::{
    Cluster, Job, Kind, Process, RedisServer, SHORT_LEASE, Sentinel, Task, Waiter, assert_fails,
    eventually, promptly, until_idle,
};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

/// Declares `async fn(&Case)`s as tests of the given kinds on every store.
macro_rules! everywhere {
    ($kinds:expr => $($test:ident),+ $(,)?) => {
        $(on!($test, $kinds, memory: Memory, single: Single, sentinel: Sentinel, cluster: Cluster);)+
    };
}

/// The same for tests that need a server, or a second process.
macro_rules! on_servers {
    ($kinds:expr => $($test:ident),+ $(,)?) => {
        $(on!($test, $kinds, single: Single, sentinel: Sentinel, cluster: Cluster);)+
    };
}

macro_rules! on {
    ($test:ident, $kinds:expr, $($name:ident: $store:ident),+) => {
        mod $test {
            use lock_tests::Kind;
            $(#[test]
            fn $name() {
                crate::harness::run(crate::harness::Store::$store, $kinds, super::$test);
            })+
        }
    };
}

#[derive(Clone, Copy, PartialEq)]
pub enum Store {
    Memory,
    Single,
    Sentinel,
    Cluster,
}

// Servers start on first use, serve every test, and are killed when this process ends.
static SINGLE: LazyLock<RedisServer> = LazyLock::new(RedisServer::start);
static SENTINEL: LazyLock<Sentinel> = LazyLock::new(Sentinel::start);
static CLUSTER: LazyLock<Cluster> = LazyLock::new(Cluster::start);

impl Store {
    fn url(self) -> String {
        match self {
            Self::Memory => "memory://".to_owned(),
            Self::Single => SINGLE.url(),
            Self::Sentinel => SENTINEL.url(),
            Self::Cluster => CLUSTER.url(),
        }
    }
}

pub fn run(store: Store, kinds: &[Kind], test: impl AsyncFn(&Case) + Sync) {
    let url = store.url();
    std::thread::scope(|threads| {
        for &kind in kinds {
            let name = format!("contract:{}", uuid::Uuid::new_v4());
            let case = Case {
                store,
                url: url.clone(),
                kind,
                name,
                clients: Mutex::default(),
            };
            let test = &test;
            let thread = std::thread::Builder::new().name(format!("{kind:?}"));
            thread
                .spawn_scoped(threads, move || case.run(test))
                .unwrap();
        }
    });
}

/// One test's store and kind of lock, and a lock name of its own.
pub struct Case {
    pub store: Store,
    pub url: String,
    pub kind: Kind,
    pub name: String,
    clients: Mutex<Vec<LockClient>>,
}

impl Case {
    /// Every test also shows that its clients keep nothing once it is over.
    fn run(&self, test: impl AsyncFn(&Case)) {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name(format!("{:?} worker", self.kind))
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let finished = tokio::time::timeout(Duration::from_secs(90), test(self)).await;
            finished.expect("the test hangs");
            let clients = std::mem::take(&mut *self.clients.lock().unwrap());
            for locks in &clients {
                until_idle(locks).await;
            }
        });
    }

    /// Clients that meet only in the store.
    pub async fn clients<const N: usize>(&self) -> [LockClient; N] {
        self.clients_with(|builder| builder).await
    }

    /// Clients that are apart in memory too.
    pub async fn instances<const N: usize>(&self) -> [LockClient; N] {
        let apart = |locks: LockClient| locks.memory_store().map_or(locks, |it| it.new_client());
        let instances = self.clients().await.map(apart);
        self.clients.lock().unwrap().extend_from_slice(&instances);
        instances
    }

    /// Another process, at work on this case's lock.
    pub fn worker(&self, watchdog_timeout: Duration, task: Task) -> Process {
        self.worker_of(self.kind, watchdog_timeout, task)
    }

    pub fn worker_of(&self, kind: Kind, watchdog_timeout: Duration, task: Task) -> Process {
        let job = Job {
            url: self.url.clone(),
            watchdog_timeout,
            name: self.name.clone(),
            kind,
            task,
        };
        job.spawn(env!("CARGO_BIN_EXE_lock-worker"))
    }

    /// Clients whose watchdog timeout is [`SHORT_LEASE`].
    pub async fn short_lease_clients<const N: usize>(&self) -> [LockClient; N] {
        self.clients_with(|builder| builder.watchdog_timeout(SHORT_LEASE))
            .await
    }

    pub async fn clients_with<const N: usize>(
        &self,
        configure: impl Fn(ClientBuilder) -> ClientBuilder,
    ) -> [LockClient; N] {
        let mut clients: Vec<LockClient> = Vec::new();
        while clients.len() < N {
            clients.push(match clients.first() {
                Some(first) if self.store == Store::Memory => {
                    first.memory_store().unwrap().new_client()
                }
                _ => configure(LockClient::builder(&self.url))
                    .connect()
                    .await
                    .unwrap(),
            });
        }
        self.clients.lock().unwrap().extend_from_slice(&clients);
        clients.try_into().unwrap()
    }

    /// A request for this case's lock.
    #[track_caller]
    pub fn lock(&self, locks: &LockClient) -> LockRequest {
        self.kind.request(locks, &self.name)
    }

    /// A request that conflicts with [`lock`](Self::lock).
    pub fn rival(&self, locks: &LockClient) -> LockRequest {
        self.kind.rival().request(locks, &self.name)
    }

    pub async fn assert_taken(&self, locks: &LockClient) {
        assert_busy(self.rival(locks)).await;
    }

    pub async fn assert_freed(&self, locks: &LockClient) {
        promptly("a rival gets the lock", self.rival(locks).run(async {}))
            .await
            .unwrap();
    }

    pub async fn hold_count(&self, locks: &LockClient) -> u32 {
        locks.hold_count(&self.name).await.unwrap()
    }

    pub async fn remaining_lease(&self, locks: &LockClient) -> Duration {
        locks
            .remaining_lease(&self.name)
            .await
            .unwrap()
            .expect("the lock is held")
    }

    /// Spawns `request`, made on `locks`, and returns once it has its place in the queue.
    pub async fn queue(&self, locks: &LockClient, request: LockRequest) -> Waiter {
        self.queue_work(locks, request.into_future()).await
    }

    /// The same for any work that starts by waiting for a lock.
    pub async fn queue_work<T: Send + 'static>(
        &self,
        locks: &LockClient,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        let before = locks.stats().waiters;
        let (polled, first_poll) = oneshot::channel();
        let waiter = tokio::spawn(async {
            let mut work = pin!(work);
            let early = poll_immediate(&mut work).await;
            let _ = polled.send(());
            match early {
                Some(output) => output,
                None => work.await,
            }
        });
        first_poll.await.unwrap();
        eventually("the waiter is queued", async || {
            assert!(!waiter.is_finished(), "the request did not wait");
            let stats = locks.stats();
            // Behind another client's hold, a subscription shows that the store has seen it.
            stats.waiters > before && stats.holds + stats.subscriptions > 0
        })
        .await;
        waiter
    }

    /// Waits until the store's queue has `count` places. In memory, a waiter's first poll takes one.
    pub async fn until_places(&self, count: usize) {
        let server: &RedisServer = match self.store {
            Store::Memory => return,
            Store::Single => &SINGLE,
            Store::Sentinel => SENTINEL.primary(),
            Store::Cluster => CLUSTER.owner(&self.name),
        };
        eventually("the waiters have their places", async || {
            let helpers: Vec<String> = server.query(&["KEYS", &format!("{}:*", self.name)]);
            let queues = helpers.iter().filter(|key| key.ends_with(":queue"));
            let members =
                queues.flat_map(|key| server.query::<Vec<String>>(&["ZRANGE", key, "0", "-1"]));
            members.filter(|member| member.starts_with('@')).count() == count
        })
        .await;
    }
}

pub async fn assert_busy(request: LockRequest) -> LockError {
    assert_fails(at_once(request).await, ErrorKind::Busy)
}

pub async fn at_once(request: LockRequest) -> Result<LockGuard, LockError> {
    request.wait(Duration::ZERO).await
}
