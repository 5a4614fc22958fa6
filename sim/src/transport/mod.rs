//! RC, UC and UD, for any model that speaks them.
//!
//! Requests move when the [`network`] gives a QP a turn: its [`requester`] makes packets, and the
//! peer's responder answers each at once. The two halves share only the QP's [`context`]. A QP
//! is visited only while it has work or a timer expires, so an idle one costs nothing.
//!
//! A model supplies three things: its rings as [`WorkQueues`](port::WorkQueues), each
//! port's LID or GIDs, and its driver's [`Quirks`](port::Quirks). It checks
//! commands itself, in its driver's order.

pub mod context;
pub mod device;
pub mod engine;
mod grh;
pub mod multicast;
pub mod network;
pub mod packet;
pub mod port;
pub mod qp_state;
pub mod queue_pair;
pub mod requester;
mod responder;
pub mod send_queue;
pub mod table;
#[cfg(test)]
mod tests;
pub mod window;
