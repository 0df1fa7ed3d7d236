//! An `Idempotency-Key` per user. A lock alone only makes a retry wait its turn, and then it
//! charges again. So the handler stores its response under the lock, and replays it.
//!
//! `cargo run --example idempotency`

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::extract::{FromRequestParts, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use lock_examples::{Store, http_client, serve};
use lock_tower::LockLayer;
use tokio::sync::Mutex;

/// One user's attempt at one payment. Two users may pick the same key, and must not meet.
#[derive(PartialEq, Eq, Hash)]
struct Attempt {
    user: u64,
    key: String,
}

impl<S: Sync> FromRequestParts<S> for Attempt {
    type Rejection = StatusCode;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
        let header = |name| parts.headers.get(name)?.to_str().ok();
        // A real service takes the user from its authentication, never from a bare header.
        let user = header("x-user").and_then(|user| user.parse().ok());
        let key = header("idempotency-key").filter(|key| (1..=255).contains(&key.len()));
        Ok(Self {
            user: user.ok_or(StatusCode::UNAUTHORIZED)?,
            key: key.ok_or(StatusCode::BAD_REQUEST)?.to_owned(),
        })
    }
}

struct Answered {
    cents: u64,
    receipt: String,
}

/// Stands for your database, where the charge and its response belong in one transaction.
#[derive(Default)]
struct Database {
    charges: AtomicU32,
    answered: Mutex<HashMap<Attempt, Answered>>,
}

async fn charge(
    State(database): State<Arc<Database>>,
    attempt: Attempt,
    Json(cents): Json<u64>,
) -> Result<String, (StatusCode, &'static str)> {
    if let Some(earlier) = database.answered.lock().await.get(&attempt) {
        if earlier.cents != cents {
            return Err((
                StatusCode::UNPROCESSABLE_ENTITY,
                "this key was used for another amount",
            ));
        }
        return Ok(earlier.receipt.clone());
    }
    tokio::time::sleep(Duration::from_millis(50)).await; // The card is charged here.
    let number = database.charges.fetch_add(1, Ordering::SeqCst) + 1;
    let receipt = format!("receipt {number}");
    let answered = Answered {
        cents,
        receipt: receipt.clone(),
    };
    database.answered.lock().await.insert(attempt, answered);
    Ok(receipt)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = Store::start()?;
    let database = Arc::new(Database::default());
    let one_at_a_time = LockLayer::from_fn(store.connect().await?, |attempt: Attempt| {
        format!("lock:idempotency:{}:{}", attempt.user, attempt.key)
    });
    let router = Router::new()
        .route("/charges", post(charge))
        .route_layer(one_at_a_time)
        .with_state(database.clone());

    let url = format!("{}/charges", serve(router).await?);
    let http = http_client()?;
    let send = async |user: u64, cents: u64| {
        let request = http.post(&url).header("x-user", user).json(&cents);
        request
            .header("idempotency-key", "abc")
            .send()
            .await?
            .text()
            .await
    };

    let (first, retry) = tokio::try_join!(send(1, 500), send(1, 500))?;
    let (misuse, other_user) = (send(1, 900).await?, send(2, 500).await?);
    println!("A request and its retry, at once: {first}, {retry}.");
    println!("The same key with another amount: {misuse}.");
    println!("The same key from another user: {other_user}.");
    assert_eq!(
        [first, retry, other_user],
        ["receipt 1", "receipt 1", "receipt 2"]
    );
    assert!(misuse.contains("another amount"));
    assert_eq!(database.charges.load(Ordering::SeqCst), 2);
    Ok(())
}
