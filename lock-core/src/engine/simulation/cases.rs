//! Set pieces that take seconds of waiting. Simulated time makes them quick and their bounds exact,
//! and each runs under many orders of its messages.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::{connect, on_simulated_time};
use crate::store::simulated::{Network, Process, Weather};
use crate::{ErrorKind, LockClient, LockKind};

const SEEDS: u64 = 20;
/// Each kind, with one that it keeps out.
const RIVALS: [(LockKind, LockKind); 6] = {
    use LockKind::{Exclusive, Fair, Read, Semaphore, Write};
    [
        (Exclusive, Exclusive),
        (Fair, Fair),
        (Read, Write),
        (Write, Read),
        (Write, Write),
        (Semaphore(1), Semaphore(1)),
    ]
};
/// Enough for a few round trips and turns.
const MOMENT: Duration = Duration::from_millis(100);

const fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

struct Case {
    held: LockKind,
    wanted: LockKind,
    ours: LockClient,
    our_process: Arc<Process>,
    theirs: LockClient,
}

fn check(test: impl AsyncFn(&Case)) {
    for ((held, wanted), seed) in RIVALS
        .into_iter()
        .flat_map(|it| [it].repeat(SEEDS as usize))
        .zip(0..)
    {
        println!("{wanted:?} behind {held:?}, seed {seed}");
        on_simulated_time(async {
            let network = Network::new(Weather::default(), seed);
            let [(ours, our_process), (theirs, _)] =
                [0, 1].map(|it| connect(&network, secs(30), seed + it));
            test(&Case {
                held,
                wanted,
                ours,
                our_process,
                theirs,
            })
            .await;
        });
    }
}

async fn within<F: IntoFuture>(limit: Duration, work: F) -> F::Output {
    timeout(limit + MOMENT, work).await.expect("it is late")
}

#[test]
fn an_unpolled_waiter_does_not_keep_the_lock() {
    check(async |case| {
        let want = |locks: &LockClient| locks.lock("a").kind(case.wanted);
        for holder in [&case.ours, &case.theirs] {
            let guard = holder.lock("a").kind(case.held).await.unwrap();
            let mut neglected = pin!(want(&case.ours).into_future());
            assert!(timeout(MOMENT, &mut neglected).await.is_err());
            let behind = tokio::spawn(want(&case.ours).into_future());
            sleep(MOMENT).await;
            guard.unlock().await.unwrap();

            let may_have_place = case.wanted != LockKind::Exclusive;
            let eviction = if may_have_place { secs(4) } else { 4 * MOMENT };
            drop(within(eviction, behind).await.unwrap().unwrap());
            let rival = case.theirs.lock("a").kind(case.held);
            let rival = within(MOMENT, rival).await.unwrap();
            assert!(
                timeout(secs(1), &mut neglected).await.is_err(),
                "two holders"
            );
            drop(rival);
            let guard = within(MOMENT, neglected).await.unwrap();
            guard.unlock().await.unwrap();
        }
    });
}

#[test]
fn an_unpolled_waiter_gives_back_the_names_it_has() {
    check(async |case| {
        let theirs = |name| case.theirs.lock(name).kind(case.held);
        let last = theirs("b").await.unwrap();
        let mut neglected = case
            .ours
            .lock_all(["a", "b"])
            .kind(case.wanted)
            .into_future();
        assert!(timeout(MOMENT, &mut neglected).await.is_err());
        assert_eq!(case.ours.held()[0].key, "a");

        drop(within(secs(5), theirs("a")).await.unwrap());
        drop(last);
        let _both = within(MOMENT, neglected).await.unwrap();
        for name in ["a", "b"] {
            assert_eq!(case.theirs.hold_count(name).await, Ok(1));
        }
    });
}

#[test]
fn a_limited_wait_rides_out_a_long_outage() {
    check(async |case| {
        case.our_process.cut_off_for(secs(50));
        let request = case.ours.lock("a").kind(case.wanted).wait(secs(60));
        let start = Instant::now();
        drop(within(secs(52), request).await.unwrap());
        assert!(start.elapsed() >= secs(50));
    });
}

#[test]
fn a_waiter_hears_of_an_outage_that_starts_during_its_wait() {
    check(async |case| {
        let _held = case.theirs.lock("a").kind(case.held).await.unwrap();
        let request = || case.ours.lock("a").kind(case.wanted).wait(secs(3));
        let waiters = [(); 2].map(|()| tokio::spawn(request().into_future()));
        sleep(secs(1)).await;
        case.our_process.cut_off_for(secs(60));
        for outcome in within(secs(3), futures_util::future::join_all(waiters)).await {
            assert_eq!(outcome.unwrap().unwrap_err().kind(), ErrorKind::Unavailable);
        }
    });
}
