//! The data path: what is written to and read from the device's rings, and in which order.
//!
//! Nothing here knows about C pointers, and no post or poll allocates. A method that takes
//! `&mut self` belongs to whoever holds that queue's lock. A poster and a poller meet only in
//! [`ids`], which needs no lock.
//!
//! The logic is safe code. Memory is reached through [`cursor`], [`entry`], [`ring`] and [`table`].

// The concurrency models compile these same files against loom.
use std::sync::atomic;

use ferrule_core::lock::Lock;

pub mod completion;
pub mod cqe;
pub mod current;
mod cursor;
pub mod entry;
pub mod ids;
mod inline;
pub mod receive;
pub mod refusal;
pub mod ring;
pub mod send;
pub mod staging;
pub mod sub_cq;
pub mod table;
mod work_queue;
pub mod wqe;

/// How many QP numbers share a page of the QP table, and how many pages there can be.
const PAGE: usize = 1 << (u16::BITS / 2);

#[cfg(test)]
pub mod tests;
