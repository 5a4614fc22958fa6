//! The EFA model as a PCI device for QEMU.

fn main() {}
