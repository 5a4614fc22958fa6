//! The public heads of verbs objects. A provider's own state lives behind each.

#![allow(missing_docs, reason = "fields are named as in C")]

use core::ffi::{c_int, c_void};

use zerocopy::FromZeros;

use super::{
    DataBuf, EventType, MwBindInfo, PollCqAttr, QpState, QpType, RecvWr, SendFlags, SendWr, Sge,
    Wc, WcFlags, WcOpcode, WcStatus,
};

/// How much larger glibc's `pthread_mutex_t` is than on x86-64.
const WIDER: usize = if cfg!(target_arch = "aarch64") { 8 } else { 0 };

/// A `pthread_mutex_t`. All zeros is glibc's static initialiser.
#[repr(C)]
#[derive(FromZeros)]
pub struct PthreadMutex([u64; (40 + WIDER) / 8]);

/// A `pthread_cond_t`. All zeros is glibc's static initialiser.
#[repr(C)]
#[derive(FromZeros)]
pub struct PthreadCond([u64; 6]);

/// A function of a kind that nothing here implements or calls.
pub type UnusedFn = Option<unsafe extern "C" fn()>;

pub type PollCqFn = unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int;
pub type ReqNotifyCqFn = unsafe extern "C" fn(*mut Cq, c_int) -> c_int;
pub type PostSendFn = unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int;
pub type PostRecvFn = unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int;
pub type PostSrqRecvFn = unsafe extern "C" fn(*mut Srq, *mut RecvWr, *mut *mut RecvWr) -> c_int;

/// Reads a field of the completion that an extended CQ is on.
pub type ReadFn<T> = Option<unsafe extern "C" fn(*mut CqEx) -> T>;

/// An `ibv_wr_*` function that no provider here has, so that its other arguments don't matter.
pub type UnsupportedWrFn = Option<unsafe extern "C" fn(*mut QpEx)>;

c_structs! {
    derive(FromZeros);

    struct Device, 664 {
        legacy_ops: [usize; 2],
        node_type @ 16: c_int,
        transport_type: c_int,
        name @ 24: [u8; 64],
        dev_name @ 88: [u8; 64],
        dev_path @ 152: [u8; 256],
        ibdev_path @ 408: [u8; 256],
    }

    /// The functions that `verbs.h` calls inline, among slots kept for old binaries.
    #[derive(Clone, Copy)]
    struct ContextOps, 256 {
        compat_0: [UnusedFn; 11],
        poll_cq @ 88: Option<PollCqFn>,
        req_notify_cq: Option<ReqNotifyCqFn>,
        compat_13: [UnusedFn; 7],
        post_srq_recv @ 160: Option<PostSrqRecvFn>,
        compat_21: [UnusedFn; 4],
        post_send @ 200: Option<PostSendFn>,
        post_recv @ 208: Option<PostRecvFn>,
        compat_27: [UnusedFn; 5],
    }

    /// An open device. The fields of `verbs_context` precede it in memory.
    struct Context, (328 + WIDER) {
        device: *mut Device,
        ops @ 8: ContextOps,
        cmd_fd @ 264: c_int,
        async_fd @ 268: c_int,
        num_comp_vectors @ 272: c_int,
        mutex @ 280: PthreadMutex,
        abi_compat: *mut c_void,
    }

    struct Pd, 16 {
        context: *mut Context,
        handle @ 8: u32,
    }

    struct Td, 8 {
        context: *mut Context,
    }

    struct Mr, 48 {
        context: *mut Context,
        pd @ 8: *mut Pd,
        addr @ 16: *mut c_void,
        length @ 24: usize,
        handle @ 32: u32,
        lkey @ 36: u32,
        rkey @ 40: u32,
    }

    struct Mw, 32 {
        context: *mut Context,
        pd @ 8: *mut Pd,
        rkey @ 16: u32,
        handle @ 20: u32,
        r#type @ 24: u32,
    }

    struct Ah, 24 {
        context: *mut Context,
        pd @ 8: *mut Pd,
        handle @ 16: u32,
    }

    struct CompChannel, 16 {
        context: *mut Context,
        fd @ 8: c_int,
        refcnt @ 12: c_int,
    }

    struct CompCntr, 16 {
        context: *mut Context,
        handle @ 8: u32,
    }

    struct Cq, (128 + WIDER) {
        context: *mut Context,
        channel @ 8: *mut CompChannel,
        cq_context @ 16: *mut c_void,
        handle @ 24: u32,
        cqe @ 28: c_int,
        mutex @ 32: PthreadMutex,
        cond: PthreadCond,
        comp_events_completed @ (120 + WIDER): u32,
        async_events_completed: u32,
    }

    /// The functions of an extended CQ.
    #[derive(Clone, Copy)]
    struct CqExOps, 144 {
        start_poll: Option<unsafe extern "C" fn(*mut CqEx, *mut PollCqAttr) -> c_int>,
        next_poll: Option<unsafe extern "C" fn(*mut CqEx) -> c_int>,
        end_poll: Option<unsafe extern "C" fn(*mut CqEx)>,
        read_opcode: ReadFn<WcOpcode>,
        read_vendor_err: ReadFn<u32>,
        read_byte_len: ReadFn<u32>,
        read_imm_data: ReadFn<u32>,
        read_qp_num: ReadFn<u32>,
        read_src_qp: ReadFn<u32>,
        read_wc_flags: ReadFn<WcFlags>,
        read_slid: ReadFn<u32>,
        read_sl: ReadFn<u8>,
        read_dlid_path_bits: ReadFn<u8>,
        /// Timestamps, VLAN, flow tag and tag matching.
        unused: [UnusedFn; 5],
    }

    struct CqEx, (288 + WIDER) {
        cq: Cq,
        comp_mask: u32,
        status @ (132 + WIDER): WcStatus,
        wr_id @ (136 + WIDER): u64,
        ops @ (144 + WIDER): CqExOps,
    }

    struct Srq, (128 + WIDER) {
        context: *mut Context,
        srq_context: *mut c_void,
        pd @ 16: *mut Pd,
        handle @ 24: u32,
        mutex @ 32: PthreadMutex,
        cond: PthreadCond,
        events_completed @ (120 + WIDER): u32,
    }

    struct Qp, (160 + WIDER) {
        context: *mut Context,
        qp_context: *mut c_void,
        pd @ 16: *mut Pd,
        send_cq: *mut Cq,
        recv_cq: *mut Cq,
        srq @ 40: *mut Srq,
        handle @ 48: u32,
        qp_num @ 52: u32,
        state @ 56: QpState,
        qp_type @ 60: QpType,
        mutex @ 64: PthreadMutex,
        cond: PthreadCond,
        events_completed @ (152 + WIDER): u32,
    }

    /// The `ibv_wr_*` functions that every supported release has.
    #[derive(Clone, Copy)]
    struct QpExOps, 160 {
        wr_atomic_cmp_swp: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u64, u64)>,
        wr_atomic_fetch_add: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u64)>,
        wr_bind_mw: Option<unsafe extern "C" fn(*mut QpEx, *mut Mw, u32, *const MwBindInfo)>,
        wr_local_inv: Option<unsafe extern "C" fn(*mut QpEx, u32)>,
        wr_rdma_read: Option<unsafe extern "C" fn(*mut QpEx, u32, u64)>,
        wr_rdma_write: Option<unsafe extern "C" fn(*mut QpEx, u32, u64)>,
        wr_rdma_write_imm: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u32)>,
        wr_send: Option<unsafe extern "C" fn(*mut QpEx)>,
        wr_send_imm: Option<unsafe extern "C" fn(*mut QpEx, u32)>,
        wr_send_inv: Option<unsafe extern "C" fn(*mut QpEx, u32)>,
        wr_send_tso: UnsupportedWrFn,
        wr_set_ud_addr: Option<unsafe extern "C" fn(*mut QpEx, *mut Ah, u32, u32)>,
        wr_set_xrc_srqn: UnsupportedWrFn,
        wr_set_inline_data: Option<unsafe extern "C" fn(*mut QpEx, *const c_void, usize)>,
        wr_set_inline_data_list: Option<unsafe extern "C" fn(*mut QpEx, usize, *const DataBuf)>,
        wr_set_sge: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u32)>,
        wr_set_sge_list: Option<unsafe extern "C" fn(*mut QpEx, usize, *const Sge)>,
        wr_start: Option<unsafe extern "C" fn(*mut QpEx)>,
        wr_complete: Option<unsafe extern "C" fn(*mut QpEx) -> c_int>,
        wr_abort: Option<unsafe extern "C" fn(*mut QpEx)>,
    }

    /// As in release 39. Later releases append functions: see [`super::driver::VerbsQp`].
    struct QpEx, (344 + WIDER) {
        qp_base: Qp,
        comp_mask: u64,
        wr_id @ (168 + WIDER): u64,
        wr_flags @ (176 + WIDER): SendFlags,
        ops @ (184 + WIDER): QpExOps,
    }

    /// An asynchronous event. `element` points to a CQ, QP or SRQ, or is a port number.
    #[derive(Clone, Copy, Debug)]
    struct AsyncEvent, 16 {
        element: *mut c_void,
        event_type @ 8: EventType,
    }
}
