//! The releases of libibverbs that the providers support.

use core::ops::RangeInclusive;

/// The supported releases of rdma-core.
pub const SUPPORTED: RangeInclusive<u32> = 36..=65;

/// Their private ABI numbers, oldest first. Each is the `NN` in a plugin's name, `*-rdmavNN.so`,
/// and in the version node `IBVERBS_PRIVATE_NN`. Layouts can change under one number.
pub const PRIVATE_ABIS: [u32; 5] = [34, 57, 59, 64, 65];
