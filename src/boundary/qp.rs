//! Entries that make, change and destroy queue pairs.

use core::ffi::c_int;
use core::ptr::NonNull;

use ferrule_abi::uverbs::ModifyQp;
use ferrule_abi::verbs::{
    self, DataInOrder, Gid, QpAttr, QpAttrMask, QpInitAttr, QpInitAttrEx, QpInitMask, WrOpcode,
};

use super::{given, pointer, related, required, status};
use crate::objects::{Context, Hold, Pd, Qp, QpChange, QpRequest, destination};
use crate::{Provider, Result, bail, refuse};

/// The flag with which `ibv_query_qp_data_in_order` asks for capability bits, not yes or no.
const RETURN_CAPS: u32 = 1;

impl<'a, P: Provider> QpRequest<'a, P> {
    /// The same request with the capacities that the provider has rounded up.
    pub fn with_cap(&self, cap: verbs::QpCap) -> Self {
        Self { cap, ..*self }
    }

    /// Reads the argument of `ibv_create_qp`.
    ///
    /// # Safety
    /// `attr` is such an argument, whose objects outlive the result, and `pd` is on a device of `P`.
    pub unsafe fn from_raw(pd: &'a Pd, attr: NonNull<QpInitAttr>) -> Result<Self> {
        let (kernel, attr) = (pd.kernel(), attr.as_ptr());
        // SAFETY: by the caller's promise.
        unsafe {
            let srq = (*attr).srq;
            if !srq.is_null() && (*srq).context != kernel.context() {
                bail!(EINVAL, "srq belongs to another ibv_context; create it on this one");
            }
            Ok(Self {
                pd,
                send_cq: related(kernel, "send_cq", (*attr).send_cq)?,
                recv_cq: related(kernel, "recv_cq", (*attr).recv_cq)?,
                srq: (!srq.is_null()).then(|| (srq, (*srq).handle)),
                cap: (*attr).cap,
                qp_type: (*attr).qp_type,
                signal_all: (*attr).sq_sig_all != 0,
                mask: QpInitMask::PD,
                send_ops: None,
                qp_context: (*attr).qp_context,
            })
        }
    }

    /// Reads the argument of `ibv_create_qp_ex`.
    ///
    /// # Safety
    /// `attr` is such an argument, whose objects outlive the result.
    pub unsafe fn from_raw_ex(context: &Context<P>, attr: NonNull<QpInitAttrEx>) -> Result<Self> {
        let known = QpInitMask::PD | QpInitMask::CREATE_FLAGS | QpInitMask::SEND_OPS_FLAGS;
        let ex = attr.as_ptr();
        // SAFETY: by the caller's promise. Optional fields are read only if the mask has them.
        unsafe {
            let mask = (*ex).comp_mask;
            if !known.contains(mask) {
                let extra = mask.difference(known);
                bail!(EOPNOTSUPP, "the device lacks {extra}; clear it in comp_mask");
            }
            if mask.contains(QpInitMask::CREATE_FLAGS) && (*ex).create_flags != 0 {
                let flags = (*ex).create_flags;
                bail!(EOPNOTSUPP, "create_flags is {flags:#x}; the device has none");
            }
            let send_ops = mask.contains(QpInitMask::SEND_OPS_FLAGS).then(|| (*ex).send_ops_flags);
            context.check_qp_features((*ex).qp_type, mask, send_ops.unwrap_or_default())?;
            if !mask.contains(QpInitMask::PD) {
                bail!(EINVAL, "comp_mask is {mask}; set IBV_QP_INIT_ATTR_PD and pd");
            }
            Ok(Self {
                mask,
                send_ops,
                ..Self::from_raw(related(context.kernel(), "pd", (*ex).pd)?, attr.cast())?
            })
        }
    }
}

/// Checks the type, makes the QP that `read` describes, and tells the caller what was granted.
///
/// # Safety
/// `attr` is null or starts with a writable `ibv_qp_init_attr`.
unsafe fn create_from<'a, P: Provider>(
    context: &'static Context<P>,
    attr: *mut QpInitAttr,
    read: impl FnOnce(NonNull<QpInitAttr>) -> Result<QpRequest<'a, P>>,
) -> Result<Hold<Qp<P>>> {
    let checked = required("qp_init_attr", attr)?;
    // SAFETY: by the caller's promise.
    P::check_qp_type(unsafe { (*attr).qp_type })?;
    let (qp, cap) = P::create_qp(context, &read(checked)?)?;
    // SAFETY: by the caller's promise.
    unsafe { (*attr).cap = cap };
    Ok(qp)
}

pub(super) unsafe extern "C" fn create<P: Provider>(
    pd: *mut verbs::Pd,
    attr: *mut QpInitAttr,
) -> *mut verbs::Qp {
    // SAFETY: by the verbs contract.
    unsafe {
        let (context, pd) = (Context::<P>::from_raw((*pd).context), Pd::from_raw(pd));
        let outcome = create_from(context, attr, |attr| QpRequest::from_raw(pd, attr));
        pointer(context.kernel(), "ibv_create_qp", outcome)
    }
}

pub(super) unsafe extern "C" fn create_ex<P: Provider>(
    context: &'static Context<P>,
    attr: *mut QpInitAttrEx,
) -> *mut verbs::Qp {
    // SAFETY: by the verbs contract.
    unsafe {
        let read = |attr: NonNull<QpInitAttr>| QpRequest::from_raw_ex(context, attr.cast());
        pointer(context.kernel(), "ibv_create_qp_ex", create_from(context, attr.cast(), read))
    }
}

/// Reads the attributes that `mask` names. The others may be unset.
///
/// # Safety
/// `attr` is valid for reading those.
unsafe fn read_change(attr: *const QpAttr, mask: QpAttrMask) -> QpChange {
    let mut command = ModifyQp { attr_mask: mask, ..Default::default() };
    // Enums are a byte in the command. A value that doesn't fit must stay invalid.
    let byte = |value: u32| u8::try_from(value).unwrap_or(u8::MAX);
    macro_rules! read {
        ($($bit:ident { $($to:ident = $value:expr),* })*) => {$(
            if mask.contains(QpAttrMask::$bit) { $(command.$to = $value;)* }
        )*};
    }
    // SAFETY: by the caller's promise.
    unsafe {
        read! {
            STATE { qp_state = byte((*attr).qp_state.0) }
            CUR_STATE { cur_qp_state = byte((*attr).cur_qp_state.0) }
            EN_SQD_ASYNC_NOTIFY { en_sqd_async_notify = (*attr).en_sqd_async_notify }
            ACCESS_FLAGS { qp_access_flags = (*attr).qp_access_flags }
            PKEY_INDEX { pkey_index = (*attr).pkey_index }
            PORT { port_num = (*attr).port_num }
            QKEY { qkey = (*attr).qkey }
            AV { dest = destination(&(*attr).ah_attr) }
            PATH_MTU { path_mtu = byte((*attr).path_mtu) }
            TIMEOUT { timeout = (*attr).timeout }
            RETRY_CNT { retry_cnt = (*attr).retry_cnt }
            RNR_RETRY { rnr_retry = (*attr).rnr_retry }
            RQ_PSN { rq_psn = (*attr).rq_psn }
            MAX_QP_RD_ATOMIC { max_rd_atomic = (*attr).max_rd_atomic }
            ALT_PATH {
                alt_dest = destination(&(*attr).alt_ah_attr),
                alt_pkey_index = (*attr).alt_pkey_index,
                alt_port_num = (*attr).alt_port_num,
                alt_timeout = (*attr).alt_timeout
            }
            MIN_RNR_TIMER { min_rnr_timer = (*attr).min_rnr_timer }
            SQ_PSN { sq_psn = (*attr).sq_psn }
            MAX_DEST_RD_ATOMIC { max_dest_rd_atomic = (*attr).max_dest_rd_atomic }
            PATH_MIG_STATE { path_mig_state = byte((*attr).path_mig_state) }
            DEST_QPN { dest_qp_num = (*attr).dest_qp_num }
        }
    }
    QpChange(command)
}

pub(super) unsafe extern "C" fn modify<P: Provider>(
    qp: &Qp<P>,
    attr: *mut QpAttr,
    mask: QpAttrMask,
) -> c_int {
    // SAFETY: by the verbs contract.
    let change = required("attr", attr).map(|_| unsafe { read_change(attr, mask) });
    status(qp.kernel(), "ibv_modify_qp", change.and_then(|change| P::modify_qp(qp, &change)))
}

pub(super) unsafe extern "C" fn query<P: Provider>(
    qp: &Qp<P>,
    attr: *mut QpAttr,
    mask: QpAttrMask,
    init_attr: *mut QpInitAttr,
) -> c_int {
    let head = qp.head().cast::<verbs::Qp>();
    let outcome = required("attr", attr).and(required("init_attr", init_attr)).and_then(|_| {
        let (mut found, signal_all) = P::query_qp(qp, mask)?;
        P::qp_queried(qp, &mut found);
        // SAFETY: by the verbs contract. An old program's `attr` ends before `rate_limit`.
        unsafe {
            let known = core::mem::offset_of!(QpAttr, rate_limit);
            attr.cast::<u8>().copy_from_nonoverlapping((&raw const found).cast(), known);
            // Field by field: the tail's padding is `comp_mask` in an `ibv_qp_init_attr_ex`.
            (*init_attr).qp_context = (*head).qp_context;
            (*init_attr).send_cq = (*head).send_cq;
            (*init_attr).recv_cq = (*head).recv_cq;
            (*init_attr).srq = (*head).srq;
            (*init_attr).cap = found.cap;
            (*init_attr).qp_type = (*head).qp_type;
            (*init_attr).sq_sig_all = signal_all.into();
        }
        Ok(())
    });
    status(qp.kernel(), "ibv_query_qp", outcome)
}

pub(super) extern "C" fn data_in_order<P: Provider>(
    qp: &Qp<P>,
    opcode: WrOpcode,
    flags: u32,
) -> DataInOrder {
    let caps = P::data_in_order(qp, opcode);
    // Before release 46 our answer goes straight to a caller who takes any bit for "whole message".
    if flags & RETURN_CAPS != 0 { caps } else { caps & DataInOrder::WHOLE_MSG }
}

pub(super) unsafe extern "C" fn destroy<P: Provider>(qp: *mut verbs::Qp) -> c_int {
    let destroy = |qp: &Qp<P>| P::destroy_qp(qp, || qp.destroy());
    // SAFETY: by the verbs contract.
    unsafe { super::destroy("ibv_destroy_qp", qp, destroy) }
}

/// Programs often cast a byte array to a GID, so it may be unaligned.
pub(super) extern "C" fn set_membership<P: Provider, const MEMBER: bool>(
    qp: &Qp<P>,
    gid: Option<&[u8; 16]>,
    lid: u16,
) -> c_int {
    let call = if MEMBER { "ibv_attach_mcast" } else { "ibv_detach_mcast" };
    let outcome = given("gid", gid).and_then(|&gid| qp.set_membership(Gid(gid), lid, MEMBER));
    status(qp.kernel(), call, outcome)
}

pub(super) extern "C" fn no_multicast<P: Provider>(qp: &Qp<P>) -> c_int {
    let errno = refuse!(EOPNOTSUPP, "the device has no multicast; send to each peer");
    status(qp.kernel(), "ibv_attach_mcast or ibv_detach_mcast", Err(errno))
}
