//! What every ferrule provider builds on.
//!
//! A provider implements [`Provider`] for the state of an open device and names that type in
//! [`register!`]. This crate does the rest:
//!
//! - `library` finds out at load time which libibverbs it is in, and registers with it;
//! - [`boundary`] holds every function that C calls, and turns its pointers into references and
//!   our `Result`s into its error conventions;
//! - [`objects`] are the things behind those pointers;
//! - [`kernel`] sends uverbs commands, and [`mapping`] maps the queues that they create.
//!
//! Nothing here starts a thread, panics on a caller's input, or aborts for want of memory.

#![cfg_attr(not(test), deny(clippy::unwrap_used, clippy::expect_used, clippy::panic))]

pub mod barrier;
pub mod boundary;
mod errno;
pub mod foreign;
pub mod heap;
pub mod kernel;
mod library;
pub mod lock;
pub mod log;
pub mod mapping;
pub mod mmio;
pub mod objects;
mod observer;
mod probes;
mod provider;
pub mod ring;
pub mod semaphore;
pub mod table;
mod threads;
pub mod vector;

pub use errno::{Errno, Result};
pub use provider::{CompletionCounters, Provider, SharedReceiveQueues};

/// Tells the compiler that its caller's branch is seldom taken. It emits nothing.
#[cold]
#[inline]
pub fn rare() {}

/// Copies the fields that a verbs struct and its kernel counterpart name alike.
macro_rules! copy_fields {
    ($to:expr, $from:ident: $($field:ident)*) => {{ $($to.$field = $from.$field.into();)* }};
}
pub(crate) use copy_fields;
