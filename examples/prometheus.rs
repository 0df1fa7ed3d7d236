//! Serves the lock metrics to Prometheus, and scrapes them once. It needs lock-core's `metrics`
//! feature, and an exporter built on the same version of the `metrics` crate: another sees nothing.
//!
//! `cargo run --example prometheus`

use axum::Router;
use axum::routing::get;
use lock_core::{LockClient, LockError, distributed_lock};
use lock_examples::{Store, http_client, serve};
use metrics_exporter_prometheus::PrometheusBuilder;

#[distributed_lock(key = "lock:order:{id}", wait = "0s", client = locks)]
async fn pay(locks: &LockClient, id: u64) -> Result<(), LockError> {
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // Install the recorder before the first lock is taken.
    let recorder = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.01, 0.1, 1.0, 10.0, 60.0])?
        .install_recorder()?;
    let metrics = get(async move || recorder.render());
    let url = serve(Router::new().route("/metrics", metrics)).await?;

    let store = Store::start()?;
    let locks = store.connect().await?;
    pay(&locks, 1001).await?;
    pay(&locks, 1002).await?;
    let _held = locks.lock("lock:order:1003").await?;
    assert!(pay(&locks, 1003).await.is_err_and(|error| error.is_busy()));

    let scrape = http_client()?.get(format!("{url}/metrics")).send().await?;
    let scrape = scrape.text().await?;
    print!("{scrape}");
    for expected in [
        r#"lock_acquires_total{lock="lock:order:{id}",outcome="granted"} 2"#,
        r#"lock_acquires_total{lock="lock:order:{id}",outcome="busy"} 1"#,
        r#"lock_hold_seconds_count{lock="lock:order:{id}"} 2"#,
        r#"lock_wait_seconds_count{lock="lock:order:{id}"} 3"#,
    ] {
        assert!(scrape.lines().any(|line| line == expected), "no {expected}");
    }
    assert!(
        !scrape.contains("order:1001"),
        "a series for each key would flood Prometheus"
    );
    Ok(())
}
