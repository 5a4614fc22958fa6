//! Wraps a context's own functions: the three posts, `poll_cq`, and the making of extended CQs.

#![allow(unsafe_code)]

use std::ffi::c_int;

use ferrule_abi::verbs::{
    Context, ContextOps, Cq, CqEx, CqInitAttrEx, Qp, RecvWr, SendWr, Sge, Srq, Wc,
};
use ferrule_trace::{Event, now};

use crate::completions;
use crate::recorder::Recorder;
use crate::registry::Registry;

type CreateCqEx = unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx) -> *mut CqEx;

/// `verbs_context` grows at its front, so this distance is the same in every release.
const CREATE_CQ_EX_WORDS_BEFORE_CONTEXT: usize = 15;

/// The `abi_compat` of a context that a `verbs_context` precedes.
const EXTENDED: usize = usize::MAX;

struct Provider {
    recorder: Recorder,
    ops: ContextOps,
    create_cq_ex: Option<CreateCqEx>,
}

static CONTEXTS: Registry<Provider> = Registry::new();

/// Starts tracing a context.
///
/// # Safety
/// `context` has just been opened.
pub unsafe fn wrap(context: *mut Context) {
    // SAFETY: nobody else has the context yet. If it is extended, the fields before it are its own.
    unsafe {
        let Some(recorder) = Recorder::of(context) else { return };
        let slot = ((*context).abi_compat.addr() == EXTENDED)
            .then(|| context.cast::<Option<CreateCqEx>>().sub(CREATE_CQ_EX_WORDS_BEFORE_CONTEXT));
        let create_cq_ex = slot.and_then(|slot| slot.replace((*slot).and(Some(create_cq_ex))));
        let ops = &mut (*context).ops;
        CONTEXTS.insert(context, Provider { recorder, ops: *ops, create_cq_ex });
        ops.poll_cq = ops.poll_cq.and(Some(poll_cq));
        ops.post_send = ops.post_send.and(Some(post_send));
        ops.post_recv = ops.post_recv.and(Some(post_recv));
        ops.post_srq_recv = ops.post_srq_recv.and(Some(post_srq_recv));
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
        let (provider, qpn) = (CONTEXTS.get((*qp).context), (*qp).qp_num);
        let call = || provider.ops.post_send.map(|post| post(qp, list, bad_wr));
        post(&provider.recorder, qpn, (list, bad_wr), call, |request| {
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
        let (provider, qpn) = (CONTEXTS.get((*qp).context), (*qp).qp_num);
        let call = || provider.ops.post_recv.map(|post| post(qp, list, bad_wr));
        post(&provider.recorder, qpn, (list, bad_wr), call, |request| {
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
        let provider = CONTEXTS.get((*srq).context);
        let call = || provider.ops.post_srq_recv.map(|post| post(srq, list, bad_wr));
        post(&provider.recorder, 0, (list, bad_wr), call, |request| {
            let (wr_id, length, num_sge) = receive(request);
            Event::PostSrqRecv { srq: (*srq).handle, wr_id, length, num_sge }
        })
    }
}

unsafe extern "C" fn poll_cq(cq: *mut Cq, room: c_int, out: *mut Wc) -> c_int {
    // SAFETY: called as the provider's function would be; it fills as many entries as it returns.
    unsafe {
        let provider = CONTEXTS.get((*cq).context);
        let count = provider.ops.poll_cq.map_or(-libc::EOPNOTSUPP, |poll| poll(cq, room, out));
        if count > 0 {
            let time = now();
            for wc in (0..count as usize).map(|index| out.add(index)) {
                let success = || ((*wc).opcode, (*wc).byte_len);
                let event =
                    completions::event((*wc).qp_num, (*wc).wr_id, (*wc).status, success, || {
                        (*wc).vendor_err
                    });
                provider.recorder.record(time, event);
            }
        }
        count
    }
}

unsafe extern "C" fn create_cq_ex(context: *mut Context, attr: *mut CqInitAttrEx) -> *mut CqEx {
    // SAFETY: called as the provider's function would be, on a wrapped context.
    unsafe {
        let Some(create) = CONTEXTS.get(context).create_cq_ex else { return std::ptr::null_mut() };
        completions::create(context, attr, |attr| create(context, attr))
    }
}
