//! A CQ's ring. The kernel produces and we consume.
//!
//! A poll copies completions out. A walk reads each where it is, though it has freed the slot: the
//! kernel leaves the one before our index empty, so it can't write there until the next step.

use core::mem::MaybeUninit;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use ferrule_abi::rxe::MmapInfo;
use ferrule_abi::verbs::{Wc, WcStatus};
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::ring::{Replaceable, copy_out, is_plain};
use ferrule_core::{Result, bail, rare};

use super::{GAP, Indexes, Ring};

/// The consumer's end of a completion ring.
pub struct CompletionRing {
    ring: Ring,
    /// The slots from the tail to before this one are known to wait. It is at most `mask`, and
    /// whatever may take the tail round the ring's end sets it anew.
    run_end: u32,
    /// The slot that a walk is on.
    current: NonNull<Wc>,
}

// SAFETY: it points only into the ring's own mapping.
unsafe impl Send for CompletionRing {}

// SAFETY: the indexes are in the header, which is smaller than any page.
unsafe impl Replaceable<GAP> for CompletionRing {
    type Offer = MmapInfo;

    fn indexes(&self) -> &Indexes {
        self.ring.indexes()
    }

    fn abandon(&mut self) {
        self.end_run();
        self.indexes().store_tail(self.indexes().load_head() & self.ring.mask);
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
        Ok(Self { current: ring.slots.cast(), ring, run_end: 0 })
    }

    /// The slot to read next, which only we change. It is unchecked.
    #[inline]
    fn tail(&self) -> u32 {
        self.ring.indexes().tail.load(Relaxed)
    }

    /// The same within the ring, and its slot.
    #[inline]
    fn oldest(&self) -> (u32, NonNull<Wc>) {
        let tail = self.tail() & self.ring.mask;
        // SAFETY: the index is masked.
        (tail, unsafe { self.ring.slot(tail) }.cast())
    }

    #[inline]
    fn head(&self) -> Result<u32> {
        let (head, mask) = (self.ring.indexes().load_head(), self.ring.mask);
        if head > mask {
            bail!(EIO, "a CQ's ring has index {head} of {mask}: it was overwritten");
        }
        Ok(head)
    }

    /// Moves completions to the start of `out`. Returns them, and whether all are plain.
    #[inline]
    pub fn take<'a>(&mut self, out: &'a mut [MaybeUninit<Wc>]) -> Result<(&'a mut [Wc], bool)> {
        let ((tail, oldest), Ring { mask, stride, slots, .. }) = (self.oldest(), &self.ring);
        let count = out.len().min((self.head()?.wrapping_sub(tail) & mask) as usize);
        let starts = [oldest, slots.cast()].map(|slot| slot.as_ptr().cast_const());
        // SAFETY: that many wait.
        let taken =
            unsafe { copy_out(starts, (mask - tail) as usize + 1, *stride, &mut out[..count]) };
        self.ring.indexes().store_tail(tail.wrapping_add(count as u32) & mask);
        self.end_run();
        Ok(taken)
    }

    /// The short cut for a poll: moves the oldest completion to `place`, if there is one and it is
    /// plain.
    #[inline]
    pub fn take_plain(&mut self, place: &mut MaybeUninit<Wc>) -> bool {
        let (indexes, (tail, slot)) = (self.ring.indexes(), self.oldest());
        let head = indexes.load_head();
        if tail == head {
            return false;
        }
        // SAFETY: the slot is in the ring. If it waits, the kernel leaves it alone.
        let wc = unsafe { slot.as_ref() };
        if head > self.ring.mask || !is_plain(wc) {
            rare();
            return false;
        }
        let after = self.ring.after(tail);
        *place = MaybeUninit::new(*wc);
        indexes.store_tail(after);
        self.end_run();
        true
    }

    /// The completion that a walk is on.
    #[inline]
    pub fn current(&self) -> &Wc {
        // SAFETY: it is always a slot of the ring. During a walk the kernel leaves it alone.
        unsafe { self.current.as_ref() }
    }

    /// Moves a walk to the next completion, if there is one.
    pub fn step(&mut self) -> Result<Option<&Wc>> {
        let ((tail, slot), head) = (self.oldest(), self.head()?);
        if head == tail {
            return Ok(None);
        }
        let after = self.ring.after(tail);
        self.ring.indexes().store_tail(after);
        (self.current, self.run_end) = (slot, if head < after { self.ring.mask } else { head });
        Ok(Some(self.current()))
    }

    /// The short cut for a walk: moves to the next completion of the run, if there is one and it is
    /// a success. Returns its id. The first step takes all that waits as its run, unless that goes
    /// round the ring's end.
    #[inline(always)]
    pub fn step_in_run(&mut self, is_first: bool) -> Option<u64> {
        let Self { ring, run_end, current } = self;
        let (indexes, first) = (ring.indexes(), ring.slots);
        let tail = indexes.tail.load(Relaxed) as usize;
        let after = tail + 1;
        if is_first {
            let head = indexes.load_head();
            if head > ring.mask {
                rare();
                return None;
            }
            // A lone completion needs no run.
            if after != head as usize {
                *run_end = head;
                (after < head as usize).then_some(())?;
            }
        } else if after > *run_end as usize {
            return None;
        }
        // SAFETY: `tail` is less than `mask`, and its slot waits, so the kernel leaves it alone.
        let wc = unsafe { first.add(tail * ring.stride).cast::<Wc>().as_ref() };
        if wc.status != WcStatus::SUCCESS {
            rare();
            return None;
        }
        *current = wc.into();
        indexes.store_tail(after as u32);
        Some(wc.wr_id)
    }

    /// Sends the walk's next step to [`step`](Self::step).
    #[inline]
    pub fn end_run(&mut self) {
        self.run_end = 0;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ring.indexes().load_head() == self.tail()
    }
}
