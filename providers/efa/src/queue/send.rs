//! The send queue: a ring in the device's own write-combined memory, and its doorbell.
//!
//! WQEs are written whole, in ascending order, and never read back. They have a fence on each side
//! and then a doorbell, which comes early if the device's batch limit is reached.

use std::num::NonZeroU32;

use ferrule_abi::efa::io::TxMeta;
use ferrule_abi::verbs::{QpState, SendFlags, SendOps};
use ferrule_core::mmio::Block;
use ferrule_core::rare;
use ferrule_core::vector::Vector;

use super::ids::{FreeIds, OWN_ID, Taker};
use super::refusal::Refusal;
use super::staging::{Staged, Staging};
use super::wqe::{Wqe, control};

/// The device's side of a send queue.
pub trait SendPort {
    /// Writes the next blocks. It stops after the ring's last, and then returns true.
    fn store(&mut self, blocks: impl IntoIterator<Item = Block>) -> bool;
    /// Makes the ring's first block the next.
    fn rewind(&mut self);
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
    /// Whether both are at least one.
    pub takes_a_buffer: bool,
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
    pub max_batch: NonZeroU32,
}

/// The poster's state. The ring has a slot for each request that can be in flight, and that number
/// is a power of two.
pub struct SendQueue<P> {
    /// `ibv_wr_*` calls reserve theirs here.
    pub ids: FreeIds,
    ring: SendRing<P>,
}

struct SendRing<P> {
    port: P,
    /// WQEs that the device has been told of.
    announced: u16,
    /// What every WQE of this lap has: some flags, the phase, and the upper bits of a 64-bit id.
    meta: [Vector; 2],
    max_batch: NonZeroU32,
}

impl<P: SendPort> SendQueue<P> {
    /// A new queue.
    pub fn new(port: P, ids: FreeIds, format: Format) -> Self {
        let id_word = if format.has_long_ids { OWN_ID } else { 0 };
        let flags = TxMeta::CTRL2_FIRST | TxMeta::CTRL2_LAST | TxMeta::CTRL2_COMPLETION;
        let meta = [control(TxMeta::CTRL1_META, flags), Vector::of(0, id_word)];
        Self { ids, ring: SendRing { port, announced: 0, meta, max_batch: format.max_batch } }
    }

    /// Starts again at the first slot, with new ids. The phase carries on, as it does in
    /// rdma-core's provider, which is the only evidence of what the device expects.
    pub fn reset(&mut self, ids: FreeIds) {
        self.ring.port.rewind();
        (self.ring.announced, self.ids) = (0, ids);
    }

    /// Starts writing. Here and below, the caller has taken a fenced lock since the last doorbell.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_, P> {
        let (ring, ids) = (&mut self.ring, self.ids.taker());
        ring.port.fence_after_lock();
        Batch { room: ring.max_batch.get(), ring, ids }
    }

    /// A batch of one request on a queue of 64-byte WQEs, if there is room.
    #[inline(always)]
    pub fn send_one(&mut self, wr_id: u64, wqe: impl FnOnce() -> Wqe) -> Option<()> {
        let id = self.ids.taker().take(wr_id)?;
        self.ring.send_one(id, wqe);
        Some(())
    }

    /// The same for a request that has reserved its id.
    #[inline(always)]
    pub fn send_one_staged(&mut self, wqe: &Wqe) -> Option<()> {
        let id = self.ids.launcher()(wqe.id())?;
        self.ring.send_one(id, || *wqe);
        Some(())
    }

    /// Sends all that is staged.
    #[inline(always)]
    pub fn send_staged(&mut self, staging: &Staging) {
        let (ring, launch) = (&mut self.ring, self.ids.launcher());
        let seal = |Staged(wqe): &Staged, meta| {
            wqe.seal(
                launch(wqe.id()).unwrap_or_else(|| {
                    rare();
                    0
                }),
                &meta,
            )
        };
        let (mut rest, mut overflows) = (staging.requests(), staging.overflows());
        ring.port.fence_after_lock();
        while !rest.is_empty() {
            let requests;
            (requests, rest) = rest.split_at(rest.len().min(ring.max_batch.get() as usize));
            if let Some(overflows) = &mut overflows {
                for (request, overflow) in requests.iter().zip(overflows) {
                    ring.store([seal(request, ring.meta), *overflow]);
                }
            } else {
                let mut requests = requests.iter();
                let mut meta = ring.meta;
                while ring.store(requests.by_ref().map(|request| seal(request, meta))) {
                    meta = ring.meta;
                }
            }
            if rest.is_empty() {
                return ring.announce(requests.len() as u32);
            }
            ring.announce_full_batch();
        }
    }
}

impl<P: SendPort> SendRing<P> {
    /// As [`SendPort::store`], and flips the phase at the end of a lap.
    #[inline(always)]
    fn store(&mut self, blocks: impl IntoIterator<Item = Block>) -> bool {
        let ends_lap = self.port.store(blocks);
        if ends_lap {
            self.meta[0] = self.meta[0] ^ control(0, TxMeta::CTRL2_PHASE);
        }
        ends_lap
    }

    #[inline(always)]
    fn send_one(&mut self, id: u16, wqe: impl FnOnce() -> Wqe) {
        self.port.fence_after_lock();
        self.store([wqe().seal(id, &self.meta)]);
        self.announce(1);
    }

    /// Tells the device of `count` more WQEs.
    #[inline(always)]
    fn announce(&mut self, count: u32) {
        self.announced = self.announced.wrapping_add(count as u16);
        self.port.fence();
        self.port.ring(self.announced);
    }

    /// The same at the batch limit, with more to come.
    #[inline(always)]
    fn announce_full_batch(&mut self) {
        self.announce(self.max_batch.get());
        // Without this, the next WQEs could overtake the doorbell and join its batch.
        self.port.fence();
    }
}

/// Requests on their way to the device, which is told of them on drop.
pub struct Batch<'a, P: SendPort> {
    ring: &'a mut SendRing<P>,
    ids: Taker<'a>,
    /// How many more WQEs may be written before a doorbell.
    room: u32,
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
        let (id, ring) = (self.ids.take(wr_id)?, &mut *self.ring);
        if self.room == 0 {
            rare();
            ring.announce_full_batch();
            self.room = ring.max_batch.get();
        }
        self.room -= 1;
        ring.store([wqe().seal(id, &ring.meta)]);
        if let Some(overflow) = overflow {
            ring.store([*overflow]);
        }
        Some(())
    }
}

impl<P: SendPort> Drop for Batch<'_, P> {
    #[inline]
    fn drop(&mut self) {
        if self.room != self.ring.max_batch.get() {
            self.ring.announce(self.ring.max_batch.get() - self.room);
        }
    }
}
