//! One running copy of the bank: a process where the store is shared, else a task.

use std::fmt;

use anyhow::{Context, Result};
use lock_examples::{Store, Twin, http_client, serve};

use crate::bank::{self, Route};
use crate::ledger::Ledger;

pub struct Instance {
    url: String,
    http: reqwest::Client,
    twin: Option<Twin>,
}

impl Instance {
    pub async fn start(store: &Store, ledger: &Ledger) -> Result<Self> {
        let (url, twin) = if store.is_shared() {
            let mut twin = Twin::spawn(store, &ledger.url)?;
            (twin.read_line().await?, Some(twin))
        } else {
            (serve_bank(store, ledger.clone()).await?, None)
        };
        let http = http_client()?;
        Ok(Self { url, http, twin })
    }

    /// The other side of [`Instance::start`].
    pub async fn run_as_twin(store: &Store, ledger_url: String) -> Result<()> {
        println!("{}", serve_bank(store, Ledger::at(ledger_url)?).await?);
        std::future::pending().await
    }

    /// Returns the cash that was paid out.
    pub async fn withdraw(&self, route: Route, account: u64) -> Result<i64> {
        Ok(self.post(route.segment(), account).await?.json().await?)
    }

    pub async fn hang(&self, account: u64) -> Result<()> {
        self.post("hang", account).await.map(drop)
    }

    pub async fn kill(&mut self) -> Result<()> {
        let twin = self.twin.as_mut().context("not a process")?;
        Ok(twin.process.kill().await?)
    }

    async fn post(&self, action: &str, account: u64) -> Result<reqwest::Response> {
        let request = self.http.post(format!("{}/{action}/{account}", self.url));
        Ok(request.send().await?.error_for_status()?)
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.twin.as_ref().and_then(|twin| twin.process.id()) {
            Some(id) => write!(f, "process {id}"),
            None => f.write_str("in this process"),
        }
    }
}

async fn serve_bank(store: &Store, ledger: Ledger) -> Result<String> {
    Ok(serve(bank::router(store.connect().await?, ledger)).await?)
}
