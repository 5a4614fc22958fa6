//! Entries on a device as a whole.

use core::ffi::c_int;

use ferrule_abi::observer::CQ_OVERFLOW;
use ferrule_abi::verbs::{self, AsyncEvent, DeviceAttr, DeviceAttrEx, EventType, PortAttr};
use zerocopy::{Immutable, IntoBytes};

use super::{CText, Out, answer, required, status};
use crate::kernel::{DriverData, device_attr};
use crate::objects::{Context, Qp};
use crate::{Provider, Result, bail};

/// Fills a caller's struct of `size` bytes, which may be shorter or longer than ours.
///
/// # Safety
/// `place` is null or valid for writing `size` bytes.
pub(super) unsafe fn fill<T: IntoBytes + Immutable>(
    place: *mut T,
    size: usize,
    value: &T,
) -> Result<()> {
    let place = required("the result's address", place)?.cast::<u8>();
    // SAFETY: by the caller's promise.
    unsafe {
        place.write_bytes(0, size);
        place
            .as_ptr()
            .copy_from_nonoverlapping(value.as_bytes().as_ptr(), size.min(size_of::<T>()));
    }
    Ok(())
}

pub(super) unsafe extern "C" fn free_context<P: Provider>(context: *mut verbs::Context) {
    // SAFETY: by the verbs contract.
    unsafe { Context::<P>::close(context) }
}

pub(super) unsafe extern "C" fn query_device<P: Provider>(
    context: &Context<P>,
    input_mask: Option<&u32>,
    attr: *mut DeviceAttrEx,
    size: usize,
) -> c_int {
    let outcome = describe(context, input_mask.copied().unwrap_or(0), size);
    // SAFETY: by the verbs contract.
    let outcome = outcome.and_then(|described| unsafe { fill(attr, size, &described) });
    status(context.kernel(), "ibv_query_device", outcome)
}

fn describe<P: Provider>(context: &Context<P>, mask: u32, size: usize) -> Result<DeviceAttrEx> {
    const BASIC: usize = size_of::<DeviceAttr>();
    let reply = match size {
        _ if mask != 0 => bail!(EINVAL, "comp_mask is {mask:#x}; it must be 0"),
        ..BASIC => {
            bail!(EINVAL, "{size} bytes can't hold the {BASIC} of the result");
        }
        BASIC => context.kernel().query_device_basics()?,
        _ => context.kernel().query_device(DriverData::none())?,
    };
    let mut attr = device_attr(&reply);
    // A version too long for the field is cut short, which is all that could be done about it.
    let _ = P::firmware_version(reply.base.fw_ver, &mut CText::new(&mut attr.orig_attr.fw_ver));
    context.adjust_limits(&mut attr);
    Ok(attr)
}

pub(super) unsafe extern "C" fn query_port<P: Provider>(
    context: &'static Context<P>,
    port: u8,
    attr: *mut PortAttr,
) -> c_int {
    let kernel = context.kernel();
    let outcome = kernel.query_port(port).and_then(|mut port| {
        context.adjust_port(&mut port);
        // SAFETY: libibverbs passes a struct of its own release's size.
        unsafe { fill(attr, kernel.library.layout.port_attr_size, &port) }
    });
    status(kernel, "ibv_query_port", outcome)
}

pub(super) extern "C" fn query_port_speed<P: Provider>(
    context: &Context<P>,
    port: u32,
    speed: Out<u64>,
) -> c_int {
    let outcome = answer("speed", speed, P::port_speed(context, port));
    status(context.kernel(), "ibv_query_port_speed", outcome)
}

pub(super) unsafe extern "C" fn async_event<P: Provider>(
    context: &Context<P>,
    event: *mut AsyncEvent,
) {
    // SAFETY: libibverbs has just filled the event.
    let event_type = unsafe { (*event).event_type };
    if event_type == EventType::CQ_ERR {
        context.kernel().warn(format_args!("{CQ_OVERFLOW}"));
    }
    if let EventType::QP_FATAL
    | EventType::QP_REQ_ERR
    | EventType::QP_ACCESS_ERR
    | EventType::QP_LAST_WQE_REACHED = event_type
    {
        // SAFETY: the element of these events is a QP, whose destroy waits for the acknowledgement.
        P::qp_event(unsafe { Qp::<P>::from_raw((*event).element) }, event_type);
    }
}
