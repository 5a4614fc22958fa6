//! An open device.
//!
//! libibverbs allocates the memory, and keeps its `verbs_context` directly before the public
//! `ibv_context`. That struct grows at its front from release to release, so we keep
//! `ibv_context` at a fixed offset and leave room ahead of it.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::ops::Deref;
use core::ptr::NonNull;

use ferrule_abi::verbs;

use crate::kernel::Kernel;
use crate::library::{Library, MAX_SLOTS};
use crate::{Errno, Provider, Result};

/// The offset of `ibv_context` in the allocation.
pub(crate) const CONTEXT_HEADROOM: usize = 1024;

/// An open device. Dereferences to the provider's state.
#[repr(C)]
pub struct Context<P> {
    head: UnsafeCell<verbs::Context>,
    kernel: Kernel,
    state: P,
}

// SAFETY: the head is shared with C under the verbs API's own rules, through raw pointers only.
unsafe impl<P: Sync> Sync for Context<P> {}

impl<P: Provider> Context<P> {
    /// The device's line to the kernel.
    #[inline(always)]
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The context behind a pointer that we gave out.
    ///
    /// # Safety
    /// `context` is an open context of provider `P`.
    #[inline(always)]
    pub unsafe fn from_raw(context: *mut verbs::Context) -> &'static Self {
        // SAFETY: by the caller's promise. See `Provider` for the lifetime.
        unsafe { &*context.cast() }
    }

    /// Opens `device` on `fd`, which is closed on failure. Returns the `verbs_context`.
    ///
    /// # Safety
    /// `device` and `fd` come from libibverbs, and `ops` is a table for `P` in its layout.
    pub(crate) unsafe fn open(
        library: &'static Library,
        device: *mut verbs::Device,
        fd: c_int,
        ops: &[usize; MAX_SLOTS],
    ) -> Result<*mut u8> {
        const { assert!(align_of::<Self>() <= 16, "calloc aligns no further") };
        let size = CONTEXT_HEADROOM + size_of::<Self>();
        let offset = CONTEXT_HEADROOM - library.layout.context_offset;
        // SAFETY: the allocation has room for `Self` after the headroom, with an initialised head.
        // The other fields are written before a reference to them is made.
        unsafe {
            let memory = (library.functions.alloc_context)(device, fd, size, offset, P::DRIVER);
            let memory = NonNull::new(memory).ok_or(Errno::ENOMEM)?;
            let context = memory.add(CONTEXT_HEADROOM).cast::<Self>();
            let kernel = &raw mut (*context.as_ptr()).kernel;
            kernel.write(Kernel::new(context.cast(), P::DRIVER, library));
            let state = P::open(&*kernel).inspect_err(|_| Self::free(context.as_ptr(), library))?;
            (&raw mut (*context.as_ptr()).state).write(state);
            let verbs_context = memory.add(offset).as_ptr();
            (library.functions.set_ops)(verbs_context, ops.as_ptr());
            Ok(verbs_context)
        }
    }

    /// # Safety
    /// `context` is an open context of provider `P`, and is not used again.
    pub(crate) unsafe fn close(context: *mut verbs::Context) {
        let context = context.cast::<Self>();
        // SAFETY: by the caller's promise.
        unsafe {
            (&raw mut (*context).state).drop_in_place();
            Self::free(context, (*context).kernel.library);
        }
    }

    /// # Safety
    /// `context` was allocated by `open`, has no live state, and is not used again.
    unsafe fn free(context: *mut Self, library: &Library) {
        // SAFETY: both pointers stay within the allocation, which came from `calloc`.
        unsafe {
            (library.functions.uninit_context)(
                context.byte_sub(library.layout.context_offset).cast(),
            );
            libc::free(context.byte_sub(CONTEXT_HEADROOM).cast());
        }
    }
}

impl<P> Deref for Context<P> {
    type Target = P;

    #[inline(always)]
    fn deref(&self) -> &P {
        &self.state
    }
}
