//! Tests in which `A` holds first and `B` is the other language.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use lock_core::LockKind::{self, Exclusive, Fair, Read, Write};
use lock_tests::{eventually, millis, secs, soon};
use tokio::time::sleep;

use crate::party::Party;
use crate::world::{World, unique_name, unique_number};

/// A holder's kind, and a kind that has to wait for it.
pub const CONFLICTS: [(LockKind, LockKind); 4] = [
    (Exclusive, Exclusive),
    (Write, Write),
    (Write, Read),
    (Read, Write),
];

pub const SHORT_WATCHDOG: Duration = secs(3);

async fn join<A: Party, B: Party>(world: &World) -> (A, B) {
    (A::join(world).await, B::join(world).await)
}

pub async fn only_readers_share_a_lock<A: Party, B: Party>(world: &World) {
    let (mut holder, mut other) = join::<A, B>(world).await;
    for (held, wanted) in
        CONFLICTS
            .into_iter()
            .chain([(Fair, Exclusive), (Exclusive, Fair), (Fair, Fair)])
    {
        let name = unique_name();
        holder.lock(&name, held).await;
        assert!(
            !other.try_lock(&name, wanted).await,
            "{wanted:?} under {held:?}"
        );
        assert!(holder.unlock(&name, held).await);
        assert!(
            other.try_lock(&name, wanted).await,
            "{wanted:?} after {held:?}"
        );
        assert!(other.unlock(&name, wanted).await);
    }
    let name = unique_name();
    holder.lock(&name, Read).await;
    assert!(other.try_lock(&name, Read).await);
    assert_eq!(other.hold_count(&name).await, 2);
}

/// With no message, Java sleeps out the 30 s lease, and Rust sleeps until its re-check, at least
/// half a second after its last try. So the quickest of a few wake-ups tells the two apart.
pub async fn a_release_wakes_the_waiter<A: Party, B: Party>(world: &World) {
    let (mut holder, mut waiter) = join::<A, B>(world).await;
    let tagged_name = || format!("user:{{{}}}:lock", unique_number());
    for (held, wanted) in CONFLICTS {
        for new_name in [unique_name, tagged_name] {
            let mut delays = Vec::new();
            for _ in 0..3 {
                let name = new_name();
                holder.lock(&name, held).await;
                let release = async {
                    B::waiter_sleeps(world, &name).await;
                    let released = Instant::now();
                    assert!(holder.unlock(&name, held).await);
                    released
                };
                let (released, ()) = tokio::join!(
                    release,
                    soon("the waiter wakes", waiter.lock(&name, wanted))
                );
                delays.push(released.elapsed());
                assert!(waiter.unlock(&name, wanted).await);
            }
            assert!(
                delays.iter().any(|&delay| delay < millis(250)),
                "{wanted:?} after {held:?}: {delays:?}"
            );
        }
    }
}

pub async fn the_watchdog_keeps_a_lock<A: Party, B: Party>(world: &World) {
    let outlast_the_timeout = async |(held, wanted)| {
        let mut other = B::join(world).await;
        let (mut holder, name) = (A::with_watchdog(world, SHORT_WATCHDOG).await, unique_name());
        holder.lock(&name, held).await;
        sleep(2 * SHORT_WATCHDOG).await;
        if held == Read {
            // A reader that leaves takes with it any whose own lease was not renewed.
            other.lock(&name, Read).await;
            assert!(other.unlock(&name, Read).await);
        }
        assert!(
            !other.try_lock(&name, wanted).await,
            "{held:?} was not renewed"
        );
        assert!(holder.unlock(&name, held).await);
        assert!(other.try_lock(&name, wanted).await);
    };
    join_all(CONFLICTS.map(outlast_the_timeout)).await;
}

pub async fn a_lease_that_ends_lets_the_waiter_in<A: Party, B: Party>(world: &World) {
    let outwait_the_lease = async |(held, wanted)| {
        let (mut holder, mut waiter) = join::<A, B>(world).await;
        let (name, start) = (unique_name(), Instant::now());
        holder.lease(&name, held, secs(1)).await;
        soon("the lease ends", waiter.lock(&name, wanted)).await;
        // Redis counts whole milliseconds.
        assert!(start.elapsed() > millis(998), "{wanted:?} under {held:?}");
        assert!(!holder.unlock(&name, held).await);
        assert!(
            waiter.unlock(&name, wanted).await,
            "the late unlock freed another's lock"
        );
    };
    join_all(CONFLICTS.map(outwait_the_lease)).await;
}

pub async fn re_entries_are_counted<A: Party, B: Party>(world: &World) {
    let (mut holder, mut other) = join::<A, B>(world).await;
    for (held, wanted) in CONFLICTS {
        let name = unique_name();
        // On a cluster Redisson reads from replicas, which may be a moment behind.
        let sees = async |other: &mut B, count: u32| {
            let agrees = async || {
                other.hold_count(&name).await == count
                    && other.is_locked(&name, held).await == (count > 0)
            };
            eventually(&format!("{held:?} counts {count}"), agrees).await;
        };
        for count in 1..=3 {
            holder.lock(&name, held).await;
            sees(&mut other, count).await;
        }
        for count in (0..3).rev() {
            assert!(!other.try_lock(&name, wanted).await);
            assert!(holder.unlock(&name, held).await);
            sees(&mut other, count).await;
        }
        assert!(other.try_lock(&name, wanted).await);
    }
}

pub async fn a_reader_that_leaves_keeps_the_other_in<A: Party, B: Party>(world: &World) {
    let ((mut stays, mut leaves), mut writer) = (join::<A, B>(world).await, B::join(world).await);
    let name = unique_name();
    stays.lock(&name, Read).await;
    stays.lock(&name, Read).await;
    for _ in 0..2 {
        leaves.lock(&name, Read).await;
        assert!(leaves.unlock(&name, Read).await);
        assert!(!writer.try_lock(&name, Write).await);
        assert!(stays.unlock(&name, Read).await);
    }
    assert!(writer.try_lock(&name, Write).await);
}

pub async fn a_reader_that_expired_keeps_no_writer_out<A: Party, B: Party>(world: &World) {
    let ((mut dead, mut alive), name) = (join::<A, B>(world).await, unique_name());
    alive.lock(&name, Read).await;
    dead.lease(&name, Read, millis(500)).await;
    sleep(millis(600)).await;
    assert!(alive.unlock(&name, Read).await);
    assert!(alive.try_lock(&name, Write).await);
}

pub async fn a_downgrade_admits_readers_but_no_writer<A: Party, B: Party>(world: &World) {
    let ((mut holder, mut other), name) = (join::<A, B>(world).await, unique_name());
    holder.lock(&name, Write).await;
    holder.downgrade(&name).await;
    assert!(other.try_lock(&name, Read).await);
    assert!(other.unlock(&name, Read).await);
    assert!(!other.try_lock(&name, Write).await);
    assert!(holder.unlock(&name, Read).await);
    assert!(other.try_lock(&name, Write).await);
}

pub async fn force_unlock_evicts_the_holder_and_wakes_its_waiter<A: Party, B: Party>(
    world: &World,
) {
    let ((mut holder, mut operator), mut waiter) =
        (join::<A, B>(world).await, A::join(world).await);
    for (held, wanted) in CONFLICTS {
        let name = unique_name();
        assert!(!operator.force_unlock(&name, held).await);
        holder.lock(&name, held).await;
        let evict = async {
            A::waiter_sleeps(world, &name).await;
            assert!(operator.force_unlock(&name, held).await);
        };
        tokio::join!(evict, soon("the waiter wakes", waiter.lock(&name, wanted)));
        assert!(!holder.unlock(&name, held).await, "{held:?} survived");
        assert!(waiter.unlock(&name, wanted).await);
    }
}
