//! Runs the real engine, several clients at a time, on simulated time.
//!
//! A seed decides everything: the [`Scenario`], what each caller does, and what the network does to
//! each message. `SEEDS=17..18 cargo test -p lock-core --lib simulation -- --nocapture` replays one,
//! and prints its history.

mod caller;
mod cases;
mod ledger;
mod runs;

use std::convert::Infallible;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use self::caller::{Caller, any_kind};
use self::ledger::{Ledger, Tally};
use self::runs::{Runner, Runs};
use super::{Engine, Parts};
use crate::background::Background;
use crate::clock::Clock;
use crate::settings::Settings;
use crate::store::Store;
use crate::store::simulated::{LONGEST_DELAY, Network, Process, RESPONSE_TIMEOUT, Weather};
use crate::{ClientStats, LockClient, LockKind};

const CLIENTS: usize = 3;
const CALLERS_PER_CLIENT: usize = 3;
/// A crash is a pause that outlasts every check.
const CRASH: Duration = Duration::from_secs(24 * 3600);
const LONGEST_PAUSE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scenario {
    /// Messages are only reordered. Nobody may lose a lock, or wait for one that is free.
    Calm,
    /// The server restarts with a grace far shorter than the lease, and clients crash. Nobody who
    /// lives may lose a lock.
    Restarts,
    /// Everything goes wrong. A holder may miss a whole grace, so here that is as long as the lease.
    Storm,
}

struct World {
    scenario: Scenario,
    usual_kind: Option<LockKind>,
    grace: Duration,
    network: Arc<Network>,
    clients: Vec<(LockClient, Arc<Process>)>,
    ledger: Ledger,
    runs: Runs,
}

impl World {
    fn new(random: &mut Rng, print: bool) -> Arc<Self> {
        let scenarios = [
            Scenario::Calm,
            Scenario::Restarts,
            Scenario::Storm,
            Scenario::Storm,
        ];
        let scenario = pick(random, scenarios);
        // With the long lease, a lock that was left behind is still there at the end.
        let lease = Duration::from_secs(pick(random, [1, 1, 30]));
        let (weather, lease, grace) = match scenario {
            Scenario::Calm => (Weather::default(), lease, Duration::ZERO),
            Scenario::Restarts => {
                let repeated = random.u8(..20);
                let weather = Weather {
                    repeated,
                    ..Weather::default()
                };
                (weather, 3 * lease, Duration::from_millis(200))
            }
            Scenario::Storm => {
                let [dropped, slow, repeated] = [(); 3].map(|()| random.u8(..20));
                (
                    Weather {
                        dropped,
                        slow,
                        repeated,
                        stalled: random.u8(..4),
                        stuck: random.u8(..8),
                    },
                    lease,
                    lease,
                )
            }
        };
        let network = Network::new(weather, random.u64(..));
        let clients = (0..CLIENTS).map(|_| connect(&network, lease, random.u64(..)));
        Arc::new(Self {
            scenario,
            grace,
            clients: clients.collect(),
            usual_kind: random.bool().then(|| any_kind(random)),
            network,
            ledger: Ledger::new(print),
            runs: Runs::default(),
        })
    }

    async fn make_trouble(&self, random: &mut Rng) {
        for _ in 0..random.u8(1..6) {
            sleep(up_to(random, Duration::from_millis(700))).await;
            let client = random.usize(..CLIENTS);
            let (process, ledger) = (&self.clients[client].1, &self.ledger);
            match (self.scenario, random.u8(..8)) {
                (Scenario::Calm, _) => {}
                (_, 0) => {
                    ledger.crashed(client);
                    process.pause_for(CRASH);
                }
                (Scenario::Restarts, _) | (_, 1) => {
                    ledger.disturbed("the server restarts", self.grace);
                    self.network.restart(self.grace);
                    if self.scenario == Scenario::Restarts {
                        sleep(self.grace).await;
                    }
                }
                (_, 2..5) => {
                    let pause = up_to(random, LONGEST_PAUSE);
                    ledger.disturbed("a client is paused", pause);
                    process.pause_for(pause);
                }
                (_, 5..) => {
                    ledger.disturbed("a client is cut off", Duration::ZERO);
                    process.cut_off_for(up_to(random, LONGEST_PAUSE));
                }
            }
        }
    }

    fn living(&self) -> impl Iterator<Item = &(LockClient, Arc<Process>)> {
        let alive = |(_, process): &&(_, Arc<Process>)| !self.ledger.has_crashed(process.id.0);
        self.clients.iter().filter(alive)
    }

    async fn assert_nothing_is_left(&self) {
        *self.network.weather.lock() = Weather::default();
        sleep(LONGEST_PAUSE + 2 * LONGEST_DELAY).await;
        for (locks, process) in self.living() {
            assert_eq!(
                locks.stats(),
                ClientStats::default(),
                "a client is not idle"
            );
            let known = (self.network.server.lock()).knows(process.id, locks.engine().clock.now());
            assert!(
                !known,
                "client {} left something in the store",
                process.id.0
            );
        }
    }
}

fn connect(network: &Arc<Network>, lease: Duration, seed: u64) -> (LockClient, Arc<Process>) {
    let mut process = None;
    let Ok(engine) = Engine::new(|hints| {
        let link = network.connect(hints);
        process = Some(Arc::clone(&link.process));
        Ok::<_, Infallible>(Parts {
            id: link.process.id.0.to_string(),
            settings: Settings {
                watchdog_timeout: lease,
                response_timeout: RESPONSE_TIMEOUT,
                ..Settings::default()
            },
            store: Store::Simulated(link),
            background: Background::Caller,
            clock: Clock::dedicated(),
            seed,
        })
    });
    let process = process.expect("the store was made");
    tokio::spawn(Arc::clone(&process).run(Arc::clone(&engine.clock).run()));
    (LockClient::new(engine), process)
}

async fn simulate(seed: u64, print: bool) -> Tally {
    let random = &mut Rng::with_seed(seed);
    let world = World::new(random, print);
    let (runs_once, start) = (seed % 4 == 3, Instant::now());
    let mut callers = Vec::new();
    for client in (0..CLIENTS).cycle().take(CLIENTS * CALLERS_PER_CLIENT) {
        let process = Arc::clone(&world.clients[client].1);
        let (world, random) = (Arc::clone(&world), random.fork());
        let task = match runs_once {
            true => tokio::spawn(
                process.run(
                    Runner {
                        world,
                        client,
                        random,
                    }
                    .run(start),
                ),
            ),
            false => tokio::spawn(process.run(Caller::new(world, client, random).run())),
        };
        callers.push((client, task));
    }
    world.make_trouble(random).await;
    for (client, caller) in &mut callers {
        if !world.ledger.has_crashed(*client) {
            let ended = timeout(Duration::from_secs(600), caller).await;
            ended
                .expect("a caller hangs")
                .expect("a caller saw a rule broken");
        }
    }
    world.assert_nothing_is_left().await;

    // Lets the crashed clients end, so that a long run frees their memory.
    callers.iter().for_each(|(_, caller)| caller.abort());
    sleep(2 * CRASH).await;
    let tally = world.ledger.close();
    let engines = world.clients.iter().map(|it| Arc::downgrade(it.0.engine()));
    let engines: Vec<_> = engines.collect();
    drop(world);
    assert!(
        engines.iter().all(|it| it.strong_count() == 0),
        "an engine outlives its client"
    );
    tally
}

fn on_simulated_time<F: Future>(work: F) -> F::Output {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(work)
}

fn run(seed: u64, print: bool) -> Tally {
    on_simulated_time(simulate(seed, print))
}

fn pick<T: Copy, const N: usize>(random: &mut Rng, options: [T; N]) -> T {
    options[random.usize(..N)]
}

fn up_to(random: &mut Rng, longest: Duration) -> Duration {
    Duration::from_millis(random.u64(..=longest.as_millis() as u64))
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("SEEDS") else {
        return 0..3000;
    };
    let (start, end) = range
        .split_once("..")
        .expect("SEEDS is a range, such as 0..1000");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn every_seed_keeps_every_rule() {
    let seeds = seeds();
    let (count, total) = (seeds.end - seeds.start, Mutex::new(Tally::default()));
    let seeds = Mutex::new(seeds);
    let next = || seeds.lock().next();
    let run_some = || {
        while let Some(seed) = next() {
            let Ok(tally) = catch_unwind(|| run(seed, count == 1)) else {
                *seeds.lock() = 0..0;
                panic!(
                    "seed {seed} broke a rule; replay it with SEEDS={seed}..{}",
                    seed + 1
                );
            };
            total.lock().add(&tally);
        }
    };
    thread::scope(|threads| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            threads.spawn(run_some);
        }
    });
    let total = total.into_inner();
    println!("{count} seeds: {:?}", total.events);
    assert!(count < 100 || total.events["granted"] > 10 * count);
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..40 {
        let history = run(seed, false).history;
        assert_eq!(history, run(seed, false).history, "seed {seed}");
        assert_ne!(history, run(seed + 1, false).history, "seed {seed}");
    }
}
