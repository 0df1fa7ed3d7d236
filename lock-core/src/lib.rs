//! Distributed locks on Redis, in Redisson's layout.
//!
//! A [`LockClient`] takes locks by hand, and [`distributed_lock`] puts one round a function. The
//! `lock-tower` crate locks per request.
//!
//! ```
//! use lock_core::{LockClient, LockError};
//! use std::time::Duration;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), LockError> {
//! let locks = LockClient::connect("memory://").await?; // or "redis://127.0.0.1"
//!
//! let guard = locks.lock("lock:order:42").wait(Duration::from_secs(3)).await?;
//! assert!(locks.try_lock("lock:order:42").await?.is_none());
//! guard.unlock().await?;
//!
//! // `run` also stops the work if the lock is lost, and lets the work lock the key again.
//! let seven = locks.lock("lock:order:42").run(async { 7 }).await?;
//! assert_eq!(seven, 7);
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `sentinel` | `redis+sentinel://` URLs |
//! | `cluster` | `redis+cluster://` URLs |
//! | `tls` | `rediss://` URLs, through rustls |
//! | `serde` | `LockClient::once`; `ClientSettings`, to read settings from a configuration file; `Serialize` for reports |
//! | `metrics` | counters and histograms, through the `metrics` crate |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod background;
mod blocking;
mod builder;
mod carrier;
mod client;
mod clock;
mod deployment_info;
mod detach;
mod engine;
mod error;
mod every;
mod guard;
mod key;
mod kind;
mod leader;
mod lifecycle;
mod listing;
mod memory_control;
#[cfg(feature = "serde")]
mod once;
mod open;
mod operations;
mod recall;
mod report;
mod request;
mod scope;
mod settings;
mod signals;
mod small_map;
mod spawn;
mod standing;
mod store;
mod task_guards;
mod ticket;
mod time;
mod wait_limit;

#[doc(hidden)]
#[path = "macro_support.rs"]
pub mod __private;

pub use builder::ClientBuilder;
pub use client::LockClient;
pub use deployment_info::{DeploymentInfo, ServerInfo, Topology};
pub use detach::{Carried, DISCONNECT_GRACE, detach};
pub use error::{ErrorKind, LockError, LossReason};
pub use every::{Every, JobResult};
pub use guard::{Hold, LockGuard};
pub use key::MAX_NAME_LEN;
pub use kind::LockKind;
pub use leader::Leader;
pub use lock_macros::distributed_lock;
pub use memory_control::MemoryControl;
#[cfg(feature = "serde")]
pub use once::Once;
pub use report::{
    ClientStats, HeldLock, HolderInfo, LockInfo, ProcessInfo, ShutdownReport, StoredKind, WorkInfo,
};
pub use request::{LockRequest, MAX_NAMES, OnLost};
pub use scope::{Scope, current};
#[cfg(feature = "serde")]
pub use settings::ClientSettings;
pub use settings::{Credentials, MAX_LEASE, MIN_LEASE, parse_duration};
pub use signals::{Label, admit_event};
pub use spawn::{spawn, spawn_blocking};
