//! A CQ's ring. The kernel produces and we consume.

use core::mem::MaybeUninit;
use core::sync::atomic::compiler_fence;

use ferrule_abi::rvt::WC_WITH_INVALIDATE;
use ferrule_abi::verbs::Wc;
use ferrule_core::atomic::Ordering;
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
        let head = self.ring.checked(self.head())?;
        let mut count = 0;
        // Up to the end of the ring, then from its start.
        for _ in 0..2 {
            let end = if head < self.tail { self.ring.slots } else { head };
            let run = ((end - self.tail) as usize).min(out.len() - count);
            // SAFETY: those slots are before the end of the ring.
            unsafe { self.copy(&mut out[count..count + run]) };
            self.release(run as u32);
            count += run;
        }
        // SAFETY: the runs filled that many.
        Ok(unsafe { core::slice::from_raw_parts_mut(out.as_mut_ptr().cast(), count) })
    }

    /// As [`take`](Self::take), for the usual case: the completions don't cross the end of the
    /// ring, and none [`is_unusual`]. Otherwise takes nothing.
    #[inline(always)]
    pub fn try_take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Option<&'a [Wc]> {
        let head = self.head();
        let count = (head.wrapping_sub(self.tail) as usize).min(out.len());
        let end = self.tail as usize + count;
        // A head behind the tail makes a huge count, which may be right up to the end of the ring.
        if head >= self.ring.slots || end >= self.ring.slots as usize {
            return None;
        }
        // SAFETY: those slots are before the end of the ring.
        if unsafe { self.copy(&mut out[..count]) } {
            return None;
        }
        self.publish(end as u32);
        // SAFETY: that many were filled.
        Some(unsafe { core::slice::from_raw_parts(out.as_ptr().cast(), count) })
    }

    /// As [`try_take`](Self::try_take), for one completion. If the caller has `more_room`, it must
    /// be the only one.
    #[inline(always)]
    pub fn try_take_one<'a>(
        &mut self,
        place: &'a mut MaybeUninit<Wc>,
        more_room: bool,
    ) -> Option<&'a Wc> {
        let (head, slots, next) = (self.head(), self.ring.slots, self.tail + 1);
        if head != next {
            rare();
            if more_room || head == self.tail || head >= slots {
                return None;
            }
        }
        // SAFETY: the tail is a slot of the ring.
        if next >= slots || unsafe { self.copy(core::slice::from_mut(place)) } {
            rare();
            return None;
        }
        self.publish(next);
        // SAFETY: just filled.
        Some(unsafe { place.assume_init_ref() })
    }

    #[inline(always)]
    fn head(&self) -> u32 {
        // Pairs with the kernel's release of `head`, after it has written the entries.
        self.ring.indexes().head.load(Ordering::Acquire)
    }

    /// Fills `out` from the tail on. Returns whether any of them [`is_unusual`].
    ///
    /// # Safety
    /// That many slots lie between the tail and the end of the ring.
    #[inline(always)]
    unsafe fn copy(&self, out: &mut [MaybeUninit<Wc>]) -> bool {
        let first = self.ring.entries().cast::<Wc>().wrapping_add(self.tail as usize);
        let mut all = Wc::default();
        let places = out.as_mut_ptr().cast::<Wc>();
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

    fn release(&mut self, count: u32) {
        self.publish((self.tail + count) % self.ring.slots);
    }

    #[inline(always)]
    fn publish(&mut self, tail: u32) {
        self.tail = tail;
        // Pairs with the kernel's acquire of `tail`, before it reuses the slots.
        self.ring.indexes().tail.store(tail, Ordering::Release);
    }
}

/// Whether a completion needs more than passing on: it reports an error or an invalidated key.
#[inline(always)]
fn is_unusual(wc: &Wc) -> bool {
    wc.status.0 | wc.wc_flags.0 & WC_WITH_INVALIDATE != 0
}
