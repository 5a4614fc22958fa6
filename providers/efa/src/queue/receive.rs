//! The receive queue: a ring of descriptors in host memory, one for each buffer, and its doorbell.

use ferrule_abi::efa::io::{LKEY_MASK, RxDescriptor};
use ferrule_abi::verbs::{QpState, Sge};

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU16, AtomicU32, AtomicU64};
use super::ids::{Lent, RequestIds};
use super::refusal::Refusal;
use super::ring::Ring;
use super::{access, mark, rare};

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

/// A receive queue's doorbell.
pub trait ReceivePort {
    /// Makes the descriptors visible to the device, then tells it how many have been written.
    fn announce(&self, written: u16);
}

/// Checks that a QP in this state takes receives.
#[inline(always)]
pub fn check_state(state: QpState) -> Result<(), Refusal> {
    match state {
        QpState::RESET | QpState::ERR => Err(Refusal::NotReadyToReceive(state)),
        _ => Ok(()),
    }
}

/// The poster's state. The ring holds `max_buffers` descriptors for each request in flight.
pub struct ReceiveQueue<'m, P> {
    descriptors: Ring<&'m [Descriptor]>,
    port: P,
    /// The requests' ids.
    pub ids: RequestIds,
    max_buffers: u32,
    written: u32,
}

impl<'m, P: ReceivePort> ReceiveQueue<'m, P> {
    /// A new queue whose requests have at most `max_buffers` buffers.
    pub fn new(
        descriptors: Ring<&'m [Descriptor]>,
        port: P,
        ids: RequestIds,
        max_buffers: u32,
    ) -> Self {
        Self { descriptors, port, ids, max_buffers, written: 0 }
    }

    /// The most buffers in a request.
    #[inline(always)]
    pub fn max_buffers(&self) -> u32 {
        self.max_buffers
    }

    /// Starts again at the first descriptor.
    pub fn reset(&mut self) {
        self.written = 0;
    }

    /// Starts writing.
    #[inline(always)]
    pub fn batch(&mut self) -> Batch<'_, 'm, P> {
        let (descriptors, ids, written) = (self.descriptors, self.ids.lend(), self.written);
        Batch { descriptors, ids, written, port: &self.port, home: &mut self.written }
    }

    /// A batch of one request, if there is room.
    #[inline(always)]
    pub fn post_one(&mut self, wr_id: impl FnOnce() -> u64, sges: &[Sge]) -> Option<()> {
        let id = self.ids.take(wr_id)? as u16 + self.ids.first_id();
        let written = write_request(self.descriptors, self.written, id, sges);
        self.written = written;
        self.port.announce(written as u16);
        Some(())
    }
}

/// Receives on their way to the device, which learns of them from [`Self::announce`], in this
/// batch or a later one.
pub struct Batch<'a, 'm, P> {
    descriptors: Ring<&'m [Descriptor]>,
    ids: Lent<'a>,
    written: u32,
    port: &'a P,
    home: &'a mut u32,
}

impl<P: ReceivePort> Batch<'_, '_, P> {
    /// Writes a request of no more buffers than the queue takes, if there is room.
    #[inline(always)]
    pub fn push(&mut self, wr_id: impl FnOnce() -> u64, sges: &[Sge]) -> Option<()> {
        let id = self.ids.take(wr_id)? as u16 + self.ids.first_id();
        self.written = write_request(self.descriptors, self.written, id, sges);
        Some(())
    }

    /// Rings the doorbell.
    #[inline(always)]
    pub fn announce(self) {
        self.port.announce(self.written as u16);
    }
}

impl<P> Drop for Batch<'_, '_, P> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.home = self.written;
    }
}

/// Writes a request's descriptors after the `written` so far, and returns the new count.
#[inline(always)]
fn write_request(ring: Ring<&[Descriptor]>, written: u32, id: u16, sges: &[Sge]) -> u32 {
    const ONLY: u32 = RxDescriptor::FIRST | RxDescriptor::LAST;
    match sges {
        [only] => write(ring, written, only, id, ONLY),
        // Without a descriptor it could never complete, and its id would be lost.
        [] => write(ring, written, &Sge::default(), id, ONLY),
        [first, middle @ .., last] => {
            let written = write(ring, written, first, id, RxDescriptor::FIRST);
            let written = middle.iter().fold(written, |at, sge| write(ring, at, sge, 0, 0));
            write(ring, written, last, 0, RxDescriptor::LAST)
        }
    }
}

#[inline(always)]
fn write(ring: Ring<&[Descriptor]>, written: u32, sge: &Sge, id: u16, ends: u32) -> u32 {
    let descriptor = ring.at(written);
    mark::<{ access::DESCRIPTOR_STORE }>();
    descriptor.req_id.store(id, Relaxed);
    descriptor.address.store(sge.addr, Relaxed);
    descriptor.lkey_ctrl.store(sge.lkey & LKEY_MASK | ends, Relaxed);
    descriptor.length.store(sge.length as u16, Relaxed);
    if sge.length > u16::MAX.into() {
        rare();
        descriptor.length.store(u16::MAX, Relaxed);
    }
    written.wrapping_add(1)
}
