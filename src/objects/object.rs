//! Allocation and ownership of objects that C code points to.
//!
//! C writes to the public head at any time, so the head is only ever reached by raw pointer. An
//! object is reference counted: the application's pointer is one [`Hold`], and the objects that
//! use it have others. So whatever order a program destroys things in, and whatever the kernel
//! lets it get away with once the device is gone, none of our pointers dangles.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::mem::{ManuallyDrop, MaybeUninit, offset_of};
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering, fence};

use zerocopy::FromZeros;

use crate::kernel::{Handle, Kernel};
use crate::{Result, heap};

/// The C struct `H`, followed by our state `T`. Dereferences to the state.
#[repr(C)]
pub struct Object<H, T> {
    head: UnsafeCell<H>,
    holds: AtomicU32,
    pd_handle: u32,
    /// Declared before the state, so that the kernel lets go of the state's memory first.
    pub(crate) kernel_object: Handle,
    state: T,
}

// SAFETY: the head is shared with C under the verbs API's own rules, through raw pointers only.
unsafe impl<H, T: Sync> Sync for Object<H, T> {}

impl<H, T> Object<H, T> {
    /// Where the state is, for code that is given a pointer into it.
    pub const STATE_OFFSET: usize = offset_of!(Self, state);

    /// The object behind a pointer that we gave out.
    ///
    /// # Safety
    /// `pointer` is the head of an `Object<H, T>`, which is not destroyed during `'a`.
    #[inline]
    pub unsafe fn from_raw<'a, C>(pointer: *mut C) -> &'a Self {
        // SAFETY: by the caller's promise; the head is at offset 0.
        unsafe { &*pointer.cast() }
    }

    /// The public struct.
    #[inline]
    pub fn head(&self) -> *mut H {
        self.head.get()
    }

    /// The handle of a QP's or an address handle's protection domain.
    pub fn pd_handle(&self) -> u32 {
        self.pd_handle
    }

    /// The device that the object is on.
    #[inline]
    pub fn kernel(&self) -> &'static Kernel {
        self.kernel_object.kernel
    }

    /// Keeps the object's memory alive, even past its destruction.
    pub fn hold(&self) -> Hold<Self> {
        self.holds.fetch_add(1, Ordering::Relaxed);
        Hold { object: NonNull::from(self), release: Self::release }
    }

    /// How many objects hold this one, besides the application.
    pub(crate) fn users(&self) -> u32 {
        self.holds.load(Ordering::Acquire) - 1
    }

    /// Gives up one hold, and frees the object with the last.
    ///
    /// # Safety
    /// The caller has a hold, and does not use the object again.
    pub(crate) unsafe fn release(object: NonNull<Self>) {
        // SAFETY: the caller's hold keeps the object alive until here.
        if unsafe { object.as_ref() }.holds.fetch_sub(1, Ordering::Release) == 1 {
            // Pairs with the decrement by every other holder.
            fence(Ordering::Acquire);
            // SAFETY: it came from a `Box`, in `New::finish`, and nobody else holds it.
            drop(unsafe { Box::from_raw(object.as_ptr()) });
        }
    }
}

impl<H, T> Deref for Object<H, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.state
    }
}

/// A counted reference to an [`Object`].
pub struct Hold<O> {
    object: NonNull<O>,
    release: unsafe fn(NonNull<O>),
}

// SAFETY: a hold gives only shared access, and the verbs API lets any thread free an object.
unsafe impl<O: Sync> Send for Hold<O> {}
// SAFETY: as above.
unsafe impl<O: Sync> Sync for Hold<O> {}

impl<O> Hold<O> {
    /// Passes the hold to the application, as a pointer to the public struct.
    pub fn into_raw<C>(self) -> *mut C {
        ManuallyDrop::new(self).object.as_ptr().cast()
    }
}

impl<H, T> Hold<Object<H, T>> {
    /// Takes back a hold that was meant for the application.
    ///
    /// # Safety
    /// `pointer` came from [`into_raw`](Self::into_raw), and is not used again.
    pub unsafe fn from_raw<C>(pointer: *mut C) -> Self {
        // SAFETY: by the caller's promise.
        Self { object: unsafe { NonNull::new_unchecked(pointer.cast()) }, release: Object::release }
    }
}

impl<O> Deref for Hold<O> {
    type Target = O;

    #[inline]
    fn deref(&self) -> &O {
        // SAFETY: the hold keeps the object alive.
        unsafe { self.object.as_ref() }
    }
}

impl<O> Drop for Hold<O> {
    fn drop(&mut self) {
        // SAFETY: this is a hold, and it ends here.
        unsafe { (self.release)(self.object) }
    }
}

/// An object that the kernel knows but that has no state yet. Dropping it destroys it.
pub struct New<H, T> {
    handle: Handle,
    pub(super) head: H,
    pub(super) pd_handle: u32,
    memory: Box<MaybeUninit<Object<H, T>>>,
}

impl<H: FromZeros, T> New<H, T> {
    /// Allocates an object, and has `create` make the kernel's half and fill in the head.
    ///
    /// `create` is given the object's address, which events carry back as `user_handle`.
    pub(super) fn with(create: impl FnOnce(&mut H, u64) -> Result<Handle>) -> Result<Self> {
        let mut memory = heap::uninit::<Object<H, T>>()?;
        let mut head = H::new_zeroed();
        let handle = create(&mut head, memory.as_mut_ptr().expose_provenance() as u64)?;
        Ok(Self { handle, head, pd_handle: 0, memory })
    }
}

impl<H, T> New<H, T> {
    pub(crate) fn head_mut(&mut self) -> &mut H {
        &mut self.head
    }

    pub(crate) fn kernel(&self) -> &'static Kernel {
        self.handle.kernel
    }

    /// Completes the object.
    pub fn finish(self, state: T) -> Hold<Object<H, T>> {
        let Self { handle: kernel_object, head, pd_handle, memory } = self;
        let (head, holds) = (UnsafeCell::new(head), AtomicU32::new(1));
        let object =
            Box::leak(memory).write(Object { head, holds, pd_handle, kernel_object, state });
        Hold { object: NonNull::from(object), release: Object::release }
    }
}
