//! Fixtures for tests against real servers, processes and sockets.
//!
//! Each fixture cleans up when it is dropped, and panics when it can't do its job.

mod bus;
mod certificates;
mod cluster;
mod logs;
mod node;
mod port;
mod process;
mod proxy;
mod sentinel;
mod server;
mod wait;

pub use certificates::Certificates;
pub use cluster::{Cluster, Migration};
pub use logs::{LogEntry, Logs};
pub use node::{Node, Setup};
pub use port::Port;
pub use process::Process;
pub use proxy::{Fault, Pick, Proxy};
pub use sentinel::Sentinel;
pub use server::RedisServer;
pub use wait::{PATIENCE, eventually, eventually_blocking, millis, secs, soon};
