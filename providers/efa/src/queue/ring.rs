//! A slice whose length is a power of two, so that any counter indexes it without a branch.

#![allow(unsafe_code)]

use std::arch::asm;
use std::collections::TryReserveError;
use std::ops::Deref;

/// The slice in `S`, which is a `Box` or a reference.
#[derive(Clone, Copy)]
pub struct Ring<S> {
    entries: S,
    /// The index of the last entry.
    mask: u32,
    /// Its offset in bytes.
    byte_mask: usize,
}

/// Collects `entries`, or fails if there is no memory for them.
pub fn try_collect<T>(
    entries: impl ExactSizeIterator<Item = T>,
) -> Result<Box<[T]>, TryReserveError> {
    let mut all = Vec::new();
    all.try_reserve_exact(entries.len())?;
    all.extend(entries);
    Ok(all.into_boxed_slice())
}

impl<T> Ring<Box<[T]>> {
    /// Allocates the shortest ring of at least `length` entries.
    pub fn at_least(length: u32) -> Result<Self, TryReserveError>
    where
        T: Default,
    {
        Ok(Self::new(try_collect(
            (0..(length as usize).next_power_of_two()).map(|_| T::default()),
        )?))
    }

    /// The same entries, one pointer closer.
    pub fn borrow(&self) -> Ring<&[T]> {
        Ring::new(&*self.entries)
    }
}

impl<'a, T> Ring<&'a [T]> {
    /// Borrows `entries`, if their number is a power of two.
    pub fn over(entries: &'a [T]) -> Option<Self> {
        entries.len().is_power_of_two().then(|| Self::new(entries))
    }
}

impl<T, S: Deref<Target = [T]>> Ring<S> {
    /// The distance between entries, for counting in bytes.
    pub const STRIDE: usize = {
        assert!(size_of::<T>().is_power_of_two());
        size_of::<T>()
    };

    /// `entries` has a power-of-two length.
    fn new(entries: S) -> Self {
        let last = entries.len() - 1;
        Self { mask: last as u32, byte_mask: last * size_of::<T>(), entries }
    }

    /// The entry that a free-running count of entries points to.
    #[inline(always)]
    pub fn at(&self, count: u32) -> &T {
        // SAFETY: the mask leaves the index of one of the entries.
        unsafe { self.entries.get_unchecked((count & self.mask) as usize) }
    }

    /// The entry that a free-running count of bytes points to, which saves a shift.
    #[inline(always)]
    #[allow(clippy::pointers_in_nomem_asm_block, reason = "the pointer is not followed there")]
    pub fn at_offset(&self, offset: usize) -> &T {
        let mut entry = self.run(offset, 1).as_ptr();
        // SAFETY: a run is never empty if its limit isn't. The `asm` does nothing, but it keeps the
        // address in one register where the compiler would spend two, on a base and an offset.
        unsafe {
            asm!("/* {} */", inout(reg) entry, options(pure, nomem, nostack, preserves_flags));
            &*entry
        }
    }

    /// At most `limit` entries from `offset` on, stopping where the ring wraps.
    #[inline(always)]
    pub fn run(&self, offset: usize, limit: usize) -> &[T] {
        let length = limit.min((!offset & self.byte_mask) / Self::STRIDE + 1);
        // SAFETY: the mask leaves the offset of an entry, and `length` stops at the last.
        unsafe {
            std::slice::from_raw_parts(
                self.entries.as_ptr().byte_add(offset & self.byte_mask),
                length,
            )
        }
    }

    /// The number of entries.
    #[inline(always)]
    pub fn length(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Whether `offset` is at the start of a lap.
    #[inline(always)]
    pub fn starts_lap(&self, offset: usize) -> bool {
        offset & self.byte_mask == 0
    }
}
