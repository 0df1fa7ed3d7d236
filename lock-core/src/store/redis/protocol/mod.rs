//! What is said to Redis, and what its replies mean. It knows nothing of connections.
//!
//! Operations of one [`Shape`] and slot form a [`Call`], which is written into [`Commands`] and
//! whose replies give each operation its [`Verdict`]. Each script in [`ops`] has its encoder and
//! its decoder beside it, and [`layout`] names the keys.

mod arguments;
mod call;
mod commands;
pub(super) mod grace;
pub(super) mod layout;
mod lone_unlock;
pub(crate) mod messages;
mod ops;
pub(super) mod probe;
pub(super) mod replies;
pub(super) mod scattering;
mod script;

pub(super) use self::call::{Call, Context, Shape, Verdict};
pub(super) use self::commands::Commands;
pub(super) use self::script::SentScripts;
pub(crate) use self::script::UNDECLARED_KEYS;
