//! Entries for completion counters. `ERRORS` picks the second of a counter's two values.

use core::ffi::c_int;

use ferrule_abi::uverbs::ioctl::{CounterChange, CounterEntry};
use ferrule_abi::verbs::{self, AttachCompCntrAttr, CompCntr, CompCntrCaps, CompCntrInitAttr};

use super::device::fill;
use super::{answer, pointer, related, required, status};
use crate::objects::{Context, Counter, Qp};
use crate::{CompletionCounters, refuse};

const fn entry(errors: bool) -> CounterEntry {
    if errors { CounterEntry::ERRORS } else { CounterEntry::COMPLETIONS }
}

pub(super) unsafe extern "C" fn query_caps<P: CompletionCounters>(
    context: *mut verbs::Context,
    caps: *mut CompCntrCaps,
    size: usize,
) -> c_int {
    const NEEDED: usize = size_of::<CompCntrCaps>();
    // SAFETY: by the verbs contract.
    let kernel = unsafe { Context::<P>::from_raw(context) }.kernel();
    let outcome = match size {
        ..NEEDED => Err(refuse!(EINVAL, "{size} bytes can't hold the {NEEDED} of the result")),
        // SAFETY: by the verbs contract.
        _ => kernel.counter_caps().and_then(|found| unsafe { fill(caps, size, &found) }),
    };
    status(kernel, "ibv_query_comp_cntr_caps", outcome)
}

pub(super) unsafe extern "C" fn create<P: CompletionCounters>(
    context: *mut verbs::Context,
    attr: *mut CompCntrInitAttr,
) -> *mut CompCntr {
    // SAFETY: by the verbs contract.
    let (context, attr) = unsafe {
        (Context::<P>::from_raw(context), required("attr", attr).map(|attr| attr.read()))
    };
    let outcome = attr.and_then(|attr| P::create_counter(context, &attr));
    pointer(context.kernel(), "ibv_create_comp_cntr", outcome)
}

pub(super) unsafe extern "C" fn destroy<P: CompletionCounters>(counter: *mut CompCntr) -> c_int {
    let destroy = |counter: &Counter<P>| counter.destroy_in_kernel().map(drop);
    // SAFETY: by the verbs contract.
    unsafe { super::destroy("ibv_destroy_comp_cntr", counter, destroy) }
}

pub(super) unsafe extern "C" fn attach<P: CompletionCounters>(
    qp: *mut verbs::Qp,
    counter: *mut CompCntr,
    attr: *mut AttachCompCntrAttr,
) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe {
        let qp = Qp::<P>::from_raw(qp);
        let outcome = required("attr", attr).and_then(|attr| {
            let counter: &Counter<P> = related(qp.kernel(), "comp_cntr", counter)?;
            counter.attach(qp, attr.read().op_mask)
        });
        status(qp.kernel(), "ibv_qp_attach_comp_cntr", outcome)
    }
}

pub(super) unsafe extern "C" fn read<P: CompletionCounters, const ERRORS: bool>(
    counter: *mut CompCntr,
    value: *mut u64,
) -> c_int {
    let call = if ERRORS { "ibv_read_err_comp_cntr" } else { "ibv_read_comp_cntr" };
    // SAFETY: by the verbs contract.
    unsafe {
        let counter = Counter::<P>::from_raw(counter);
        status(
            counter.kernel(),
            call,
            answer("value", value, P::read_counter(counter, entry(ERRORS))),
        )
    }
}

pub(super) unsafe extern "C" fn set<P: CompletionCounters, const ERRORS: bool>(
    counter: *mut CompCntr,
    value: u64,
) -> c_int {
    let call = if ERRORS { "ibv_set_err_comp_cntr" } else { "ibv_set_comp_cntr" };
    // SAFETY: by the verbs contract.
    let counter = unsafe { Counter::<P>::from_raw(counter) };
    status(counter.kernel(), call, counter.change(entry(ERRORS), CounterChange::SET, value))
}

pub(super) unsafe extern "C" fn increment<P: CompletionCounters, const ERRORS: bool>(
    counter: *mut CompCntr,
    amount: u64,
) -> c_int {
    let call = if ERRORS { "ibv_inc_err_comp_cntr" } else { "ibv_inc_comp_cntr" };
    // SAFETY: by the verbs contract.
    let counter = unsafe { Counter::<P>::from_raw(counter) };
    status(counter.kernel(), call, counter.change(entry(ERRORS), CounterChange::INCREMENT, amount))
}
