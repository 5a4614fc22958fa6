//! Boots Debian's Linux in QEMU with a real RDMA driver, and runs the host's programs on it.
//!
//! The guest sees the host's files through a private, writable overlay, so a command means the
//! same there as here. `efa.ko` drives the simulator's EFA model as a PCI device; rdmavt gets a
//! device with no hardware behind it from `rvtloop.c`; Soft-RoCE's `rxe0` is on a dummy interface
//! with the address 192.0.2.1. Nothing is installed or loaded on the host.
//!
//! ```no_run
//! use ferrule_harness::{Device, Provider};
//! use ferrule_guest::{Guest, Job, command};
//!
//! let devinfo = Provider::BOTH.map(|provider| Job::new(&command(provider, "ibv_devinfo")));
//! let outputs = Guest::new(Device::Hfi1).run(&devinfo);
//! assert_eq!(outputs[0].stdout, outputs[1].stdout);
//! ```

mod guest;
mod initramfs;
mod job;
mod kernel;
mod qemu;

pub use guest::Guest;
pub use job::{Job, command};
pub use kernel::Kernel;

/// The Debian release that the kernels, their compiler and QEMU come from.
const SUITE: &str = "trixie";
/// Its backports.
const BACKPORTS: &str = "trixie-backports";
