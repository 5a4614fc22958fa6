//! libibverbs' private interface to providers, as far as it is the same from release 36 to 65.

#![allow(missing_docs, reason = "fields are named as in C")]

use core::ffi::{c_char, c_int, c_void};

use zerocopy::FromZeros;

use super::{Access, Device, Mr, QpEx, Srq};
use crate::assert_layout;
use crate::uverbs::DriverId;
use crate::uverbs::ioctl::CoreSupport;

/// One way in which a provider recognises its devices.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct MatchEntry {
    driver_data: usize,
    /// A driver id, or a pattern for the modalias.
    key: *const c_char,
    vendor: u16,
    device: u16,
    kind: u8,
}
assert_layout!(MatchEntry, 24, key: 8, vendor: 16, device: 18, kind: 20);

impl MatchEntry {
    /// Ends a table.
    pub const END: Self =
        Self { driver_data: 0, key: core::ptr::null(), vendor: 0, device: 0, kind: 0 };

    /// Matches by PCI id.
    pub const fn pci(vendor: u16, device: u16) -> Self {
        Self { vendor, device, kind: 1, ..Self::END }
    }

    /// Matches by kernel driver. libibverbs tries this kind first, across all providers.
    pub const fn driver(id: DriverId) -> Self {
        Self { key: core::ptr::without_provenance(id.0 as usize), kind: 3, ..Self::END }
    }

    /// Matches by a shell pattern. `rdma_device:*N` comes before the device's name.
    pub const fn modalias(pattern: &'static core::ffi::CStr) -> Self {
        Self { key: pattern.as_ptr(), kind: 2, ..Self::END }
    }
}

/// What a provider registers. `verbs_context` and `verbs_sysfs_dev` pointers are opaque here.
#[repr(C)]
pub struct DeviceOps {
    pub name: *const c_char,
    pub match_min_abi_version: u32,
    pub match_max_abi_version: u32,
    pub match_table: *const MatchEntry,
    pub static_providers: *const c_void,
    pub match_device: Option<unsafe extern "C" fn(*mut c_void) -> bool>,
    pub alloc_context: Option<unsafe extern "C" fn(*mut Device, c_int, *mut c_void) -> *mut c_void>,
    pub import_context: Option<unsafe extern "C" fn(*mut Device, c_int) -> *mut c_void>,
    pub alloc_device: Option<unsafe extern "C" fn(*mut c_void) -> *mut VerbsDevice>,
    pub uninit_device: Option<unsafe extern "C" fn(*mut VerbsDevice)>,
}
assert_layout!(DeviceOps, 72, match_table: 16, match_device: 32, alloc_context: 40, alloc_device: 56,
    uninit_device: 64);

#[repr(C)]
#[derive(FromZeros)]
pub struct VerbsDevice {
    pub device: Device,
    /// The table of the provider that owns the device.
    pub ops: *const DeviceOps,
    pub refcount: c_int,
    pub entry: [usize; 2],
    pub sysfs: *mut c_void,
    /// Without `OPTIONAL_MR_ACCESS` here, libibverbs strips optional access flags.
    pub core_support: CoreSupport,
}
assert_layout!(VerbsDevice, 712, ops: 664, refcount: 672, sysfs: 696, core_support: 704);

c_enum! {
    /// What backs a region. libibverbs undoes its fork protection only for `MEMORY`.
    MrType: u32 { MEMORY = 0, DMABUF = 3 }
}

#[repr(C)]
#[derive(FromZeros)]
pub struct VerbsMr {
    pub mr: Mr,
    pub mr_type: MrType,
    pub access: Access,
}
assert_layout!(VerbsMr, 56, mr_type: 48, access: 52);

/// With room for the fields of XRC and tag-matching queues, which stay zero.
#[repr(C)]
#[derive(FromZeros)]
pub struct VerbsSrq {
    pub srq: Srq,
    pub unused: [u64; 4],
}
assert_layout!(VerbsSrq, size_of::<Srq>() + 32);

/// A QP with room for any release's layout.
#[repr(C)]
#[derive(FromZeros)]
pub struct VerbsQp {
    pub ex: QpEx,
    /// The functions that `ibv_qp_ex` has gained since release 39 (none to two of them), then
    /// `comp_mask` and `xrcd`.
    pub tail: [usize; 4],
}
assert_layout!(VerbsQp, size_of::<QpEx>() + 32);

impl VerbsQp {
    /// The bit of `comp_mask` without which `ibv_qp_to_qp_ex` returns null.
    pub const EXTENDED: usize = 1 << 1;
}
