//! The preload library that takes the name `libefa.so.1`, and relays its calls to the provider.
//!
//! A program that links libefa must not load another, which would register first and win the
//! devices. `LD_LIBRARY_PATH` loses to the program's `DT_RPATH`, but a library that is already loaded
//! loses to nothing. The provider itself can't be preloaded: it would pull a libibverbs into every
//! process, and perhaps not the one that the process later opens for itself.
//!
//! Each call takes an object of an open device, so by then libibverbs has loaded the provider as a
//! plugin. If it has not, the device is no EFA.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem::transmute;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ferrule_interpose::{Symbol, set_errno};
use libc::EOPNOTSUPP;

/// Exports each function, with what it returns on another kind of device. Arguments are integers
/// and pointers, which stay in their registers whatever their types and number.
macro_rules! relay {
    ($result:ty = $failure:expr; $($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> $result {
            type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> $result;
            static PROVIDER: Symbol = Symbol::new(concat!(stringify!($name), "\0"));
            static TARGET: AtomicPtr<()> = AtomicPtr::new(first as *mut ());
            #[cold]
            #[inline(never)]
            unsafe extern "C" fn first(a: usize, b: usize, c: usize, d: usize, e: usize) -> $result {
                // SAFETY: the arguments are the caller's, and libibverbs never unloads a plugin.
                unsafe {
                    match PROVIDER.in_any_library::<Function>() {
                        Some(function) => {
                            TARGET.store(function as *mut (), Relaxed);
                            function(a, b, c, d, e)
                        }
                        None => {
                            set_errno(EOPNOTSUPP);
                            $failure
                        }
                    }
                }
            }
            // SAFETY: as above. libfabric calls some for each completion, so this is only a jump.
            unsafe { transmute::<*mut (), Function>(TARGET.load(Relaxed))(a, b, c, d, e) }
        }
    )*};
}

relay!(c_int = EOPNOTSUPP;
    efadv_query_device, efadv_query_ah, efadv_query_mr, efadv_query_cq, efadv_query_qp_wqs);
relay!(c_int = -EOPNOTSUPP; efadv_get_max_sq_depth, efadv_get_max_rq_depth);
relay!(*mut () = null_mut();
    efadv_create_driver_qp, efadv_create_qp_ex, efadv_create_cq, efadv_create_comp_cntr,
    efadv_cq_from_ibv_cq_ex, efadv_qp_from_ibv_qp_ex);
