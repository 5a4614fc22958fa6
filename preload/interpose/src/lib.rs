//! How a preload library stands in front of libc, libibverbs and a context's entries.
//!
//! Such a library is in every child of a run, so it must link nothing but libc and leave no mark:
//! not on `errno`, and not on `dlerror`.

#![allow(unsafe_code)]

mod hook;
mod observe;
mod registry;
mod symbols;
mod verbs;

pub use hook::{Failure, fail, keeping_errno, set_errno};
pub use registry::Registry;
pub use symbols::{Symbol, of_libc};
pub use verbs::{CreateCqEx, Interposer, Wrapper, extended_qp, substitute};

// Otherwise the system's libgcc_s would be loaded with us, in place of the newer one that a
// program's own libraries may need.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}

// That unwinder would need glibc 2.35 for this one function. All that it could do with it here is
// add a backtrace to the message of a panic.
std::arch::global_asm!(
    ".globl _dl_find_object",
    ".hidden _dl_find_object",
    ".set _dl_find_object, {}",
    sym find_no_object
);

extern "C" fn find_no_object() -> std::ffi::c_int {
    -1
}
