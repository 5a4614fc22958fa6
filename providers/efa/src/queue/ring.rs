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

    /// The entry after that one, unless the lap ends there.
    pub fn after(&self, offset: usize) -> Option<&'a T> {
        let offset = offset & self.mask;
        // SAFETY: that is not the last entry.
        (offset != self.mask).then(|| unsafe { &*self.entries.as_ptr().byte_add(offset).add(1) })
    }

    /// The entries in up to `most` bytes from that one on, short of the last of its lap.
    pub fn run(&self, offset: usize, most: usize) -> &'a [T] {
        let start = offset & self.mask;
        let length = most.min(self.mask - start) / size_of::<T>();
        // SAFETY: they end before the last entry.
        unsafe { std::slice::from_raw_parts(self.entries.as_ptr().byte_add(start), length) }
    }

    /// How many bytes of such a run lie before its first entry that fails `test`.
    #[inline(always)]
    pub fn span(&self, offset: usize, most: usize, test: impl Fn(&T) -> bool) -> usize {
        let start = offset & self.mask;
        let (mut next, end) = (start, self.mask.min(start.wrapping_add(most)));
        // SAFETY: each offset is less than `end`, and so of an entry before the last.
        let passes = |offset| test(unsafe { &*self.entries.as_ptr().byte_add(offset) });
        let step = size_of::<T>();
        // Going round the loop costs more than a test does.
        while next + 3 * step < end && (0..4).all(|index| passes(next + index * step)) {
            next += 4 * step;
        }
        while next < end && passes(next) {
            next += step;
        }
        next - start
    }
}
