//! A slice whose length is a power of two, so that any counter indexes it without a branch.

#![allow(unsafe_code)]

use std::collections::TryReserveError;
use std::ops::Deref;

/// The slice in `S`, which is a `Box` or a reference. Its length is `mask + 1`.
pub struct Ring<S> {
    entries: S,
    mask: u32,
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

impl<T: Default> Ring<Box<[T]>> {
    /// Allocates the shortest ring of at least `length` entries.
    pub fn at_least(length: u32) -> Result<Self, TryReserveError> {
        let mask = length.checked_next_power_of_two().map_or(u32::MAX, |length| length - 1);
        let entries = try_collect((0..mask as usize + 1).map(|_| T::default()))?;
        Ok(Self { entries, mask })
    }
}

impl<'a, T> Ring<&'a [T]> {
    /// Borrows `entries`, if their number is a power of two.
    pub fn over(entries: &'a [T]) -> Option<Self> {
        let length = u32::try_from(entries.len()).ok()?;
        length.is_power_of_two().then(|| Self { entries, mask: length - 1 })
    }
}

impl<T, S: Deref<Target = [T]>> Ring<S> {
    /// The entry that a free-running counter points to.
    #[inline(always)]
    pub fn at(&self, position: u32) -> &T {
        // SAFETY: both constructors make the length `mask + 1`, and neither field changes.
        unsafe { self.entries.get_unchecked((position & self.mask) as usize) }
    }

    /// At most `limit` entries from `position` on, stopping where the ring wraps.
    #[inline(always)]
    pub fn run(&self, position: u32, limit: usize) -> &[T] {
        let start = (position & self.mask) as usize;
        let length = limit.min(self.entries.len() - start);
        // SAFETY: `start` is within the slice as in `at`, and `length` stops at its end.
        unsafe { self.entries.get_unchecked(start..start + length) }
    }

    /// The number of entries.
    #[inline(always)]
    pub fn length(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Whether `position` is the first of a lap.
    #[inline(always)]
    pub fn starts_lap(&self, position: u32) -> bool {
        position & self.mask == 0
    }
}

impl<T> Ring<Box<[T]>> {
    /// The same entries, one pointer closer.
    pub fn borrow(&self) -> Ring<&[T]> {
        Ring { entries: &self.entries, mask: self.mask }
    }
}
