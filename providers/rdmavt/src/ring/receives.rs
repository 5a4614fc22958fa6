//! The ring of a receive queue or an SRQ. We produce and the kernel consumes.

use ferrule_abi::rdmavt::{RecvEntry, recv_slot_bytes};
use ferrule_abi::verbs::Sge;
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::{Errno, Result, rare, refuse};

use super::{Offer, Ring, mapper};

/// The producer's end of a receive ring.
pub struct ReceiveRing {
    ring: Ring,
    slot_bytes: usize,
    /// The most SGEs that a slot holds. The kernel does not check this.
    max_sge: u32,
    /// The slot to fill next. Always less than the number of slots.
    head: u32,
    /// The head can move up to just short of this without wrapping, over free slots that hold an SGE.
    clear_until: u32,
}

impl ReceiveRing {
    /// Maps a new ring, or a resized one that already holds receives.
    pub fn map(kernel: &Kernel, offer: Offer, max_sge: u32) -> Result<Self> {
        Self::new(offer.depth, max_sge, mapper(kernel, "receive ring", offer))
    }

    pub(super) fn new(
        depth: u32,
        max_sge: u32,
        map: impl FnOnce(usize) -> Result<Mapping>,
    ) -> Result<Self> {
        let slot_bytes = recv_slot_bytes(max_sge);
        let ring = Ring::new(depth, slot_bytes, map)?;
        let head = ring.checked(ring.indexes().load_head())?;
        // A slot has one byte for the count.
        Ok(Self { ring, slot_bytes, max_sge: max_sge.min(u8::MAX.into()), head, clear_until: 0 })
    }

    /// The most SGEs that a receive may have.
    pub fn max_sge(&self) -> u32 {
        self.max_sge
    }

    #[inline(always)]
    fn slot(&self, index: u32) -> *mut RecvEntry {
        self.ring.entries().wrapping_add(index as usize * self.slot_bytes).cast()
    }

    #[inline(always)]
    fn after(&self, index: u32) -> u32 {
        if index + 1 == self.ring.slots { 0 } else { index + 1 }
    }

    #[inline(always)]
    fn tail(&self) -> Result<u32> {
        self.ring.checked(self.ring.indexes().load_tail())
    }

    /// Writes a list of receives and shows them to the kernel with one store.
    pub fn post<'a>(
        &mut self,
        first: RecvWr<'a>,
        mut posted: impl FnMut(RecvWr<'a>),
    ) -> Posted<RecvWr<'a>> {
        let (mut head, depth) = (self.head, self.ring.slots - 1);
        let tail = self.tail().map_err(|errno| first.reject(errno))?;
        let outcome = first.and_following().try_for_each(|request| {
            let Some(sges) = request.sges(self.max_sge) else {
                return Err(request.reject(bad_sges(request, self.max_sge)));
            };
            // The kernel moves its tail before it reads an entry. Only the spare slot protects it.
            if self.after(head) == tail {
                let errno =
                    refuse!(ENOMEM, "all {depth} receives are posted; wait for one to complete");
                return Err(request.reject(errno));
            }
            // SAFETY: `head` is a free slot, and the SGEs are no more than it holds.
            unsafe { fill(self.slot(head), request.wr_id(), sges) };
            head = self.after(head);
            posted(request);
            Ok(())
        });
        self.jump(head);
        outcome
    }

    /// As [`post`](Self::post), for the usual case: every receive has one SGE, and the list fits
    /// before the end of the ring. Otherwise posts nothing.
    #[inline(always)]
    pub fn try_post<'a>(&mut self, requests: impl Iterator<Item = RecvWr<'a>>) -> Option<()> {
        let (mut head, mut limit, slot_bytes) = (self.head, self.clear_until, self.slot_bytes);
        let mut slot = self.slot(head);
        for request in requests {
            let sges = request.exact_sges::<1>()?;
            head += 1;
            if head >= limit {
                rare();
                limit = self.look_ahead().filter(|limit| head < *limit)?;
            }
            // SAFETY: the slot is short of the limit, so it is free, in the ring, and holds an SGE.
            unsafe { fill(slot, request.wr_id(), sges) };
            slot = slot.wrapping_byte_add(slot_bytes);
        }
        self.publish(head);
        Some(())
    }

    /// Brings `clear_until` up to date with the kernel's tail.
    #[inline(always)]
    fn look_ahead(&mut self) -> Option<u32> {
        let tail = self.ring.indexes().load_tail();
        if tail >= self.ring.slots || self.max_sge == 0 {
            return None;
        }
        self.clear_until = if tail > self.head { tail } else { self.ring.slots };
        Some(self.clear_until)
    }

    /// Moves the head anywhere, which voids what we knew of the way ahead.
    fn jump(&mut self, head: u32) {
        self.clear_until = 0;
        self.publish(head);
    }

    #[inline(always)]
    fn publish(&mut self, head: u32) {
        self.head = head;
        self.ring.indexes().store_head(head);
    }

    /// The ids of the receives that the kernel has not taken, oldest first.
    pub fn pending(&self) -> Result<impl Iterator<Item = u64>> {
        let slots = core::iter::successors(Some(self.tail()?), |slot| Some(self.after(*slot)));
        // SAFETY: each is a slot of the ring, and the kernel never writes one.
        let id = |slot| unsafe { (&raw const (*self.slot(slot)).wr_id).read_volatile() };
        Ok(slots.take_while(|slot| *slot != self.head).map(id))
    }

    /// Takes back every pending receive. The kernel must not be consuming.
    pub fn clear(&mut self) -> Result<()> {
        let tail = self.tail()?;
        self.jump(tail);
        Ok(())
    }

    /// Makes every free slot a receive with no buffer. The kernel must not be consuming.
    pub fn blank_free_slots(&mut self) -> Result<()> {
        let (tail, mut slot) = (self.tail()?, self.head);
        loop {
            // SAFETY: a slot of the ring.
            unsafe { self.slot(slot).write(RecvEntry::default()) };
            slot = self.after(slot);
            if slot == tail {
                return Ok(());
            }
        }
    }

    #[cfg(test)]
    pub(super) fn memory(&self) -> &Ring {
        &self.ring
    }
}

/// # Safety
/// `slot` is a slot of a ring, with room for `sges`.
#[inline(always)]
unsafe fn fill(slot: *mut RecvEntry, wr_id: u64, sges: &[Sge]) {
    // SAFETY: by the caller's promise.
    unsafe {
        // The count is a byte and seven of padding: one store.
        slot.cast::<[u64; 2]>().write([wr_id, (sges.len() as u64).to_le()]);
        match (slot.add(1).cast::<Sge>(), sges) {
            (place, [only]) => place.copy_from_nonoverlapping(only, 1),
            (place, _) => place.copy_from_nonoverlapping(sges.as_ptr(), sges.len()),
        }
    }
}

/// Says why a receive's SGEs were refused.
#[inline(always)]
pub fn bad_sges(request: RecvWr<'_>, max_sge: u32) -> Errno {
    let count = request.num_sge();
    refuse!(
        EINVAL,
        "num_sge is {count}; pass an sg_list of 0 to {max_sge}, or create a wider queue"
    )
}
