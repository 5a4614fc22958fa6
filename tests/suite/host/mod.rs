//! What a fabric shows of its devices to the rest of the host's software.

mod netlink;
mod pci;
