//! Stores to a device's own memory: doorbells, and write-combined rings.
//!
//! Neither may ever be read, so neither is offered as a reference. Ordering is the caller's job,
//! with [`crate::barrier`].

#![allow(unsafe_code)]

use core::arch::asm;
use core::ptr::NonNull;

use crate::kernel::Kernel;
use crate::mapping::{Mapping, Protection, page_size};
use crate::{Result, bail};

/// Kinds of access to memory that a device shares, for [`mark`].
pub mod access {
    /// The stores of a WQE to a write-combined ring.
    pub const WQE_STORE: u8 = 1;
    /// The store to a doorbell.
    pub const DOORBELL: u8 = 2;
    /// The stores of a receive descriptor.
    pub const DESCRIPTOR_STORE: u8 = 3;
    /// The load of a completion's phase.
    pub const PHASE_LOAD: u8 = 4;
    /// A load of the rest of a completion.
    pub const BODY_LOAD: u8 = 5;
    /// The store that tells later polls which completions need no barrier.
    pub const READY_STORE: u8 = 6;
    /// A poll that relies on that store, and not on any phase that it has loaded.
    pub const READY_USE: u8 = 7;
}

/// Records that an [`access`] follows, so that the barriers around it can be checked in the built
/// library. It emits no instruction, and its section is kept by the linker but not loaded.
#[inline(always)]
pub fn mark<const ACCESS: u8>() {
    // SAFETY: this only adds data to another section.
    unsafe {
        asm!(
            "2:",
            ".pushsection .ferrule.access,\"R\",%progbits",
            ".8byte 2b, {access}",
            ".popsection",
            access = const ACCESS,
            options(nomem, nostack, preserves_flags),
        );
    }
}

/// Loads `field` here, and just as wide as it is.
#[inline]
pub fn load<T: Copy>(field: &T) -> T {
    // SAFETY: it is a reference.
    unsafe { core::ptr::read_volatile(field) }
}

/// A 32-bit register in a page of its own.
pub struct Doorbell {
    register: NonNull<u32>,
    _page: Mapping,
}

// SAFETY: the register is outside Rust's memory, and each store to it is one instruction.
unsafe impl Send for Doorbell {}
// SAFETY: as above.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// Maps the register at `offset` in the page behind `key`. `what` names it in the log.
    pub fn map(kernel: &Kernel, what: &str, key: u64, offset: u32) -> Result<Self> {
        let (offset, size) = (offset as usize, page_size());
        if offset >= size || offset % size_of::<u32>() != 0 {
            bail!(EPROTO, "the kernel put the {what} at byte {offset} of a {size}-byte page");
        }
        let page = Mapping::of_cookie(kernel, what, key, size, Protection::Write)?;
        // SAFETY: the offset is within the page.
        Ok(Self { register: unsafe { page.start().add(offset) }.cast(), _page: page })
    }

    /// Stores `value`.
    #[inline(always)]
    pub fn ring(&self, value: u32) {
        mark::<{ access::DOORBELL }>();
        // SAFETY: the register is aligned, and mapped for as long as `self` lives.
        unsafe { self.register.write_volatile(value) };
    }

    /// The register, for an application that rings it itself.
    pub fn address(&self) -> *mut u32 {
        self.register.as_ptr()
    }
}

/// What fills one write-combining buffer.
pub type Block = [u64; 8];

/// A ring of blocks in write-combined memory.
pub struct WriteCombinedRing {
    first: NonNull<Block>,
    /// At or after `first`, and before `end`.
    next: NonNull<Block>,
    end: NonNull<Block>,
    _pages: Mapping,
}

// SAFETY: the ring is outside Rust's memory, and belongs to no thread.
unsafe impl Send for WriteCombinedRing {}

impl WriteCombinedRing {
    /// Maps `size` bytes that start `offset` into the pages behind `key`.
    pub fn map(kernel: &Kernel, what: &str, key: u64, offset: u32, size: u32) -> Result<Self> {
        let (offset, block) = (offset as usize, size_of::<Block>());
        if offset % block != 0 || !size.is_power_of_two() || (size as usize) < block {
            bail!(EPROTO, "the {what} can't be {size} bytes at offset {offset}");
        }
        let length = (offset + size as usize).next_multiple_of(page_size());
        let pages = Mapping::of_cookie(kernel, what, key, length, Protection::Write)?;
        // SAFETY: both offsets are within the mapping.
        let [first, end] =
            [offset, offset + size as usize].map(|at| unsafe { pages.start().add(at) }.cast());
        Ok(Self { first, next: first, end, _pages: pages })
    }

    /// Makes the first block the next.
    #[inline]
    pub fn rewind(&mut self) {
        self.next = self.first;
    }

    /// Writes the next blocks, whole and in ascending order. It stops after the ring's last, and
    /// then returns true.
    #[inline(always)]
    pub fn store(&mut self, blocks: impl IntoIterator<Item = Block>) -> bool {
        let (mut next, end) = (self.next, self.end);
        for block in blocks {
            mark::<{ access::WQE_STORE }>();
            // SAFETY: it is one of the ring's blocks, which are 64-byte aligned.
            next = unsafe {
                store_block(next, block);
                next.add(1)
            };
            if next == end {
                crate::rare();
                self.rewind();
                return true;
            }
        }
        self.next = next;
        false
    }

    /// The first block, for an application that writes the ring itself.
    pub fn address(&self) -> *mut u8 {
        self.first.as_ptr().cast()
    }
}

/// # Safety
/// `target` is 64-byte aligned and valid for writing.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
unsafe fn store_block(target: NonNull<Block>, block: Block) {
    use crate::vector::Vector;

    let vectors: [Vector; 4] = zerocopy::transmute!(block);
    for (index, vector) in vectors.into_iter().enumerate() {
        // SAFETY: by the caller's promise. Volatile stores keep their order and their width.
        unsafe { target.cast::<Vector>().add(index).write_volatile(vector) };
    }
}

/// One instruction, which keeps the block together on its way to the device.
///
/// # Safety
/// `target` is 64-byte aligned and valid for writing.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
unsafe fn store_block(target: NonNull<Block>, block: Block) {
    use core::arch::aarch64::uint64x2_t;

    // SAFETY: by the caller's promise, and any bits are a vector.
    unsafe {
        let [a, b, c, d] = core::mem::transmute::<Block, [uint64x2_t; 4]>(block);
        asm!(
            "st1 {{v0.2d, v1.2d, v2.2d, v3.2d}}, [{target}]",
            target = in(reg) target.as_ptr(),
            in("v0") a, in("v1") b, in("v2") c, in("v3") d,
            options(nostack, preserves_flags),
        );
    }
}
