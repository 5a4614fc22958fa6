//! Entries for completion counters. `ERRORS` picks the second of a counter's two values.

use core::ffi::c_int;

use ferrule_abi::uverbs::ioctl::{CounterChange, CounterEntry};
use ferrule_abi::verbs::{AttachCompCntrAttr, CompCntr, CompCntrCaps, CompCntrInitAttr};

use super::device::fill;
use super::{Out, answer, given, pointer, related, status};
use crate::objects::{Context, Counter, Qp};
use crate::{CompletionCounters, refuse};

const fn entry(errors: bool) -> CounterEntry {
    if errors { CounterEntry::ERRORS } else { CounterEntry::COMPLETIONS }
}

pub(super) unsafe extern "C" fn query_caps<P: CompletionCounters>(
    context: &'static Context<P>,
    caps: *mut CompCntrCaps,
    size: usize,
) -> c_int {
    const NEEDED: usize = size_of::<CompCntrCaps>();
    let kernel = context.kernel();
    let outcome = match size {
        ..NEEDED => Err(refuse!(EINVAL, "{size} bytes can't hold the {NEEDED} of the result")),
        // SAFETY: by the verbs contract.
        _ => kernel.counter_caps().and_then(|found| unsafe { fill(caps, size, &found) }),
    };
    status(kernel, "ibv_query_comp_cntr_caps", outcome)
}

pub(super) extern "C" fn create<P: CompletionCounters>(
    context: &'static Context<P>,
    attr: Option<&CompCntrInitAttr>,
) -> *mut CompCntr {
    let outcome = given("attr", attr).and_then(|attr| P::create_counter(context, attr));
    pointer(context.kernel(), "ibv_create_comp_cntr", outcome)
}

pub(super) unsafe extern "C" fn destroy<P: CompletionCounters>(counter: *mut CompCntr) -> c_int {
    let destroy = |counter: &Counter<P>| counter.destroy_in_kernel().map(drop);
    // SAFETY: by the verbs contract.
    unsafe { super::destroy("ibv_destroy_comp_cntr", counter, destroy) }
}

pub(super) unsafe extern "C" fn attach<P: CompletionCounters>(
    qp: &Qp<P>,
    counter: *mut CompCntr,
    attr: Option<&AttachCompCntrAttr>,
) -> c_int {
    let outcome = given("attr", attr).and_then(|attr| {
        // SAFETY: by the verbs contract.
        let counter: &Counter<P> = unsafe { related(qp.kernel(), "comp_cntr", counter) }?;
        counter.attach(qp, attr.op_mask)
    });
    status(qp.kernel(), "ibv_qp_attach_comp_cntr", outcome)
}

pub(super) extern "C" fn read<P: CompletionCounters, const ERRORS: bool>(
    counter: &Counter<P>,
    value: Out<u64>,
) -> c_int {
    let call = if ERRORS { "ibv_read_err_comp_cntr" } else { "ibv_read_comp_cntr" };
    status(counter.kernel(), call, answer("value", value, P::read_counter(counter, entry(ERRORS))))
}

pub(super) extern "C" fn set<P: CompletionCounters, const ERRORS: bool>(
    counter: &Counter<P>,
    value: u64,
) -> c_int {
    let call = if ERRORS { "ibv_set_err_comp_cntr" } else { "ibv_set_comp_cntr" };
    status(counter.kernel(), call, counter.change(entry(ERRORS), CounterChange::SET, value))
}

pub(super) extern "C" fn increment<P: CompletionCounters, const ERRORS: bool>(
    counter: &Counter<P>,
    amount: u64,
) -> c_int {
    let call = if ERRORS { "ibv_inc_err_comp_cntr" } else { "ibv_inc_comp_cntr" };
    status(counter.kernel(), call, counter.change(entry(ERRORS), CounterChange::INCREMENT, amount))
}
