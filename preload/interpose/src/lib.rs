//! How a preload library stands in front of libc, libibverbs and a context's entries.
//!
//! Such a library is in every child of a run, so it must link nothing but libc and leave no mark:
//! not on `errno`, and not on `dlerror`.

#![allow(unsafe_code)]

mod hook;
mod registry;
mod symbols;
mod verbs;

pub use hook::{Failure, fail, keeping_errno, set_errno};
pub use registry::Registry;
pub use symbols::{Symbol, of_libc};
pub use verbs::{CreateCqEx, Interposer, Wrapper, substitute};

// Otherwise the system's libgcc_s would be loaded with us, in place of the newer one that a
// program's own libraries may need.
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
unsafe extern "C" {}
