//! The data path: what is written to and read from the device's rings, and in which order.
//!
//! Nothing here knows about C pointers or locks, and nothing allocates after construction. A
//! method that takes `&mut self` belongs to whoever holds that queue's lock. A poster and a poller
//! meet only in [`ids::RequestIds`], which needs no lock.

// The concurrency models compile these same files against loom's atomics.
use std::sync::atomic;

use ferrule_core::mmio::{access, mark};
use ferrule_core::rare;

pub mod completion;
pub mod cqe;
pub mod entry;
pub mod ids;
pub mod receive;
pub mod refusal;
pub mod ring;
pub mod send;
pub mod staging;
pub mod table;
pub mod wqe;

#[cfg(test)]
pub mod tests;
