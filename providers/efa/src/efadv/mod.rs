//! The exported functions: EFA's "direct verbs". `include/infiniband/efadv.h` is generated from
//! this file, so its comments are written for C programmers.
//!
//! Every function has the same contract, which the safety comments call "the header's": objects
//! are alive, and an attribute struct is valid for `inlen` bytes.

#![allow(unsafe_code)]
#![allow(clippy::missing_safety_doc, reason = "stated once, above")]

mod entry;
mod options;
mod query;
mod versioned;

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

use entry::entry;
use ferrule_abi::efa::efadv::*;
use ferrule_abi::verbs;
use ferrule_abi::verbs::{
    CompCntr, CompCntrInitAttr, Context, CqEx, CqInitAttrEx, QpEx, QpInitAttr, QpInitAttrEx,
};
use ferrule_core::boundary::{refused, required};
use ferrule_core::objects::{self, Counter, CqRequest, Hold, QpRequest};
use ferrule_core::{Result, bail, foreign};
use versioned::{Versioned, end_of};
use zerocopy::FromZeros;

use crate::device::Efa;
use crate::qp::QpOptions;
use crate::{counter, cq, qp};

/// The QP behind a pointer, unless it is an RC QP, which is the RC layer's.
unsafe fn native<'a>(qp: *mut verbs::Qp) -> Result<&'a qp::Qp> {
    // SAFETY: by the header's contract.
    unsafe {
        if (*qp).qp_type == verbs::QpType::RC {
            bail!(EOPNOTSUPP, "the QP is RC; make this call on a UD or SRD QP");
        }
        Ok(qp::Qp::from_raw(qp))
    }
}

/// Describes the device. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_device(
    ibvctx: *mut Context,
    attr: *mut efadv_device_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_query_device(ibvctx, attr, inlen) on ibvctx => (), |context| {
        let oldest = end_of!(efadv_device_attr, inline_buf_size_ex);
        let attr = Versioned::new("attr", attr, inlen, oldest)?;
        context.was_queried.store(true, Relaxed);
        attr.write(&query::device(&context.device, &attr));
        Ok(())
    })
}

/// Returns the largest `max_send_wr` for such a send queue, or a negative errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_get_max_sq_depth(
    ibvctx: *mut Context,
    attr: *mut efadv_sq_depth_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_get_max_sq_depth(ibvctx, attr, inlen) on ibvctx => u32, |context| {
        let oldest = end_of!(efadv_sq_depth_attr, max_inline_data);
        let attr = Versioned::new("attr", attr, inlen, oldest)?;
        query::max_sq_depth(&context.device, &attr.read_known())
    })
}

/// Returns the largest `max_recv_wr` for such a receive queue, or a negative errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_get_max_rq_depth(
    ibvctx: *mut Context,
    attr: *mut efadv_rq_depth_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_get_max_rq_depth(ibvctx, attr, inlen) on ibvctx => u32, |context| {
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_rq_depth_attr, max_recv_sge))?;
        query::max_rq_depth(&context.device, &attr.read_known())
    })
}

/// Describes an address handle. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_ah(
    ibvah: *mut verbs::Ah,
    attr: *mut efadv_ah_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_query_ah(ibvah, attr, inlen) on (*ibvah).context => (), |_| {
        let ahn = objects::Ah::<Efa>::from_raw(ibvah).efa_address_handle;
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_ah_attr, ahn))?;
        attr.write(&efadv_ah_attr { ahn, ..FromZeros::new_zeroed() });
        Ok(())
    })
}

/// Describes a memory region. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_mr(
    ibvmr: *mut verbs::Mr,
    attr: *mut efadv_mr_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_query_mr(ibvmr, attr, inlen) on (*ibvmr).context => (), |_| {
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_mr_attr, rdma_recv_ic_id))?;
        query::mr(objects::Mr::from_raw(ibvmr)).map(|found| attr.write(&found))
    })
}

/// Like `ibv_create_qp`, for an SRD QP. `attr->qp_type` must be `IBV_QPT_DRIVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_driver_qp(
    ibvpd: *mut verbs::Pd,
    attr: *mut QpInitAttr,
    driver_qp_type: u32,
) -> *mut verbs::Qp {
    entry!(efadv_create_driver_qp(ibvpd, attr, driver_qp_type)
        on (*ibvpd).context => Hold<qp::Qp>, |context| {
        let checked = required("attr", attr)?;
        options::check_verbs_type((*attr).qp_type)?;
        options::check_driver_type(driver_qp_type)?;
        let request = QpRequest::from_raw(objects::Pd::from_raw(ibvpd), checked)?;
        let created;
        (created, (*attr).cap) = qp::create(context, &request, QpOptions::default())?;
        Ok(created)
    })
}

/// Like `ibv_create_qp_ex`, for an SRD QP. `attr_ex->qp_type` must be `IBV_QPT_DRIVER`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_qp_ex(
    ibvctx: *mut Context,
    attr_ex: *mut QpInitAttrEx,
    efa_attr: *mut efadv_qp_init_attr,
    inlen: u32,
) -> *mut verbs::Qp {
    entry!(efadv_create_qp_ex(ibvctx, attr_ex, efa_attr, inlen)
        on ibvctx => Hold<qp::Qp>, |context| {
        let checked = required("attr_ex", attr_ex)?;
        options::check_verbs_type((*attr_ex).qp_type)?;
        let oldest = end_of!(efadv_qp_init_attr, driver_qp_type);
        let efa_attr = Versioned::new("efa_attr", efa_attr, inlen, oldest)?.read()?;
        let options = options::qp(&context.device, &efa_attr, (*attr_ex).comp_mask)?;
        let request = QpRequest::from_raw_ex(context, checked)?;
        let created;
        (created, (*attr_ex).cap) = qp::create(context, &request, options)?;
        Ok(created)
    })
}

/// Finds a QP's rings and doorbells. `inlen` is the size of each struct. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_qp_wqs(
    ibvqp: *mut verbs::Qp,
    sq_attr: *mut efadv_wq_attr,
    rq_attr: *mut efadv_wq_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_query_qp_wqs(ibvqp, sq_attr, rq_attr, inlen) on (*ibvqp).context => (), |_| {
        let oldest = end_of!(efadv_wq_attr, max_batch);
        let sq_attr = Versioned::new("sq_attr", sq_attr, inlen, oldest)?;
        let rq_attr = Versioned::new("rq_attr", rq_attr, inlen, oldest)?;
        let [send, receive] = query::work_queues(native(ibvqp)?);
        sq_attr.update(&send);
        rq_attr.update(&receive);
        Ok(())
    })
}

/// EFA's own work request calls for an extended QP.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_qp_from_ibv_qp_ex(ibvqpx: *mut QpEx) -> *mut efadv_qp {
    // Programs pass on whatever `ibv_qp_to_qp_ex` gave them, which is null for a plain QP.
    if ibvqpx.is_null() {
        return null_mut();
    }
    entry!(efadv_qp_from_ibv_qp_ex(ibvqpx) on (*ibvqpx).qp_base.context => *mut efadv_qp, |_| {
        Ok(native(ibvqpx.cast())?.extension.get())
    })
}

/// Like `ibv_create_cq_ex`, with EFA's own attributes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_create_cq(
    ibvctx: *mut Context,
    attr_ex: *mut CqInitAttrEx,
    efa_attr: *mut efadv_cq_init_attr,
    inlen: u32,
) -> *mut CqEx {
    entry!(efadv_create_cq(ibvctx, attr_ex, efa_attr, inlen) on ibvctx => Hold<cq::Cq>, |context| {
        let oldest = end_of!(efadv_cq_init_attr, wc_flags);
        let efa_attr = Versioned::new("efa_attr", efa_attr, inlen, oldest)?.read()?;
        let options = options::cq(&context.device, &efa_attr)?;
        let created = cq::create(context, &CqRequest::from_raw(context, attr_ex)?, options)?;
        created.adopt((*attr_ex).cq_context);
        Ok(created)
    })
}

/// Finds a CQ's ring and doorbell. Returns 0 or an errno.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_query_cq(
    ibvcq: *mut verbs::Cq,
    attr: *mut efadv_cq_attr,
    inlen: u32,
) -> c_int {
    entry!(efadv_query_cq(ibvcq, attr, inlen) on (*ibvcq).context => (), |_| {
        let attr = Versioned::new("attr", attr, inlen, end_of!(efadv_cq_attr, num_entries))?;
        attr.update(&query::cq(cq::Cq::from_raw(ibvcq)));
        Ok(())
    })
}

/// EFA's own completion readers for an extended CQ.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn efadv_cq_from_ibv_cq_ex(ibvcqx: *mut CqEx) -> *mut efadv_cq {
    #[cold]
    #[inline(never)]
    unsafe extern "C" fn general(ibvcqx: *mut CqEx) -> *mut efadv_cq {
        if ibvcqx.is_null() {
            return null_mut();
        }
        entry!(efadv_cq_from_ibv_cq_ex(ibvcqx) on (*ibvcqx).cq.context => *mut efadv_cq, |_| {
            Ok(cq::Cq::from_raw(ibvcqx).extension.get())
        })
    }
    // SAFETY: by the header's contract.
    unsafe {
        // The short cut, since libfabric calls this twice for each completion.
        let ours = cq::Cq::with_iterator::<cq::Walk>(ibvcqx);
        ours.map_or_else(|| general(ibvcqx), |cq| cq.extension.get())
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
    entry!(efadv_create_comp_cntr(ibvctx, attr, efa_attr, inlen)
        on ibvctx => Hold<Counter<Efa>>, |context| {
        let oldest = end_of!(efadv_comp_cntr_init_attr, err_cntr_ext_mem);
        let efa_attr = Versioned::new("efa_attr", efa_attr, inlen, oldest)?.read()?;
        let external = options::counter(&efa_attr)?;
        counter::create(context, required("attr", attr)?.as_ref(), external)
    })
}
