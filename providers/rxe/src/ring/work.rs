//! The ring of a send queue, a receive queue or an SRQ. We produce and the kernel consumes.
//!
//! WQEs are written from `next` on, where the kernel doesn't look, and shown to it with one store.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use ferrule_abi::rxe::MmapInfo;
use ferrule_abi::uverbs::{Cmd, PostSend};
use ferrule_abi::verbs::{self, Sge};
use ferrule_core::Result;
use ferrule_core::boundary::InlineData;
use ferrule_core::kernel::Kernel;
use zerocopy::FromBytes;

use super::Ring;

/// The producer's end of a ring whose slots start with a `W`.
pub struct WorkRing<W> {
    ring: Ring,
    /// The slot to fill next. One slot stays free even in a full ring, so this one always is.
    next: u32,
    max_sge: u32,
    max_inline: u32,
    /// The WQE that [`open`](Self::open) last added, until it is closed, shown or discarded.
    open: Option<NonNull<W>>,
}

// SAFETY: it points only into the ring's own mapping.
unsafe impl<W> Send for WorkRing<W> {}

/// A slot that the kernel has not been shown. It has room for at least one SGE.
pub struct Slot<'a, W> {
    wqe: NonNull<W>,
    ring: &'a WorkRing<W>,
}

impl<W: FromBytes> WorkRing<W> {
    /// Maps a new ring, or a resized one that already holds WQEs.
    pub fn map(
        kernel: &Kernel,
        what: &'static str,
        info: MmapInfo,
        max_sge: u32,
        max_inline: u32,
    ) -> Result<Self> {
        let payload = (max_sge.max(1) as usize * size_of::<Sge>()).max(max_inline as usize);
        let ring = Ring::map(kernel, what, info, size_of::<W>() + payload)?;
        let next = ring.indexes().load_head() & ring.mask;
        Ok(Self { ring, next, max_sge, max_inline, open: None })
    }

    /// How many WQEs it holds.
    pub fn depth(&self) -> u32 {
        self.ring.mask
    }

    #[inline]
    pub fn max_sge(&self) -> u32 {
        self.max_sge
    }

    pub fn max_inline(&self) -> u32 {
        self.max_inline
    }

    /// Whether the kernel has taken every WQE.
    pub fn is_empty(&self) -> bool {
        self.ring.indexes().load_tail() == self.next
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.ring.indexes().load_tail() == self.ring.after(self.next)
    }

    /// The slot that [`advance`](Self::advance) keeps.
    #[inline]
    pub fn next_slot(&mut self) -> Slot<'_, W> {
        // SAFETY: `next` is always masked.
        Slot { wqe: unsafe { self.ring.slot(self.next) }.cast(), ring: self }
    }

    /// Keeps the next slot, unless the ring is full.
    #[inline]
    pub fn advance(&mut self) -> bool {
        let after = self.ring.after(self.next);
        let has_room = after != self.ring.indexes().load_tail();
        if has_room {
            self.next = after;
        }
        has_room
    }

    /// Keeps the next slot unless the ring is full, and leaves it open to later changes.
    #[inline]
    pub fn open(&mut self) -> Option<Slot<'_, W>> {
        let wqe = self.next_slot().wqe;
        self.open = self.advance().then_some(wqe);
        self.opened()
    }

    /// The slot that is open.
    #[inline]
    pub fn opened(&mut self) -> Option<Slot<'_, W>> {
        self.open.map(|wqe| Slot { wqe, ring: self })
    }

    #[inline]
    pub fn close(&mut self) {
        self.open = None;
    }

    /// Writes one WQE with `fill` for each of `requests`, and shows them to the kernel. If the ring
    /// fills up, or `fill` returns false, it shows none.
    #[inline(always)]
    pub fn try_publish<R>(
        &mut self,
        requests: impl Iterator<Item = R>,
        mut fill: impl FnMut(Slot<'_, W>, R) -> bool,
    ) -> bool {
        let (mut next, tail) = (self.next, self.ring.indexes().load_tail());
        for request in requests {
            // SAFETY: `next` is always masked.
            let slot = Slot { wqe: unsafe { self.ring.slot(next) }.cast(), ring: self };
            next = self.ring.after(next);
            if next == tail || !fill(slot, request) {
                return false;
            }
        }
        self.next = next;
        self.publish();
        true
    }

    /// Shows the kernel the slots that have been kept. None may be open.
    #[inline]
    pub fn publish(&mut self) {
        self.ring.indexes().store_head(self.next);
    }

    fn published(&self) -> u32 {
        self.ring.indexes().load_head() & self.ring.mask
    }

    /// Forgets the slots that the kernel has not been shown.
    pub fn discard(&mut self) {
        (self.next, self.open) = (self.published(), None);
    }

    /// Copies of the WQEs that the kernel has not been shown, oldest first.
    pub fn unpublished(&self) -> impl Iterator<Item = W> {
        let slots = core::iter::successors(Some(self.published()), |it| Some(self.ring.after(*it)));
        // SAFETY: each index is masked, and any bits are a `W`.
        let read = |index| unsafe { self.ring.slot(index).cast().read() };
        slots.take_while(|index| *index != self.next).map(read)
    }
}

impl<W: FromBytes> Slot<'_, W> {
    /// The fixed part, with whatever an earlier request left in it.
    #[inline]
    pub fn wqe(&mut self) -> &mut W {
        // SAFETY: the slot is ours, is aligned to a power of two, and any bits are a `W`.
        unsafe { self.wqe.as_mut() }
    }

    #[inline]
    fn payload<T>(&mut self) -> *mut T {
        self.wqe.as_ptr().wrapping_add(1).cast()
    }

    #[inline]
    pub fn set_sge(&mut self, sge: &Sge) {
        // SAFETY: `map` has made sure of room for one.
        unsafe { self.payload::<Sge>().copy_from_nonoverlapping(sge, 1) }
    }

    /// Stores the operand of an atomic write, which is smaller than an SGE.
    #[inline]
    pub fn set_operand(&mut self, operand: [u8; 8]) {
        // SAFETY: as above.
        unsafe { self.payload::<[u8; 8]>().write(operand) }
    }

    /// Returns the buffers' total length, or `None` if there are more than `max_sge`.
    #[inline]
    pub fn set_sges(&mut self, sges: &[Sge]) -> Option<u64> {
        if sges.len() > self.ring.max_sge as usize {
            return None;
        }
        if let [only] = sges {
            self.set_sge(only);
            return Some(only.length.into());
        }
        // SAFETY: the slot has room for `max_sge`.
        unsafe { self.payload::<Sge>().copy_from_nonoverlapping(sges.as_ptr(), sges.len()) };
        Some(sges.iter().map(|sge| u64::from(sge.length)).sum())
    }

    /// Returns the total length, or `None` if that is over `max_inline` or a pointer is null.
    #[inline(always)]
    pub fn set_inline(&mut self, pieces: &[impl InlineData]) -> Option<u32> {
        let (start, limit) = (self.payload::<u8>(), self.ring.max_inline as usize);
        let length = pieces.iter().try_fold(0, |used, piece| {
            let bytes = piece.bytes(limit - used)?;
            // SAFETY: the slot has room for `max_inline` bytes.
            unsafe { start.add(used).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            Some(used + bytes.len())
        });
        length.map(|length| length as u32)
    }
}

/// Has the kernel look at a QP's send ring.
#[inline(always)]
pub fn ring_doorbell(kernel: &Kernel, qp_handle: u32) -> Result<()> {
    let wqe_size = size_of::<verbs::SendWr>() as u32;
    let body = PostSend { response: 0, qp_handle, wr_count: 0, sge_count: 0, wqe_size };
    // SAFETY: room for the header and a body that announces no requests.
    let outcome = unsafe { kernel.submit(Cmd::POST_SEND, body, &mut [MaybeUninit::uninit(); 4]) };
    outcome.map_err(|(errno, _)| errno)
}
