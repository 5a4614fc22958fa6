//! A CQ's ring. The kernel produces and we consume.

use core::mem::MaybeUninit;

use ferrule_abi::verbs::Wc;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::ring::{Replaceable, copy_out, is_plain};
use ferrule_core::{Result, rare};

use super::Indexes;
use super::memory::{MmapInfo, Ring, mapper};

/// The consumer's end of a completion ring.
pub struct CompletionRing {
    pub(super) ring: Ring,
    /// The slot to read next. Always less than the number of slots.
    tail: u32,
    /// The short cut takes slots before this one. It is the last slot, or 0 if there is no short cut.
    short_cut_end: u32,
    /// Whether every completion needs a look, so that there is no short cut.
    is_observed: bool,
}

// SAFETY: the indexes start the mapping.
unsafe impl Replaceable<0> for CompletionRing {
    type Offer = MmapInfo;

    fn indexes(&self) -> &Indexes {
        self.ring.indexes()
    }

    fn abandon(&mut self) {
        self.short_cut_end = 0;
    }

    fn successor(&self, kernel: &Kernel, info: MmapInfo) -> Result<Self> {
        let mut next = Self::map(kernel, info)?;
        if self.is_observed {
            next.set_observed();
        }
        Ok(next)
    }

    fn into_mapping(self) -> Mapping {
        self.ring.memory
    }
}

impl CompletionRing {
    /// Maps a new ring, or a resized one. The kernel starts either with its tail at 0.
    pub fn map(kernel: &Kernel, info: MmapInfo) -> Result<Self> {
        Self::new(info.depth, mapper(kernel, "CQ ring", info))
    }

    pub(super) fn new(depth: u32, map: impl FnOnce(usize) -> Result<Mapping>) -> Result<Self> {
        let ring = Ring::new(depth, size_of::<Wc>(), map)?;
        Ok(Self { ring, tail: 0, short_cut_end: depth, is_observed: false })
    }

    pub fn is_observed(&self) -> bool {
        self.is_observed
    }

    pub fn set_observed(&mut self) {
        (self.is_observed, self.short_cut_end) = (true, 0);
    }

    /// How many completions it can hold.
    pub fn depth(&self) -> u32 {
        self.ring.slots - 1
    }

    /// How many it does hold.
    #[inline]
    pub fn waiting(&self) -> Result<u32> {
        let head = self.ring.checked(self.ring.indexes().load_head())?;
        Ok(if head < self.tail { self.ring.slots - self.tail + head } else { head - self.tail })
    }

    /// The slot that is `count` after the tail. `count` is less than the number of slots.
    fn ahead(&self, count: u32) -> u32 {
        let to_end = self.ring.slots - self.tail;
        if count < to_end { self.tail + count } else { count - to_end }
    }

    #[inline]
    fn slot(&self, index: u32) -> *mut Wc {
        self.ring.entries().cast::<Wc>().wrapping_add(index as usize)
    }

    #[inline]
    fn move_tail(&mut self, tail: u32) {
        self.tail = tail;
        self.ring.indexes().store_tail(tail);
    }

    /// Moves completions to the start of `out`. Returns them, and whether all are plain.
    #[inline]
    pub fn take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Result<(&'a mut [Wc], bool)> {
        let count = out.len().min(self.waiting()? as usize);
        let starts = [self.tail, 0].map(|index| self.slot(index).cast_const());
        let to_end = (self.ring.slots - self.tail) as usize;
        // SAFETY: that many wait.
        let taken = unsafe { copy_out(starts, to_end, size_of::<Wc>(), &mut out[..count]) };
        self.move_tail(self.ahead(count as u32));
        Ok(taken)
    }

    /// The short cut: shows `keep` the oldest completion and frees its slot, if that is plain.
    #[inline]
    pub fn take_plain(&mut self, keep: impl FnOnce(&Wc)) -> bool {
        let (indexes, tail) = (self.ring.indexes(), self.tail);
        let slot = self.slot(tail);
        let (head, end) = (indexes.load_head(), self.short_cut_end);
        let waits = if tail < head {
            head <= end
        } else {
            rare();
            head < tail && tail < end
        };
        if !waits {
            rare();
            return false;
        }
        // SAFETY: the slot waits, so the kernel leaves it alone.
        let wc = unsafe { &*slot };
        if !is_plain(wc) {
            rare();
            return false;
        }
        keep(wc);
        indexes.store_tail(tail + 1);
        self.tail = tail + 1;
        true
    }

    /// Removes the `unwanted` completions, except among the oldest `keep`, by sliding those before
    /// them forward. Returns how many are left.
    pub fn remove(&mut self, keep: u32, mut unwanted: impl FnMut(&Wc) -> bool) -> Result<u32> {
        let (waiting, mut removed) = (self.waiting()?, 0);
        for place in (0..waiting).rev() {
            // SAFETY: the slot waits, so the kernel leaves it alone.
            let wc = unsafe { self.slot(self.ahead(place)).read() };
            if place >= keep && unwanted(&wc) {
                removed += 1;
            } else if removed > 0 {
                // SAFETY: so does this one, since `removed` counts only later places.
                unsafe { self.slot(self.ahead(place + removed)).write(wc) };
            }
        }
        self.move_tail(self.ahead(removed));
        Ok(waiting - removed)
    }
}
