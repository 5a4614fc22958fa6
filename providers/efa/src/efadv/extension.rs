//! The tables behind the header's inline calls, which live inside a CQ or a QP.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{ManuallyDrop, offset_of};

use ferrule_abi::efa::io::TxMeta;
use ferrule_abi::verbs::Gid;

use super::types::efadv_wr_processing_hint::EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE;
use super::types::{efadv_cq, efadv_qp};
use crate::cq::{Cq, CqState};
use crate::qp::{Qp, QpState};

/// A table that C code has a pointer to. Tracing tools may replace its functions.
#[repr(transparent)]
pub struct Extension<T>(UnsafeCell<T>);

// SAFETY: after construction, only C code touches the table.
unsafe impl<T> Sync for Extension<T> {}

impl<T> Extension<T> {
    /// The pointer for C.
    pub fn get(&self) -> *mut T {
        self.0.get()
    }
}

impl Extension<efadv_cq> {
    /// A table with the readers that were asked for.
    pub fn of_cq(source_gid: bool, unsolicited: bool) -> Self {
        Self(UnsafeCell::new(efadv_cq {
            comp_mask: 0,
            wc_read_sgid: source_gid.then_some(read_sgid),
            wc_is_unsolicited: unsolicited.then_some(is_unsolicited),
        }))
    }
}

impl Extension<efadv_qp> {
    /// A table with the setters that were asked for.
    pub fn of_qp(hints: bool) -> Self {
        let wr_set_processing_hints = hints.then_some(set_processing_hints as _);
        Self(UnsafeCell::new(efadv_qp { comp_mask: 0, wr_set_processing_hints }))
    }
}

/// # Safety
/// `table` came from `efadv_cq_from_ibv_cq_ex`, for a CQ that is still alive.
unsafe fn cq_of<'a>(table: *mut efadv_cq) -> &'a Cq {
    // SAFETY: by the caller's promise, the table is at this offset in a CQ.
    unsafe { Cq::from_raw(table.byte_sub(Cq::STATE_OFFSET + offset_of!(CqState, extension))) }
}

unsafe extern "C" fn read_sgid(table: *mut efadv_cq, sgid: *mut Gid) -> c_int {
    // SAFETY: the header allows this call only during a walk, and with room for a GID.
    unsafe {
        let Some(gid) = cq_of(table).current().source_gid() else { return -libc::ENOENT };
        sgid.write_unaligned(gid);
    }
    0
}

unsafe extern "C" fn is_unsolicited(table: *mut efadv_cq) -> bool {
    // SAFETY: the header allows this call only during a walk.
    unsafe { cq_of(table).current() }.is_unsolicited()
}

unsafe extern "C" fn set_processing_hints(table: *mut efadv_qp, hints: u32) {
    // SAFETY: the table is at this offset in a QP, and the header allows this call only between
    // `ibv_wr_start` and the end of the batch, while the lock is held.
    let mut sender = unsafe {
        let qp = Qp::from_raw(table.byte_sub(Qp::STATE_OFFSET + offset_of!(QpState, extension)));
        ManuallyDrop::new(qp.sender.resume())
    };
    let burst = hints & EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE as u32 != 0;
    sender.draft.staging.current().meta.ctrl3 = if burst { TxMeta::CTRL3_HINT_BURST } else { 0 };
}
