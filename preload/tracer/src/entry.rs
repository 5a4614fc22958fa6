//! The functions that this library exports in place of libibverbs' and the providers'.
//!
//! It comes last among the preload libraries that wrap these, so each passes the call straight
//! to the library that implements it. That also finds a library that a plugin loaded privately.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::{mem, ptr};

use ferrule_abi::verbs::{
    Context, CqEx, CqInitAttrEx, Device, Qp, QpAttr, QpAttrMask, QpEx, QpState,
};
use ferrule_trace::{Event, now};

use crate::recorder::Recorder;
use crate::{completions, context, work_requests};

const VERBS: &CStr = c"libibverbs.so.1";
const EFA: &CStr = c"libefa.so.1";
const MLX5: &CStr = c"libmlx5.so.1";

/// The address of `name` in `library`, or null if the process has not loaded that.
fn lookup(library: &CStr, name: &CStr) -> *mut c_void {
    // SAFETY: the names are C strings, and nothing is loaded or unloaded.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if handle.is_null() {
            return handle;
        }
        let address = libc::dlsym(handle, name.as_ptr());
        libc::dlclose(handle);
        address
    }
}

/// The function `name` in `library`. If there is none, errno is ENOSYS.
///
/// # Safety
/// `F` is the function's type.
unsafe fn original<F>(library: &CStr, name: &CStr) -> Option<F> {
    let address = lookup(library, name);
    // SAFETY: errno is this thread's, and a function pointer is an address.
    unsafe {
        if address.is_null() {
            *libc::__errno_location() = libc::ENOSYS;
            return None;
        }
        Some(mem::transmute_copy(&address))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_open_device(device: *mut Device) -> *mut Context {
    type Open = unsafe extern "C" fn(*mut Device) -> *mut Context;
    // SAFETY: the argument is the caller's, and the context is new.
    unsafe {
        let open = original::<Open>(VERBS, c"ibv_open_device");
        let context = open.map_or(ptr::null_mut(), |open| open(device));
        if !context.is_null() {
            context::wrap(context);
        }
        context
    }
}

/// Every QP comes through here on its way to INIT, whichever vendor's call created it.
#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_modify_qp(qp: *mut Qp, attr: *mut QpAttr, mask: QpAttrMask) -> c_int {
    type Modify = unsafe extern "C" fn(*mut Qp, *mut QpAttr, QpAttrMask) -> c_int;
    type Extend = unsafe extern "C" fn(*mut Qp) -> *mut QpEx;
    // SAFETY: the arguments are the caller's. Nobody may post sends to a QP that is in INIT.
    unsafe {
        let Some(modify) = original::<Modify>(VERBS, c"ibv_modify_qp") else { return libc::ENOSYS };
        let time = now();
        let result = modify(qp, attr, mask);
        if result != 0 || !mask.contains(QpAttrMask::STATE) {
            return result;
        }
        let Some(recorder) = Recorder::of((*qp).context) else { return result };
        let (state, srq) = ((*attr).qp_state, (*qp).srq);
        let extend =
            original::<Extend>(VERBS, c"ibv_qp_to_qp_ex").filter(|_| state == QpState::INIT);
        if let Some(extended) = extend.map(|extend| extend(qp)).filter(|it| !it.is_null()) {
            work_requests::wrap(extended, recorder);
        }
        let event = Event::ModifyQp {
            qpn: (*qp).qp_num,
            qp_type: (*qp).qp_type.0,
            state: state.0,
            has_srq: !srq.is_null(),
            srq: if srq.is_null() { 0 } else { (*srq).handle },
        };
        recorder.record(time, event);
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_qp(qp: *mut Qp) -> c_int {
    type Destroy = unsafe extern "C" fn(*mut Qp) -> c_int;
    // SAFETY: the argument is the caller's, and is read before it is freed.
    unsafe {
        let Some(destroy) = original::<Destroy>(VERBS, c"ibv_destroy_qp") else {
            return libc::ENOSYS;
        };
        let (recorder, qpn, time) = (Recorder::of((*qp).context), (*qp).qp_num, now());
        let result = destroy(qp);
        if let Some(recorder) = recorder.filter(|_| result == 0) {
            recorder.record(time, Event::DestroyQp { qpn });
        }
        result
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_create_cq(
    context: *mut Context,
    attr: *mut CqInitAttrEx,
    efa_attr: *mut c_void,
    size: u32,
) -> *mut CqEx {
    type Create =
        unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx, *mut c_void, u32) -> *mut CqEx;
    // SAFETY: the arguments are the caller's.
    unsafe {
        let Some(create) = original::<Create>(EFA, c"efadv_create_cq") else {
            return ptr::null_mut();
        };
        completions::create(context, attr, |attr| create(context, attr, efa_attr, size))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mlx5dv_create_cq(
    context: *mut Context,
    attr: *mut CqInitAttrEx,
    mlx5_attr: *mut c_void,
) -> *mut CqEx {
    type Create = unsafe extern "C" fn(*mut Context, *mut CqInitAttrEx, *mut c_void) -> *mut CqEx;
    // SAFETY: the arguments are the caller's.
    unsafe {
        let Some(create) = original::<Create>(MLX5, c"mlx5dv_create_cq") else {
            return ptr::null_mut();
        };
        completions::create(context, attr, |attr| create(context, attr, mlx5_attr))
    }
}

/// Gives these functions to programs that open libibverbs themselves, as NCCL does.
///
/// What `RTLD_NEXT` and `RTLD_DEFAULT` mean depends on who calls, so for every other name the last
/// call must compile to a jump. It does in an optimised build, and a test checks that.
#[unsafe(no_mangle)]
unsafe extern "C" fn dlvsym(
    handle: *mut c_void,
    name: *const c_char,
    version: *const c_char,
) -> *mut c_void {
    type Dlvsym = unsafe extern "C" fn(*mut c_void, *const c_char, *const c_char) -> *mut c_void;
    // SAFETY: the arguments are the caller's, and glibc, which follows this library, has `dlvsym`.
    unsafe {
        let next =
            mem::transmute::<*mut c_void, Dlvsym>(libc::dlsym(libc::RTLD_NEXT, c"dlvsym".as_ptr()));
        match substitute(CStr::from_ptr(name)) {
            // An older version of the function, or another library's, is left alone.
            Some((theirs, ours)) if next(handle, name, version) == theirs => ours,
            _ => next(handle, name, version),
        }
    }
}

/// For a function that this library wraps: the original's address, and the wrapper's.
#[inline(never)]
fn substitute(name: &CStr) -> Option<(*mut c_void, *mut c_void)> {
    let (library, ours) = match name.to_bytes() {
        b"ibv_open_device" => (VERBS, ibv_open_device as *mut c_void),
        b"ibv_modify_qp" => (VERBS, ibv_modify_qp as *mut c_void),
        b"ibv_destroy_qp" => (VERBS, ibv_destroy_qp as *mut c_void),
        b"efadv_create_cq" => (EFA, efadv_create_cq as *mut c_void),
        b"mlx5dv_create_cq" => (MLX5, mlx5dv_create_cq as *mut c_void),
        _ => return None,
    };
    Some((lookup(library, name), ours)).filter(|(theirs, _)| !theirs.is_null())
}
