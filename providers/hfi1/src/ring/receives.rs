//! The ring of a receive queue or an SRQ. We produce and the kernel consumes.

use ferrule_abi::rvt::{RecvEntry, recv_slot_bytes};
use ferrule_abi::verbs::Sge;
use ferrule_core::atomic::Ordering;
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::{Errno, Result, refuse};

use super::{Offer, Ring, mapper};

/// The producer's end of a receive ring.
pub struct ReceiveRing {
    ring: Ring,
    slot_bytes: usize,
    /// The most SGEs that a slot holds. The kernel does not check this.
    max_sge: u32,
    /// The slot to fill next. Always less than the number of slots.
    head: u32,
    /// The first slot that was not free when we last looked: the one before the kernel's tail.
    /// The kernel moves its tail before it reads an entry, and only this spare slot protects it.
    stop: u32,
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
        let head = ring.checked(ring.indexes().head.load(Ordering::Acquire))?;
        // A slot has one byte for the count.
        Ok(Self { ring, slot_bytes, max_sge: max_sge.min(u8::MAX.into()), head, stop: head })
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
        // Pairs with the kernel's release of `tail`.
        self.ring.checked(self.ring.indexes().tail.load(Ordering::Acquire))
    }

    /// Writes a list of receives and shows them to the kernel with one store.
    #[inline(always)]
    pub fn post<'a>(
        &mut self,
        first: RecvWr<'a>,
        mut posted: impl FnMut(RecvWr<'a>),
    ) -> Posted<RecvWr<'a>> {
        let mut head = self.head;
        let outcome = first.and_following().try_for_each(|request| {
            head = self.write(head, request).map_err(|errno| request.reject(errno))?;
            posted(request);
            Ok(())
        });
        self.publish(head);
        outcome
    }

    /// Fills slot `head`, and returns the next.
    #[inline(always)]
    fn write(&mut self, head: u32, request: RecvWr<'_>) -> Result<u32> {
        let sges = request.sges(self.max_sge).ok_or_else(|| bad_sges(request, self.max_sge))?;
        if head == self.stop {
            let depth = self.ring.slots - 1;
            self.stop = self.tail()?.checked_sub(1).unwrap_or(depth);
            if head == self.stop {
                return Err(refuse!(
                    ENOMEM,
                    "all {depth} receives are posted; wait for one to complete"
                ));
            }
        }
        let slot = self.slot(head);
        // SAFETY: `head` is a free slot of the ring, with room for `max_sge` SGEs after its entry.
        unsafe {
            slot.cast::<[u64; 2]>().write([request.wr_id(), (sges.len() as u64).to_le()]);
            let buffers = slot.add(1).cast::<Sge>();
            match sges {
                [only] => buffers.write(*only),
                // Volatile keeps this a loop: a call of `memcpy` would cost the usual case registers.
                _ => sges
                    .iter()
                    .enumerate()
                    .for_each(|(at, sge)| buffers.add(at).write_volatile(*sge)),
            }
        }
        Ok(self.after(head))
    }

    #[inline(always)]
    fn publish(&mut self, head: u32) {
        self.head = head;
        // Pairs with the kernel's acquire of `head`, before it reads the entries.
        self.ring.indexes().head.store(head, Ordering::Release);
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
        self.publish(tail);
        self.stop = tail;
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

/// Says why a receive's SGEs were refused.
#[inline(always)]
pub fn bad_sges(request: RecvWr<'_>, max_sge: u32) -> Errno {
    let count = request.num_sge();
    refuse!(
        EINVAL,
        "num_sge is {count}; pass an sg_list of 0 to {max_sge}, or create a wider queue"
    )
}
