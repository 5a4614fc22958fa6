//! The functions that the shim exports in place of libc's and libibverbs'.
//!
//! Variadic functions are declared with their optional argument as a fixed one. On x86-64 and
//! aarch64 Linux both kinds travel in the same registers.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use rustix::io::{Errno, Result};

/// The next definition of a symbol, or null.
fn resolve(cache: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    if cache.load(Relaxed).is_null() {
        let name = CStr::from_bytes_with_nul(name.as_bytes()).unwrap_or_default();
        // SAFETY: the name is a C string.
        cache.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) }, Relaxed);
    }
    cache.load(Relaxed)
}

/// Exports a function under each name. In its body, `$next` calls the one that it replaces.
macro_rules! hooks {
    ($($name:ident),+: fn $arguments:tt -> $result:ty = |$next:ident| $body:expr) => {
        $(hooks!(@one $name $arguments $result, $next, $body);)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty, $next:ident, $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static NEXT: std::sync::atomic::AtomicPtr<std::ffi::c_void> = std::sync::atomic::AtomicPtr::new(std::ptr::null_mut());
            let next = $crate::hooks::resolve(&NEXT, concat!(stringify!($name), "\0"));
            if next.is_null() {
                return $crate::hooks::fail(rustix::io::Errno::NOSYS);
            }
            // SAFETY: the symbol has this signature in libc, and the body passes on arguments for
            // which the hook's caller vouches as it would to libc.
            unsafe {
                let $next = std::mem::transmute::<*mut std::ffi::c_void, unsafe extern "C" fn($($type),*) -> $result>(next);
                $body
            }
        }
    };
}

mod descriptor;
mod mapping;
mod path;
mod status;
mod verbs;

/// A C return type, and the value by which it reports failure.
trait Failure {
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl<T> Failure for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

fn fail<T: Failure>(errno: Errno) -> T {
    // SAFETY: every thread has its `errno`.
    unsafe { *libc::__errno_location() = errno.raw_os_error() };
    T::FAILURE
}

fn finish<T: Failure>(result: Result<T>) -> T {
    result.unwrap_or_else(fail)
}
