//! A CQ's ring. The kernel produces and we consume.

use core::mem::MaybeUninit;
use core::slice;
use core::sync::atomic::Ordering::Relaxed;

use ferrule_abi::rxe::MmapInfo;
use ferrule_abi::verbs::Wc;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::ring::Replaceable;
use ferrule_core::{Result, refuse};

use super::{GAP, Indexes, Ring};

/// The consumer's end of a completion ring.
pub struct CompletionRing {
    ring: Ring,
    /// The completion that the iterator is on.
    pub current: Wc,
}

// SAFETY: the indexes are in the header, which is smaller than any page.
unsafe impl Replaceable<GAP> for CompletionRing {
    type Offer = MmapInfo;

    fn indexes(&self) -> &Indexes {
        self.ring.indexes()
    }

    fn abandon(&mut self) {
        self.indexes().store_tail(self.indexes().load_head());
    }

    fn successor(&self, kernel: &Kernel, info: MmapInfo) -> Result<Self> {
        Self::map(kernel, info)
    }

    fn into_mapping(self) -> Mapping {
        self.ring.memory
    }
}

impl CompletionRing {
    /// Maps a new ring, or a resized one that already holds completions.
    pub fn map(kernel: &Kernel, info: MmapInfo) -> Result<Self> {
        let ring = Ring::map(kernel, "CQ ring", info, size_of::<Wc>())?;
        Ok(Self { ring, current: Wc::default() })
    }

    /// The slot to read next, which only we change, and the kernel's index, which is unchecked.
    #[inline]
    fn tail_and_head(&self) -> (u32, u32) {
        let indexes = self.ring.indexes();
        (indexes.tail.load(Relaxed) & self.ring.mask, indexes.load_head())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        let (tail, head) = self.tail_and_head();
        tail == head
    }

    /// Moves completions to the start of `out`, and returns them.
    #[inline]
    pub fn take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Result<&'a mut [Wc]> {
        let ((tail, head), Ring { mask, stride, .. }) = (self.tail_and_head(), &self.ring);
        let (mask, stride) = (*mask, *stride);
        if head > mask {
            return Err(refuse!(EIO, "a CQ's ring has index {head} of {mask}: it was overwritten"));
        }
        let count = out.len().min((head.wrapping_sub(tail) & mask) as usize);
        let (before_end, wrapped) =
            out[..count].split_at_mut(count.min((mask - tail) as usize + 1));
        for (first, places) in [(tail, before_end), (0, wrapped)] {
            // SAFETY: `first` is masked.
            let mut slot = unsafe { self.ring.slot(first) }.as_ptr();
            for place in places {
                // SAFETY: the slot waits, and is before the ring's end. Any bits are a `Wc`.
                unsafe { place.as_mut_ptr().copy_from_nonoverlapping(slot.cast(), 1) };
                slot = slot.wrapping_add(stride);
            }
        }
        self.ring.indexes().store_tail(tail.wrapping_add(count as u32) & mask);
        // SAFETY: that many have just been written.
        Ok(unsafe { slice::from_raw_parts_mut(out.as_mut_ptr().cast(), count) })
    }

    /// The short cut: moves the oldest completion to `place`, or else to `current`, if there is one
    /// and `is_wanted` says so.
    #[inline]
    pub fn take_if(
        &mut self,
        place: Option<&mut MaybeUninit<Wc>>,
        is_wanted: impl FnOnce(&Wc) -> bool,
    ) -> bool {
        let (tail, head) = self.tail_and_head();
        if tail == head || head > self.ring.mask {
            return false;
        }
        // SAFETY: `tail` is masked. The slot waits, so the kernel leaves it alone.
        let wc = unsafe { self.ring.slot(tail).cast::<Wc>().as_ref() };
        if !is_wanted(wc) {
            return false;
        }
        let (indexes, after) = (self.ring.indexes(), self.ring.after(tail));
        match place {
            Some(place) => *place = MaybeUninit::new(*wc),
            None => self.current = *wc,
        }
        indexes.store_tail(after);
        true
    }
}
