//! Wrappers around a provider's polling and arming, which make no system call.
//!
//! An adapter runs beside the program; the daemon needs a processor. So an empty poll gives way,
//! and fails if the daemon has died. And a doorbell in plain memory keeps only its last value, so
//! the daemon is told to look as soon as a CQ has been armed. Both apply to any provider.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::sync::atomic::{
    AtomicUsize,
    Ordering::{AcqRel, Acquire},
};

use ferrule_abi::verbs::{Context, Cq, CqEx, PollCqAttr, Wc};
use ferrule_protocol::duty;
use rustix::io::{Errno, Result};

use super::fail;
use crate::descriptors::{borrow, channel_of_context};
use crate::device::Device;

/// How many words before its `ibv_context` a `verbs_context` holds `create_cq_ex`.
const CREATE_CQ_EX_WORDS: usize = 15;

/// The functions that have been wrapped. Wrapper number N calls function number N, so a wrapper
/// needs no state for each object, and nothing to be freed.
static WRAPPED: [AtomicUsize; 32] = [const { AtomicUsize::new(0) }; 32];

/// Every numbered instance of a wrapper.
macro_rules! instances {
    ($wrapper:ident) => {
        instances!($wrapper: 0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31)
    };
    ($wrapper:ident: $($number:literal)*) => {
        [$($wrapper::<$number> as _),*]
    };
}

/// Replaces the function in `slot` with one of `wrappers`.
unsafe fn wrap<F: Copy>(slot: *mut Option<F>, wrappers: [F; 32]) {
    // SAFETY: the caller gives a slot that no other thread uses yet, and `F` is a function pointer.
    unsafe {
        let Some(function) = *slot else { return };
        let address: usize = transmute_copy(&function);
        let claims = |entry: &AtomicUsize| {
            entry
                .compare_exchange(0, address, AcqRel, Acquire)
                .map_or_else(|held| held == address, |_| true)
        };
        if let Some(number) = WRAPPED.iter().position(claims) {
            *slot = Some(wrappers[number]);
        }
    }
}

/// The function that wrapper `number` stands in front of, whose type `F` must be.
unsafe fn wrapped<F: Copy>(number: usize) -> F {
    // SAFETY: `wrap` stored a function of the wrapper's own type before it installed the wrapper.
    unsafe { transmute_copy(&WRAPPED[number].load(Acquire)) }
}

unsafe fn give_way(cq: *mut Cq) -> Result<()> {
    // SAFETY: the CQ has just been polled, so it and its context are alive.
    let cmd_fd = unsafe { (*(*cq).context).cmd_fd };
    channel_of_context(cmd_fd).map_or(Ok(()), |channel| channel.give_way(borrow(cmd_fd)))
}

unsafe extern "C" fn poll_cq<const N: usize>(cq: *mut Cq, room: c_int, out: *mut Wc) -> c_int {
    // SAFETY: the arguments are the caller's, for the function that it meant to call.
    unsafe {
        match wrapped::<ferrule_abi::verbs::PollCqFn>(N)(cq, room, out) {
            0 => give_way(cq).map_or_else(|errno| -errno.raw_os_error(), |()| 0),
            polled => polled,
        }
    }
}

unsafe extern "C" fn start_poll<const N: usize>(cq: *mut CqEx, attr: *mut PollCqAttr) -> c_int {
    // SAFETY: the arguments are the caller's, for the function that it meant to call.
    unsafe {
        match wrapped::<unsafe extern "C" fn(*mut CqEx, *mut PollCqAttr) -> c_int>(N)(cq, attr) {
            libc::ENOENT => give_way(cq.cast()).map_or_else(Errno::raw_os_error, |()| libc::ENOENT),
            result => result,
        }
    }
}

unsafe extern "C" fn req_notify_cq<const N: usize>(cq: *mut Cq, solicited_only: c_int) -> c_int {
    // SAFETY: the arguments are the caller's, and a CQ that was just armed is alive.
    unsafe {
        match (
            wrapped::<ferrule_abi::verbs::ReqNotifyCqFn>(N)(cq, solicited_only),
            Device::find((*(*cq).context).cmd_fd),
        ) {
            (0, Some(device)) => {
                device.report_arming((*cq).handle).map_or_else(Errno::raw_os_error, |()| 0)
            }
            (result, _) => result,
        }
    }
}

type CreateCqExFn = unsafe extern "C" fn(*mut Context, *mut c_void) -> *mut CqEx;

unsafe extern "C" fn create_cq_ex<const N: usize>(
    context: *mut Context,
    attr: *mut c_void,
) -> *mut CqEx {
    // SAFETY: the arguments are the caller's, and the result is null or a new CQ.
    unsafe { wrap_cq(wrapped::<CreateCqExFn>(N)(context, attr)) }
}

unsafe fn has_duty(context: *mut Context, duty: u32) -> bool {
    // SAFETY: the caller gives an open context.
    channel_of_context(unsafe { (*context).cmd_fd }).is_some_and(|channel| channel.has_duty(duty))
}

unsafe fn wrap_cq(cq: *mut CqEx) -> *mut CqEx {
    // SAFETY: a CQ that is not null is new, so no other thread has it.
    unsafe {
        if !cq.is_null() && has_duty((*cq).cq.context, duty::YIELD) {
            wrap(&raw mut (*cq).ops.start_poll, instances!(start_poll));
        }
    }
    cq
}

/// The definition that a hook hides. Its library may have been opened outside the global scope.
fn hidden(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: both are C strings. The handle is kept, as the library must stay while it is wrapped.
    unsafe {
        let next = libc::dlsym(libc::RTLD_NEXT, name.as_ptr());
        if !next.is_null() {
            return next;
        }
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if library.is_null() { library } else { libc::dlsym(library, name.as_ptr()) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_open_device(device: *mut c_void) -> *mut Context {
    // SAFETY: the symbol has this type. Its result is null or a context that no other thread has
    // yet, at the end of a `verbs_context`, as it is in every libibverbs that ferrule supports.
    unsafe {
        let next: Option<unsafe extern "C" fn(*mut c_void) -> *mut Context> =
            transmute_copy(&hidden(c"libibverbs.so.1", c"ibv_open_device"));
        let context = next.map_or_else(|| fail(Errno::NOSYS), |open| open(device));
        if !context.is_null() && has_duty(context, duty::YIELD) {
            wrap(&raw mut (*context).ops.poll_cq, instances!(poll_cq));
            wrap(
                context.cast::<Option<CreateCqExFn>>().sub(CREATE_CQ_EX_WORDS),
                instances!(create_cq_ex),
            );
        }
        if !context.is_null() && has_duty(context, duty::REPORT_ARMING) {
            wrap(&raw mut (*context).ops.req_notify_cq, instances!(req_notify_cq));
        }
        context
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_create_cq(
    context: *mut Context,
    attr: *mut c_void,
    efa_attr: *mut c_void,
    len: u32,
) -> *mut CqEx {
    type Create = unsafe extern "C" fn(*mut Context, *mut c_void, *mut c_void, u32) -> *mut CqEx;
    // SAFETY: the symbol has this type, the arguments are the caller's, and the result is null or new.
    unsafe {
        let next: Option<Create> = transmute_copy(&hidden(c"libefa.so.1", c"efadv_create_cq"));
        wrap_cq(
            next.map_or_else(
                || fail(Errno::OPNOTSUPP),
                |create| create(context, attr, efa_attr, len),
            ),
        )
    }
}

/// Our wrapper for a function that a program looks up in a library of its own opening.
#[inline(never)]
unsafe fn wrapper_for(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> Option<*mut c_void> {
    if handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT {
        return None;
    }
    // SAFETY: the caller of `dlvsym` gives two C strings and a handle.
    unsafe {
        let wrapper = match (CStr::from_ptr(name).to_bytes(), CStr::from_ptr(version).to_bytes()) {
            (b"ibv_open_device", b"IBVERBS_1.1") => ibv_open_device as *mut c_void,
            (b"efadv_create_cq", b"EFA_1.2") => efadv_create_cq as *mut c_void,
            _ => return None,
        };
        Some(wrapper).filter(|_| !libc::dlsym(handle, name).is_null())
    }
}

// What `RTLD_NEXT` and `RTLD_DEFAULT` mean depends on who calls, so the call to `next` must compile
// to a jump. It does in an optimised build, and a test checks that.
hooks!(dlvsym: fn(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void = |next| {
    match wrapper_for(handle, name, version) {
        Some(wrapper) => wrapper,
        None => next(handle, name, version),
    }
});
