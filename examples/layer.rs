//! A layer that locks each order, in front of a handler that knows nothing of locks.
//!
//! `cargo run --example layer`

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::routing::post;
use futures_util::future::try_join_all;
use lock_examples::{Store, http_client, serve};
use lock_tower::LockLayer;

/// Reads, waits and writes, so two requests at once would count as one.
async fn add_item(State(items): State<Arc<AtomicU32>>) {
    let before = items.load(Ordering::SeqCst);
    tokio::time::sleep(Duration::from_millis(10)).await;
    items.store(before + 1, Ordering::SeqCst);
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = Store::start()?;
    let locks = store.connect().await?;
    let items = Arc::new(AtomicU32::new(0));
    let router = Router::new()
        .route("/orders/{id}/items", post(add_item))
        .route_layer(LockLayer::new(locks, "lock:order:{path.id:int}").wait(Duration::from_secs(5)))
        .with_state(items.clone());

    let url = serve(router).await?;
    let http = http_client()?;
    let add = |id| http.post(format!("{url}/orders/{id}/items")).send();

    // `int` makes these spellings one lock, as they are one order.
    try_join_all(["42", "042", "+42", "42"].map(add)).await?;
    let items = items.load(Ordering::SeqCst);
    println!("Four requests at once added {items} items.");
    assert_eq!(items, 4);

    let status = add("abc").await?.status();
    println!("An id that is not a number is answered with {status}.");
    assert_eq!(status, 400);
    Ok(())
}
