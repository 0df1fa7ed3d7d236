//! The engine under every interface and every lock kind.
//!
//! | Part | Job | Never touches |
//! |---|---|---|
//! | [`safety`] | decides who holds a lock, and until when | I/O, clocks, logs |
//! | [`queue`] | decides who asks for a key, and when | I/O, clocks, logs |
//! | [`driver`] | gives them events and the time, and carries out their effects | lock kinds |
//!
//! Start with [`safety`]. The other two can delay a grant, but can't make one.

mod driver;
mod queue;
mod safety;
#[cfg(test)]
mod simulation;
mod terms;
mod timing;
mod usage;

pub(crate) use self::driver::{Engine, Level, Partial, Parts, Pinned, Pins, end_pins};
pub(crate) use self::terms::{Caller, Terms, Ungranted, Wait};
