//! Entries for shared receive queues.

use core::ffi::c_int;

use ferrule_abi::verbs::{self, SrqAttr, SrqAttrMask, SrqInitAttr, SrqInitAttrEx, SrqInitMask};

use super::{Out, answer, pointer, related, required, status};
use crate::objects::{Context, Pd, Srq};
use crate::{SharedReceiveQueues, bail, refuse};

pub(super) extern "C" fn unsupported(pd: &Pd) -> *mut verbs::Srq {
    let errno = refuse!(EOPNOTSUPP, "the device has no SRQs; post receives to each QP");
    pointer::<Pd, _>(pd.kernel(), "ibv_create_srq", Err(errno))
}

pub(super) unsafe extern "C" fn create<P: SharedReceiveQueues>(
    pd: *mut verbs::Pd,
    init_attr: *mut SrqInitAttr,
) -> *mut verbs::Srq {
    // SAFETY: by the verbs contract.
    unsafe {
        let (context, pd) = (Context::<P>::from_raw((*pd).context), Pd::from_raw(pd));
        let outcome = required("srq_init_attr", init_attr).and_then(|_| {
            let mut attr = (*init_attr).attr;
            P::create_srq(context, pd, &mut attr).inspect(|_| (*init_attr).attr = attr)
        });
        pointer(pd.kernel(), "ibv_create_srq", outcome)
    }
}

/// `verbs.h` takes the plainest requests to [`create`] itself.
pub(super) unsafe extern "C" fn create_ex<P: SharedReceiveQueues>(
    context: &'static Context<P>,
    init: *mut SrqInitAttrEx,
) -> *mut verbs::Srq {
    // SAFETY: by the verbs contract. Optional fields are read only if the mask has them.
    let outcome = required("srq_init_attr_ex", init).and_then(|_| unsafe {
        let (mask, mut attr) = ((*init).comp_mask, (*init).attr);
        if !SrqInitMask::all().contains(mask) {
            bail!(EOPNOTSUPP, "comp_mask is {mask}; clear its unknown bits");
        }
        if !mask.contains(SrqInitMask::PD) {
            bail!(EINVAL, "comp_mask is {mask}; set IBV_SRQ_INIT_ATTR_PD and pd");
        }
        if mask.contains(SrqInitMask::TYPE) && (*init).srq_type != 0 {
            let kind = (*init).srq_type;
            bail!(EOPNOTSUPP, "srq_type is {kind}; use IBV_SRQT_BASIC");
        }
        let srq = P::create_srq(context, related(context.kernel(), "pd", (*init).pd)?, &mut attr)?;
        srq.adopt((*init).pd, (*init).srq_context);
        (*init).attr = attr;
        Ok(srq)
    });
    pointer(context.kernel(), "ibv_create_srq_ex", outcome)
}

pub(super) unsafe extern "C" fn modify<P: SharedReceiveQueues>(
    srq: &Srq<P>,
    attr: *mut SrqAttr,
    mask: SrqAttrMask,
) -> c_int {
    // SAFETY: by the verbs contract. A field that the mask doesn't name may be unset.
    let outcome = required("srq_attr", attr).and_then(|_| unsafe {
        let max_wr = if mask.contains(SrqAttrMask::MAX_WR) { (*attr).max_wr } else { 0 };
        let srq_limit = if mask.contains(SrqAttrMask::LIMIT) { (*attr).srq_limit } else { 0 };
        P::modify_srq(srq, SrqAttr { max_wr, max_sge: 0, srq_limit }, mask)
    });
    status(srq.kernel(), "ibv_modify_srq", outcome)
}

pub(super) extern "C" fn query<P: SharedReceiveQueues>(srq: &Srq<P>, attr: Out<SrqAttr>) -> c_int {
    status(srq.kernel(), "ibv_query_srq", answer("srq_attr", attr, P::query_srq(srq)))
}

pub(super) unsafe extern "C" fn destroy<P: SharedReceiveQueues>(srq: *mut verbs::Srq) -> c_int {
    let destroy = |srq: &Srq<P>| P::destroy_srq(srq, || srq.destroy());
    // SAFETY: by the verbs contract.
    unsafe { super::destroy("ibv_destroy_srq", srq, destroy) }
}
