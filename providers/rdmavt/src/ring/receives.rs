//! The ring of a receive queue or an SRQ. We produce and the kernel consumes.

use ferrule_abi::rdmavt::{RecvEntry, recv_slot_bytes};
use ferrule_abi::verbs::Sge;
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::Mapping;
use ferrule_core::{Errno, Result, refuse};

use super::memory::{MmapInfo, Ring, mapper};

/// The producer's end of a receive ring.
pub struct ReceiveRing {
    pub(super) ring: Ring,
    slot_bytes: usize,
    /// The most SGEs that a slot holds. The kernel does not check this.
    max_sge: u32,
    /// The slot to fill next. Always less than the number of slots.
    head: u32,
    /// The number of slots, or 0 if there is no short cut.
    short_cut_slots: u32,
    /// Whether the head has gone round since the ring was rewound.
    has_wrapped: bool,
}

impl ReceiveRing {
    /// Maps a new ring, or a resized one that already holds receives.
    pub fn map(kernel: &Kernel, info: MmapInfo, max_sge: u32) -> Result<Self> {
        Self::new(info.depth, max_sge, mapper(kernel, "receive ring", info))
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
        let max_sge = max_sge.min(u8::MAX.into());
        let mut new =
            Self { ring, slot_bytes, max_sge, head, short_cut_slots: 0, has_wrapped: false };
        new.allow_short_cut(true);
        Ok(new)
    }

    /// Says whether [`try_post`](Self::try_post) may post.
    pub fn allow_short_cut(&mut self, allowed: bool) {
        self.short_cut_slots = if allowed && self.max_sge > 0 { self.ring.slots } else { 0 };
    }

    /// The most SGEs that a receive may have.
    pub fn max_sge(&self) -> u32 {
        self.max_sge
    }

    #[inline]
    fn slot(&self, index: u32) -> *mut RecvEntry {
        self.ring.entries().wrapping_add(index as usize * self.slot_bytes).cast()
    }

    #[inline]
    fn after(&self, index: u32) -> u32 {
        if index + 1 == self.ring.slots { 0 } else { index + 1 }
    }

    #[inline]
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
        self.has_wrapped |= head < self.head;
        self.publish(head);
        outcome
    }

    /// As [`post`](Self::post), for the usual case: every receive has one SGE, and the list fits
    /// before the end of the ring. Otherwise posts nothing.
    #[inline]
    pub fn try_post(&mut self, first: RecvWr<'_>) -> bool {
        let (mut head, tail) = (self.head, self.ring.indexes().load_tail());
        if tail >= self.short_cut_slots {
            return false;
        }
        let limit = if tail > head { tail } else { self.short_cut_slots };
        let (mut slot, slot_bytes) = (self.slot(head), self.slot_bytes);
        let mut next = Some(first);
        while let Some(request) = next {
            head += 1;
            let Some(sges) = request.exact_sges::<1>().filter(|_| head < limit) else {
                return false;
            };
            // SAFETY: the slot is short of the limit, so it is free, in the ring, and holds an SGE.
            unsafe { fill(slot, request.wr_id(), sges) };
            (slot, next) = (slot.wrapping_byte_add(slot_bytes), request.next());
        }
        self.publish(head);
        true
    }

    #[inline]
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

    /// Takes every pending receive, in the kernel's place. It must not be consuming.
    pub fn discard_pending(&mut self) {
        self.ring.indexes().store_tail(self.head);
    }

    /// The most receives that can have been pending at once since the ring was rewound.
    pub fn most_pending(&self) -> u32 {
        if self.has_wrapped { self.ring.slots - 1 } else { self.head }
    }

    /// Empties the ring and goes back to its first slot, as kernels before 5.3 do at RESET. The
    /// kernel must not be consuming.
    pub fn rewind(&mut self) {
        self.has_wrapped = false;
        self.publish(0);
        self.discard_pending();
    }

    /// Lends the kernel `count` receives of `sges` in place of the pending ones, which start at the
    /// first slot and stay as they are. Each call of `lend`'s argument shows all `count` anew. The
    /// kernel must not be consuming when `lend` returns.
    pub fn with_spares(
        &mut self,
        count: u32,
        sges: &[Sge],
        lend: impl FnOnce(&dyn Fn()) -> Result<()>,
    ) -> Result<()> {
        let (start, end, indexes) = (self.head, self.head + count, self.ring.indexes());
        if end >= self.ring.slots || sges.len() > self.max_sge as usize {
            return Err(Errno::ENOSPC);
        }
        // SAFETY: each is a slot of the ring, with room for the SGEs.
        (start..end).for_each(|index| unsafe { fill(self.slot(index), 0, sges) });
        indexes.store_head(end);
        let outcome = lend(&|| indexes.store_tail(start));
        indexes.store_tail(0);
        self.publish(start);
        outcome
    }
}

/// # Safety
/// `slot` is a slot of a ring, with room for `sges`.
#[inline]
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
#[inline]
pub fn bad_sges(request: RecvWr<'_>, max_sge: u32) -> Errno {
    let count = request.num_sge();
    refuse!(
        EINVAL,
        "num_sge is {count}; pass an sg_list of 0 to {max_sge}, or create a wider queue"
    )
}
