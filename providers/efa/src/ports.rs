//! The real device behind the traits and slices that [`crate::queue`] works with.
//!
//! A ring in host memory is a slice of cells, since the device uses it at any time. Its `'static`
//! stands for "while its [`Mapping`] lives": each is stored beside its mapping, and goes with it.

#![allow(unsafe_code)]

use std::mem::offset_of;
use std::slice;

use ferrule_abi::assert_layout;
use ferrule_abi::efa::command::CreateQpResponse;
use ferrule_abi::efa::io::RxDescriptor;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::{Mapping, Protection};
use ferrule_core::mmio::{Block, Doorbell, WriteCombinedRing};
use ferrule_core::{Result, bail, barrier, refuse};

use crate::queue::receive::{Descriptor, ReceivePort};
use crate::queue::ring::Ring;
use crate::queue::send::SendPort;
use crate::queue::sub_cq::ReadBarrier;

assert_layout!(
    Descriptor, size_of::<RxDescriptor>(),
    address: offset_of!(RxDescriptor, address),
    req_id: offset_of!(RxDescriptor, req_id),
    length: offset_of!(RxDescriptor, length),
    lkey_ctrl: offset_of!(RxDescriptor, lkey_ctrl),
);

/// Where a work queue is, for an application that writes to it directly.
#[derive(Clone, Copy)]
pub struct RawQueue {
    /// The ring's address.
    pub ring: usize,
    /// The doorbell's address.
    pub doorbell: usize,
}

impl RawQueue {
    fn new(ring: *mut u8, doorbell: &Doorbell) -> Self {
        Self { ring: ring.expose_provenance(), doorbell: doorbell.address().expose_provenance() }
    }
}

/// The send ring, which is the device's "low-latency queue", and its doorbell.
pub struct Llq {
    ring: WriteCombinedRing,
    doorbell: Doorbell,
}

impl Llq {
    /// Their addresses.
    pub fn raw(&self) -> RawQueue {
        RawQueue::new(self.ring.address(), &self.doorbell)
    }

    /// Maps a ring of `size` bytes.
    pub fn map(kernel: &Kernel, reply: &CreateQpResponse, size: u32) -> Result<Self> {
        let doorbell =
            Doorbell::map(kernel, "send doorbell", reply.sq_db_mmap_key, reply.sq_db_offset)?;
        let (key, offset) = (reply.llq_desc_mmap_key, reply.llq_desc_offset);
        Ok(Self { ring: WriteCombinedRing::map(kernel, "send ring", key, offset, size)?, doorbell })
    }
}

impl SendPort for Llq {
    #[inline(always)]
    fn store(&mut self, blocks: impl IntoIterator<Item = Block>) -> bool {
        self.ring.store(blocks)
    }

    fn rewind(&mut self) {
        self.ring.rewind();
    }

    fn fence(&self) {
        barrier::write_combined();
    }

    fn fence_after_lock(&self) {
        barrier::write_combined_after_lock();
    }

    fn ring(&self, posted: u16) {
        self.doorbell.ring(posted.into());
    }
}

/// The receive doorbell, and the mapping of its ring.
pub struct ReceiveMemory {
    pages: Mapping,
    doorbell: Doorbell,
}

impl ReceiveMemory {
    /// Their addresses.
    pub fn raw(&self) -> RawQueue {
        RawQueue::new(self.pages.start().as_ptr(), &self.doorbell)
    }

    /// Maps a ring of `length` descriptors.
    ///
    /// # Safety
    /// The ring must not outlive the other half of the result.
    pub unsafe fn map(
        kernel: &Kernel,
        reply: &CreateQpResponse,
        length: u32,
    ) -> Result<(Ring<'static, Descriptor>, Self)> {
        let doorbell =
            Doorbell::map(kernel, "receive doorbell", reply.rq_db_mmap_key, reply.rq_db_offset)?;
        let (key, size) = (reply.rq_mmap_key, reply.rq_mmap_size as usize);
        let pages = Mapping::of_cookie(kernel, "receive ring", key, size, Protection::Write)?;
        // SAFETY: the caller keeps the pages, and a descriptor is all atomics.
        let descriptors =
            unsafe { view("receive ring", pages.start().as_ptr(), size, length as usize)? };
        Ok((ring("receive ring", descriptors)?, Self { pages, doorbell }))
    }
}

impl ReceivePort for ReceiveMemory {
    fn announce(&self, written: u16) {
        barrier::to_device();
        self.doorbell.ring(written.into());
    }
}

/// The barrier for rings that the device writes by DMA.
pub struct Dma;

impl ReadBarrier for Dma {
    fn order_reads() {
        barrier::from_device();
    }
}

/// The first `length` entries in `size` bytes, if they fit.
///
/// # Safety
/// The bytes stay mapped for as long as the result is used, and `T` is made of cells that any bytes are valid in.
pub unsafe fn view<T>(
    what: &str,
    start: *mut u8,
    size: usize,
    length: usize,
) -> Result<&'static [T]> {
    let (needed, alignment) = (length.saturating_mul(size_of::<T>()), align_of::<T>());
    if needed > size || !start.cast::<T>().is_aligned() {
        bail!(
            EINVAL,
            "the {what} has {size} bytes at {start:p}, and needs {needed} aligned to {alignment}"
        );
    }
    // SAFETY: checked above, and by the caller's promise.
    Ok(unsafe { slice::from_raw_parts(start.cast(), length) })
}

/// `entries` as a ring, if the kernel has given it a possible length.
pub fn ring<T>(what: &str, entries: &'static [T]) -> Result<Ring<'static, T>> {
    let length = entries.len();
    Ring::over(entries)
        .ok_or_else(|| refuse!(EPROTO, "the {what} has {length} entries, not a power of two"))
}
