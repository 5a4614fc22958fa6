//! The receive queue: a ring of descriptors in host memory, one for each buffer, and its doorbell.

use ferrule_abi::efa::io::{LKEY_MASK, RxDescriptor};
use ferrule_abi::verbs::{QpState, Sge};

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU16, AtomicU32, AtomicU64};
use super::ids::RequestIds;
use super::refusal::Refusal;
use super::ring::Ring;
use super::{access, mark};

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

/// The poster's state. The ring holds `max_buffers` descriptors for each of the queue's ids.
pub struct ReceiveQueue<'m, P> {
    descriptors: Ring<&'m [Descriptor]>,
    port: P,
    max_buffers: u32,
    /// Requests posted, and so ids taken.
    posted: u32,
    written: u32,
}

impl<'m, P: ReceivePort> ReceiveQueue<'m, P> {
    /// A new queue whose requests have at most `max_buffers` buffers.
    pub fn new(descriptors: Ring<&'m [Descriptor]>, port: P, max_buffers: u32) -> Self {
        Self { descriptors, port, max_buffers, posted: 0, written: 0 }
    }

    /// Starts again at the first descriptor.
    pub fn reset(&mut self) {
        (self.posted, self.written) = (0, 0);
    }

    /// Starts writing.
    #[inline(always)]
    pub fn batch<'a>(&'a mut self, ids: &'a RequestIds) -> Batch<'a, 'm, P> {
        Batch { posted: self.posted, written: self.written, queue: self, ids }
    }
}

/// Receives on their way to the device, which learns of them from [`Self::announce`].
pub struct Batch<'a, 'm, P> {
    queue: &'a mut ReceiveQueue<'m, P>,
    ids: &'a RequestIds,
    posted: u32,
    written: u32,
}

impl<P: ReceivePort> Batch<'_, '_, P> {
    /// How many requests have been written.
    #[inline(always)]
    pub fn len(&self) -> u32 {
        self.posted.wrapping_sub(self.queue.posted)
    }

    /// The most buffers in a request.
    #[inline(always)]
    pub fn max_buffers(&self) -> u32 {
        self.queue.max_buffers
    }

    /// Writes a request of at most [`Self::max_buffers`] buffers, if there is room.
    #[inline(always)]
    pub fn push(&mut self, wr_id: u64, sges: &[Sge]) -> Result<(), Refusal> {
        if self.posted == self.ids.supplied() {
            return Err(Refusal::ReceiveQueueFull { depth: self.ids.capacity() });
        }
        let id = self.ids.take(self.posted, wr_id);
        self.posted = self.posted.wrapping_add(1);
        match sges {
            [only] => self.write(only, id, RxDescriptor::FIRST | RxDescriptor::LAST),
            // Without a descriptor it could never complete, and its id would be lost.
            [] => self.write(&Sge::default(), id, RxDescriptor::FIRST | RxDescriptor::LAST),
            [first, middle @ .., last] => {
                self.write(first, id, RxDescriptor::FIRST);
                middle.iter().for_each(|sge| self.write(sge, 0, 0));
                self.write(last, 0, RxDescriptor::LAST);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn write(&mut self, sge: &Sge, id: u16, position: u32) {
        let descriptor = self.queue.descriptors.at(self.written);
        mark::<{ access::DESCRIPTOR_STORE }>();
        descriptor.address.store(sge.addr, Relaxed);
        descriptor.req_id.store(id, Relaxed);
        descriptor.length.store(sge.length.min(u16::MAX.into()) as u16, Relaxed);
        descriptor.lkey_ctrl.store(sge.lkey & LKEY_MASK | position, Relaxed);
        self.written = self.written.wrapping_add(1);
    }

    /// Rings the doorbell.
    #[inline(always)]
    pub fn announce(self) {
        (self.queue.posted, self.queue.written) = (self.posted, self.written);
        self.queue.port.announce(self.written as u16);
    }
}
