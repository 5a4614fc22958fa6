//! RC over SRD: one end of a reliable connection, as a state machine with no I/O.
//!
//! SRD delivers a message once or reports that it could not, in any order. On that, a
//! [`Connection`] builds RC's order, its retries and its errors. It acts only through a [`Link`]
//! and a [`Host`], learns the time only in [`Connection::tick`], and allocates only when it is made.
//!
//! - `wire` is the messages, and `outbox` the buffers in which they leave;
//! - `requester` turns the send queue into messages and transfers, and completes it in order;
//! - `responder` executes the peer's messages in order;
//! - `timer` decides when to try again and when to give up;
//! - `session` finds the peer and keeps it informed, and `peer` is what is known of that;
//! - `connection` joins these into a QP, and `attributes` has RC's table of states.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

mod attributes;
mod connection;
mod io;
mod outbox;
mod peer;
mod queue;
mod reason;
mod requester;
mod responder;
mod session;
#[cfg(test)]
mod tests;
mod timer;
mod wire;

pub use attributes::{BadChange, MAX_RD_ATOMIC};
pub use connection::{Connection, Setup};
pub use io::{Delivery, Host, Link, Side, Transfer};
pub use outbox::SEND_SLOTS;
pub use queue::{MAX_INLINE, MAX_MESSAGE, MAX_SGE, Receive, ReceiveQueue, Request, SendQueue};
pub use reason::Reason;
pub use requester::TRANSFERS;
pub use wire::{RECEIVE_SLOTS, SLOT_SIZE};
