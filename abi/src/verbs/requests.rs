//! Work requests and completions.

#![allow(missing_docs, reason = "fields are named as in C")]

use core::ffi::{c_int, c_void};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Ah, SendFlags, WcFlags, WcOpcode, WcStatus, WrOpcode};
use crate::assert_layout;

/// A piece of a registered region. The kernel's `ib_uverbs_sge` is the same.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}
assert_layout!(Sge, 16, addr: 0, length: 8, lkey: 12);

/// A piece of inline data.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct DataBuf {
    pub addr: *const c_void,
    pub length: usize,
}
assert_layout!(DataBuf, 16, addr: 0, length: 8);

/// A send request. Callers set only the fields that their opcode uses.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *mut SendWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
    pub opcode: WrOpcode,
    pub send_flags: SendFlags,
    /// Big-endian immediate data, or the key to invalidate.
    pub imm_data: u32,
    pub wr: WrTarget,
    /// For XRC, memory windows and TSO.
    pub unused: [u64; 7],
}
assert_layout!(SendWr, 128, next: 8, sg_list: 16, num_sge: 24, opcode: 28, send_flags: 32, imm_data: 36, wr: 40);

/// Where a send request goes.
#[repr(C)]
#[derive(Clone, Copy)]
pub union WrTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: UdTarget,
}

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}
assert_layout!(RdmaTarget, 16, rkey: 8);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}
assert_layout!(AtomicTarget, 32, compare_add: 8, swap: 16, rkey: 24);

#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct UdTarget {
    pub ah: *mut Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}
assert_layout!(UdTarget, 16, remote_qpn: 8, remote_qkey: 12);

/// A receive request.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: *mut RecvWr,
    pub sg_list: *mut Sge,
    pub num_sge: c_int,
}
assert_layout!(RecvWr, 32, next: 8, sg_list: 16, num_sge: 24);

/// A completion. The kernel's `ib_uverbs_wc` is the same; `port_num` is padding in `ibv_wc`.
#[repr(C)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
pub struct Wc {
    pub wr_id: u64,
    pub status: WcStatus,
    pub opcode: WcOpcode,
    pub vendor_err: u32,
    pub byte_len: u32,
    /// Big-endian immediate data, or the key that was invalidated.
    pub imm_data: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub wc_flags: WcFlags,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
    pub port_num: u8,
    pub reserved: u8,
}
assert_layout!(Wc, 48, status: 8, opcode: 12, vendor_err: 16, byte_len: 20, imm_data: 24, qp_num: 28,
    src_qp: 32, wc_flags: 36, pkey_index: 40, slid: 42, sl: 44, dlid_path_bits: 45);

/// The argument of `ibv_start_poll`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct PollCqAttr {
    pub comp_mask: u32,
}
