//! The send queue: a ring in the device's own write-combined memory, and its doorbell.
//!
//! WQEs are written whole, in ascending order, and never read back. A [`Batch`] puts a fence on
//! each side of them and rings the doorbell, early if the device's batch limit is reached.

use std::mem::offset_of;

use ferrule_abi::efa::io::TxMeta;
use ferrule_abi::verbs::{QpState, SendFlags, SendOps};
use ferrule_core::mmio::Block;
use ferrule_core::rare;
use zerocopy::transmute;

use super::ids::{FreeIds, OWN_ID, Taker};
use super::refusal::Refusal;
use super::wqe::Wqe;

/// The word of a WQE that has the upper bits of a 64-bit id, and nothing else.
pub const ID_WORD: usize = offset_of!(TxMeta, req_id_high) / size_of::<u64>();

const CTRL2_SHIFT: usize = 8 * offset_of!(TxMeta, ctrl2);
const PHASE: u64 = (TxMeta::CTRL2_PHASE as u64) << CTRL2_SHIFT;
/// The flags that every WQE has in its first word.
const CONTROL: u64 = (TxMeta::CTRL1_META as u64) << (8 * offset_of!(TxMeta, ctrl1))
    | ((TxMeta::CTRL2_FIRST | TxMeta::CTRL2_LAST | TxMeta::CTRL2_COMPLETION) as u64) << CTRL2_SHIFT;

/// The device's side of a send queue.
pub trait SendPort {
    /// Writes one block. `position` counts blocks, and wraps at the end of the ring.
    fn store(&self, position: u32, block: Block);
    /// Completes earlier stores before later ones.
    fn fence(&self);
    /// [`Self::fence`] for a caller that has taken a fenced lock since its last doorbell.
    fn fence_after_lock(&self);
    /// Tells the device how many WQEs have been written.
    fn ring(&self, posted: u16);
}

/// What one QP accepts in a send request.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The valid flags.
    pub flags: FlagRule,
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

/// Which flags a QP's requests must have, and must lack.
#[derive(Clone, Copy, Debug)]
pub struct FlagRule {
    /// `SIGNALED`, unless the QP signals every request.
    required: SendFlags,
    /// The flags that must be as in `required`.
    fixed: u32,
    /// Those and `INLINE`.
    fixed_for_buffers: u32,
}

impl FlagRule {
    /// The rule of a QP that was created with this `sq_sig_all`.
    pub fn new(signal_all: bool) -> Self {
        let required = if signal_all { SendFlags::empty() } else { SendFlags::SIGNALED };
        let fixed_for_buffers = !SendFlags::SIGNALED.0 | required.0;
        Self { required, fixed: fixed_for_buffers & !SendFlags::INLINE.0, fixed_for_buffers }
    }

    /// Checks a request's flags.
    #[inline]
    pub fn check(&self, flags: SendFlags) -> Result<(), Refusal> {
        match (flags.0 ^ self.required.0) & self.fixed {
            0 => Ok(()),
            wrong => {
                rare();
                Err(Refusal::Flags(SendFlags(wrong)))
            }
        }
    }

    /// Whether they are valid, and don't ask for inline data.
    pub fn allows_buffers_with(&self, flags: SendFlags) -> bool {
        flags.0 & self.fixed_for_buffers == self.required.0
    }
}

/// Checks that a QP in this state may send.
pub fn check_state(state: QpState) -> Result<(), Refusal> {
    match state {
        QpState::RTS | QpState::SQD => Ok(()),
        _ => Err(Refusal::NotReadyToSend(state)),
    }
}

/// What the device wants of a send queue's WQEs.
#[derive(Clone, Copy)]
pub struct Format {
    /// Whether their ids have 64 bits.
    pub has_long_ids: bool,
    /// The most between doorbells.
    pub max_batch: u32,
}

/// The poster's state. The ring has a slot for each request that can be in flight, and that number
/// is a power of two.
pub struct SendQueue<P> {
    ids: FreeIds,
    ring: SendRing<P>,
}

struct SendRing<P> {
    port: P,
    /// WQEs that the device has been told of.
    announced: u32,
    /// The count at which the ring next wraps.
    lap_end: u32,
    /// [`CONTROL`], and the phase until then.
    control: u64,
    id_word: u64,
    depth: u32,
    format: Format,
}

impl<P: SendPort> SendQueue<P> {
    /// A new queue.
    pub fn new(port: P, ids: FreeIds, format: Format) -> Self {
        let (depth, id_word) = (ids.capacity(), if format.has_long_ids { OWN_ID } else { 0 });
        let ring = SendRing {
            port,
            announced: 0,
            lap_end: depth,
            control: CONTROL,
            id_word,
            depth,
            format,
        };
        Self { ids, ring }
    }

    /// Starts again at the first slot, with new ids. The phase carries on, as it does in
    /// rdma-core's provider, which is the only evidence of what the device expects.
    pub fn reset(&mut self, ids: FreeIds) {
        self.ring.turn_lap(self.ring.announced);
        (self.ring.announced, self.ring.lap_end, self.ids) = (0, self.ring.depth, ids);
    }

    /// Whether `count` more requests fit.
    pub fn has_room(&self, count: usize) -> bool {
        self.ids.count(self.ring.announced) >= count as i64
    }

    /// Starts writing. The caller has taken a fenced lock since the last doorbell.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_, P> {
        let (ring, ids) = (&mut self.ring, self.ids.taker());
        ring.port.fence_after_lock();
        Batch { posted: ring.announced, stop: ring.next_stop(), ring, ids }
    }

    /// A batch of one request on a queue of 64-byte WQEs, if there is room.
    #[inline(always)]
    pub fn send_one(&mut self, wr_id: u64, wqe: impl FnOnce() -> Wqe) -> Option<()> {
        let (id, ring) = (self.ids.taker().take(wr_id)?, &mut self.ring);
        let posted = ring.announced;
        ring.port.fence_after_lock();
        ring.turn_lap(posted);
        ring.port.store(posted, ring.seal(id, wqe()));
        ring.announce(posted.wrapping_add(1));
        Some(())
    }
}

impl<P: SendPort> SendRing<P> {
    /// Flips the phase if WQE number `posted` starts a lap.
    fn turn_lap(&mut self, posted: u32) {
        if posted == self.lap_end {
            rare();
            self.control ^= PHASE;
            self.lap_end = posted.wrapping_add(self.depth);
        }
    }

    /// The count at which the phase changes or a doorbell is due.
    fn next_stop(&self) -> u32 {
        let rest_of_lap = self.lap_end.wrapping_sub(self.announced);
        self.announced.wrapping_add(self.format.max_batch.min(rest_of_lap))
    }

    /// Adds what the queue decides.
    #[inline]
    fn seal(&self, id: u16, wqe: Wqe) -> Block {
        let mut block: Block = transmute!(wqe);
        block[0] |= self.control | u64::from(id);
        block[ID_WORD] = self.id_word;
        block
    }

    #[inline]
    fn announce(&mut self, posted: u32) {
        self.announced = posted;
        self.port.fence();
        self.port.ring(posted as u16);
    }
}

/// Requests on their way to the device, which is told of them on drop.
pub struct Batch<'a, P: SendPort> {
    ring: &'a mut SendRing<P>,
    ids: Taker<'a>,
    posted: u32,
    stop: u32,
}

impl<P: SendPort> Batch<'_, P> {
    /// Whether one more request fits.
    pub fn has_room(&self) -> bool {
        self.ids.has_one()
    }

    /// Writes a request, if there is room. Each 128-byte WQE comes with its `overflow`.
    #[inline(always)]
    pub fn push(
        &mut self,
        wr_id: u64,
        wqe: impl FnOnce() -> Wqe,
        overflow: Option<&Block>,
    ) -> Option<()> {
        let (id, ring, posted) = (self.ids.take(wr_id)?, &mut *self.ring, self.posted);
        if posted == self.stop {
            rare();
            if posted.wrapping_sub(ring.announced) == ring.format.max_batch {
                ring.announce(posted);
                // Without this, the next WQEs could overtake the doorbell and join its batch.
                ring.port.fence();
            }
            ring.turn_lap(posted);
            self.stop = ring.next_stop();
        }
        if let Some(overflow) = overflow {
            ring.port.store(posted << 1, ring.seal(id, wqe()));
            ring.port.store(posted << 1 | 1, *overflow);
        } else {
            ring.port.store(posted, ring.seal(id, wqe()));
        }
        self.posted = posted.wrapping_add(1);
        Some(())
    }
}

impl<P: SendPort> Drop for Batch<'_, P> {
    #[inline]
    fn drop(&mut self) {
        if self.posted != self.ring.announced {
            self.ring.announce(self.posted);
        }
    }
}
