//! A ring's mapping.

use ferrule_abi::rdmavt::RING_ENTRIES;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::{Mapping, Protection};
use ferrule_core::{Errno, Result, bail, refuse};

use super::Indexes;

/// A ring that the kernel has made, and that can be mapped once.
#[derive(Clone, Copy, Debug)]
pub struct MmapInfo {
    /// The offset to map.
    pub offset: u64,
    /// How many entries the ring holds.
    pub depth: u32,
}

/// A mapping that is known to hold `slots` slots.
pub struct Ring {
    pub memory: Mapping,
    pub slots: u32,
}

impl Ring {
    /// `map` is given the size, and must return at least that much.
    pub fn new(
        depth: u32,
        slot_bytes: usize,
        map: impl FnOnce(usize) -> Result<Mapping>,
    ) -> Result<Self> {
        let slots = depth.checked_add(1);
        let size = slots
            .and_then(|slots| slot_bytes.checked_mul(slots as usize)?.checked_add(RING_ENTRIES));
        let (Some(slots), Some(size)) = (slots, size) else {
            bail!(EPROTO, "the kernel granted an impossible ring of {depth} entries");
        };
        let memory = map(size)?;
        if memory.size() < size { Err(Errno::EPROTO) } else { Ok(Self { memory, slots }) }
    }

    #[inline]
    pub fn indexes(&self) -> &Indexes {
        // SAFETY: the mapping is page-aligned and starts with two words, only accessed atomically.
        unsafe { self.memory.start().cast().as_ref() }
    }

    /// Where the slots start.
    #[inline]
    pub fn entries(&self) -> *mut u8 {
        self.memory.start().as_ptr().wrapping_add(RING_ENTRIES)
    }

    /// Refuses an index of the kernel's that is outside the ring.
    #[inline]
    pub fn checked(&self, index: u32) -> Result<u32> {
        let slots = self.slots;
        if index < slots {
            return Ok(index);
        }
        Err(refuse!(EIO, "a ring of {slots} slots has index {index}: its memory was overwritten"))
    }
}

/// Maps what the kernel offers.
pub fn mapper(
    kernel: &Kernel,
    what: &'static str,
    info: MmapInfo,
) -> impl FnOnce(usize) -> Result<Mapping> {
    move |size| Mapping::of_cookie(kernel, what, info.offset, size, Protection::ReadWrite)
}
