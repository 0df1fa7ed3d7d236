//! The Redis servers of a run.

use std::net::{Ipv4Addr, TcpListener};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, FromRedisValue, InfoDict};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::delay;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Store {
    Single,
    /// Behind a relay that adds 1 ms to each round trip.
    Distant,
    Cluster,
    Replicated,
    Memory,
}

pub struct Servers {
    pub url: String,
    pub replica_url: Option<String>,
    /// The first is the primary, where there is just one.
    nodes: Vec<Node>,
}

/// Totals since the servers started.
#[derive(Default)]
pub struct Usage {
    pub cpu_seconds: f64,
    pub commands: f64,
    pub socket_reads: f64,
}

impl Servers {
    pub async fn start(store: Store) -> Result<Self> {
        let mut replica_url = None;
        let (url, nodes) = match store {
            Store::Memory => ("memory://".to_owned(), vec![]),
            Store::Single => {
                let node = Node::start("").await?;
                (url(node.port), vec![node])
            }
            Store::Distant => {
                let node = Node::start("").await?;
                (
                    url(delay::relay(node.port, Duration::from_millis(1))?),
                    vec![node],
                )
            }
            Store::Replicated => {
                let primary = Node::start("--repl-diskless-sync-delay 0").await?;
                let replica =
                    Node::start(&format!("--replicaof 127.0.0.1 {}", primary.port)).await?;
                primary.until("INFO replication", "state=online").await?;
                replica
                    .until("INFO replication", "master_link_status:up")
                    .await?;
                replica_url = Some(url(replica.port));
                (url(primary.port), vec![primary, replica])
            }
            Store::Cluster => {
                let nodes = cluster().await?;
                (
                    format!("redis+cluster://127.0.0.1:{}", nodes[0].port),
                    nodes,
                )
            }
        };
        Ok(Self {
            url,
            replica_url,
            nodes,
        })
    }

    pub async fn query<T: FromRedisValue>(&self, command: &str) -> Result<T> {
        self.nodes
            .first()
            .context("this store has no server")?
            .query(command)
            .await
    }

    pub async fn usage(&self) -> Result<Usage> {
        let mut usage = Usage::default();
        for node in &self.nodes {
            let info: InfoDict = node.query("INFO").await?;
            let field = |name: &str| {
                info.get::<f64>(name)
                    .with_context(|| format!("INFO has no {name}"))
            };
            usage.cpu_seconds += field("used_cpu_sys")? + field("used_cpu_user")?;
            usage.commands += field("total_commands_processed")?;
            usage.socket_reads += field("total_reads_processed")?;
        }
        Ok(usage)
    }

    /// The usage since `before`, less that of asking.
    pub async fn usage_since(&self, before: Usage) -> Result<Usage> {
        let (now, asked) = (self.usage().await?, self.nodes.len() as f64);
        Ok(Usage {
            cpu_seconds: now.cpu_seconds - before.cpu_seconds,
            commands: now.commands - before.commands - asked,
            socket_reads: now.socket_reads - before.socket_reads - asked,
        })
    }
}

async fn cluster() -> Result<Vec<Node>> {
    let mut nodes: Vec<Node> = Vec::new();
    for (epoch, slots) in (1..).zip(["0 5460", "5461 10922", "10923 16383"]) {
        let bus = free_port()?;
        let node = Node::start(&format!("--cluster-enabled yes --cluster-port {bus}")).await?;
        node.query::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"))
            .await?;
        node.query::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {epoch}"))
            .await?;
        for earlier in &nodes {
            earlier
                .query::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port))
                .await?;
        }
        nodes.push(node);
    }
    for node in &nodes {
        node.until("CLUSTER INFO", "cluster_state:ok").await?;
    }
    Ok(nodes)
}

struct Node {
    port: u16,
    connection: MultiplexedConnection,
    _process: Child,
    _dir: TempDir,
}

impl Node {
    async fn start(arguments: &str) -> Result<Self> {
        let (port, dir) = (free_port()?, TempDir::new()?);
        let process =
            Command::new(std::env::var("REDIS_SERVER").unwrap_or("redis-server".to_owned()))
                .current_dir(&dir)
                .args([
                    "--bind",
                    "127.0.0.1",
                    "--port",
                    &port.to_string(),
                    "--save",
                    "",
                ])
                .args(arguments.split_whitespace())
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .context(
                    "can't start redis-server; install version 7 or later, or set REDIS_SERVER",
                )?;
        let client = redis::Client::open(url(port))?;
        let patient = AsyncConnectionConfig::new().set_response_timeout(None);
        let connect = async || {
            client
                .get_multiplexed_async_connection_with_config(&patient)
                .await
                .ok()
        };
        let connection = poll(connect).await.context("redis-server did not start")?;
        Ok(Self {
            port,
            connection,
            _process: process,
            _dir: dir,
        })
    }

    async fn query<T: FromRedisValue>(&self, command: &str) -> Result<T> {
        let words: Vec<_> = command.split(' ').collect();
        Ok(redis::Cmd::new()
            .arg(words)
            .query_async(&mut self.connection.clone())
            .await?)
    }

    async fn until(&self, command: &str, expected: &str) -> Result<()> {
        let shows = async || {
            self.query::<String>(command)
                .await
                .ok()?
                .contains(expected)
                .then_some(())
        };
        poll(shows)
            .await
            .with_context(|| format!("{command} never showed {expected}"))
    }
}

async fn poll<T>(attempt: impl AsyncFn() -> Option<T>) -> Option<T> {
    for _ in 0..1000 {
        if let Some(value) = attempt().await {
            return Some(value);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    None
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
        .local_addr()?
        .port())
}

fn url(port: u16) -> String {
    format!("redis://127.0.0.1:{port}")
}
