//! Hooks the calls that change a QP's state, and wraps the `ibv_wr_*` functions of an extended QP.
//!
//! Requests are noted as they are built and recorded at `wr_complete`, since until then the whole
//! batch can still fail or be abandoned.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferrule_abi::verbs::{
    DataBuf, Qp, QpAttr, QpAttrMask, QpEx, QpExOps, QpState, SendFlags, Sge, WrOpcode,
};
use ferrule_interpose::{Registry, extended_qp, hooks};
use ferrule_trace::{Event, now};

use crate::context::total_length;
use crate::recorder::Recorder;

struct Request {
    wr_id: u64,
    opcode: WrOpcode,
    flags: SendFlags,
    /// The length and the number of SGEs, once they are given.
    data: Option<(u64, usize)>,
}

struct Provider {
    recorder: Recorder,
    ops: QpExOps,
    batch: Mutex<Vec<Request>>,
}

impl Provider {
    fn batch(&self) -> MutexGuard<'_, Vec<Request>> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set_data(&self, length: u64, pieces: usize, flags: SendFlags) {
        // Data for an operation that is not wrapped must not land on the request before it.
        if let Some(request) = self.batch().last_mut().filter(|request| request.data.is_none()) {
            request.data = Some((length, pieces));
            request.flags |= flags;
        }
    }
}

static QPS: Registry<Provider> = Registry::new();

/// Defines a wrapper for each function that builds a request: the provider's function runs, and
/// then the note. Also defines `replace_builders`, which installs them.
macro_rules! builders {
    (|$provider:ident, $qp:ident| $($name:ident($($argument:ident: $type:ty),*) => $note:expr;)*) => {
        $(unsafe extern "C" fn $name($qp: *mut QpEx, $($argument: $type),*) {
            // SAFETY: called as the provider's function would be, on a wrapped QP.
            unsafe {
                let $provider = QPS.get($qp);
                if let Some(build) = $provider.ops.$name {
                    build($qp, $($argument),*);
                }
                $note;
            }
        })*

        fn replace_builders(ops: &mut QpExOps) {
            $(ops.$name = ops.$name.and(Some($name));)*
        }
    };
}

builders! { |provider, qp|
    wr_start() => provider.batch().clear();
    wr_send() => begin(provider, qp, WrOpcode::SEND);
    wr_send_imm(immediate: u32) => begin(provider, qp, WrOpcode::SEND_WITH_IMM);
    wr_send_inv(key: u32) => begin(provider, qp, WrOpcode::SEND_WITH_INV);
    wr_rdma_read(key: u32, address: u64) => begin(provider, qp, WrOpcode::RDMA_READ);
    wr_rdma_write(key: u32, address: u64) => begin(provider, qp, WrOpcode::RDMA_WRITE);
    wr_rdma_write_imm(key: u32, address: u64, immediate: u32) =>
        begin(provider, qp, WrOpcode::RDMA_WRITE_WITH_IMM);
    wr_atomic_cmp_swp(key: u32, address: u64, compare: u64, swap: u64) =>
        begin(provider, qp, WrOpcode::ATOMIC_CMP_AND_SWP);
    wr_atomic_fetch_add(key: u32, address: u64, add: u64) =>
        begin(provider, qp, WrOpcode::ATOMIC_FETCH_AND_ADD);
    wr_set_sge(key: u32, address: u64, length: u32) =>
        provider.set_data(length.into(), 1, SendFlags::empty());
    wr_set_sge_list(count: usize, list: *const Sge) =>
        provider.set_data(total_length(list, readable(count)), count, SendFlags::empty());
    wr_set_inline_data(data: *const c_void, length: usize) =>
        provider.set_data(length as u64, 1, SendFlags::INLINE);
    wr_set_inline_data_list(count: usize, list: *const DataBuf) => {
        let lengths = (0..readable(count)).map(|index| (*list.add(index)).length as u64);
        provider.set_data(lengths.fold(0, u64::saturating_add), count, SendFlags::INLINE);
    };
}

/// A count above any device's limit is refused unread by the provider, and may be a wrong one.
fn readable(count: usize) -> usize {
    if count <= usize::from(u8::MAX) { count } else { 0 }
}

/// # Safety
/// `qp` is the QP of `provider`, and this thread is building a batch on it.
unsafe fn begin(provider: &Provider, qp: *mut QpEx, opcode: WrOpcode) {
    // SAFETY: the caller sets these two fields before each builder.
    let (wr_id, flags) = unsafe { ((*qp).wr_id, (*qp).wr_flags) };
    provider.batch().push(Request { wr_id, opcode, flags, data: None });
}

unsafe extern "C" fn wr_complete(qp: *mut QpEx) -> c_int {
    // SAFETY: called as the provider's function would be, on a wrapped QP.
    let (provider, qpn) = unsafe { (QPS.get(qp), (*qp).qp_base.qp_num) };
    // Held across the call, which lets the next thread into `wr_start`.
    let mut batch = provider.batch();
    let time = now();
    // SAFETY: as above.
    let errno =
        provider.ops.wr_complete.map_or(libc::EOPNOTSUPP, |complete| unsafe { complete(qp) });
    for Request { wr_id, opcode, flags, data } in batch.drain(..) {
        let (length, pieces) = data.unwrap_or_default();
        let (opcode, send_flags, num_sge) = (opcode.0, flags.0, pieces as u32);
        let event = match errno {
            0 => Event::PostSend { qpn, wr_id, opcode, send_flags, length, num_sge },
            _ => Event::PostRefused { qpn, wr_id, errno },
        };
        provider.recorder.record(time, event);
    }
    errno
}

/// Starts tracing an extended QP.
///
/// # Safety
/// `qp` is an extended QP that no other thread is using.
unsafe fn wrap(qp: *mut QpEx, recorder: Recorder) {
    type Complete = unsafe extern "C" fn(*mut QpEx) -> c_int;
    // SAFETY: this thread has the QP to itself.
    unsafe {
        let ops = &mut (*qp).ops;
        if ops.wr_complete.is_none_or(|it| std::ptr::fn_addr_eq(it, wr_complete as Complete)) {
            return;
        }
        QPS.insert(qp, Provider { recorder, ops: *ops, batch: Mutex::default() });
        replace_builders(ops);
        ops.wr_complete = Some(wr_complete);
    }
}

/// # Safety
/// `qp` has just moved to `state`.
unsafe fn moved(qp: *mut Qp, state: QpState, time: u64) {
    // SAFETY: the QP is alive, and nobody may post sends to one that is in INIT.
    unsafe {
        let Some(recorder) = Recorder::of((*qp).context) else { return };
        // Every QP comes through here on its way to INIT, whichever vendor's call created it.
        if let Some(extended) = extended_qp(qp).filter(|_| state == QpState::INIT) {
            wrap(extended, recorder);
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
