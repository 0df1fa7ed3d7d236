//! This same program, run again as a service in a process of its own.

use std::io;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::Store;

const ROLE_VARIABLE: &str = "LOCK_EXAMPLES_TWIN";

/// A child process that runs this program on the same store. It is killed on drop.
pub struct Twin {
    /// The process.
    pub process: Child,
    output: Lines<BufReader<ChildStdout>>,
    /// The twin lives while this is open. `Child::wait` would close it if it stayed in `process`.
    _lifeline: Option<ChildStdin>,
}

impl Twin {
    /// Starts a twin, in which [`Twin::enter`] returns `setting`.
    pub fn spawn(store: &Store, setting: &str) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .envs(store.environment())
            .env(ROLE_VARIABLE, setting)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let output = BufReader::new(process.stdout.take().context("no output")?).lines();
        Ok(Self {
            _lifeline: process.stdin.take(),
            process,
            output,
        })
    }

    /// In a twin, returns what its parent passed to [`Twin::spawn`], and from then on ends the
    /// process if the parent dies. In the parent, returns `None`.
    pub fn enter() -> Option<String> {
        let setting = std::env::var(ROLE_VARIABLE).ok()?;
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        });
        Some(setting)
    }

    /// The next line that the twin prints. Cancelling this loses no output.
    pub async fn read_line(&mut self) -> Result<String> {
        let line = self.output.next_line().await?;
        line.context("the child process ended early")
    }
}
