//! Wraps the iterator of an extended CQ.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::MaybeUninit;

use ferrule_abi::verbs::{
    Context, CqEx, CqExOps, CqInitAttrEx, PollCqAttr, WcFields, WcOpcode, WcStatus,
};
use ferrule_trace::{Event, now};

use crate::recorder::Recorder;
use crate::registry::Registry;

struct Provider {
    recorder: Recorder,
    ops: CqExOps,
}

static CQS: Registry<Provider> = Registry::new();

/// The event for a completion. Only the fields that verbs defines for its status are read.
pub fn event(
    qpn: u32,
    wr_id: u64,
    status: WcStatus,
    opcode_and_length: impl FnOnce() -> (WcOpcode, u32),
    vendor_err: impl FnOnce() -> u32,
) -> Event {
    let ((opcode, length), vendor_err) = match status {
        WcStatus::SUCCESS => (opcode_and_length(), 0),
        _ => ((WcOpcode(0), 0), vendor_err()),
    };
    // A send's `byte_len` is undefined, and some providers leave it unset.
    let has_length = opcode >= WcOpcode::RECV || opcode == WcOpcode::RDMA_READ;
    let length = if has_length { length } else { 0 };
    Event::Completion { qpn, wr_id, status: status.0, opcode: opcode.0, length, vendor_err }
}

/// Creates an extended CQ through `provider`, with the fields that a record needs, and wraps it.
///
/// # Safety
/// `context` and `attr` are the arguments of a call that creates an extended CQ.
pub unsafe fn create(
    context: *mut Context,
    attr: *mut CqInitAttrEx,
    provider: impl FnOnce(*mut CqInitAttrEx) -> *mut CqEx,
) -> *mut CqEx {
    // SAFETY: the attributes have had this size since before release 39, and are copied because
    // they may be read-only. Nobody else has the new CQ yet.
    unsafe {
        let Some(recorder) = Recorder::of(context).filter(|_| !attr.is_null()) else {
            return provider(attr);
        };
        let mut widened = attr.cast::<MaybeUninit<CqInitAttrEx>>().read();
        (*widened.as_mut_ptr()).wc_flags |= WcFields::QP_NUM | WcFields::BYTE_LEN;
        let cq = provider(widened.as_mut_ptr());
        if !cq.is_null() {
            let ops = &mut (*cq).ops;
            CQS.insert(cq, Provider { recorder, ops: *ops });
            ops.start_poll = ops.start_poll.and(Some(start_poll));
            ops.next_poll = ops.next_poll.and(Some(next_poll));
        }
        cq
    }
}

/// Moves the iterator with `step`, and records the completion that it lands on.
///
/// # Safety
/// `cq` is a wrapped CQ, and `step` calls its provider.
#[inline]
unsafe fn advance(cq: *mut CqEx, step: impl FnOnce(&CqExOps) -> Option<c_int>) -> c_int {
    // SAFETY: after a step that succeeds, the CQ is on a completion and its readers may be called.
    unsafe {
        let provider = CQS.get(cq);
        let result = step(&provider.ops).unwrap_or(libc::EOPNOTSUPP);
        if result == 0 {
            // A provider may change its readers from one completion to the next.
            let ops = (*cq).ops;
            let read = |reader: ferrule_abi::verbs::ReadFn<u32>| reader.map_or(0, |read| read(cq));
            let opcode = || ops.read_opcode.map(|read| read(cq)).unwrap_or_default();
            let event = event(
                read(ops.read_qp_num),
                (*cq).wr_id,
                (*cq).status,
                || (opcode(), read(ops.read_byte_len)),
                || read(ops.read_vendor_err),
            );
            provider.recorder.record(now(), event);
        }
        result
    }
}

unsafe extern "C" fn start_poll(cq: *mut CqEx, attr: *mut PollCqAttr) -> c_int {
    // SAFETY: called as the provider's function would be, on a wrapped CQ.
    unsafe { advance(cq, |ops| ops.start_poll.map(|start| start(cq, attr))) }
}

unsafe extern "C" fn next_poll(cq: *mut CqEx) -> c_int {
    // SAFETY: called as the provider's function would be, on a wrapped CQ.
    unsafe { advance(cq, |ops| ops.next_poll.map(|next| next(cq))) }
}
