//! Hooks the calls that change a QP's state, which libibverbs exports as ordinary functions.

#![allow(unsafe_code)]

use std::ffi::c_int;

use ferrule_abi::verbs::{Qp, QpAttr, QpAttrMask, QpState};
use ferrule_interpose::{extended_qp, hooks};
use ferrule_trace::{Event, now};

use crate::recorder::Recorder;
use crate::work_requests;

/// # Safety
/// `qp` has just moved to `state`.
unsafe fn moved(qp: *mut Qp, state: QpState, time: u64) {
    // SAFETY: the QP is alive, and nobody may post sends to one that is in INIT.
    unsafe {
        let Some(recorder) = Recorder::of((*qp).context) else { return };
        // Every QP comes through here on its way to INIT, whichever vendor's call created it.
        if let Some(extended) = extended_qp(qp).filter(|_| state == QpState::INIT) {
            work_requests::wrap(extended, recorder);
        }
        let srq = (*qp).srq;
        let event = Event::ModifyQp {
            qpn: (*qp).qp_num,
            qp_type: (*qp).qp_type.0,
            state: state.0,
            has_srq: !srq.is_null(),
            srq: if srq.is_null() { 0 } else { (*srq).handle },
        };
        recorder.record(time, event);
    }
}

hooks!(verbs ibv_modify_qp: fn(qp: *mut Qp, attr: *mut QpAttr, mask: QpAttrMask) -> c_int = |next| {
    let (time, result) = (now(), next(qp, attr, mask));
    if result == 0 && mask.contains(QpAttrMask::STATE) {
        moved(qp, (*attr).qp_state, time);
    }
    result
});

hooks!(verbs ibv_destroy_qp: fn(qp: *mut Qp) -> c_int = |next| {
    let (recorder, qpn, time) = (Recorder::of((*qp).context), (*qp).qp_num, now());
    let result = next(qp);
    if let Some(recorder) = recorder.filter(|_| result == 0) {
        recorder.record(time, Event::DestroyQp { qpn });
    }
    result
});
