//! A slice whose length is a power of two, so that any counter indexes it without a branch.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;

/// See the module's description. Its counters are in bytes, which saves each use a shift.
pub struct Ring<'a, T> {
    first: NonNull<T>,
    /// The offset of the last entry.
    mask: usize,
    entries: PhantomData<&'a [T]>,
}

impl<T> Clone for Ring<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ring<'_, T> {}

// SAFETY: it is a shared slice.
unsafe impl<T: Sync> Send for Ring<'_, T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Ring<'_, T> {}

impl<'a, T> Ring<'a, T> {
    /// Borrows `entries`, if their number and their size are powers of two.
    pub fn over(entries: &'a [T]) -> Option<Self> {
        size_of_val(entries).is_power_of_two().then(|| Self {
            first: NonNull::from(entries).cast(),
            mask: size_of_val(entries) - size_of::<T>(),
            entries: PhantomData,
        })
    }

    /// The entry that a free-running count of bytes points to.
    pub fn at(&self, offset: usize) -> &'a T {
        // SAFETY: the mask leaves the offset of one of the entries.
        unsafe { self.first.byte_add(offset & self.mask).as_ref() }
    }

    /// The entries from that one to the end of the lap.
    pub fn rest_of_lap(&self, offset: usize) -> &'a [T] {
        let length = (!offset & self.mask) / size_of::<T>() + 1;
        // SAFETY: as above, and `length` stops at the last entry.
        unsafe {
            NonNull::slice_from_raw_parts(self.first.byte_add(offset & self.mask), length).as_ref()
        }
    }

    /// The bytes in a lap.
    pub fn size(&self) -> usize {
        self.mask + size_of::<T>()
    }
}
