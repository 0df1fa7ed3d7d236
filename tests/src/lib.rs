//! Fixtures for tests against real servers, processes and sockets.
//!
//! Each fixture cleans up when it is dropped, and panics when it can't do its job.

mod logs;
mod port;
mod process;
mod proxy;
mod server;
mod wait;

pub use logs::{LogEntry, Logs};
pub use port::Port;
pub use process::Process;
pub use proxy::{Fault, Pick, Proxy};
pub use server::RedisServer;
pub use wait::{PATIENCE, eventually, eventually_blocking, millis, secs, soon};
