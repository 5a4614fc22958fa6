//! The send queue: a ring in the device's own write-combined memory, and its doorbell.
//!
//! WQEs are written whole, in ascending order, and never read back. A [`Batch`] puts a fence on
//! each side of them and rings the doorbell, early if the device's batch limit is reached.

use std::mem::offset_of;

use ferrule_abi::efa::io::TxMeta;
use ferrule_abi::verbs::{QpState, SendFlags, SendOps};
use ferrule_core::mmio::Block;

use super::ids::{FreeIds, Lent, RequestIds};
use super::rare;
use super::refusal::Refusal;
use super::wqe::Wqe;

const CTRL1_SHIFT: usize = 8 * offset_of!(TxMeta, ctrl1);
const CTRL2_SHIFT: usize = 8 * offset_of!(TxMeta, ctrl2);

/// The device's side of a send queue.
pub trait SendPort {
    /// Writes one block. `position` counts blocks, and wraps at the end of the ring.
    fn store(&self, position: u32, block: Block);
    /// Completes earlier stores before later ones.
    fn fence(&self);
    /// [`Self::fence`] for a caller that has taken a lock since its last doorbell.
    fn fence_after_lock(&self);
    /// Does as much for [`Self::fence_after_lock`] as taking a lock would have.
    fn fence_in_place_of_lock(&self);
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
        if flags == SendFlags::SIGNALED {
            return Ok(());
        }
        rare();
        self.check_any_flags(flags)
    }

    /// [`Self::check_flags`], for a caller that expects more than `SIGNALED`.
    #[inline(always)]
    pub fn check_any_flags(&self, flags: SendFlags) -> Result<(), Refusal> {
        let effective = flags.0 | self.implied_flags.0;
        if effective & !SendFlags::INLINE.0 == SendFlags::SIGNALED.0 {
            return Ok(());
        }
        if effective & SendFlags::SIGNALED.0 == 0 {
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

/// The poster's state. The ring has a slot for each request that can be in flight, and that number
/// is a power of two.
pub struct SendQueue<P> {
    writer: Writer<P>,
    /// The requests' ids.
    pub ids: RequestIds,
}

struct Writer<P> {
    port: P,
    /// WQEs that the device has been told of.
    announced: u32,
    /// The count at which the ring next wraps.
    lap_end: u32,
    /// Until then, the common flags and the first id, in their places in a WQE's first word.
    control: u64,
    depth: u32,
    max_batch: u32,
}

impl<P: SendPort> Writer<P> {
    const PHASE: u64 = (TxMeta::CTRL2_PHASE as u64) << CTRL2_SHIFT;

    /// Goes back to the first slot, with the phase as it is.
    fn rewind(&mut self, ids: &FreeIds) {
        let control = TxMeta::CTRL2_FIRST | TxMeta::CTRL2_LAST | TxMeta::CTRL2_COMPLETION;
        self.control = self.control & Self::PHASE
            | u64::from(TxMeta::CTRL1_META) << CTRL1_SHIFT
            | u64::from(control) << CTRL2_SHIFT
            | u64::from(ids.first_id());
        (self.announced, self.lap_end) = (0, self.depth);
    }

    /// Flips the phase if WQE number `posted` starts a lap.
    #[inline(always)]
    fn turn_lap(&mut self, posted: u32) {
        if posted == self.lap_end {
            rare();
            self.control ^= Self::PHASE;
            self.lap_end = posted.wrapping_add(self.depth);
        }
    }

    /// The count at which the phase changes or a doorbell is due.
    #[inline(always)]
    fn next_stop(&self) -> u32 {
        self.announced.wrapping_add(self.max_batch.min(self.lap_end.wrapping_sub(self.announced)))
    }

    #[inline(always)]
    fn write<const WIDE: bool>(&self, posted: u32, id_index: usize, wqe: Wqe) {
        let [mut first, second] = wqe.blocks();
        first[0] += self.control + id_index as u64;
        if WIDE {
            let position = posted.wrapping_mul(2);
            self.port.store(position, first);
            self.port.store(position | 1, second);
        } else {
            self.port.store(posted, first);
        }
    }

    #[inline(always)]
    fn announce(&mut self, posted: u32) {
        self.announced = posted;
        self.port.fence();
        self.port.ring(posted as u16);
    }
}

impl<P: SendPort> SendQueue<P> {
    /// A new queue whose device takes at most `max_batch` WQEs between doorbells.
    pub fn new(port: P, ids: RequestIds, max_batch: u32) -> Self {
        let (depth, max_batch) = (ids.capacity(), max_batch.max(1));
        let mut writer = Writer { port, announced: 0, lap_end: 0, control: 0, depth, max_batch };
        writer.rewind(&ids);
        Self { writer, ids }
    }

    /// Starts again at the first slot, after the ids have. The phase carries on, as it does in
    /// rdma-core's provider, which is the only evidence of what the device expects.
    pub fn reset(&mut self) {
        self.writer.turn_lap(self.writer.announced);
        self.writer.rewind(&self.ids);
    }

    /// Does what taking a lock would have done for the next batch.
    #[inline(always)]
    pub fn fence_in_place_of_lock(&self) {
        self.writer.port.fence_in_place_of_lock();
    }

    /// Starts writing. Since the last doorbell the caller has taken the queue's lock, or else called
    /// [`Self::fence_in_place_of_lock`].
    #[inline(always)]
    pub fn batch(&mut self) -> Batch<'_, P> {
        self.writer.port.fence_after_lock();
        Batch {
            posted: self.writer.announced,
            stop: self.writer.next_stop(),
            writer: &mut self.writer,
            ids: self.ids.lend(),
        }
    }

    /// A batch of one request, if there is room. The closures let their loads come as late as can
    /// be, which keeps registers free.
    #[inline(always)]
    pub fn send_one<const WIDE: bool>(
        &mut self,
        wr_id: impl FnOnce() -> u64,
        wqe: impl FnOnce() -> Wqe,
    ) -> Option<()> {
        let (id_index, writer) = (self.ids.take(wr_id)?, &mut self.writer);
        writer.port.fence_after_lock();
        let posted = writer.announced;
        writer.turn_lap(posted);
        writer.write::<WIDE>(posted, id_index, wqe());
        writer.announce(posted.wrapping_add(1));
        Some(())
    }
}

/// Checks that `count` more requests fit.
#[inline(always)]
pub fn check_room(ids: &FreeIds, count: usize) -> Result<(), Refusal> {
    ids.has(count).then_some(()).ok_or(Refusal::SendQueueFull { depth: ids.capacity() })
}

/// Requests on their way to the device, which is told of them on drop.
pub struct Batch<'a, P: SendPort> {
    writer: &'a mut Writer<P>,
    ids: Lent<'a>,
    posted: u32,
    stop: u32,
}

impl<P: SendPort> Batch<'_, P> {
    /// Checks that one more request fits.
    pub fn check_room(&self) -> Result<(), Refusal> {
        check_room(&self.ids, 1)
    }

    /// Writes a request, if there is room.
    #[inline(always)]
    pub fn push<const WIDE: bool>(
        &mut self,
        wr_id: impl FnOnce() -> u64,
        wqe: impl FnOnce() -> Wqe,
    ) -> Option<()> {
        let (id_index, writer, posted) = (self.ids.take(wr_id)?, &mut *self.writer, self.posted);
        if posted == self.stop {
            rare();
            if posted.wrapping_sub(writer.announced) == writer.max_batch {
                writer.announce(posted);
                // Without this, the next WQEs could overtake the doorbell and join its batch.
                writer.port.fence();
            }
            writer.turn_lap(posted);
            self.stop = writer.next_stop();
        }
        writer.write::<WIDE>(posted, id_index, wqe());
        self.posted = posted.wrapping_add(1);
        Some(())
    }
}

impl<P: SendPort> Drop for Batch<'_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.posted != self.writer.announced {
            self.writer.announce(self.posted);
        }
    }
}
