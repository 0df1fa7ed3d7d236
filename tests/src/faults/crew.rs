//! The worker processes, as the run sees them.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use super::worker::{Assignment, Event, Order};
use super::workload::{self, WORKERS};
use super::{Plan, Stamp, Tenure};
use crate::{Process, millis};

pub(super) struct Crew {
    program: PathBuf,
    assignments: Vec<Assignment>,
    processes: Vec<Process>,
    seeds: Rng,
    /// Not a hash map, whose growth would stall the run for seconds and look like a slow recovery.
    tenures: BTreeMap<(u64, String), Tenure>,
    complaints: Vec<String>,
    /// Each worker's latest entry into each stem.
    latest: HashMap<(usize, String), Stamp>,
}

impl Crew {
    /// Starts a worker for each of `urls`.
    pub(super) fn start(
        program: &Path,
        plan: &Plan,
        urls: [String; WORKERS],
        register: String,
    ) -> Self {
        let assignments = urls
            .into_iter()
            .enumerate()
            .map(|(worker, url)| Assignment {
                worker,
                seed: 0,
                url,
                register: register.clone(),
                load: plan.load,
                defect: plan.defect,
            });
        let mut crew = Self {
            program: program.to_owned(),
            assignments: assignments.collect(),
            processes: Vec::new(),
            seeds: Rng::with_seed(plan.seed).fork(),
            tenures: BTreeMap::new(),
            complaints: Vec::new(),
            latest: HashMap::new(),
        };
        crew.processes = (0..WORKERS).map(|worker| crew.spawn(worker)).collect();
        crew
    }

    /// The worker that entered the slow plain lock last, and so most likely holds it.
    pub(super) fn latest_slow_holder(&mut self) -> usize {
        self.listen();
        (0..WORKERS)
            .max_by_key(|&worker| self.latest_entry(worker, "slow:plain"))
            .expect("workers")
    }

    pub(super) fn signal(&self, worker: usize, signal: &str) {
        self.processes[worker].signal(signal);
    }

    /// Kills a worker with SIGKILL, and starts another in its place.
    pub(super) fn replace(&mut self, worker: usize) {
        self.processes[worker].kill();
        let successor = self.spawn(worker);
        self.listen();
        self.processes[worker] = successor;
    }

    /// Waits until each worker has had a new grant at each crowd, and each busy lock has been granted.
    /// Returns how long that took and who came last.
    pub(super) fn await_grants(&mut self, patience: Duration) -> (Duration, String) {
        let start = Stamp::now();
        let mut waiting = workload::expected_grants();
        loop {
            sleep(millis(20));
            self.listen();
            let slowest = format!("{waiting:?}");
            waiting.retain(|&(worker, stem)| {
                let mut workers = worker.map_or(0..WORKERS, |worker| worker..worker + 1);
                workers.all(|worker| self.latest_entry(worker, stem) < Some(start))
            });
            let took = Stamp::now().since(start);
            if waiting.is_empty() || took > patience {
                return (took, slowest);
            }
        }
    }

    /// Gives every worker the order, and returns what they say was left behind.
    pub(super) fn order(&mut self, order: Order) -> Vec<String> {
        for process in &self.processes {
            process.write_line(&format!("{order:?}"));
        }
        let mut leftovers = Vec::new();
        for worker in 0..WORKERS {
            loop {
                match parse(&self.processes[worker].read_line()) {
                    Event::Done(leftover) => {
                        leftovers.extend(leftover.map(|what| format!("worker {worker}: {what}")));
                        break;
                    }
                    event => self.record(event),
                }
            }
        }
        leftovers
    }

    /// Ends the workers, and returns their tenures and complaints.
    pub(super) fn dismiss(self) -> (Vec<Tenure>, Vec<String>) {
        (self.tenures.into_values().collect(), self.complaints)
    }

    fn latest_entry(&self, worker: usize, name: &str) -> Option<Stamp> {
        self.latest.get(&(worker, name.to_owned())).copied()
    }

    fn spawn(&mut self, worker: usize) -> Process {
        let assignment = &mut self.assignments[worker];
        assignment.seed = self.seeds.u64(..);
        let assignment = serde_json::to_string(assignment).expect("assignments are plain data");
        Process::spawn(Command::new(&self.program).args(["worker", &assignment]))
    }

    fn listen(&mut self) {
        let lines: Vec<_> = self
            .processes
            .iter()
            .flat_map(Process::unread_lines)
            .collect();
        lines.iter().for_each(|line| self.record(parse(line)));
    }

    fn record(&mut self, event: Event) {
        match event {
            Event::Held(tenure) => {
                let latest = self
                    .latest
                    .entry((tenure.worker, workload::stem(&tenure.name).to_owned()))
                    .or_default();
                *latest = tenure.entered.max(*latest);
                self.tenures
                    .insert((tenure.grant, tenure.name.clone()), tenure);
            }
            Event::Complaint(complaint) => self.complaints.push(complaint),
            Event::Done(_) => unreachable!("no order was given"),
        }
    }
}

fn parse(line: &str) -> Event {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("a worker said {line:?}: {error}"))
}
