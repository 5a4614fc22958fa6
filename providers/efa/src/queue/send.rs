//! The send queue: a ring in the device's own write-combined memory, and its doorbell.
//!
//! WQEs are written whole, in ascending order, and never read back. A [`Batch`] puts a fence on
//! each side of them and rings the doorbell, early if the device's batch limit is reached.

use std::mem::offset_of;

use ferrule_abi::efa::io::TxMeta;
use ferrule_abi::verbs::{QpState, SendFlags, SendOps};
use ferrule_core::mmio::Block;

use super::ids::RequestIds;
use super::refusal::Refusal;

const CTRL2_SHIFT: usize = 8 * offset_of!(TxMeta, ctrl2);

/// The device's side of a send queue.
pub trait SendPort {
    /// Writes one block. `position` counts blocks, and wraps at the end of the ring.
    fn store(&self, position: u32, block: Block);
    /// Completes earlier stores before later ones.
    fn fence(&self);
    /// [`Self::fence`] for a caller that has taken a lock since its last doorbell.
    fn fence_after_lock(&self);
    /// Tells the device how many WQEs have been written.
    fn ring(&self, posted: u16);
}

/// What one QP accepts in a send request.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `SIGNALED` if the QP signals every request, or else nothing.
    pub implied_flags: SendFlags,
    /// The most buffers in a send.
    pub send_buffers: u32,
    /// The most local buffers in an RDMA request.
    pub rdma_buffers: u32,
    /// The most bytes of inline data.
    pub inline_bytes: u32,
    /// Whether an RDMA write may be inline.
    pub inline_write: bool,
    /// The `ibv_wr_*` operations that were asked for.
    pub operations: SendOps,
}

impl Limits {
    /// Checks a request's flags.
    #[inline(always)]
    pub fn check_flags(&self, flags: SendFlags) -> Result<(), Refusal> {
        let effective = flags.0 | self.implied_flags.0;
        if effective & !SendFlags::INLINE.0 == SendFlags::SIGNALED.0 {
            Ok(())
        } else if effective & SendFlags::SIGNALED.0 == 0 {
            Err(Refusal::Unsignalled)
        } else {
            Err(Refusal::Flags(flags))
        }
    }

    /// Checks the length of a request's inline data.
    #[inline(always)]
    pub fn check_inline(&self, length: usize) -> Result<(), Refusal> {
        let limit = self.inline_bytes;
        if length <= limit as usize { Ok(()) } else { Err(Refusal::InlineLength { length, limit }) }
    }
}

/// Checks that a QP in this state may send.
#[inline(always)]
pub fn check_state(state: QpState) -> Result<(), Refusal> {
    match state {
        QpState::RTS | QpState::SQD => Ok(()),
        _ => Err(Refusal::NotReadyToSend(state)),
    }
}

/// The poster's state. The ring is as deep as the queue has ids.
pub struct SendQueue<P> {
    port: P,
    /// WQEs written, and so ids taken.
    posted: u32,
    /// `ctrl2` for this lap, in its place in a WQE's first word.
    control: u64,
    max_batch: u32,
}

impl<P: SendPort> SendQueue<P> {
    /// A new queue whose device takes at most `max_batch` WQEs between doorbells.
    pub fn new(port: P, max_batch: u32) -> Self {
        let control = TxMeta::CTRL2_FIRST | TxMeta::CTRL2_LAST | TxMeta::CTRL2_COMPLETION;
        Self {
            port,
            posted: 0,
            control: u64::from(control) << CTRL2_SHIFT,
            max_batch: max_batch.max(1),
        }
    }

    /// Starts again at the first slot. The phase carries on, as it does in rdma-core's provider,
    /// which is the only evidence of what the device expects.
    pub fn reset(&mut self) {
        self.posted = 0;
    }

    /// How many more requests fit.
    #[inline(always)]
    pub fn room(&self, ids: &RequestIds) -> u32 {
        ids.supplied().wrapping_sub(self.posted)
    }

    /// Checks that `count` more requests fit.
    #[inline(always)]
    pub fn check_room(&self, ids: &RequestIds, count: usize) -> Result<(), Refusal> {
        if count <= self.room(ids) as usize {
            Ok(())
        } else {
            Err(Refusal::SendQueueFull { depth: ids.capacity() })
        }
    }

    /// Does what taking a lock would have done for the next batch.
    #[inline(always)]
    pub fn fence(&self) {
        self.port.fence();
    }

    /// Starts writing. `locked` says that the caller has just taken the queue's lock.
    #[inline(always)]
    pub fn batch<'a>(&'a mut self, ids: &'a RequestIds, locked: bool) -> Batch<'a, P> {
        if locked {
            self.port.fence_after_lock();
        } else {
            self.port.fence();
        }
        Batch { posted: self.posted, unannounced: 0, queue: self, ids }
    }
}

/// Requests on their way to the device, which is told of them on drop.
pub struct Batch<'a, P: SendPort> {
    queue: &'a mut SendQueue<P>,
    ids: &'a RequestIds,
    posted: u32,
    /// WQEs written since the last doorbell.
    unannounced: u32,
}

impl<P: SendPort> Batch<'_, P> {
    /// How many requests have been written.
    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.posted.wrapping_sub(self.queue.posted)
    }

    /// Checks that one more request fits.
    #[inline(always)]
    pub fn check_room(&self) -> Result<(), Refusal> {
        if self.posted != self.ids.supplied() {
            Ok(())
        } else {
            Err(Refusal::SendQueueFull { depth: self.ids.capacity() })
        }
    }

    /// Writes a request, for which the caller has checked that there is room.
    #[inline(always)]
    pub fn push<const WIDE: bool>(&mut self, wr_id: u64, [mut first, second]: [Block; 2]) {
        let queue = &mut *self.queue;
        if self.unannounced != 0 && self.unannounced == queue.max_batch {
            queue.port.fence();
            queue.port.ring(self.posted as u16);
            // Without this, the next WQEs could overtake the doorbell and join its batch.
            queue.port.fence();
            self.unannounced = 0;
        }
        first[0] |= queue.control | u64::from(self.ids.take(self.posted, wr_id));
        if WIDE {
            let position = self.posted.wrapping_mul(2);
            queue.port.store(position, first);
            queue.port.store(position | 1, second);
        } else {
            queue.port.store(self.posted, first);
        }
        self.posted = self.posted.wrapping_add(1);
        self.unannounced += 1;
        if self.ids.starts_lap(self.posted) {
            queue.control ^= u64::from(TxMeta::CTRL2_PHASE) << CTRL2_SHIFT;
        }
    }
}

impl<P: SendPort> Drop for Batch<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.unannounced != 0 {
            self.queue.posted = self.posted;
            self.queue.port.fence();
            self.queue.port.ring(self.posted as u16);
        }
    }
}
