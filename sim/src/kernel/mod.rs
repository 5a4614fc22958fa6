//! Stands in for the kernel's RDMA core. It knows no device by name.

pub mod driver;
pub mod mmap;
pub mod uverbs;
