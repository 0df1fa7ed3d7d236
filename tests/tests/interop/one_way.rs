//! Tests in which the two languages play different parts, or the same part at once.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::join_all;
use lock_core::LockKind::{self, Exclusive, Fair, Read, Write};
use lock_tests::{eventually, millis, secs, soon};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::both_ways::{CONFLICTS, SHORT_WATCHDOG};
use crate::java::Java;
use crate::party::{Party, Rust};
use crate::world::{World, unique_name, unique_number};

const WORKERS: u32 = 3;
const TURNS: u32 = 20;

/// Has `WORKERS` holders each do `work` `TURNS` times, under `kind` if there is one.
/// Java's share a client, and so do Rust's, so that local hand-overs take part.
async fn take_turns<P: Party>(
    parties: Vec<P>,
    name: &str,
    kind: Option<LockKind>,
    work: impl AsyncFn(),
) {
    let worker = async |mut party: P| {
        for _ in 0..TURNS {
            let Some(kind) = kind else {
                work().await;
                continue;
            };
            party.lock(name, kind).await;
            work().await;
            assert!(party.unlock(name, kind).await);
        }
    };
    // Redisson's waiters keep no order, so one turn may take as long as all the others together.
    let all = timeout(secs(90), join_all(parties.into_iter().map(worker)));
    all.await.expect("every turn comes");
}

async fn teams(world: &World) -> (Vec<Java>, Vec<Rust>) {
    let rust = Rust::join(world).await;
    let java = join_all((0..WORKERS).map(|_| Java::join(world))).await;
    (java, (0..WORKERS).map(|_| rust.sibling()).collect())
}

/// Not atomic, on purpose.
async fn count_up(counter: &AtomicU32) {
    let count = counter.load(SeqCst);
    sleep(millis(1)).await;
    counter.store(count + 1, SeqCst);
}

async fn lost_updates(
    world: &World,
    java_kind: Option<LockKind>,
    rust_kind: Option<LockKind>,
) -> u32 {
    let ((java, rust), name, counter) = (teams(world).await, unique_name(), AtomicU32::new(0));
    let work = async || count_up(&counter).await;
    tokio::join!(
        take_turns(java, &name, java_kind, &work),
        take_turns(rust, &name, rust_kind, &work)
    );
    2 * WORKERS * TURNS - counter.into_inner()
}

pub async fn no_update_is_lost(world: &World) {
    for (java, rust) in [(Exclusive, Exclusive), (Write, Write), (Exclusive, Fair)] {
        assert_eq!(
            lost_updates(world, Some(java), Some(rust)).await,
            0,
            "{java:?} and {rust:?}"
        );
    }
}

pub async fn updates_are_lost_unless_both_sides_lock(world: &World) {
    assert!(lost_updates(world, Some(Exclusive), None).await > 0);
    assert!(lost_updates(world, None, Some(Exclusive)).await > 0);
}

pub async fn readers_see_no_write(world: &World) {
    let (name, counter) = (unique_name(), AtomicU32::new(0));
    let write = async || count_up(&counter).await;
    let read = async || {
        let before = counter.load(SeqCst);
        sleep(millis(2)).await;
        assert_eq!(counter.load(SeqCst), before);
    };
    let (java_writers, rust_writers) = teams(world).await;
    let (java_readers, rust_readers) = teams(world).await;
    tokio::join!(
        take_turns(java_writers, &name, Some(Write), &write),
        take_turns(rust_writers, &name, Some(Write), &write),
        take_turns(java_readers, &name, Some(Read), &read),
        take_turns(rust_readers, &name, Some(Read), &read),
    );
    assert_eq!(counter.into_inner(), 2 * WORKERS * TURNS);
}

pub async fn a_hot_rust_process_lets_java_in(world: &World) {
    let (mut java, rust) = (Java::join(world).await, Rust::join(world).await.client);
    for (hot, wanted) in CONFLICTS {
        let name = unique_name();
        // Holds of different lengths, so that readers always overlap.
        let hammer = |task: u64| {
            let (rust, name) = (rust.clone(), name.clone());
            async move {
                loop {
                    let work = sleep(millis(40 + 3 * task));
                    rust.lock(&name).kind(hot).run(work).await.unwrap();
                }
            }
        };
        let mut hammering: JoinSet<()> = (0..16).map(hammer).collect();
        for _ in 0..5 {
            // Time for all the tasks to get going again.
            sleep(millis(100)).await;
            eventually("Rust holds the lock", async || {
                rust.is_locked(&name).await.unwrap()
            })
            .await;
            soon(
                &format!("{wanted:?} gets in past {hot:?}"),
                java.lock(&name, wanted),
            )
            .await;
            assert!(java.unlock(&name, wanted).await);
        }
        assert!(hammering.try_join_next().is_none(), "a Rust task failed");
    }
}

pub async fn a_rust_holder_learns_of_a_force_unlock(world: &World) {
    let mut java = Java::join(world).await;
    let rust = Rust::with_watchdog(world, SHORT_WATCHDOG).await.client;
    for kind in [Exclusive, Read, Write] {
        let name = unique_name();
        let guard = rust.lock(&name).kind(kind).await.unwrap();
        assert!(java.force_unlock(&name, kind).await);
        assert!(soon("the holder learns", guard.lost()).await.is_lost());
        assert!(
            !rust.is_locked(&name).await.unwrap(),
            "a renewal brought {kind:?} back"
        );
    }
}

pub async fn a_set_nx_lock_excludes_and_is_excluded(world: &World) {
    let (mut java, mut rust) = (Java::join(world).await, Rust::join(world).await);
    for kind in [Exclusive, Fair, Read, Write] {
        let name = unique_name();
        let set_nx = format!("set-nx {name}");
        assert!(java.value::<bool>(&set_nx).await);
        assert!(!rust.try_lock(&name, kind).await);
        // Its release publishes nothing, so the waiter has to notice by itself.
        let release = async {
            Rust::waiter_sleeps(world, &name).await;
            assert!(java.value::<bool>(&format!("delete {name}")).await);
        };
        tokio::join!(release, soon("the waiter notices", rust.lock(&name, kind)));
        assert!(!java.value::<bool>(&set_nx).await);
        assert!(rust.unlock(&name, kind).await);
        assert!(java.value::<bool>(&set_nx).await);
    }
}

/// The trap that docs/redisson.md warns of. The other three pairings are safe.
pub async fn java_read_write_locks_overlook_a_plain_lock(world: &World) {
    let (mut java, mut rust) = (Java::join(world).await, Rust::join(world).await);
    for kind in [Read, Write] {
        let [plain_in_rust, plain_in_java, split_in_rust, split_in_java] =
            [(); 4].map(|()| unique_name());
        rust.lock(&plain_in_rust, Exclusive).await;
        assert!(java.try_lock(&plain_in_rust, kind).await);

        java.lock(&plain_in_java, Exclusive).await;
        assert!(!rust.try_lock(&plain_in_java, kind).await);
        rust.lock(&split_in_rust, kind).await;
        assert!(!java.try_lock(&split_in_rust, Exclusive).await);
        java.lock(&split_in_java, kind).await;
        assert!(!rust.try_lock(&split_in_java, Exclusive).await);
    }
}

pub async fn a_semaphore_keeps_java_out(world: &World) {
    let (mut java, mut rust, name) = (
        Java::join(world).await,
        Rust::join(world).await,
        unique_name(),
    );
    rust.lock(&name, LockKind::Semaphore(2)).await;
    for kind in [Exclusive, Read, Write] {
        assert!(!java.try_lock(&name, kind).await, "{kind:?}");
    }
}

pub async fn lock4j_shares_its_key(world: &World) {
    let (mut java, rust) = (Java::join(world).await, Rust::join(world).await.client);
    java.run("start-spring now").await;
    let (lock4j, id) = (rust.with_prefix("lock4j:"), unique_number());
    let (name, pay) = (format!("order#{id}"), format!("pay {id}"));

    assert_eq!(java.ask(&pay).await, "inside");
    assert!(lock4j.try_lock(&name).await.unwrap().is_none());
    java.run("return").await;

    let guard = lock4j
        .try_lock(&name)
        .await
        .unwrap()
        .expect("the method has returned");
    let refusal = java.ask(&pay).await;
    assert!(refusal.contains("LockFailureException"), "{refusal}");
    guard.unlock().await.unwrap();
    assert_eq!(java.ask(&pay).await, "inside");
    java.run("return").await;

    assert_eq!(java.ask(&format!("other-forms {id}")).await, "inside");
    for name in [
        format!("order#acme.{id}"),
        "order#".into(),
        format!("interop.Ordersship#{id}"),
    ] {
        assert!(lock4j.is_locked(&name).await.unwrap(), "{name}");
    }
    java.run("return").await;
}
