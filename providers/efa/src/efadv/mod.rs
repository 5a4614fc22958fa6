//! The exported functions: EFA's "direct verbs". `include/infiniband/efadv.h` is generated from
//! this file and `types.rs`, so their comments are written for C programmers.
//!
//! Every function has the same contract, which the safety comments call "the header's": objects
//! are alive, and an attribute struct is valid for `inlen` bytes.

#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

mod extension;
mod options;
mod query;
mod types;
mod versioned;

use std::ffi::c_int;
use std::ptr::null_mut;

pub use extension::Extension;
use ferrule_abi::verbs;
use ferrule_abi::verbs::{
    CompCntr, CompCntrInitAttr, Context, CqEx, CqInitAttrEx, QpEx, QpInitAttr, QpInitAttrEx,
};
use ferrule_core::boundary::{pointer, refused, required, status};
use ferrule_core::objects::{self, CqRequest, QpRequest};
use ferrule_core::{Errno, foreign};
pub use types::*;
use versioned::{Versioned, end_of};
use zerocopy::FromZeros;

use crate::qp::QpOptions;
use crate::{Efa, REGISTRATION, counter, cq, qp};

/// Our context behind `$context`. If the device is not ours, returns from the calling function with
/// its owner's answer to `$call`, or else with `$failure` of the errno.
macro_rules! own_context {
    ($context:expr, $call:ident($($argument:ident),*), $failure:expr) => {
        match REGISTRATION.claim($context) {
            Ok(context) => context,
            Err(owner) => {
                const NAME: &[u8] = concat!(stringify!($call), "\0").as_bytes();
                let name = std::ffi::CStr::from_bytes_with_nul_unchecked(NAME);
                // Its type is that of this function, whose name and version it has.
                let mut theirs: unsafe extern "C" fn($(own_context!(@any $argument)),*) -> _ = $call;
                return foreign::function::<Efa>($context, owner, name).map_or_else($failure, |function| {
                    (&raw mut theirs).cast::<std::ptr::NonNull<_>>().write(function);
                    theirs($($argument),*)
                });
            }
        }
    };
    (@any $argument:ident) => { _ };
}

fn null<T>(_: Errno) -> *mut T {
    null_mut()
}

fn negative(errno: Errno) -> c_int {
    -errno.get()
}

/// Describes the device. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_device(
    ibvctx: *mut Context,
    attr: *mut efadv_device_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context = own_context!(ibvctx, efadv_query_device(ibvctx, attr, inlen), Errno::get);
        let attr =
            Versioned::new("attr", attr, inlen, end_of!(efadv_device_attr, inline_buf_size_ex));
        let outcome = attr.map(|attr| attr.write(&query::device(&context.device, &attr)));
        status(context.kernel(), "efadv_query_device", outcome)
    }
}

/// Returns the largest `max_send_wr` for such a send queue, or a negative errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_get_max_sq_depth(
    ibvctx: *mut Context,
    attr: *mut efadv_sq_depth_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context = own_context!(ibvctx, efadv_get_max_sq_depth(ibvctx, attr, inlen), negative);
        Versioned::new("attr", attr, inlen, end_of!(efadv_sq_depth_attr, max_inline_data))
            .and_then(|attr| query::max_sq_depth(&context.device, &attr.read_known()))
            .map_or_else(
                |errno| -refused(context.kernel(), "efadv_get_max_sq_depth", errno),
                |depth| depth as c_int,
            )
    }
}

/// Returns the largest `max_recv_wr` for such a receive queue, or a negative errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_get_max_rq_depth(
    ibvctx: *mut Context,
    attr: *mut efadv_rq_depth_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context = own_context!(ibvctx, efadv_get_max_rq_depth(ibvctx, attr, inlen), negative);
        Versioned::new("attr", attr, inlen, end_of!(efadv_rq_depth_attr, max_recv_sge))
            .and_then(|attr| query::max_rq_depth(&context.device, &attr.read_known()))
            .map_or_else(
                |errno| -refused(context.kernel(), "efadv_get_max_rq_depth", errno),
                |depth| depth as c_int,
            )
    }
}

/// Describes an address handle. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_ah(
    ibvah: *mut verbs::Ah,
    attr: *mut efadv_ah_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context =
            own_context!((*ibvah).context, efadv_query_ah(ibvah, attr, inlen), Errno::get);
        let ahn = objects::Ah::<Efa>::from_raw(ibvah).efa_address_handle;
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_ah_attr, ahn));
        let outcome =
            attr.map(|attr| attr.write(&efadv_ah_attr { ahn, ..FromZeros::new_zeroed() }));
        status(context.kernel(), "efadv_query_ah", outcome)
    }
}

/// Describes a memory region. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_mr(
    ibvmr: *mut verbs::Mr,
    attr: *mut efadv_mr_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context =
            own_context!((*ibvmr).context, efadv_query_mr(ibvmr, attr, inlen), Errno::get);
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_mr_attr, rdma_recv_ic_id));
        let outcome = attr.and_then(|attr| {
            query::mr(objects::Mr::from_raw(ibvmr)).map(|found| attr.write(&found))
        });
        status(context.kernel(), "efadv_query_mr", outcome)
    }
}

/// Like `ibv_create_qp`, for an SRD QP. `attr->qp_type` must be `IBV_QPT_DRIVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_driver_qp(
    ibvpd: *mut verbs::Pd,
    attr: *mut QpInitAttr,
    driver_qp_type: u32,
) -> *mut verbs::Qp {
    // SAFETY: by the header's contract.
    unsafe {
        let context = own_context!(
            (*ibvpd).context,
            efadv_create_driver_qp(ibvpd, attr, driver_qp_type),
            null
        );
        let outcome = required("attr", attr).and_then(|checked| {
            options::check_verbs_type((*attr).qp_type)?;
            options::check_driver_type(driver_qp_type)?;
            let request = QpRequest::from_raw(objects::Pd::from_raw(ibvpd), checked)?;
            let created;
            (created, (*attr).cap) = qp::create(context, &request, QpOptions::default())?;
            Ok(created)
        });
        pointer(context.kernel(), "efadv_create_driver_qp", outcome)
    }
}

/// Like `ibv_create_qp_ex`, for an SRD QP. `attr_ex->qp_type` must be `IBV_QPT_DRIVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_qp_ex(
    ibvctx: *mut Context,
    attr_ex: *mut QpInitAttrEx,
    efa_attr: *mut efadv_qp_init_attr,
    inlen: u32,
) -> *mut verbs::Qp {
    // SAFETY: by the header's contract.
    unsafe {
        let context =
            own_context!(ibvctx, efadv_create_qp_ex(ibvctx, attr_ex, efa_attr, inlen), null);
        let outcome = required("attr_ex", attr_ex).and_then(|checked| {
            options::check_verbs_type((*attr_ex).qp_type)?;
            let oldest = end_of!(efadv_qp_init_attr, driver_qp_type);
            let efa_attr = Versioned::new("efa_attr", efa_attr, inlen, oldest)?.read()?;
            let options = options::qp(&context.device, &efa_attr, (*attr_ex).comp_mask)?;
            let request = QpRequest::from_raw_ex(context, checked)?;
            let created;
            (created, (*attr_ex).cap) = qp::create(context, &request, options)?;
            Ok(created)
        });
        pointer(context.kernel(), "efadv_create_qp_ex", outcome)
    }
}

/// Finds a QP's rings and doorbells. `inlen` is the size of each struct. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_qp_wqs(
    ibvqp: *mut verbs::Qp,
    sq_attr: *mut efadv_wq_attr,
    rq_attr: *mut efadv_wq_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context = own_context!(
            (*ibvqp).context,
            efadv_query_qp_wqs(ibvqp, sq_attr, rq_attr, inlen),
            Errno::get
        );
        let oldest = end_of!(efadv_wq_attr, max_batch);
        let outcome = Versioned::new("sq_attr", sq_attr, inlen, oldest).and_then(|sq_attr| {
            let rq_attr = Versioned::new("rq_attr", rq_attr, inlen, oldest)?;
            let [send, receive] = query::work_queues(qp::Qp::from_raw(ibvqp));
            sq_attr.update(&send);
            rq_attr.update(&receive);
            Ok(())
        });
        status(context.kernel(), "efadv_query_qp_wqs", outcome)
    }
}

/// EFA's own work request calls for an extended QP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_qp_from_ibv_qp_ex(ibvqpx: *mut QpEx) -> *mut efadv_qp {
    // Programs pass on whatever `ibv_qp_to_qp_ex` gave them, which is null for a plain QP.
    if ibvqpx.is_null() {
        return null_mut();
    }
    // SAFETY: by the header's contract.
    unsafe {
        own_context!((*ibvqpx).qp_base.context, efadv_qp_from_ibv_qp_ex(ibvqpx), null);
        qp::Qp::from_raw(ibvqpx).extension.get()
    }
}

/// Like `ibv_create_cq_ex`, with EFA's own attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_cq(
    ibvctx: *mut Context,
    attr_ex: *mut CqInitAttrEx,
    efa_attr: *mut efadv_cq_init_attr,
    inlen: u32,
) -> *mut CqEx {
    // SAFETY: by the header's contract.
    unsafe {
        let context = own_context!(ibvctx, efadv_create_cq(ibvctx, attr_ex, efa_attr, inlen), null);
        let efa_attr =
            Versioned::new("efa_attr", efa_attr, inlen, end_of!(efadv_cq_init_attr, wc_flags));
        let outcome = efa_attr.and_then(|efa_attr| {
            let options = options::cq(&context.device, &efa_attr.read()?)?;
            let created = cq::create(context, &CqRequest::from_raw(context, attr_ex)?, options)?;
            created.adopt((*attr_ex).cq_context);
            Ok(created)
        });
        pointer(context.kernel(), "efadv_create_cq", outcome)
    }
}

/// Finds a CQ's ring and doorbell. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_cq(
    ibvcq: *mut verbs::Cq,
    attr: *mut efadv_cq_attr,
    inlen: u32,
) -> c_int {
    // SAFETY: by the header's contract.
    unsafe {
        let context =
            own_context!((*ibvcq).context, efadv_query_cq(ibvcq, attr, inlen), Errno::get);
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_cq_attr, num_entries));
        let outcome = attr.map(|attr| attr.update(&query::cq(cq::Cq::from_raw(ibvcq))));
        status(context.kernel(), "efadv_query_cq", outcome)
    }
}

/// EFA's own completion readers for an extended CQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_cq_from_ibv_cq_ex(ibvcqx: *mut CqEx) -> *mut efadv_cq {
    if ibvcqx.is_null() {
        return null_mut();
    }
    // SAFETY: by the header's contract.
    unsafe {
        own_context!((*ibvcqx).cq.context, efadv_cq_from_ibv_cq_ex(ibvcqx), null);
        cq::Cq::from_raw(ibvcqx).extension.get()
    }
}

/// Like `ibv_create_comp_cntr`, with the counts in the caller's memory.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_comp_cntr(
    ibvctx: *mut Context,
    attr: *mut CompCntrInitAttr,
    efa_attr: *mut efadv_comp_cntr_init_attr,
    inlen: u32,
) -> *mut CompCntr {
    // SAFETY: by the header's contract.
    unsafe {
        let context =
            own_context!(ibvctx, efadv_create_comp_cntr(ibvctx, attr, efa_attr, inlen), null);
        let oldest = end_of!(efadv_comp_cntr_init_attr, err_cntr_ext_mem);
        let outcome = Versioned::new("efa_attr", efa_attr, inlen, oldest).and_then(|efa_attr| {
            let external = options::counter(&efa_attr.read()?)?;
            counter::create(context, required("attr", attr)?.as_ref(), external)
        });
        pointer(context.kernel(), "efadv_create_comp_cntr", outcome)
    }
}
