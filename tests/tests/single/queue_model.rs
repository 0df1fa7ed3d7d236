//! The local queue under random arrivals, timeouts and cancellations, in paused time.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use lock_core::{LockClient, LockRequest};
use lock_tests::{Kind, cancel_after_polls, millis, secs, until_idle};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::rig::NAME;

/// What must hold, whatever the callers do.
#[derive(Default)]
struct Model {
    inside: Vec<Kind>,
    last_token: i64,
    /// Callers that wait without limit and are never cancelled, by order of arrival.
    patient: BTreeMap<usize, Kind>,
}

/// How a caller waits.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Dropped,
    TimedOut,
    Limited,
    Patient,
}

/// A caller inside the critical section.
struct Visitor(Arc<Mutex<Model>>, Kind);

impl Visitor {
    fn enter(shared: Arc<Mutex<Model>>, kind: Kind, arrival: usize, limited: bool) -> Self {
        let mut model = shared.lock().unwrap();
        let room = match kind {
            Kind::Read => usize::MAX,
            Kind::Semaphore(permits) => permits as usize,
            _ => 1,
        };
        let fits = model.inside.len() < room && model.inside.iter().all(|&other| other == kind);
        assert!(fits, "{kind:?} entered beside {:?}", model.inside);
        model.inside.push(kind);

        model.patient.remove(&arrival);
        let token = lock_core::current().unwrap().fencing_token();
        if room == 1 {
            assert!(
                token > model.last_token,
                "token {token} after {}",
                model.last_token
            );
            // A fair waiter has its place in the store's queue, which other kinds join only when first.
            let passed = model
                .patient
                .range(..arrival)
                .find(|&(_, &other)| kind != Kind::Fair || other == kind);
            // The last attempt of a limited wait is made out of turn.
            assert!(
                limited || passed.is_none(),
                "{kind:?} {arrival} passed {passed:?}"
            );
        }
        model.last_token = model.last_token.max(token);
        drop(model);
        Self(shared, kind)
    }
}

impl Drop for Visitor {
    fn drop(&mut self) {
        let mut model = self.0.lock().unwrap();
        let place = model
            .inside
            .iter()
            .position(|&kind| kind == self.1)
            .unwrap();
        model.inside.swap_remove(place);
    }
}

async fn caller(
    model: Arc<Mutex<Model>>,
    request: LockRequest,
    kind: Kind,
    arrival: usize,
    mut random: Rng,
) {
    let (stay, limit) = (millis(random.u64(..8)), millis(random.u64(..30)));
    let request = if random.u8(..4) == 0 {
        request.lease(secs(3600))
    } else {
        request
    };
    let manner = random
        .choice([
            Manner::Dropped,
            Manner::TimedOut,
            Manner::Limited,
            Manner::Patient,
            Manner::Patient,
        ])
        .unwrap();
    let visit = async {
        let _visitor = Visitor::enter(Arc::clone(&model), kind, arrival, manner == Manner::Limited);
        sleep(stay).await;
    };
    let outcome = match manner {
        Manner::Dropped => cancel_after_polls(random.usize(1..4), request.run(visit)).await,
        Manner::TimedOut => timeout(limit, request.run(visit)).await.ok(),
        Manner::Limited => {
            let wait = if random.bool() { limit } else { Duration::ZERO };
            Some(request.wait(wait).run(visit).await)
                .filter(|outcome| !outcome.as_ref().is_err_and(|e| e.is_busy()))
        }
        Manner::Patient => {
            model.lock().unwrap().patient.insert(arrival, kind);
            Some(request.run(visit).await)
        }
    };
    outcome.transpose().unwrap();
}

async fn play(seed: u64) {
    const KINDS: &[Kind] = &[
        Kind::Exclusive,
        Kind::Fair,
        Kind::Read,
        Kind::Write,
        Kind::Semaphore(2),
        Kind::Several,
    ];
    let mut random = Rng::with_seed(seed);
    let kinds = random.choose_multiple(KINDS.iter().copied(), 1 + seed as usize % 3);
    println!("seed {seed}: {kinds:?}");
    let (locks, model) = (LockClient::in_memory(), Arc::<Mutex<Model>>::default());
    let mut callers = JoinSet::new();
    for arrival in 0..60 {
        let kind = *random.choice(&kinds).unwrap();
        callers.spawn(caller(
            Arc::clone(&model),
            kind.request(&locks, NAME),
            kind,
            arrival,
            random.fork(),
        ));
        sleep(millis(random.u64(1..4))).await;
    }
    // All the visits together take under 0.5 s, so a missed wake-up that waits for a re-check shows.
    timeout(millis(700), callers.join_all())
        .await
        .expect("the queue is stuck");
    until_idle(&locks).await;
    assert!(!locks.is_locked(NAME).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn the_queue_excludes_keeps_order_and_never_sticks() {
    for seed in 0..150 {
        play(seed).await;
    }
}
