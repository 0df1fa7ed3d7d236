//! Why two conflicting holders never both have a valid lease.
//!
//! A caller holds a lock while [`Lease::check`] succeeds. Each owner is first a [`Claim`], then
//! perhaps a [`Hold`], and at last [`Closed`]; each step consumes the one before. Only a hold makes a
//! [`Lease`], and the queue releases only a closed owner. Five rules do the rest.
//!
//! 1. **The store admits atomically.** It adds an owner to a key only if no conflicting owner is
//!    there, and keeps it for at least the time asked for. Only that owner's release, or an operator,
//!    removes it sooner. See the scripts.
//! 2. **An owner never acquires again after its release.** No two owners on a key have one number
//!    ([`Owners`]), and a closed one can't ask. So a release that is late or repeated can't free a
//!    later hold.
//! 3. **Trust is counted from the send, and loss is final.** The store starts a lease after the request
//!    was sent, so the holder's lease, less a margin for clock drift, ends first. A renewal extends only
//!    a lease that is still valid.
//! 4. **A lease ends before its key is passed on.** Closing and handing over each end the lease
//!    first. The driver asks for a release or a hand-over only once the last [`Level`] that shares
//!    the lease has ended. The store sets aside the tokens that hand-overs give out.
//! 5. **A grant counts only if it would survive the server.** The store reports a grant or a renewal
//!    only once it is replicated. A server that may have lost locks grants nothing for a while, and
//!    only in that time may a holder whose lease is still valid put its lock back.
//!
//! By 1 and 2, an owner stays on its key until it releases or its lease there ends. By 3 and 4, its
//! holder has stopped trusting the lock before either. By 5, that holds across a restart or failover.
//!
//! A ticket is no holder, and nobody trusts it. It only keeps a released key taken, and under rule 1
//! lets one new owner in at a time, whose lease is what the store says is left.
//!
//! The simulation checks all of this, and `tests/break-rules` shows it failing without each rule.

mod claim;
mod hold;
mod lease;
mod level;
mod owners;

pub(super) use self::claim::{Claim, Closed, Grant, Heard, Request, Suspicion};
pub(super) use self::hold::{HAND_OVER_WINDOW, Hold};
pub(super) use self::lease::Lease;
pub(super) use self::level::Level;
pub(super) use self::owners::Owners;
