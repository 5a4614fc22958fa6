//! The public heads of verbs objects. A provider's own state lives behind each.

#![allow(missing_docs, reason = "fields are named as in C")]

use core::ffi::{c_int, c_void};

use zerocopy::FromZeros;

use super::{
    DataBuf, EventType, PollCqAttr, QpState, QpType, RecvWr, SendFlags, SendWr, Sge, Wc, WcFlags,
    WcOpcode, WcStatus,
};
use crate::assert_layout;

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

#[repr(C)]
#[derive(FromZeros)]
pub struct Device {
    pub legacy_ops: [usize; 2],
    pub node_type: c_int,
    pub transport_type: c_int,
    pub name: [u8; 64],
    pub dev_name: [u8; 64],
    pub dev_path: [u8; 256],
    pub ibdev_path: [u8; 256],
}
assert_layout!(Device, 664, node_type: 16, name: 24, dev_name: 88, dev_path: 152, ibdev_path: 408);

pub type PollCqFn = unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int;
pub type ReqNotifyCqFn = unsafe extern "C" fn(*mut Cq, c_int) -> c_int;
pub type PostSendFn = unsafe extern "C" fn(*mut Qp, *mut SendWr, *mut *mut SendWr) -> c_int;
pub type PostRecvFn = unsafe extern "C" fn(*mut Qp, *mut RecvWr, *mut *mut RecvWr) -> c_int;
pub type PostSrqRecvFn = unsafe extern "C" fn(*mut Srq, *mut RecvWr, *mut *mut RecvWr) -> c_int;

/// The functions that `verbs.h` calls inline, among slots kept for old binaries.
#[repr(C)]
#[derive(Clone, Copy, FromZeros)]
pub struct ContextOps {
    pub compat_0: [UnusedFn; 11],
    pub poll_cq: Option<PollCqFn>,
    pub req_notify_cq: Option<ReqNotifyCqFn>,
    pub compat_13: [UnusedFn; 7],
    pub post_srq_recv: Option<PostSrqRecvFn>,
    pub compat_21: [UnusedFn; 4],
    pub post_send: Option<PostSendFn>,
    pub post_recv: Option<PostRecvFn>,
    pub compat_27: [UnusedFn; 5],
}
assert_layout!(ContextOps, 256, poll_cq: 88, post_srq_recv: 160, post_send: 200, post_recv: 208);

/// An open device. The fields of `verbs_context` precede it in memory.
#[repr(C)]
#[derive(FromZeros)]
pub struct Context {
    pub device: *mut Device,
    pub ops: ContextOps,
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: c_int,
    pub mutex: PthreadMutex,
    pub abi_compat: *mut c_void,
}
assert_layout!(Context, 328 + WIDER, ops: 8, cmd_fd: 264, async_fd: 268, num_comp_vectors: 272, mutex: 280);

#[repr(C)]
#[derive(FromZeros)]
pub struct Pd {
    pub context: *mut Context,
    pub handle: u32,
}
assert_layout!(Pd, 16, handle: 8);

#[repr(C)]
#[derive(FromZeros)]
pub struct Td {
    pub context: *mut Context,
}

#[repr(C)]
#[derive(FromZeros)]
pub struct Mr {
    pub context: *mut Context,
    pub pd: *mut Pd,
    pub addr: *mut c_void,
    pub length: usize,
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}
assert_layout!(Mr, 48, pd: 8, addr: 16, length: 24, handle: 32, lkey: 36, rkey: 40);

#[repr(C)]
#[derive(FromZeros)]
pub struct Ah {
    pub context: *mut Context,
    pub pd: *mut Pd,
    pub handle: u32,
}
assert_layout!(Ah, 24, pd: 8, handle: 16);

#[repr(C)]
#[derive(FromZeros)]
pub struct CompChannel {
    pub context: *mut Context,
    pub fd: c_int,
    pub refcnt: c_int,
}
assert_layout!(CompChannel, 16, fd: 8, refcnt: 12);

#[repr(C)]
#[derive(FromZeros)]
pub struct CompCntr {
    pub context: *mut Context,
    pub handle: u32,
}
assert_layout!(CompCntr, 16, handle: 8);

#[repr(C)]
#[derive(FromZeros)]
pub struct Cq {
    pub context: *mut Context,
    pub channel: *mut CompChannel,
    pub cq_context: *mut c_void,
    pub handle: u32,
    pub cqe: c_int,
    pub mutex: PthreadMutex,
    pub cond: PthreadCond,
    pub comp_events_completed: u32,
    pub async_events_completed: u32,
}
assert_layout!(Cq, 128 + WIDER, channel: 8, cq_context: 16, handle: 24, cqe: 28, mutex: 32,
    comp_events_completed: 120 + WIDER);

/// Reads a field of the completion that an extended CQ is on.
pub type ReadFn<T> = Option<unsafe extern "C" fn(*mut CqEx) -> T>;

/// The functions of an extended CQ.
#[repr(C)]
#[derive(Clone, Copy, FromZeros)]
pub struct CqExOps {
    pub start_poll: Option<unsafe extern "C" fn(*mut CqEx, *mut PollCqAttr) -> c_int>,
    pub next_poll: Option<unsafe extern "C" fn(*mut CqEx) -> c_int>,
    pub end_poll: Option<unsafe extern "C" fn(*mut CqEx)>,
    pub read_opcode: ReadFn<WcOpcode>,
    pub read_vendor_err: ReadFn<u32>,
    pub read_byte_len: ReadFn<u32>,
    pub read_imm_data: ReadFn<u32>,
    pub read_qp_num: ReadFn<u32>,
    pub read_src_qp: ReadFn<u32>,
    pub read_wc_flags: ReadFn<WcFlags>,
    pub read_slid: ReadFn<u32>,
    pub read_sl: ReadFn<u8>,
    pub read_dlid_path_bits: ReadFn<u8>,
    /// Timestamps, VLAN, flow tag and tag matching.
    pub unused: [UnusedFn; 5],
}

#[repr(C)]
#[derive(FromZeros)]
pub struct CqEx {
    pub cq: Cq,
    pub comp_mask: u32,
    pub status: WcStatus,
    pub wr_id: u64,
    pub ops: CqExOps,
}
assert_layout!(CqEx, 288 + WIDER, status: 132 + WIDER, wr_id: 136 + WIDER, ops: 144 + WIDER);

#[repr(C)]
#[derive(FromZeros)]
pub struct Srq {
    pub context: *mut Context,
    pub srq_context: *mut c_void,
    pub pd: *mut Pd,
    pub handle: u32,
    pub mutex: PthreadMutex,
    pub cond: PthreadCond,
    pub events_completed: u32,
}
assert_layout!(Srq, 128 + WIDER, pd: 16, handle: 24, mutex: 32, events_completed: 120 + WIDER);

#[repr(C)]
#[derive(FromZeros)]
pub struct Qp {
    pub context: *mut Context,
    pub qp_context: *mut c_void,
    pub pd: *mut Pd,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub handle: u32,
    pub qp_num: u32,
    pub state: QpState,
    pub qp_type: QpType,
    pub mutex: PthreadMutex,
    pub cond: PthreadCond,
    pub events_completed: u32,
}
assert_layout!(Qp, 160 + WIDER, pd: 16, srq: 40, handle: 48, qp_num: 52, state: 56, qp_type: 60, mutex: 64,
    events_completed: 152 + WIDER);

/// An `ibv_wr_*` function that no provider here has, so that its other arguments don't matter.
pub type UnsupportedWrFn = Option<unsafe extern "C" fn(*mut QpEx)>;

/// The `ibv_wr_*` functions that every supported release has.
#[repr(C)]
#[derive(Clone, Copy, FromZeros)]
pub struct QpExOps {
    pub wr_atomic_cmp_swp: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u64, u64)>,
    pub wr_atomic_fetch_add: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u64)>,
    pub wr_bind_mw: UnsupportedWrFn,
    pub wr_local_inv: UnsupportedWrFn,
    pub wr_rdma_read: Option<unsafe extern "C" fn(*mut QpEx, u32, u64)>,
    pub wr_rdma_write: Option<unsafe extern "C" fn(*mut QpEx, u32, u64)>,
    pub wr_rdma_write_imm: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u32)>,
    pub wr_send: Option<unsafe extern "C" fn(*mut QpEx)>,
    pub wr_send_imm: Option<unsafe extern "C" fn(*mut QpEx, u32)>,
    pub wr_send_inv: Option<unsafe extern "C" fn(*mut QpEx, u32)>,
    pub wr_send_tso: UnsupportedWrFn,
    pub wr_set_ud_addr: Option<unsafe extern "C" fn(*mut QpEx, *mut Ah, u32, u32)>,
    pub wr_set_xrc_srqn: UnsupportedWrFn,
    pub wr_set_inline_data: Option<unsafe extern "C" fn(*mut QpEx, *const c_void, usize)>,
    pub wr_set_inline_data_list: Option<unsafe extern "C" fn(*mut QpEx, usize, *const DataBuf)>,
    pub wr_set_sge: Option<unsafe extern "C" fn(*mut QpEx, u32, u64, u32)>,
    pub wr_set_sge_list: Option<unsafe extern "C" fn(*mut QpEx, usize, *const Sge)>,
    pub wr_start: Option<unsafe extern "C" fn(*mut QpEx)>,
    pub wr_complete: Option<unsafe extern "C" fn(*mut QpEx) -> c_int>,
    pub wr_abort: Option<unsafe extern "C" fn(*mut QpEx)>,
}

/// As in release 39. Later releases append functions: see [`super::driver::VerbsQp`].
#[repr(C)]
#[derive(FromZeros)]
pub struct QpEx {
    pub qp_base: Qp,
    pub comp_mask: u64,
    pub wr_id: u64,
    pub wr_flags: SendFlags,
    pub ops: QpExOps,
}
assert_layout!(QpEx, 344 + WIDER, wr_id: 168 + WIDER, wr_flags: 176 + WIDER, ops: 184 + WIDER);

/// An asynchronous event. `element` points to a CQ, QP or SRQ, or is a port number.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct AsyncEvent {
    pub element: *mut c_void,
    pub event_type: EventType,
}
assert_layout!(AsyncEvent, 16, event_type: 8);
