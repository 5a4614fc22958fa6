//! The rings that are shared with the kernel, and the only code that touches their memory.
//!
//! A ring is two indexes and then its slots. One slot always stays empty, so equal indexes mean an
//! empty ring. We keep our own index privately and only ever store it; the kernel's is checked
//! each time that it is loaded. So nothing in the mapping can make us go out of bounds.

#![allow(unsafe_code)]

mod completions;
mod indexes;
mod receives;
mod watch;

pub use completions::CompletionRing;
use core::sync::atomic;
use ferrule_abi::rdmavt::RING_ENTRIES;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::{Mapping, Protection};
use ferrule_core::{Errno, Result, refuse};
use indexes::Indexes;
pub use receives::{ReceiveRing, bad_sges};
pub use watch::{Rings, Watch};

/// A ring that the kernel has made, and that can be mapped once.
#[derive(Clone, Copy, Debug)]
pub struct Offer {
    /// The offset to map.
    pub key: u64,
    /// How many entries the ring holds.
    pub depth: u32,
}

/// A mapping that is known to hold `slots` slots.
struct Ring {
    memory: Mapping,
    slots: u32,
}

impl Ring {
    /// `map` is given the size, and must return at least that much.
    fn new(
        depth: u32,
        slot_bytes: usize,
        map: impl FnOnce(usize) -> Result<Mapping>,
    ) -> Result<Self> {
        let slots = depth.checked_add(1);
        let size = slots
            .and_then(|slots| slot_bytes.checked_mul(slots as usize)?.checked_add(RING_ENTRIES));
        let (Some(slots), Some(size)) = (slots, size) else {
            return Err(refuse!(
                EPROTO,
                "the kernel granted an impossible ring of {depth} entries"
            ));
        };
        let memory = map(size)?;
        if memory.size() < size { Err(Errno::EPROTO) } else { Ok(Self { memory, slots }) }
    }

    #[inline(always)]
    fn indexes(&self) -> &Indexes {
        // SAFETY: the mapping is page-aligned and starts with two words, only accessed atomically.
        unsafe { self.memory.start().cast().as_ref() }
    }

    /// Where the slots start.
    #[inline(always)]
    fn entries(&self) -> *mut u8 {
        self.memory.start().as_ptr().wrapping_add(RING_ENTRIES)
    }

    /// Refuses an index of the kernel's that is outside the ring.
    #[inline(always)]
    fn checked(&self, index: u32) -> Result<u32> {
        let slots = self.slots;
        if index < slots {
            return Ok(index);
        }
        Err(refuse!(EIO, "a ring of {slots} slots has index {index}: its memory was overwritten"))
    }
}

/// Maps what the kernel offers.
fn mapper(
    kernel: &Kernel,
    what: &'static str,
    offer: Offer,
) -> impl FnOnce(usize) -> Result<Mapping> {
    move |size| Mapping::of_cookie(kernel, what, offer.key, size, Protection::ReadWrite)
}

#[cfg(test)]
mod tests;
