//! Work requests and completions.

#![allow(missing_docs, reason = "fields are named as in C")]

use core::ffi::{c_int, c_void};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use super::{Access, Ah, Mr, Mw, SendFlags, WcFlags, WcOpcode, WcStatus, WrOpcode};

/// Where a send request goes.
#[repr(C)]
#[derive(Clone, Copy)]
pub union WrTarget {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: UdTarget,
}

c_structs! {
    derive(Clone, Copy);

    /// A piece of a registered region. The kernel's `ib_uverbs_sge` is the same.
    #[derive(Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
    struct Sge, 16 {
        addr @ 0: u64,
        length @ 8: u32,
        lkey @ 12: u32,
    }

    /// A piece of inline data.
    #[derive(Debug)]
    struct DataBuf, 16 {
        addr @ 0: *const c_void,
        length @ 8: usize,
    }

    /// A send request. Callers set only the fields that their opcode uses.
    struct SendWr, 128 {
        wr_id: u64,
        next @ 8: *mut SendWr,
        sg_list @ 16: *mut Sge,
        num_sge @ 24: c_int,
        opcode @ 28: WrOpcode,
        send_flags @ 32: SendFlags,
        /// Big-endian immediate data, or the key to invalidate.
        imm_data @ 36: u32,
        wr @ 40: WrTarget,
        /// For XRC.
        remote_srqn: u32,
        bind_mw @ 80: BindMw,
    }

    /// The operands of a `BIND_MW` request.
    struct BindMw, 48 {
        mw: *mut Mw,
        rkey @ 8: u32,
        bind_info @ 16: MwBindInfo,
    }

    /// The argument of `ibv_bind_mw`.
    struct MwBind, 48 {
        wr_id: u64,
        send_flags @ 8: SendFlags,
        bind_info @ 16: MwBindInfo,
    }

    /// The part of a region that a window is to show.
    struct MwBindInfo, 32 {
        mr: *mut Mr,
        addr @ 8: u64,
        length @ 16: u64,
        mw_access_flags @ 24: Access,
    }

    #[derive(Debug)]
    struct RdmaTarget, 16 {
        remote_addr: u64,
        rkey @ 8: u32,
    }

    #[derive(Debug)]
    struct AtomicTarget, 32 {
        remote_addr: u64,
        compare_add @ 8: u64,
        swap @ 16: u64,
        rkey @ 24: u32,
    }

    #[derive(Debug)]
    struct UdTarget, 16 {
        ah: *mut Ah,
        remote_qpn @ 8: u32,
        remote_qkey @ 12: u32,
    }

    /// A receive request.
    #[derive(Debug)]
    struct RecvWr, 32 {
        wr_id: u64,
        next @ 8: *mut RecvWr,
        sg_list @ 16: *mut Sge,
        num_sge @ 24: c_int,
    }

    /// A completion. The kernel's `ib_uverbs_wc` is the same; `port_num` is padding in `ibv_wc`.
    #[derive(Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
    struct Wc, 48 {
        wr_id: u64,
        status @ 8: WcStatus,
        opcode @ 12: WcOpcode,
        vendor_err @ 16: u32,
        byte_len @ 20: u32,
        /// Big-endian immediate data, or the key that was invalidated.
        imm_data @ 24: u32,
        qp_num @ 28: u32,
        src_qp @ 32: u32,
        wc_flags @ 36: WcFlags,
        pkey_index @ 40: u16,
        slid @ 42: u16,
        sl @ 44: u8,
        dlid_path_bits @ 45: u8,
        port_num: u8,
        reserved: u8,
    }

    /// The argument of `ibv_start_poll`.
    #[derive(Debug, Default)]
    struct PollCqAttr, 4 {
        comp_mask: u32,
    }
}
