//! A CQ's ring. The kernel produces and we consume.

use core::mem::MaybeUninit;
use core::num::NonZero;
use core::sync::atomic::{Ordering, compiler_fence};

use ferrule_abi::rdmavt::WC_WITH_INVALIDATE;
use ferrule_abi::verbs::Wc;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::{Result, rare};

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

    /// Moves completions to the start of `out`, and returns them.
    pub fn take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Result<&'a mut [Wc]> {
        let (indexes, entries, slots) = (self.ring.indexes(), self.ring.entries(), self.ring.slots);
        let head = self.ring.checked(indexes.load_head())?;
        let mut count = 0;
        while self.tail != head && count < out.len() {
            let end = if head < self.tail { slots } else { head };
            let run = ((end - self.tail) as usize).min(out.len() - count);
            // SAFETY: those slots are before the end of the ring.
            unsafe { copy(entries, self.tail, &mut out[count..count + run]) };
            let next = self.tail + run as u32;
            self.tail = if next == slots { 0 } else { next };
            count += run;
        }
        indexes.store_tail(self.tail);
        // SAFETY: the runs filled that many.
        Ok(unsafe { core::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), count) })
    }

    /// As [`take`](Self::take), for the usual case: there are completions, they don't reach the
    /// end of the ring, and none [`is_unusual`]. Otherwise takes nothing.
    #[inline(always)]
    pub fn try_take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Option<&'a [Wc]> {
        let (indexes, entries, slots) = (self.ring.indexes(), self.ring.entries(), self.ring.slots);
        let (head, tail) = (indexes.load_head(), self.tail);
        // A head behind the tail makes a huge number, which is right up to the end of the ring.
        let count = (NonZero::new(head.wrapping_sub(tail))?.get() as usize).min(out.len());
        let end = tail as usize + count;
        let is_inside = head < slots && end < slots as usize;
        // SAFETY: those slots are before the end of the ring.
        if !is_inside || unsafe { copy(entries, tail, &mut out[..count]) } {
            rare();
            return None;
        }
        self.tail = end as u32;
        indexes.store_tail(end as u32);
        // SAFETY: that many were filled.
        Some(unsafe { core::slice::from_raw_parts(out.as_ptr().cast(), count) })
    }
}

/// Fills `out` from slot `from` on. Returns whether any of them [`is_unusual`].
///
/// # Safety
/// `entries` are a ring's, and it has that many slots from `from` on.
#[inline(always)]
unsafe fn copy(entries: *mut u8, from: u32, out: &mut [MaybeUninit<Wc>]) -> bool {
    let (first, places) =
        (entries.cast::<Wc>().wrapping_add(from as usize), out.as_mut_ptr().cast::<Wc>());
    let mut all = Wc::default();
    for index in 0..out.len() {
        // SAFETY: by the caller's promise. Any bits are a `Wc`.
        let wc = unsafe {
            places.add(index).copy_from_nonoverlapping(first.add(index), 1);
            // Keeps this one short loop: a call of `memcpy` costs more than a usual run.
            compiler_fence(Ordering::Acquire);
            &*places.add(index)
        };
        all.status.0 |= wc.status.0;
        all.wc_flags |= wc.wc_flags;
    }
    is_unusual(&all)
}

/// Whether a completion needs more than passing on: it reports an error or an invalidated key.
#[inline(always)]
fn is_unusual(wc: &Wc) -> bool {
    wc.status.0 | wc.wc_flags.0 & WC_WITH_INVALIDATE.0 != 0
}
