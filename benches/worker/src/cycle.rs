//! Locking and unlocking in a loop.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use bench_protocol::{COUNTER, HotKey, Job, Report, Turn, Work, now_micros};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio::task::JoinSet;

use crate::locks::{ByHand, Lock, Name, connect};

pub async fn on_tasks(lock: impl Lock, job: &Job) -> Result<Report> {
    let Work::Cycle { millis, hot } = &job.work else {
        bail!("{:?} is not a cycle", job.work)
    };
    let lock = Arc::new(lock);
    let own_keys = |task, deadline| own_key(lock.clone(), job.prefix.clone(), task, deadline);
    // One cycle each opens the connections and loads the scripts.
    race(job.tasks, 0, own_keys).await?;
    let Some(hot) = hot else {
        crate::ready().await?;
        return race(job.tasks, *millis, own_keys).await;
    };
    let redis = connect(&job.url).await?;
    crate::ready().await?;
    race(job.tasks, *millis, |_, deadline| {
        hot_key(lock.clone(), hot.clone(), redis.clone(), deadline)
    })
    .await
}

async fn race<F>(tasks: usize, millis: u64, task: impl Fn(usize, Instant) -> F) -> Result<Report>
where
    F: Future<Output = Result<Report>> + Send + 'static,
{
    let start = Instant::now();
    let deadline = start + Duration::from_millis(millis);
    let running: JoinSet<_> = (0..tasks).map(|number| task(number, deadline)).collect();
    total(start, running.join_all().await)
}

async fn own_key(
    lock: Arc<impl Lock>,
    prefix: String,
    task: usize,
    deadline: Instant,
) -> Result<Report> {
    let mut report = Report::default();
    while report.cycles == 0 || Instant::now() < deadline {
        lock.with(Name(&prefix, task), async {}).await?;
        report.cycles += 1;
    }
    Ok(report)
}

async fn hot_key(
    lock: Arc<impl Lock>,
    hot: HotKey,
    mut redis: MultiplexedConnection,
    deadline: Instant,
) -> Result<Report> {
    let mut report = Report::default();
    while Instant::now() < deadline {
        let asked = now_micros();
        let count_up = async {
            let granted = now_micros();
            let count: u64 = redis.get(COUNTER).await?;
            pause(hot.inside_micros).await?;
            let () = redis.set(COUNTER, count + 1).await?;
            anyhow::Ok(Turn {
                asked,
                granted,
                finished: now_micros(),
            })
        };
        report
            .turns
            .push(lock.with(Name(&hot.prefix, 0), count_up).await??);
        report.cycles += 1;
        pause(hot.outside_micros).await?;
    }
    Ok(report)
}

/// Tokio's timer rounds up to the millisecond, which Go's and Java's do not.
async fn pause(micros: u64) -> Result<()> {
    if micros > 0 {
        tokio::task::spawn_blocking(move || thread::sleep(Duration::from_micros(micros))).await?;
    }
    Ok(())
}

/// This library's blocking API, with no runtime.
pub fn on_threads(job: &Job) -> Result<Report> {
    let Work::Cycle { millis, hot: None } = job.work else {
        bail!("threads only cycle their own keys")
    };
    let lock = ByHand::new(job)?;
    race_threads(&lock, job, 0)?;
    crate::ready_blocking()?;
    race_threads(&lock, job, millis)
}

fn race_threads(lock: &ByHand, job: &Job, millis: u64) -> Result<Report> {
    let start = Instant::now();
    let own_key = |task| {
        let mut report = Report::default();
        while report.cycles == 0 || start.elapsed() < Duration::from_millis(millis) {
            lock.request(Name(&job.prefix, task))
                .blocking()?
                .unlock_blocking()?;
            report.cycles += 1;
        }
        Ok(report)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..job.tasks)
            .map(|task| scope.spawn(move || own_key(task)))
            .collect();
        let ended = threads.into_iter().map(|thread| thread.join());
        total(
            start,
            ended.map(|end| end.map_err(|_| anyhow!("a thread panicked"))?),
        )
    })
}

fn total(start: Instant, parts: impl IntoIterator<Item = Result<Report>>) -> Result<Report> {
    let mut total = Report::default();
    for part in parts {
        let part = part?;
        total.cycles += part.cycles;
        total.turns.extend(part.turns);
    }
    total.seconds = start.elapsed().as_secs_f64();
    Ok(total)
}
