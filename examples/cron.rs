//! A scheduled job that fires on every instance and runs on one.
//!
//! `cargo run --example cron`

use std::time::Duration;

use futures_util::future::try_join_all;
use lock_core::{LockClient, LockError, distributed_lock};
use lock_examples::Store;

/// `min_hold` keeps the key taken after a quick run, so an instance whose clock is late skips too.
/// Make it longer than your clocks differ, and shorter than the time between two runs.
#[distributed_lock(key = "lock:cron:invoices", wait = "0s", min_hold = "30s", client = locks)]
async fn send_invoices(locks: &LockClient) -> Result<(), LockError> {
    println!("Sending the invoices.");
    Ok(())
}

/// Returns whether this instance ran the job.
async fn on_schedule(locks: &LockClient) -> Result<bool, LockError> {
    match send_invoices(locks).await {
        Ok(()) => Ok(true),
        Err(LockError::Busy { .. }) => Ok(false),
        // In an outage nobody runs the job. That is a failure to report, not a skip.
        Err(error) => Err(error),
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = Store::start()?;
    let ran = try_join_all([0, 0, 0, 100, 300].map(async |clock_lag| {
        let locks = store.connect().await?;
        tokio::time::sleep(Duration::from_millis(clock_lag)).await;
        anyhow::Ok(on_schedule(&locks).await?)
    }))
    .await?;
    println!("Which of five instances ran the job: {ran:?}");
    assert_eq!(ran.into_iter().filter(|ran| *ran).count(), 1);

    let cut_off = LockClient::in_memory();
    cut_off
        .memory_store()
        .expect("in memory")
        .set_available(false);
    let error = on_schedule(&cut_off).await.expect_err("the store is down");
    println!("In an outage: {error}");
    assert!(error.is_unavailable());
    Ok(())
}
