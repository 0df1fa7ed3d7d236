//! Checks that many deployments share.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use lock_core::{ClientBuilder, ErrorKind, LockClient, LockGuard, LockKind};
use lock_tests::{PATIENCE, RedisServer, Waiter, eventually, millis, secs, soon};

use tokio::time::sleep;

/// Short enough to outlast several times in a test.
pub const SHORT_LEASE: Duration = secs(3);

pub const KINDS: [LockKind; 5] = [
    LockKind::Exclusive,
    LockKind::Fair,
    LockKind::Read,
    LockKind::Write,
    LockKind::Semaphore(1),
];

pub async fn connect(url: &str) -> LockClient {
    LockClient::connect(url).await.expect("connect")
}

pub fn short_lease(url: &str) -> ClientBuilder {
    LockClient::builder(url).watchdog_timeout(SHORT_LEASE)
}

/// Takes `name`, riding out an outage.
pub async fn take(locks: &LockClient, name: &str) -> LockGuard {
    locks.lock(name).wait(PATIENCE).await.expect(name)
}

pub async fn take_and_release(locks: &LockClient, name: &str) {
    take(locks, name).await.unlock().await.unwrap();
}

pub async fn take_many(locks: &LockClient, count: usize) -> Vec<LockGuard> {
    let requests = (0..count).map(|n| locks.lock(format!("many:{n}")).into_future());
    try_join_all(requests).await.expect("free locks")
}

pub async fn assert_busy(locks: &LockClient, name: &str) {
    eventually("the lock is seen to be busy", async || {
        match locks.try_lock(name).await {
            Ok(None) => true,
            Ok(Some(_)) => panic!("{name} was granted twice"),
            Err(error) if error.is_unavailable() => false,
            Err(error) => panic!("{error}"),
        }
    })
    .await;
}

/// Asserts that the guards outlive their lease.
pub async fn assert_renewed(guards: &[LockGuard]) {
    sleep(SHORT_LEASE * 3 / 2).await;
    for guard in guards {
        guard.ensure_held().expect("the lock was renewed");
    }
}

/// Starts a caller, and returns once it waits for the holder of `name`.
pub async fn waiter(locks: &LockClient, name: &str, kind: LockKind) -> Waiter {
    let before = locks.stats().waiters;
    let waiter = tokio::spawn(locks.lock(name).kind(kind).wait(secs(25)).into_future());
    eventually("the caller waits", async || locks.stats().waiters > before).await;
    // Lets it finish its attempts, so that only a wake-up or a re-check lets it in.
    sleep(millis(50)).await;
    assert!(!waiter.is_finished(), "{name} did not make {kind:?} wait");
    waiter
}

pub async fn granted(waiter: Waiter) -> LockGuard {
    soon("the waiter gets the lock", waiter)
        .await
        .unwrap()
        .unwrap()
}

/// Asserts that `waiting` still waits, and gets a greater token once `guard` is unlocked.
pub async fn assert_passes_to(guard: LockGuard, waiting: Waiter) {
    assert!(!waiting.is_finished());
    let token = guard.fencing_token();
    guard.unlock().await.unwrap();
    assert!(granted(waiting).await.fencing_token() > token);
}

/// Takes `name` with `a`, re-enters it, and passes it to `b`, which has waited for it.
pub async fn pass_on(a: &LockClient, b: &LockClient, name: &str, kind: LockKind) {
    let first = a.lock(name).kind(kind).wait(PATIENCE).await.expect(name);
    let token = first.fencing_token();
    let again = first.reenter().await.unwrap();
    assert_eq!(b.hold_count(name).await.unwrap(), 2, "{name} as {kind:?}");
    again.unlock().await.unwrap();

    let rival = if kind == LockKind::Read {
        LockKind::Write
    } else {
        kind
    };
    let waiting = waiter(b, name, rival).await;
    first.unlock().await.unwrap();
    let second = granted(waiting).await;
    assert!(second.fencing_token() > token);
    second.unlock().await.unwrap();
    assert!(!a.is_locked(name).await.unwrap());
}

/// Two clients from `builder` take turns on every kind of lock.
pub async fn assert_works(builder: impl Fn() -> ClientBuilder) {
    let a = builder().connect().await.expect("connect");
    let b = builder().connect().await.expect("connect");
    a.check().await.unwrap();
    for (n, kind) in KINDS.into_iter().enumerate() {
        pass_on(&a, &b, &format!("name:{n}"), kind).await;
    }
    let all = a.lock_all(["x", "y", "z"]).await.unwrap();
    assert_busy(&b, "y").await;
    all.unlock().await.unwrap();
}

/// Waiters re-check about once a second, so ten wake-ups without messages would take far longer.
pub async fn assert_woken_by_message(holder: &LockClient, other: &LockClient, name: &str) {
    let mut asleep = Duration::ZERO;
    for _ in 0..10 {
        let guard = take(holder, name).await;
        let waiting = waiter(other, name, LockKind::Exclusive).await;
        let start = Instant::now();
        guard.unlock().await.unwrap();
        let guard = granted(waiting).await;
        asleep += start.elapsed();
        guard.unlock().await.unwrap();
    }
    assert!(asleep < secs(3), "ten waiters slept for {asleep:?}");
}

/// Asserts that connecting is refused as a mistake of set-up, and returns the message.
pub async fn config_error(builder: ClientBuilder) -> String {
    let error = soon("connecting fails", builder.connect())
        .await
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Config, "{error}");
    error.to_string()
}

#[track_caller]
pub fn assert_mentions(message: impl ToString, word: &str) {
    let message = message.to_string();
    let found = message.to_lowercase().contains(&word.to_lowercase());
    assert!(found, "{message:?} does not mention {word:?}");
}

/// `url` with a `user:password` part.
pub fn with_login(url: &str, login: &str) -> String {
    url.replacen("://", &format!("://{login}@"), 1)
}

/// Runs a command whose arguments have no spaces.
#[track_caller]
pub fn run_line(server: &RedisServer, line: &str) {
    server.run(&line.split_whitespace().collect::<Vec<_>>());
}

/// Whether the server is Redis 7 or later, or Valkey.
pub fn has_shard_channels(server: &RedisServer) -> bool {
    server.try_query::<()>(&["PUBSUB", "SHARDCHANNELS"]).is_ok()
}
