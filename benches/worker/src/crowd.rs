//! Very many holds, or very many waiters, left standing while the driver watches.

use std::sync::Arc;

use anyhow::{Context, Result};
use bench_protocol::{Job, Report};
use tokio::task::JoinSet;

use crate::locks::{ByHand, Lock, Name};

pub async fn hold(job: &Job, locks: usize) -> Result<Report> {
    let lock = Arc::new(ByHand::new(job)?);
    lock.with(Name(&job.prefix, 0), async {}).await?;
    let before = resident_bytes()?;

    let mut taking = JoinSet::new();
    for task in 0..job.tasks {
        let (lock, prefix) = (lock.clone(), job.prefix.clone());
        let numbers = (task..locks).step_by(job.tasks);
        taking.spawn(async move {
            let mut guards = Vec::with_capacity(numbers.len());
            for number in numbers {
                guards.push(lock.request(Name(&prefix, number)).await?);
            }
            anyhow::Ok(guards)
        });
    }
    let held: Vec<_> = taking.join_all().await.into_iter().collect::<Result<_>>()?;
    crate::ready().await?;
    let bytes = resident_bytes()?.saturating_sub(before);

    let releasing = held.into_iter().map(|guards| async {
        for guard in guards {
            guard.unlock().await?;
        }
        Ok(())
    });
    finish(releasing.collect()).await?;
    Ok(Report {
        cycles: locks as u64,
        bytes,
        ..Report::default()
    })
}

pub async fn wait(job: &Job) -> Result<Report> {
    let lock = Arc::new(ByHand::new(job)?);
    let waiter = |_| {
        let (lock, prefix) = (lock.clone(), job.prefix.clone());
        async move { lock.with(Name(&prefix, 0), async {}).await }
    };
    let waiting = (0..job.tasks).map(waiter).collect();
    crate::ready().await?;
    finish(waiting).await?;
    Ok(Report {
        cycles: job.tasks as u64,
        ..Report::default()
    })
}

async fn finish(tasks: JoinSet<Result<()>>) -> Result<()> {
    tasks.join_all().await.into_iter().collect()
}

fn resident_bytes() -> Result<u64> {
    let stats = memory_stats::memory_stats().context("can't read this process's memory use")?;
    Ok(stats.physical_mem as u64)
}
