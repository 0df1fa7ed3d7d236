//! The database that both instances share. It can read and write a balance, and nothing cleverer.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, State};
use axum::routing::get;
use axum::{Json, Router};
use lock_examples::{http_client, serve};
use tokio::sync::Mutex;

pub const OPENING_BALANCE: i64 = 1000;

type Balances = Arc<Mutex<HashMap<u64, i64>>>;

#[derive(Clone)]
pub struct Ledger {
    pub url: String,
    http: reqwest::Client,
}

impl Ledger {
    /// Serves a new ledger from this process.
    pub async fn start() -> Result<Self> {
        let router = Router::new().route("/{account}", get(read).put(write));
        Self::at(serve(router.with_state(Balances::default())).await?)
    }

    pub fn at(url: String) -> Result<Self> {
        let http = http_client()?;
        Ok(Self { url, http })
    }

    pub async fn balance(&self, account: u64) -> reqwest::Result<i64> {
        let request = self.http.get(format!("{}/{account}", self.url));
        request.send().await?.json().await
    }

    pub async fn set_balance(&self, account: u64, balance: i64) -> reqwest::Result<()> {
        let request = self.http.put(format!("{}/{account}", self.url));
        request.json(&balance).send().await?.error_for_status()?;
        Ok(())
    }
}

async fn read(State(balances): State<Balances>, Path(account): Path<u64>) -> Json<i64> {
    Json(
        *balances
            .lock()
            .await
            .get(&account)
            .unwrap_or(&OPENING_BALANCE),
    )
}

async fn write(State(balances): State<Balances>, Path(account): Path<u64>, Json(new): Json<i64>) {
    balances.lock().await.insert(account, new);
}
