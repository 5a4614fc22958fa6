//! Every function that C calls.
//!
//! An entry calls safe code, and turns its `Result` into that verb's error convention. Each relies
//! on the verbs API's contract: object pointers are ones that this provider gave out and are not
//! yet destroyed, and structs are readable as far as their masks say. The safety comments here say
//! "by the verbs contract" for it.
//!
//! Our objects start with their public structs, so an entry may declare such a pointer as a
//! reference to ours, unless it frees it. A struct that is read whole is an `Option<&T>`.
//!
//! The libraries are built with `panic = "abort"`, so nothing can unwind into C.

#![allow(unsafe_code)]

mod batch;
mod counter;
mod cq;
mod device;
mod iterator;
mod memory;
mod ops;
mod post;
mod qp;
mod registration;
mod request;
mod srq;
mod window;

use core::ffi::c_int;
use core::fmt;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};

pub use batch::{Batch, Flush, MemoryBatch};
use ferrule_abi::verbs;
pub use iterator::{CqIterator, Quick};
pub use ops::Ops;
pub use registration::Registration;
pub use request::{InlineBuf, InlineData, InlineSge, Posted, RecvWr, Rejected, SendWr};
pub use window::Binding;

use crate::kernel::Kernel;
pub use crate::library::Op;
use crate::objects::{Hold, Object};
use crate::{Errno, Result, bail, refuse};

/// Starts the calling function on a cache line, so that its speed does not depend on what the
/// linker puts before it. Stable Rust has no attribute for that.
///
/// Each function has a section to itself, and this asks for that section's alignment from a part of
/// it that stays empty. So it emits nothing, wherever it stands.
#[inline(always)]
fn align_function() {
    // SAFETY: these are directives, not instructions.
    unsafe {
        core::arch::asm!(
            ".subsection 1",
            ".p2align 6",
            ".previous",
            options(nomem, nostack, preserves_flags)
        );
    }
}

/// Stands before an entry's jump to its general path, so that the short cut runs straight through.
///
/// Without it, LLVM turns each check into a conditional tail call. It never moves the code that
/// follows one, so the usual path would have to jump over the rare ones.
#[cold]
#[inline]
fn leave_short_cut() {
    // SAFETY: it is empty.
    unsafe { core::arch::asm!("", options(nomem, nostack, preserves_flags)) };
}

/// Logs a refused call and sets `errno`.
#[cold]
#[inline(never)]
pub fn refused(kernel: &Kernel, call: &'static str, errno: Errno) -> c_int {
    kernel.report(call, errno);
    errno.set();
    errno.get()
}

/// The convention of most verbs: 0, or a positive errno.
#[inline(always)]
pub fn status(kernel: &Kernel, call: &'static str, outcome: Result<()>) -> c_int {
    outcome.map_or_else(|errno| refused(kernel, call, errno), |()| 0)
}

/// The convention of verbs that create: a pointer, or null with `errno` set.
pub fn pointer<O, C>(kernel: &Kernel, call: &'static str, outcome: Result<Hold<O>>) -> *mut C {
    outcome.map(Hold::into_raw).unwrap_or_else(|errno| {
        refused(kernel, call, errno);
        ptr::null_mut()
    })
}

/// Refuses a null argument. `name` is the parameter's, as in the manual.
fn given<T>(name: &'static str, argument: Option<T>) -> Result<T> {
    argument.ok_or_else(|| refuse!(EINVAL, "{name} is NULL"))
}

/// Refuses a null pointer, to a struct that may be shorter than ours or partly unset.
pub fn required<T>(name: &'static str, pointer: *const T) -> Result<NonNull<T>> {
    given(name, NonNull::new(pointer.cast_mut()))
}

/// Where the caller wants an answer.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn answer<T>(name: &'static str, place: Out<T>, value: Result<T>) -> Result<()> {
    given(name, place)?.write(value?);
    Ok(())
}

/// An object that is passed beside another, and so might be null or of another device.
///
/// # Safety
/// `pointer` is null, or points to a live verbs object of the kind that `H` heads.
pub unsafe fn related<'a, H, T, C>(
    kernel: &Kernel,
    name: &'static str,
    pointer: *mut C,
) -> Result<&'a Object<H, T>> {
    // SAFETY: every verbs object starts with its context.
    let context = unsafe { required(name, pointer)?.cast::<*mut verbs::Context>().read() };
    if context != kernel.context() {
        bail!(EINVAL, "{name} belongs to another ibv_context; create it on this one");
    }
    // SAFETY: it is on our context, so we made it.
    Ok(unsafe { Object::from_raw(pointer) })
}

/// The body of every destroy: the application's hold ends only if `destroy` succeeds.
///
/// # Safety
/// `pointer` is the application's pointer to an `Object<H, T>`.
unsafe fn destroy<H, T, C>(
    call: &'static str,
    pointer: *mut C,
    destroy: impl FnOnce(&Object<H, T>) -> Result<()>,
) -> c_int {
    // SAFETY: by the caller's promise.
    let object = unsafe { Object::from_raw(pointer) };
    if let Err(errno) = destroy(object) {
        return refused(object.kernel(), call, errno);
    }
    // SAFETY: the application gives up its pointer by this call.
    unsafe { Object::<H, T>::release(NonNull::new_unchecked(pointer.cast())) };
    0
}

/// Writes text into a zeroed C array, always leaving its last byte as the terminator.
pub(crate) struct CText<'a>(&'a mut [u8]);

impl<'a> CText<'a> {
    pub fn new(array: &'a mut [u8]) -> Self {
        Self(array.split_last_mut().map(|(_, text)| text).unwrap_or_default())
    }
}

impl fmt::Write for CText<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        std::io::Write::write_all(&mut self.0, text.as_bytes()).map_err(|_| fmt::Error)
    }
}
