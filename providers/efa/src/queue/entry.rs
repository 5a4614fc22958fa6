//! An entry of a ring that the device writes at any time.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::mem::offset_of;

use ferrule_abi::efa::io::{CqeHeader, WIDE_CQE_SIZE};
use ferrule_core::mmio::{access, mark};

use super::cqe::Cqe;

/// A place for a CQE. The CPU only ever reads it.
#[derive(Default)]
#[repr(C)]
pub struct Entry(UnsafeCell<[u64; 4]>);
ferrule_abi::assert_layout!(Entry, WIDE_CQE_SIZE);
ferrule_abi::assert_layout!(Cqe, WIDE_CQE_SIZE);

// SAFETY: no thread writes an entry.
unsafe impl Sync for Entry {}

impl Entry {
    /// An entry that no device writes.
    pub const fn new(words: [u64; 4]) -> Self {
        Self(UnsafeCell::new(words))
    }

    /// The byte with the phase bit, which the device writes last.
    pub fn flags(&self) -> u8 {
        mark::<{ access::PHASE_LOAD }>();
        // SAFETY: the byte is within the entry.
        unsafe { self.0.get().cast::<u8>().add(offset_of!(CqeHeader, flags)).read_volatile() }
    }

    /// The CQE, which is the CPU's from the barrier after its phase until it is consumed.
    pub fn cqe(&self) -> &Cqe {
        mark::<{ access::BODY_LOAD }>();
        // SAFETY: any bytes are a `Cqe`, and the device leaves them alone for that long.
        unsafe { &*self.0.get().cast() }
    }

    /// Plays the device.
    #[cfg(test)]
    pub fn store(&self, words: [u64; 4]) {
        // SAFETY: each test has its entries to itself.
        unsafe { self.0.get().write_volatile(words) }
    }
}
