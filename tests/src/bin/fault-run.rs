//! Runs client processes under faults, on the topologies side by side, and checks their history.

use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Context, Result, bail};
use lock_tests::faults::{self, Load, Plan, Topology};
use lock_tests::secs;

const USAGE: &str = "usage: fault-run SEED SECONDS [single] [sentinel] [cluster]";

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [seed, seconds, topologies @ ..] = &arguments[..] else {
        bail!(USAGE);
    };
    if seed == "worker" {
        faults::work(seconds);
        return Ok(ExitCode::SUCCESS);
    }
    let seed = seed.parse().context(USAGE)?;
    let at_least = secs(seconds.parse().context(USAGE)?);
    let topologies = match topologies {
        [] => vec![Topology::Single, Topology::Sentinel, Topology::Cluster],
        names => names
            .iter()
            .map(|name| topology(name))
            .collect::<Result<_>>()?,
    };
    let program = env::current_exe()?;

    let passes = |topology| {
        let plan = Plan {
            topology,
            seed,
            at_least,
            faults: Topology::faults(topology),
            load: Load::Heavy,
            defect: None,
        };
        let report = faults::check(&faults::run(plan, &program));
        println!("{topology:?}, seed {seed}\n{report}");
        report.violations.is_empty()
    };
    let passed = thread::scope(|scope| {
        let runs: Vec<_> = topologies
            .into_iter()
            .map(|t| scope.spawn(move || passes(t)))
            .collect();
        runs.into_iter().all(|run| run.join().unwrap_or(false))
    });
    Ok(if passed {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn topology(name: &str) -> Result<Topology> {
    Ok(match name.to_lowercase().as_str() {
        "single" => Topology::Single,
        "sentinel" => Topology::Sentinel,
        "cluster" => Topology::Cluster,
        _ => bail!("there is no topology {name:?}\n{USAGE}"),
    })
}
