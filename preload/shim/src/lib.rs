//! The preload library that gives a process simulated devices.
//!
//! It is loaded into every child of `ferrule run`, so it links no libibverbs, starts no thread,
//! and passes every call that is not about a simulated device straight to libc.
//! Its own system calls bypass libc, so they neither come back here nor disturb `errno`.

#![allow(
    clippy::missing_safety_doc,
    reason = "each hook has the contract of the function that it replaces"
)]

#[macro_use(hooks)]
extern crate ferrule_interpose;

mod channel;
mod cm;
mod descriptors;
mod device;
mod hooks;
mod mailbox;
mod paths;
mod process;
