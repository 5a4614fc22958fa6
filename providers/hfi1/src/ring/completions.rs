//! A CQ's ring. The kernel produces and we consume.

use core::mem::MaybeUninit;

use ferrule_abi::rvt::WC_WITH_INVALIDATE;
use ferrule_abi::verbs::Wc;
use ferrule_core::Result;
use ferrule_core::atomic::Ordering;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;

use super::{Offer, Ring, mapper};

/// The consumer's end of a completion ring.
pub struct CompletionRing {
    pub(super) ring: Ring,
    /// The slot to read next. Always less than the number of slots.
    tail: u32,
}

impl CompletionRing {
    /// Maps a new ring, or a resized one. The kernel starts either with its tail at 0.
    pub fn map(kernel: &Kernel, offer: Offer) -> Result<Self> {
        Self::new(offer.depth, mapper(kernel, "CQ ring", offer))
    }

    pub(super) fn new(depth: u32, map: impl FnOnce(usize) -> Result<Mapping>) -> Result<Self> {
        Ok(Self { ring: Ring::new(depth, size_of::<Wc>(), map)?, tail: 0 })
    }

    /// Moves completions to the start of `out`. Returns them, and whether any is unusual: it
    /// reports an error, or has [`WC_WITH_INVALIDATE`].
    #[inline(always)]
    pub fn take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Result<(&'a mut [Wc], bool)> {
        let indexes = self.ring.indexes();
        // Pairs with the kernel's release of `head`, after it has written the entries.
        let head = self.ring.checked(indexes.head.load(Ordering::Acquire))?;
        let (entries, slots) = (self.ring.entries().cast::<Wc>(), self.ring.slots);
        let (mut tail, mut count, mut statuses, mut flags) = (self.tail, 0, 0, 0);
        for place in out.iter_mut() {
            if tail == head {
                break;
            }
            // SAFETY: `tail` is a slot of the ring, which the kernel leaves alone until we pass it.
            unsafe { place.as_mut_ptr().copy_from_nonoverlapping(entries.add(tail as usize), 1) };
            // SAFETY: just written, and any bits are a `Wc`.
            let wc = unsafe { place.assume_init_ref() };
            statuses |= wc.status.0;
            flags |= wc.wc_flags.0;
            count += 1;
            tail += 1;
            if tail == slots {
                tail = 0;
            }
        }
        // Pairs with the kernel's acquire of `tail`, before it reuses the slots.
        indexes.tail.store(tail, Ordering::Release);
        self.tail = tail;
        let unusual = statuses | flags & WC_WITH_INVALIDATE != 0;
        // SAFETY: the loop filled that many.
        Ok((unsafe { core::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), count) }, unusual))
    }
}
