//! The table of a context that has the layer.
//!
//! Most entries are the core's, for the provider [`Rc`]. Those on a QP first ask whose that is. As
//! in the core's `boundary`, all rely on "the verbs contract": objects are live ones of this
//! provider, and structs are readable as far as their masks say.

#![allow(unsafe_code)]

mod memory;
mod process;

use std::any::Any;
use std::ffi::{c_int, c_void};
use std::mem::transmute;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::verbs::{
    self, Access, Mr, Pd, PollCqFn, PostRecvFn, PostSendFn, Qp, QpInitAttr, QpType,
};
use ferrule_core::boundary::{Op, Ops, refused};
use ferrule_core::kernel::Kernel;
use ferrule_core::objects::Context;
use ferrule_core::{Result, heap, refuse};

use super::layer::Layer;
use super::native::{ENTRIES, Entries, Native, OWN_ARMING};
use super::provider::Rc;
use crate::device::{Device, Efa};

/// The verbs that the layer answers for every object.
const TAKEN_WHOLE: [Op; 14] = [
    Op::QueryDeviceEx,
    Op::QueryPort,
    Op::AsyncEvent,
    Op::CreateCq,
    Op::CreateCqEx,
    Op::DestroyCq,
    Op::PollCq,
    Op::CqEvent,
    Op::CreateSrq,
    Op::CreateSrqEx,
    Op::ModifySrq,
    Op::QuerySrq,
    Op::DestroySrq,
    Op::PostSrqRecv,
];

/// An argument that is only passed on.
type Opaque = *mut c_void;

/// # Safety
/// `context` is open, and has the layer's entries.
unsafe fn layer(context: *mut verbs::Context) -> &'static Layer {
    // SAFETY: by the caller's promise, and `Rc` is laid out as `Efa`.
    unsafe { Context::<Rc>::from_raw(context) }.layer()
}

/// Puts the layer's entries in the table of a context that is being opened.
pub fn install(ops: &mut Ops<Efa>) {
    let rc_ops = ops.of::<Rc>();

    /// Fills slots with entries, in whose bodies `$native` and `$rc` are each provider's own.
    macro_rules! entries {
        ($native:ident, $rc:ident;
         $($($op:ident)|+ ($($argument:ident: $type:ty),*) -> $result:ty = $body:expr;)*) => {$(
            entries!(@each $native, $rc; [$($op)+] ($($argument: $type),*) -> $result = $body);
        )*};
        (@each $native:ident, $rc:ident; [] $($rest:tt)*) => {};
        (@each $native:ident, $rc:ident; [$op:ident $($others:ident)*]
         ($($argument:ident: $type:ty),*) -> $result:ty = $body:expr) => {{
            type Entry = unsafe extern "C" fn($($type),*) -> $result;
            static BOTH: [AtomicPtr<()>; 2] = [const { AtomicPtr::new(std::ptr::null_mut()) }; 2];
            unsafe extern "C" fn entry($($argument: $type),*) -> $result {
                // SAFETY: by the verbs contract. Only an entry that its provider has is called.
                unsafe {
                    let of = |side: usize| transmute::<*mut (), Entry>(BOTH[side].load(Relaxed));
                    let $native = |$($argument),*| of(0)($($argument),*);
                    let $rc = |$($argument),*| of(1)($($argument),*);
                    let _ = (&$native, &$rc);
                    $body
                }
            }
            BOTH[0].store(ops.get(Op::$op).cast_mut(), Relaxed);
            BOTH[1].store(rc_ops.get(Op::$op).cast_mut(), Relaxed);
            // SAFETY: it has the slot's type.
            unsafe { ops.replace(Op::$op, entry as *const ()) };
            entries!(@each $native, $rc; [$($others)*] ($($argument: $type),*) -> $result = $body);
        }};
    }

    // SAFETY: these are the slots' types, and every release has them.
    ENTRIES.get_or_init(|| unsafe {
        Entries {
            poll_cq: transmute::<*const (), PollCqFn>(ops.get(Op::PollCq)),
            post_send: transmute::<*const (), PostSendFn>(ops.get(Op::PostSend)),
            post_recv: transmute::<*const (), PostRecvFn>(ops.get(Op::PostRecv)),
        }
    });
    for op in TAKEN_WHOLE {
        // SAFETY: it is from the same slot, and the two providers' contexts and CQs are the same.
        unsafe { ops.replace(op, rc_ops.get(op)) };
    }
    entries! {
        native, rc;

        CreateQp | CreateQpEx (owner: Opaque, attr: *mut QpInitAttr) -> *mut Qp =
            if !attr.is_null() && (*attr).qp_type == QpType::RC {
                rc(owner, attr)
            } else {
                native(owner, attr)
            };
        PostSend | PostRecv (qp: *mut Qp, list: Opaque, bad: Opaque) -> c_int =
            if is_rc(qp) { rc(qp, list, bad) } else { native(qp, list, bad) };
        ModifyQp (qp: *mut Qp, attr: Opaque, mask: c_int) -> c_int =
            if is_rc(qp) { rc(qp, attr, mask) } else { native(qp, attr, mask) };
        QueryQp (qp: *mut Qp, attr: Opaque, mask: c_int, init: Opaque) -> c_int =
            if is_rc(qp) { rc(qp, attr, mask, init) } else { native(qp, attr, mask, init) };
        QueryQpDataInOrder (qp: *mut Qp, opcode: c_int, flags: u32) -> c_int =
            if is_rc(qp) { rc(qp, opcode, flags) } else { native(qp, opcode, flags) };
        AttachMcast | DetachMcast (qp: *mut Qp) -> c_int =
            if is_rc(qp) { rc(qp) } else { native(qp) };
        DestroyQp (qp: *mut Qp) -> c_int = if is_rc(qp) { rc(qp) } else { native(qp) };
        QpAttachCompCntr (qp: *mut Qp, counter: Opaque, attr: Opaque) -> c_int =
            if is_rc(qp) {
                let errno = refuse!(EOPNOTSUPP, "RC QPs have no counters");
                refused(layer((*qp).context).native.kernel, "ibv_qp_attach_comp_cntr", errno)
            } else {
                native(qp, counter, attr)
            };
        ReqNotifyCq (cq: *mut verbs::Cq, solicited_only: c_int) -> c_int =
            if solicited_only == OWN_ARMING { native(cq, 0) } else { rc(cq, solicited_only) };

        RegMr (pd: *mut Pd, start: Opaque, length: usize, iova: u64, access: Access) -> *mut Mr =
            memory::register(pd, Some(start), (length, iova), access, |access| {
                native(pd, start, length, iova, access)
            });
        RegDmabufMr (pd: *mut Pd, at: u64, length: usize, iova: u64, fd: c_int, access: Access)
            -> *mut Mr =
            memory::register(pd, None, (length, iova), access, |access| {
                native(pd, at, length, iova, fd, access)
            });
        DeregMr (mr: *mut Mr) -> c_int = memory::deregister(mr, || native(mr));
        FreeContext (context: *mut verbs::Context) -> () = {
            process::close(layer(context));
            native(context)
        };
    }
}

/// # Safety
/// `qp` is live.
unsafe fn is_rc(qp: *mut Qp) -> bool {
    // SAFETY: by the caller's promise.
    unsafe { (*qp).qp_type == QpType::RC }
}

/// The layer of a device that is being opened, if its entries have been installed.
pub fn open(kernel: &'static Kernel, device: Device) -> Result<Option<Box<dyn Any + Send + Sync>>> {
    if ENTRIES.get().is_none() {
        return Ok(None);
    }
    // SAFETY: the program can't ask for a QP or a CQ before it has the context.
    let layer = heap::boxed(Layer::new(unsafe { Native::new(kernel, device.caps) })?)?;
    process::start(&layer)?;
    Ok(Some(layer))
}
