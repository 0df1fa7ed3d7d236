//! A client process. It reads orders from its input, and prints events as lines of JSON.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, mem, panic};

use fastrand::Rng;
use lock_core::{Hold, LockClient};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::register::Register;
use super::workload::{Attempt, Defect, LEASE, Load, STATIONS, Station};
use super::{Stamp, Tenure, Write, ways};
use crate::{millis, secs};

/// How often a holder asks whether its lock is still valid.
const CHECK_INTERVAL: Duration = millis(20);
/// How long a stopped client gets to tidy up.
const TIDYING: Duration = secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Assignment {
    pub(super) worker: usize,
    pub(super) seed: u64,
    pub(super) url: String,
    pub(super) register: String,
    pub(super) load: Load,
    pub(super) defect: Option<Defect>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Order {
    /// Cancel every call, and keep the client.
    Rest,
    /// Drop the client, and keep the process.
    Close,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Event {
    /// Replaces what was said before about this grant and name.
    Held(Tenure),
    Complaint(String),
    /// An order was carried out, and this is what it left behind.
    Done(Option<String>),
}

impl Event {
    fn print(&self) {
        println!(
            "{}",
            serde_json::to_string(self).expect("events are plain data")
        );
    }
}

struct Worker {
    assignment: Assignment,
    locks: LockClient,
    register: Arc<Register>,
}

/// The main function of a worker process, given its assignment as JSON.
pub fn work(assignment: &str) {
    let assignment: Assignment = serde_json::from_str(assignment).expect("an assignment");
    panic::set_hook(Box::new(|panic| {
        Event::Complaint(panic.to_string()).print()
    }));
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(2).enable_all().build();
    runtime.expect("a runtime").block_on(serve(assignment));
}

async fn serve(assignment: Assignment) {
    // This thread only takes orders, so it may block. They come in the order of their definition.
    let await_order = || io::stdin().lines().next();
    let register = Arc::new(Register::connect(&assignment.register).await);
    let before = tasks_and_threads();
    let locks = LockClient::builder(&assignment.url).watchdog_timeout(LEASE);
    let worker = Arc::new(Worker {
        locks: locks.connect_lazy().expect("a client"),
        register: Arc::clone(&register),
        assignment,
    });
    if worker.assignment.defect == Some(Defect::NeverReleases) && worker.assignment.worker == 0 {
        mem::forget(worker.locks.lock("plain").await);
    }
    let mut rng = Rng::with_seed(worker.assignment.seed);
    let mut tasks = JoinSet::new();
    for station in STATIONS.iter() {
        for _ in 0..station.tasks(worker.assignment.load) {
            tasks.spawn(Arc::clone(&worker).compete(station, rng.fork()));
        }
    }

    await_order();
    tasks.shutdown().await;
    report_leftover(|| {
        let s = worker.locks.stats();
        let busy = s.keys + s.holds + s.waiters + s.subscriptions + s.pending_releases > 0;
        busy.then(|| format!("{s:?}"))
    })
    .await;

    await_order();
    drop(worker);
    report_leftover(|| {
        let now = tasks_and_threads();
        (now != before).then(|| format!("{now:?} tasks and threads, from {before:?}"))
    })
    .await;

    // Exiting would close any connection that the client has leaked.
    await_order();
}

/// Threads are counted only where there is a `/proc`.
fn tasks_and_threads() -> (usize, usize) {
    let threads = fs::read_dir("/proc/self/task").map_or(0, Iterator::count);
    (Handle::current().metrics().num_alive_tasks(), threads)
}

async fn report_leftover(leftover: impl Fn() -> Option<String>) {
    let start = Instant::now();
    while leftover().is_some() && start.elapsed() < TIDYING {
        sleep(CHECK_INTERVAL).await;
    }
    Event::Done(leftover()).print();
}

impl Worker {
    async fn compete(self: Arc<Self>, station: &Station, mut rng: Rng) {
        loop {
            let attempt = Arc::new(station.attempt(self.assignment.load, &mut rng));
            if self.assignment.defect == Some(Defect::RemovesOthersKeys) && rng.bool() {
                let _ = self.locks.force_unlock(attempt.names[0]).await;
            }
            let body = {
                let (worker, attempt) = (Arc::clone(&self), Arc::clone(&attempt));
                let (grant, asked) = (rng.u64(..), Stamp::now());
                move || Arc::clone(&worker).occupy(Arc::clone(&attempt), grant, asked)
            };
            let call = ways::under_lock(&self.locks, &attempt, body);
            if let Ok(Err(error)) = timeout(attempt.cancel_after, call).await {
                Event::Complaint(format!("{error} in {attempt:?}")).print();
                sleep(LEASE).await;
            }
            pause(attempt.rest).await;
        }
    }

    /// The protected code. It writes whether or not its lock is still valid, as a paused holder
    /// would, and leaves it to the register to refuse.
    async fn occupy(self: Arc<Self>, attempt: Arc<Attempt>, grant: u64, asked: Stamp) {
        let entered = Stamp::now();
        let hold = lock_core::current().expect("the body runs in the lock's scope");
        let token = |name| hold.fencing_token_for(name).expect("a token for each name");
        let tenure = |&name: &&'static str| Tenure {
            grant,
            worker: self.assignment.worker,
            name: name.to_owned(),
            kind: attempt.kind,
            way: attempt.way,
            token: token(name),
            asked,
            entered,
            until: Stamp::default(),
        };
        let mut witness = Witness {
            tenures: attempt.names.iter().map(tenure).collect(),
            hold: hold.clone(),
        };
        witness.confirm();

        let mut increments = Vec::new();
        for &name in attempt.names.iter().filter(|_| attempt.kind.is_sole()) {
            let token = token(name);
            if let Some(value) = self.register.read(name, token).await {
                increments.push((
                    name,
                    Write {
                        token,
                        value: value + 1,
                    },
                ));
            }
        }
        if attempt.reenter {
            self.reenter(&attempt, &hold).await;
        }
        let start = Instant::now();
        while let Some(left) = attempt.hold.checked_sub(start.elapsed()) {
            sleep(left.min(CHECK_INTERVAL)).await;
            // A holder that is killed has no chance to testify at the end.
            if witness.confirm() && left > CHECK_INTERVAL {
                witness.testify();
            }
        }
        for (name, write) in increments {
            self.register.write(name, write).await;
        }
    }

    async fn reenter(&self, attempt: &Attempt, hold: &Hold) {
        let again = ways::request(&self.locks, attempt)
            .wait(Duration::ZERO)
            .await;
        let kept_token = match &again {
            Ok(guard) => guard.fencing_token() == hold.fencing_token(),
            Err(error) => error.is_unavailable(),
        };
        if !kept_token && hold.ensure_held().is_ok() {
            Event::Complaint(format!("a re-entry gave {again:?} in {attempt:?}")).print();
        }
    }
}

async fn pause(duration: Duration) {
    if duration.is_zero() {
        tokio::task::yield_now().await;
    } else {
        sleep(duration).await;
    }
}

/// Records for how long a hold was valid, also when its body is cancelled.
struct Witness {
    tenures: Vec<Tenure>,
    hold: Hold,
}

impl Witness {
    fn confirm(&mut self) -> bool {
        let now = Stamp::now();
        let valid = self.hold.ensure_held().is_ok();
        if valid {
            self.tenures
                .iter_mut()
                .for_each(|tenure| tenure.until = now);
        }
        valid
    }

    fn testify(&self) {
        // A grant that was lost before its body began was never believed in.
        for tenure in self.tenures.iter().filter(|t| t.until >= t.entered) {
            Event::Held(tenure.clone()).print();
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        self.confirm();
        self.testify();
    }
}
