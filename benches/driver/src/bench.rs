//! What lasts from one round to the next: the servers, and the JVMs with their compiled code.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::{Context, Result};
use bench_protocol::{COUNTER, HotKey, Job, Kind, Library, Setting, Work};
use redis::InfoDict;

use crate::contender::describe;
use crate::metric::Sample;
use crate::round::Round;
use crate::scenario::{Load, Scenario};
use crate::servers::{Servers, Store};
use crate::table::Row;
use crate::worker::{Program, Worker};

/// How long a round may take beyond its timed part.
const OVERTIME: Duration = Duration::from_secs(60);

pub struct Bench {
    stores: BTreeMap<Store, Servers>,
    jvms: Vec<Worker>,
    rounds: usize,
    quick: bool,
    verbose: bool,
}

impl Bench {
    pub fn new(quick: bool, verbose: bool) -> Self {
        Self {
            stores: BTreeMap::new(),
            jvms: Vec::new(),
            rounds: 0,
            quick,
            verbose,
        }
    }

    pub async fn redis_version(&mut self) -> Result<String> {
        let info: InfoDict = self
            .servers(Store::Single)
            .await?
            .query("INFO server")
            .await?;
        info.get("redis_version").context("INFO has no version")
    }

    /// A JVM has to compile each scenario's code paths before it is timed.
    pub async fn warm_up(&mut self, scenario: &Scenario, rows: &[Row], millis: u64) {
        for row in rows
            .iter()
            .filter(|row| row.contender.program == Program::Java)
        {
            self.add_round(scenario, &mut Row::new(row.contender, row.setting), millis)
                .await;
        }
    }

    pub async fn add_round(&mut self, scenario: &Scenario, row: &mut Row, millis: u64) {
        if row.failure.is_some() {
            return;
        }
        let who = format!("{} ({})", row.contender.name, describe(row.setting));
        let length = Duration::from_millis(millis);
        let outcome =
            tokio::time::timeout(length + OVERTIME, self.round(scenario, row, length)).await;
        match outcome
            .context("it did not finish")
            .and_then(|outcome| outcome)
        {
            Ok(sample) => {
                if self.verbose {
                    eprintln!("{who}: {sample:.2?}");
                }
                row.rounds.push(sample);
            }
            Err(error) => {
                eprintln!("{who} failed: {error:#}");
                row.failure = Some(format!("{error:#}"));
            }
        }
    }

    async fn round(&mut self, scenario: &Scenario, row: &Row, length: Duration) -> Result<Sample> {
        let (program, library) = (row.contender.program, row.contender.library);
        let processes = match scenario.load {
            Load::Hot { .. } if library != Library::LocalMutex => 4,
            Load::HandOff | Load::Wait { .. } => 2,
            _ => 1,
        };
        // New names in each round, so that a round that failed leaves nothing in the way.
        self.rounds += 1;
        let prefix = format!(
            "{:-<1$}",
            format!("lock:{}:", self.rounds),
            scenario.name_bytes
        );
        let servers = self.servers(scenario.store).await?;
        let job = Job {
            library,
            setting: row.setting,
            url: servers.url.clone(),
            replica_url: servers.replica_url.clone(),
            prefix,
            kind: scenario.kind,
            tasks: 1,
            work: Work::Wait,
        };
        let mut workers = Vec::new();
        for _ in 0..processes {
            workers.push(self.worker(program).await?);
        }
        let servers = &self.stores[&scenario.store];
        let round = Round {
            workers: &mut workers,
            servers,
            job,
            length,
            verbose: self.verbose,
        };
        let sample = round
            .run(if self.quick {
                scenario.load.shrunk()
            } else {
                scenario.load
            })
            .await?;
        if program == Program::Java {
            for jvm in workers.iter().filter(|_| !self.quick) {
                jvm.settle().await?;
            }
            self.jvms.extend(workers.into_iter().rev());
        }
        Ok(sample)
    }

    async fn servers(&mut self, store: Store) -> Result<&Servers> {
        Ok(match self.stores.entry(store) {
            Entry::Occupied(running) => running.into_mut(),
            Entry::Vacant(place) => place.insert(Servers::start(store).await?),
        })
    }

    async fn worker(&mut self, program: Program) -> Result<Worker> {
        if program != Program::Java {
            return Worker::start(program);
        }
        if let Some(jvm) = self.jvms.pop() {
            return Ok(jvm);
        }
        let mut jvm = Worker::start(program)?;
        if !self.quick {
            let servers = self.servers(Store::Single).await?;
            servers.query::<()>(&format!("SET {COUNTER} 0")).await?;
            for job in first_jobs(&servers.url) {
                jvm.prepare(&job).await?;
                jvm.finish().await?;
            }
        }
        Ok(jvm)
    }
}

/// Sharing a hot key gives each JVM too few calls to compile anything, so each starts alone.
fn first_jobs(url: &str) -> [Job; 4] {
    let hot = Some(HotKey {
        prefix: "warm-up:hot:".to_owned(),
        inside_micros: 0,
        outside_micros: 0,
    });
    let jobs = [
        (false, 4000, None),
        (true, 2000, None),
        (false, 1500, hot.clone()),
        (true, 1500, hot),
    ];
    jobs.map(|(blocking, millis, hot)| Job {
        library: Library::Redisson,
        setting: Setting {
            threads: Some(1),
            blocking,
            ..Setting::default()
        },
        url: url.to_owned(),
        replica_url: None,
        prefix: "warm-up:".to_owned(),
        kind: Kind::Exclusive,
        tasks: 16,
        work: Work::Cycle { millis, hot },
    })
}
