//! Where a CQ's rings are: in the kernel's memory, or in a dmabuf of the application's.

#![allow(unsafe_code)]

use ferrule_abi::efa::command::CreateCqResponse;
use ferrule_core::heap::out_of_memory;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::{Mapping, Protection};
use ferrule_core::objects::CqBuffer;
use ferrule_core::{Result, bail, refuse};

use crate::ports::{Dma, ring, view};
use crate::queue::entry::Entry;
use crate::queue::sub_cq::{SubCq, SubCqs};

const WHAT: &str = "CQ ring";

/// The stand-in for [`SubCqs::several`].
static ALWAYS_WRITTEN: [Entry; 2] = [const { Entry::new([u64::MAX; 4]) }; 2];

/// Part of a dmabuf, and where the application has mapped it.
pub struct ExternalRing {
    pub(super) buffer: CqBuffer,
    address: usize,
}

impl ExternalRing {
    /// # Safety
    /// `address` is null, or maps `buffer` for as long as the CQ lives.
    pub unsafe fn new(buffer: CqBuffer, address: *mut u8) -> Self {
        Self { buffer, address: address.expose_provenance() }
    }
}

/// The memory behind a CQ's rings.
pub enum CqMemory {
    /// The kernel's.
    Mapped(Mapping),
    /// The application's, at this address.
    External(usize),
    /// The application's, and not mapped: a GPU polls it, say.
    Unseen,
}

impl CqMemory {
    /// Finds the memory and cuts it into `count` sub-CQs of `depth` entries. The CQ keeps the two
    /// halves of the result together.
    pub(super) fn map(
        kernel: &Kernel,
        reply: &CreateCqResponse,
        external: Option<ExternalRing>,
        count: u16,
        depth: u32,
    ) -> Result<(Self, SubCqs<'static, Dma>)> {
        let (memory, size) = match external {
            Some(ExternalRing { address: 0, .. }) => return Ok((Self::Unseen, several(&[], 1)?)),
            Some(ExternalRing { address, buffer }) => {
                (Self::External(address), buffer.length as usize)
            }
            None => {
                let (key, size) = (reply.q_mmap_key, reply.q_mmap_size as usize);
                (Self::Mapped(Mapping::of_cookie(kernel, WHAT, key, size, Protection::Read)?), size)
            }
        };
        // SAFETY: the mapping lives as long as the sub-CQs, and an entry is a cell.
        let entries =
            unsafe { view(WHAT, memory.address(), size, usize::from(count) * depth as usize)? };
        let sub_cqs = match count {
            0 | 1 => SubCqs::single(SubCq::new(ring(WHAT, entries)?)),
            _ => several(entries, depth.max(1) as usize)?,
        };
        if entries.is_empty() {
            bail!(EPROTO, "the kernel made a CQ of no entries");
        }
        Ok((memory, sub_cqs))
    }

    /// The first entry, or null.
    pub fn address(&self) -> *mut u8 {
        match self {
            Self::Mapped(mapping) => mapping.start().as_ptr(),
            Self::External(address) => std::ptr::with_exposed_provenance_mut(*address),
            Self::Unseen => std::ptr::null_mut(),
        }
    }

    /// Refuses to poll a ring that can't be seen.
    pub(super) fn check_visible(&self) -> Result<()> {
        match self {
            Self::Unseen => Err(refuse!(
                EOPNOTSUPP,
                "the CQ's dmabuf has no address in this process; set ext_mem_dmabuf.buffer to poll it here"
            )),
            _ => Ok(()),
        }
    }
}

fn several(entries: &'static [Entry], depth: usize) -> Result<SubCqs<'static, Dma>> {
    let mut sub_cqs = Vec::new();
    sub_cqs.try_reserve_exact(entries.len() / depth).map_err(out_of_memory)?;
    for entries in entries.chunks_exact(depth) {
        sub_cqs.push(SubCq::new(ring(WHAT, entries)?));
    }
    Ok(SubCqs::several(SubCq::new(ring(WHAT, &ALWAYS_WRITTEN)?), sub_cqs.into_boxed_slice()))
}
