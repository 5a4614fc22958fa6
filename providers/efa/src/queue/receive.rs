//! The receive queue: a ring of descriptors in host memory, one for each buffer, and its doorbell.

use ferrule_abi::efa::io::{LKEY_MASK, RxDescriptor};
use ferrule_abi::verbs::{QpState, Sge};
use ferrule_core::mmio::{access, mark};
use ferrule_core::rare;

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU16, AtomicU32, AtomicU64};
use super::ids::{FreeIds, Taker};
use super::refusal::Refusal;
use super::ring::Ring;

const ONLY: u32 = RxDescriptor::FIRST | RxDescriptor::LAST;

/// An [`RxDescriptor`] in memory that the device reads.
#[derive(Default)]
#[repr(C)]
#[allow(missing_docs, reason = "as in RxDescriptor")]
pub struct Descriptor {
    pub address: AtomicU64,
    pub req_id: AtomicU16,
    pub length: AtomicU16,
    pub lkey_ctrl: AtomicU32,
}

impl Descriptor {
    #[inline(always)]
    fn write(&self, sge: &Sge, id: u16, ends: u32) {
        mark::<{ access::DESCRIPTOR_STORE }>();
        self.req_id.store(id, Relaxed);
        self.address.store(sge.addr, Relaxed);
        self.lkey_ctrl.store(sge.lkey & LKEY_MASK | ends, Relaxed);
        self.length.store(sge.length as u16, Relaxed);
        if sge.length > u16::MAX.into() {
            rare();
            self.length.store(u16::MAX, Relaxed);
        }
    }
}

/// A receive queue's doorbell.
pub trait ReceivePort {
    /// Makes the descriptors visible to the device, then tells it how many have been written.
    fn announce(&self, written: u16);
}

/// Checks that a QP in this state takes receives.
pub fn check_state(state: QpState) -> Result<(), Refusal> {
    match state {
        QpState::RESET | QpState::ERR => Err(Refusal::NotReadyToReceive(state)),
        _ => Ok(()),
    }
}

/// The poster's state. The ring has room for the most buffers of each request in flight.
pub struct ReceiveQueue<'m, P> {
    descriptors: Ring<'m, Descriptor>,
    port: P,
    ids: FreeIds,
    /// The bytes of descriptors written, over all laps.
    written: usize,
}

impl<'m, P: ReceivePort> ReceiveQueue<'m, P> {
    /// A new queue.
    pub fn new(descriptors: Ring<'m, Descriptor>, port: P, ids: FreeIds) -> Self {
        Self { descriptors, port, ids, written: 0 }
    }

    /// Starts again at the first descriptor, with new ids.
    pub fn reset(&mut self, ids: FreeIds) {
        (self.written, self.ids) = (0, ids);
    }

    /// Starts writing.
    #[inline]
    pub fn batch(&mut self) -> Batch<'_, 'm, P> {
        let (descriptors, ids, written) = (self.descriptors.copy(), self.ids.taker(), self.written);
        Batch { descriptors, ids, written, port: &self.port, home: &mut self.written }
    }

    /// A batch of one request of one buffer, if there is room.
    #[inline]
    pub fn post_one(&mut self, wr_id: u64, sge: &Sge) -> Option<()> {
        let id = self.ids.taker().take(wr_id)?;
        self.descriptors.at(self.written).write(sge, id, ONLY);
        self.written += size_of::<Descriptor>();
        announce(&self.port, self.written);
        Some(())
    }
}

/// Receives on their way to the device, which is told of them on drop.
pub struct Batch<'a, 'm, P: ReceivePort> {
    descriptors: Ring<'m, Descriptor>,
    ids: Taker<'a>,
    written: usize,
    port: &'a P,
    home: &'a mut usize,
}

impl<P: ReceivePort> Batch<'_, '_, P> {
    /// Writes a request of no more buffers than the queue takes, if there is room.
    #[inline(always)]
    pub fn push(&mut self, wr_id: u64, sges: &[Sge]) -> Option<()> {
        let id = self.ids.take(wr_id)?;
        match sges {
            [only] => self.write(only, id, ONLY),
            // Without a descriptor it could never complete, and its id would be lost.
            [] => self.write(&Sge::default(), id, ONLY),
            [first, middle @ .., last] => {
                self.write(first, id, RxDescriptor::FIRST);
                middle.iter().for_each(|sge| self.write(sge, 0, 0));
                self.write(last, 0, RxDescriptor::LAST);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn write(&mut self, sge: &Sge, id: u16, ends: u32) {
        self.descriptors.at(self.written).write(sge, id, ends);
        self.written += size_of::<Descriptor>();
    }
}

impl<P: ReceivePort> Drop for Batch<'_, '_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.written;
        announce(self.port, self.written);
    }
}

#[inline(always)]
fn announce(port: &impl ReceivePort, written: usize) {
    port.announce((written / size_of::<Descriptor>()) as u16);
}
