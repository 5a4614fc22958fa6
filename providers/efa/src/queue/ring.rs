//! A slice whose length is a power of two, so that any counter indexes it without a branch.

#![allow(unsafe_code)]

/// See the module's description. Its counters are in bytes, which saves each use a shift.
pub struct Ring<'a, T> {
    entries: &'a [T],
    /// The offset of the last entry.
    mask: usize,
}

impl<'a, T> Ring<'a, T> {
    /// Borrows `entries`, if their number and their size are powers of two.
    pub fn over(entries: &'a [T]) -> Option<Self> {
        let size = size_of_val(entries);
        size.is_power_of_two().then(|| Self { entries, mask: size - size_of::<T>() })
    }

    /// A copy, for a loop to keep in registers.
    pub fn copy(&self) -> Self {
        Self { ..*self }
    }

    /// The entry that a free-running count of bytes points to.
    pub fn at(&self, offset: usize) -> &'a T {
        // SAFETY: the mask leaves the offset of one of the entries.
        unsafe { &*self.entries.as_ptr().byte_add(offset & self.mask) }
    }

    /// The entries from that one to the end of the lap.
    pub fn rest_of_lap(&self, offset: usize) -> &'a [T] {
        self.entries.get((offset & self.mask) / size_of::<T>()..).unwrap_or_default()
    }

    /// The bytes in a lap.
    pub fn size(&self) -> usize {
        size_of_val(self.entries)
    }
}
