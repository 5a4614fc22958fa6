//! The adapter: what EFA's firmware does, below any kernel driver.
//!
//! A [`Network`] of [`Adapter`]s is a state machine that sees only the memory it is given and a
//! [`Host`](crate::base::host::Host), so the same code serves the fabric daemon, a QEMU guest and unit
//! tests. Nothing read from a ring or doorbell is trusted: each value is read once, then checked.
//!
//! Admin operations are methods of [`Adapter`]. A refused one changes nothing, and its errno is
//! the one that the driver derives from the device's status: `ENOMEM`, `EOPNOTSUPP` or `EINVAL`.

mod adapter;
mod addresses;
mod admin;
mod completion;
mod completion_queue;
mod event_counters;
mod failure;
mod outbox;
mod qp_admin;
mod qp_type;
mod queue_pair;
mod receive_queue;
mod responder;
mod scanner;
mod scheduler;
mod send_queue;
mod statistics;
mod transport;
mod wqe;

pub use adapter::{Adapter, Uar};
pub use completion_queue::CqSpec;
pub use event_counters::{COUNTER_MAX, CounterUpdate, QpEvents};
pub use queue_pair::{CreatedQp, QpAttributes, QpChange, QpSpec, Transport};
pub use statistics::Statistics;
pub use transport::Network;
