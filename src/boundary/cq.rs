//! Entries for completion queues.

use core::ffi::c_int;
use core::mem::MaybeUninit;

use ferrule_abi::verbs::{self, CompChannel, CqFlags, CqInitAttrEx, CqInitMask, Wc};

use super::{align_function, leave_short_cut, pointer, refused, related, required, status};
use crate::objects::{Context, Cq, CqRequest, Pd};
use crate::{Provider, Result, bail};

/// # Safety
/// `channel` is null or an open completion channel.
unsafe fn channel_of(channel: *mut CompChannel) -> Option<(*mut CompChannel, i32)> {
    // SAFETY: by the caller's promise.
    (!channel.is_null()).then(|| (channel, unsafe { (*channel).fd }))
}

impl CqRequest<'_> {
    /// Reads the argument of `ibv_create_cq_ex`.
    ///
    /// # Safety
    /// `attr` is null, or is such an argument, whose objects outlive the result.
    pub unsafe fn from_raw<P: Provider>(
        context: &Context<P>,
        attr: *const CqInitAttrEx,
    ) -> Result<Self> {
        let attr = required("cq_attr", attr)?.as_ptr();
        // SAFETY: by the caller's promise. Optional fields are read only if the mask has them.
        unsafe {
            let mask = (*attr).comp_mask;
            if !CqInitMask::all().contains(mask) {
                bail!(EOPNOTSUPP, "comp_mask is {mask}; only FLAGS and PD may be set");
            }
            let domain: Option<&Pd> = match mask.contains(CqInitMask::PD) {
                true => Some(related(context.kernel(), "parent_domain", (*attr).parent_domain)?),
                false => None,
            };
            let request = Self {
                depth: (*attr).cqe,
                comp_vector: (*attr).comp_vector,
                fields: Some((*attr).wc_flags),
                flags: if mask.contains(CqInitMask::FLAGS) {
                    (*attr).flags
                } else {
                    CqFlags::empty()
                },
                domain,
                channel: channel_of((*attr).channel),
            };
            context.check_cq_features(&request)?;
            if domain.is_some_and(|domain| !domain.is_parent()) {
                bail!(EINVAL, "parent_domain must come from ibv_alloc_parent_domain");
            }
            Ok(request)
        }
    }
}

pub(super) unsafe extern "C" fn create<P: Provider>(
    context: &'static Context<P>,
    depth: c_int,
    channel: *mut CompChannel,
    comp_vector: c_int,
) -> *mut verbs::Cq {
    // SAFETY: by the verbs contract.
    let channel = unsafe { channel_of(channel) };
    let (depth, comp_vector, flags) = (depth as u32, comp_vector as u32, CqFlags::empty());
    let request = CqRequest { depth, comp_vector, fields: None, flags, domain: None, channel };
    pointer(context.kernel(), "ibv_create_cq", P::create_cq(context, &request))
}

pub(super) unsafe extern "C" fn create_ex<P: Provider>(
    context: &'static Context<P>,
    attr: *mut CqInitAttrEx,
) -> *mut verbs::CqEx {
    // SAFETY: by the verbs contract.
    let request = unsafe { CqRequest::from_raw(context, attr) };
    let outcome = request.and_then(|request| P::create_cq(context, &request));
    pointer(context.kernel(), "ibv_create_cq_ex", outcome)
}

pub(super) extern "C" fn resize<P: Provider>(cq: &Cq<P>, depth: c_int) -> c_int {
    status(cq.kernel(), "ibv_resize_cq", P::resize_cq(cq, depth as u32))
}

pub(super) unsafe extern "C" fn destroy<P: Provider>(cq: *mut verbs::Cq) -> c_int {
    let destroy = |cq: &Cq<P>| P::destroy_cq(cq, || cq.destroy());
    // SAFETY: by the verbs contract.
    unsafe { super::destroy("ibv_destroy_cq", cq, destroy) }
}

/// # Safety
/// `wc` has `room` entries, if that is positive.
#[inline]
unsafe fn entries<'a>(wc: *mut Wc, room: c_int) -> &'a mut [MaybeUninit<Wc>] {
    if room <= 0 {
        return &mut [];
    }
    // SAFETY: by the caller's promise.
    unsafe { core::slice::from_raw_parts_mut(wc.cast(), room as usize) }
}

pub(super) unsafe extern "C" fn poll<P: Provider>(
    cq: *mut verbs::Cq,
    room: c_int,
    wc: *mut Wc,
) -> c_int {
    #[inline(never)]
    unsafe extern "C" fn general<P: Provider>(cq: &Cq<P>, room: c_int, wc: *mut Wc) -> c_int {
        align_function();
        if room <= 0 {
            return 0;
        }
        // SAFETY: by the verbs contract.
        match P::poll_cq(cq, unsafe { entries(wc, room) }) {
            Ok(count) => count as c_int,
            Err(errno) => -refused(cq.kernel(), "ibv_poll_cq", errno),
        }
    }

    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        let cq = Cq::<P>::from_raw(cq);
        match P::try_poll_cq(cq, entries(wc, room)) {
            Some(count) => count as c_int,
            None => {
                leave_short_cut();
                general::<P>(cq, room, wc)
            }
        }
    }
}

pub(super) extern "C" fn arm<P: Provider>(cq: &Cq<P>, solicited_only: c_int) -> c_int {
    status(cq.kernel(), "ibv_req_notify_cq", P::arm_cq(cq, solicited_only != 0))
}

/// The CQ is live, since destroying it waits until its events are acknowledged.
pub(super) extern "C" fn event<P: Provider>(cq: &Cq<P>) {
    P::cq_event(cq);
}
