//! Device models and the fabric daemon.
//!
//! A model ([`efa`], [`rvt`]) stands in for a kernel driver and its adapters. It implements
//! [`driver::Driver`] and sees the world only through [`host::Host`], so tests can drive it with no
//! process behind it. The rest stands in for the kernel's RDMA core.

pub mod client;
pub mod control;
pub mod daemon;
pub mod driver;
pub mod efa;
pub mod fault;
pub mod folder;
pub mod host;
pub mod memory;
pub mod mmap;
pub mod qp_state;
pub mod refusal;
pub mod region;
pub mod rvt;
pub mod settings;
pub mod shared;
pub mod uverbs;
