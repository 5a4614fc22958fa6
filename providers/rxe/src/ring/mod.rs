//! The rings that are shared with the kernel, and the only code that touches their memory.
//!
//! A ring's shape is read from its header once, and checked against the mapping. Every index is
//! masked before it is used, so nothing in the mapping can make us go out of bounds.

#![allow(unsafe_code)]

mod completions;
mod work;

use core::mem::offset_of;
use core::ptr::NonNull;

pub use completions::CompletionRing;
use ferrule_abi::rxe::{MmapInfo, QueueHeader};
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::{Mapping, Protection};
use ferrule_core::{Result, refuse};
pub use work::{Slot, WorkRing, ring_doorbell};

const PRODUCER: usize = offset_of!(QueueHeader, producer_index);
/// The words between the two indexes.
const GAP: usize = (offset_of!(QueueHeader, consumer_index) - PRODUCER) / size_of::<u32>() - 1;

type Indexes = ferrule_core::ring::Indexes<GAP>;
pub type CqRing = ferrule_core::ring::CqRing<CompletionRing, GAP>;
pub type CqRings = ferrule_core::ring::Rings<CompletionRing, GAP>;

/// A mapping that is known to hold `mask + 1` slots of `stride` bytes.
struct Ring {
    memory: Mapping,
    /// The first slot. The header comes just before it.
    slots: NonNull<u8>,
    stride: usize,
    mask: u32,
}

impl Ring {
    /// Maps a ring whose slots must have at least `slot_bytes`, which is 8 or more.
    fn map(kernel: &Kernel, what: &'static str, info: MmapInfo, slot_bytes: usize) -> Result<Self> {
        let size = info.size as usize;
        let impossible = || refuse!(EPROTO, "the kernel gave an impossible {what} of {size} bytes");
        let room = size.checked_sub(size_of::<QueueHeader>()).ok_or_else(impossible)?;
        let memory = Mapping::of_cookie(kernel, what, info.offset, size, Protection::ReadWrite)?;
        // SAFETY: the header is within the mapping, and starts with these two words.
        let [log2_stride, mask] = unsafe { memory.start().cast::<[u32; 2]>().read_volatile() };
        let stride = 1usize.checked_shl(log2_stride).unwrap_or(0);
        let count = mask as usize + 1;
        if stride < slot_bytes || !count.is_power_of_two() || count > room / stride {
            return Err(impossible());
        }
        // SAFETY: the slots are within the mapping.
        let slots = unsafe { memory.start().add(size_of::<QueueHeader>()) };
        Ok(Self { memory, slots, stride, mask })
    }

    #[inline]
    fn indexes(&self) -> &Indexes {
        // SAFETY: both are aligned words of the header, which are only accessed atomically.
        unsafe { self.slots.sub(size_of::<QueueHeader>() - PRODUCER).cast().as_ref() }
    }

    /// # Safety
    /// `index` is at most `mask`.
    #[inline]
    unsafe fn slot(&self, index: u32) -> NonNull<u8> {
        // SAFETY: by the caller's promise, and the check in `map`.
        unsafe { self.slots.add(index as usize * self.stride) }
    }

    #[inline]
    fn after(&self, index: u32) -> u32 {
        index.wrapping_add(1) & self.mask
    }
}
