//! The EFA kernel driver and device, as of rdma-core 65 and Linux 7.3.
//!
//! The device is little endian, as are both supported architectures, so fields are plain integers.

pub mod command;
pub mod doorbell;
pub mod efadv;
pub mod io;
pub mod status;

#[cfg(target_endian = "big")]
compile_error!("EFA's descriptors are declared for little-endian hosts");

/// The driver's `abi_version` in sysfs.
pub const KERNEL_ABI_VERSION: u32 = 1;

/// Amazon's PCI vendor id.
pub const PCI_VENDOR: u16 = 0x1d0f;

/// The PCI device id of each generation, oldest first.
pub const PCI_DEVICES: [u16; 5] = [0xefa0, 0xefa1, 0xefa2, 0xefa3, 0xefa4];
