//! Wraps the entries of a context and of its extended CQs: the three posts, and polling.

#![allow(unsafe_code)]

use std::ffi::c_int;

use ferrule_abi::verbs::{
    Context, ContextOps, Cq, CqEx, CqExOps, PollCqAttr, Qp, ReadFn, RecvWr, SendWr, Sge, Srq, Wc,
    WcFields, WcOpcode, WcStatus,
};
use ferrule_interpose::{Symbol, Wrapper, interpose};
use ferrule_trace::{Event, now};

use crate::recorder::Recorder;

interpose!(static WRAPPED: Interposer<Recorder>);

impl Wrapper for Recorder {
    const FIELDS: WcFields = WcFields::QP_NUM.union(WcFields::BYTE_LEN);

    unsafe fn of(context: *mut Context) -> Option<Self> {
        // SAFETY: the context is open.
        unsafe { Recorder::of(context) }
    }

    fn wrap_context(&self, ops: &mut ContextOps) {
        static LIBFABRIC: Symbol = Symbol::new("fi_getinfo\0");
        // SAFETY: the function is not called.
        if unsafe { LIBFABRIC.in_any_library::<*const ()>() }.is_some() {
            self.record(now(), Event::Libfabric {});
        }
        ops.poll_cq = ops.poll_cq.and(Some(poll_cq));
        ops.post_send = ops.post_send.and(Some(post_send));
        ops.post_recv = ops.post_recv.and(Some(post_recv));
        ops.post_srq_recv = ops.post_srq_recv.and(Some(post_srq_recv));
    }

    fn wrap_cq(&self, ops: &mut CqExOps) {
        ops.start_poll = ops.start_poll.and(Some(start_poll));
        ops.next_poll = ops.next_poll.and(Some(next_poll));
    }
}

/// The total length of a list that the provider has accepted.
///
/// # Safety
/// `list` has `count` entries.
pub unsafe fn total_length(list: *const Sge, count: usize) -> u64 {
    // SAFETY: each index is within the list.
    (0..count).map(|index| u64::from(unsafe { (*list.add(index)).length })).sum()
}

/// Makes a post, and records each request that was accepted and the one that was not.
///
/// # Safety
/// The arguments are those of a post. `describe` is given only requests that were accepted.
unsafe fn post<Wr>(
    recorder: &Recorder,
    qpn: u32,
    (first, bad_wr): (*mut Wr, *mut *mut Wr),
    provider: impl FnOnce() -> Option<c_int>,
    describe: impl Fn(*mut Wr) -> Event,
) -> c_int {
    // Taken first, because another thread may poll the completion before the post returns.
    let time = now();
    let result = provider().unwrap_or(libc::EOPNOTSUPP);
    // SAFETY: the list is the caller's until this returns. Sends and receives begin alike, with
    // `wr_id` and `next`.
    unsafe {
        let mut request = first;
        while !request.is_null() {
            let head = request.cast::<RecvWr>();
            if result != 0 && (bad_wr.is_null() || *bad_wr == request || (*head).next.is_null()) {
                recorder
                    .record(time, Event::PostRefused { qpn, wr_id: (*head).wr_id, errno: result });
                break;
            }
            recorder.record(time, describe(request));
            request = (*head).next.cast();
        }
    }
    result
}

unsafe extern "C" fn post_send(qp: *mut Qp, list: *mut SendWr, bad_wr: *mut *mut SendWr) -> c_int {
    // SAFETY: called as the provider's function would be, on a QP of a wrapped context.
    unsafe {
        let ((recorder, ops), qpn) = (WRAPPED.context((*qp).context), (*qp).qp_num);
        let call = || ops.post_send.map(|post| post(qp, list, bad_wr));
        post(recorder, qpn, (list, bad_wr), call, |request| {
            let num_sge = (*request).num_sge.max(0).unsigned_abs();
            Event::PostSend {
                qpn,
                wr_id: (*request).wr_id,
                opcode: (*request).opcode.0,
                send_flags: (*request).send_flags.0,
                length: total_length((*request).sg_list, num_sge as usize),
                num_sge,
            }
        })
    }
}

/// A receive's id, length and number of SGEs.
///
/// # Safety
/// The provider has accepted `request`.
unsafe fn receive(request: *mut RecvWr) -> (u64, u64, u32) {
    // SAFETY: the provider has read the same fields.
    unsafe {
        let num_sge = (*request).num_sge.max(0).unsigned_abs();
        ((*request).wr_id, total_length((*request).sg_list, num_sge as usize), num_sge)
    }
}

unsafe extern "C" fn post_recv(qp: *mut Qp, list: *mut RecvWr, bad_wr: *mut *mut RecvWr) -> c_int {
    // SAFETY: called as the provider's function would be, on a QP of a wrapped context.
    unsafe {
        let ((recorder, ops), qpn) = (WRAPPED.context((*qp).context), (*qp).qp_num);
        let call = || ops.post_recv.map(|post| post(qp, list, bad_wr));
        post(recorder, qpn, (list, bad_wr), call, |request| {
            let (wr_id, length, num_sge) = receive(request);
            Event::PostRecv { qpn, wr_id, length, num_sge }
        })
    }
}

unsafe extern "C" fn post_srq_recv(
    srq: *mut Srq,
    list: *mut RecvWr,
    bad_wr: *mut *mut RecvWr,
) -> c_int {
    // SAFETY: called as the provider's function would be, on an SRQ of a wrapped context.
    unsafe {
        let (recorder, ops) = WRAPPED.context((*srq).context);
        let call = || ops.post_srq_recv.map(|post| post(srq, list, bad_wr));
        post(recorder, 0, (list, bad_wr), call, |request| {
            let (wr_id, length, num_sge) = receive(request);
            Event::PostSrqRecv { srq: (*srq).handle, wr_id, length, num_sge }
        })
    }
}

unsafe extern "C" fn poll_cq(cq: *mut Cq, room: c_int, out: *mut Wc) -> c_int {
    // SAFETY: called as the provider's function would be; it fills as many entries as it returns.
    unsafe {
        let (recorder, ops) = WRAPPED.context((*cq).context);
        let count = ops.poll_cq.map_or(-libc::EOPNOTSUPP, |poll| poll(cq, room, out));
        if count > 0 {
            let time = now();
            for wc in (0..count as usize).map(|index| out.add(index)) {
                let success = || ((*wc).opcode, (*wc).byte_len);
                let event = completion((*wc).qp_num, (*wc).wr_id, (*wc).status, success, || {
                    (*wc).vendor_err
                });
                recorder.record(time, event);
            }
        }
        count
    }
}

/// The event for a completion. Only the fields that verbs defines for its status are read.
fn completion(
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

/// Moves the iterator with `step`, and records the completion that it lands on.
///
/// # Safety
/// `cq` is a wrapped CQ, and `step` calls its provider.
#[inline]
unsafe fn advance(cq: *mut CqEx, step: impl FnOnce(&CqExOps) -> Option<c_int>) -> c_int {
    // SAFETY: after a step that succeeds, the CQ is on a completion and its readers may be called.
    unsafe {
        let (recorder, ops) = WRAPPED.cq(cq);
        let result = step(ops).unwrap_or(libc::EOPNOTSUPP);
        if result == 0 {
            // A provider may change its readers from one completion to the next.
            let ops = (*cq).ops;
            let read = |reader: ReadFn<u32>| reader.map_or(0, |read| read(cq));
            let opcode = || ops.read_opcode.map(|read| read(cq)).unwrap_or_default();
            let event = completion(
                read(ops.read_qp_num),
                (*cq).wr_id,
                (*cq).status,
                || (opcode(), read(ops.read_byte_len)),
                || read(ops.read_vendor_err),
            );
            recorder.record(now(), event);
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
