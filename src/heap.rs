//! Allocation that fails with `ENOMEM` where the standard library's would abort.

#![allow(unsafe_code)]

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, Ordering};
use std::collections::TryReserveError;

use zerocopy::FromZeros;

use crate::{Errno, Result, refuse};

fn exhausted(bytes: usize) -> Errno {
    refuse!(ENOMEM, "the process could not allocate {bytes} bytes")
}

/// The refusal for a collection that could not grow.
pub fn out_of_memory(error: TryReserveError) -> Errno {
    refuse!(ENOMEM, "{error}; ask for fewer or shallower queues, or free some memory")
}

/// Room for a `T`.
pub fn uninit<T>() -> Result<Box<MaybeUninit<T>>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout's size is not zero.
    let memory = unsafe { std::alloc::alloc(Layout::new::<T>()) };
    if memory.is_null() {
        return Err(exhausted(size_of::<T>()));
    }
    // SAFETY: the global allocator gave this for a `T`, and `MaybeUninit` needs no value.
    Ok(unsafe { Box::from_raw(memory.cast()) })
}

/// `value` on the heap.
pub fn boxed<T>(value: T) -> Result<Box<T>> {
    let mut memory = uninit()?;
    memory.write(value);
    // SAFETY: just written.
    Ok(unsafe { memory.assume_init() })
}

/// `len` elements, each made from its index.
pub fn slice<T>(len: usize, element: impl FnMut(usize) -> T) -> Result<Box<[T]>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(len).map_err(|_| exhausted(len.saturating_mul(size_of::<T>())))?;
    elements.extend((0..len).map(element));
    Ok(elements.into_boxed_slice())
}

/// `len` elements of all zero bytes. Pages that are never touched cost no memory.
pub fn zeroed<T: FromZeros>(len: usize) -> Result<Box<[T]>> {
    <[T]>::new_box_zeroed_with_elems(len).map_err(|_| exhausted(len.saturating_mul(size_of::<T>())))
}

/// A value with several owners: an `Arc` that can be made without the risk of aborting.
pub struct Shared<T: ?Sized> {
    value: NonNull<T>,
    owners: NonNull<AtomicU32>,
}

// SAFETY: any owner may use the value, and any may be the one to drop it.
unsafe impl<T: ?Sized + Send + Sync> Send for Shared<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Send + Sync> Sync for Shared<T> {}

impl<T: ?Sized> Shared<T> {
    /// The first owner of `value`.
    pub fn new(value: Box<T>) -> Result<Self> {
        let owners = Box::leak(boxed(AtomicU32::new(1))?).into();
        Ok(Self { value: Box::leak(value).into(), owners })
    }

    /// The value's address.
    pub fn as_ptr(&self) -> NonNull<T> {
        self.value
    }

    fn owners(&self) -> &AtomicU32 {
        // SAFETY: the count lives as long as any owner.
        unsafe { self.owners.as_ref() }
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.owners().fetch_add(1, Ordering::Relaxed);
        Self { ..*self }
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the value lives as long as any owner.
        unsafe { self.value.as_ref() }
    }
}

impl<T: ?Sized> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.owners().fetch_sub(1, Ordering::AcqRel) == 1 {
            // SAFETY: both came from boxes, and every other owner has finished with them.
            drop(unsafe {
                (Box::from_raw(self.value.as_ptr()), Box::from_raw(self.owners.as_ptr()))
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_impossible_size_is_enomem() {
        assert_eq!(slice(usize::MAX / 4, |_| 0u64).err(), Some(Errno::ENOMEM));
        assert_eq!(zeroed::<u64>(usize::MAX / 32).err(), Some(Errno::ENOMEM));
    }
}
