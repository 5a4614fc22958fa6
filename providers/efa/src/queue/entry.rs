//! A 32-byte entry of a ring that the device writes at any time.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;

use ferrule_abi::efa::io::WIDE_CQE_SIZE;
use zerocopy::FromBytes;

/// Only ever read, a field at a time, by volatile loads.
#[derive(Default)]
#[repr(C)]
pub struct Entry(UnsafeCell<[u64; 4]>);
ferrule_abi::assert_layout!(Entry, WIDE_CQE_SIZE);

// SAFETY: no thread writes an entry.
unsafe impl Sync for Entry {}

impl Entry {
    /// An entry that no device writes.
    pub const fn new(words: [u64; 4]) -> Self {
        Self(UnsafeCell::new(words))
    }

    /// Loads the integer at `OFFSET`.
    #[inline(always)]
    pub fn load<T: FromBytes, const OFFSET: usize>(&self) -> T {
        const { assert!(size_of::<T>() <= 8 && OFFSET % size_of::<T>() == 0 && OFFSET < WIDE_CQE_SIZE) };
        // SAFETY: the field is aligned and within the entry, and any bytes are a `T`.
        unsafe { self.0.get().byte_add(OFFSET).cast::<T>().read_volatile() }
    }

    /// Plays the device.
    #[cfg(test)]
    pub fn store(&self, words: [u64; 4]) {
        // SAFETY: each test has its entries to itself.
        unsafe { self.0.get().write_volatile(words) }
    }
}
