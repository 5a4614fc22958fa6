//! Where a CQ's rings are: in the kernel's memory, or in a dmabuf of the application's.

#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;

use ferrule_abi::efa::command::CreateCqResponse;
use ferrule_core::kernel::Kernel;
use ferrule_core::mapping::{Mapping, Protection};
use ferrule_core::objects::CqBuffer;
use ferrule_core::{Result, refuse};

use crate::ports::{ring, view};
use crate::provider::out_of_memory;
use crate::queue::completion::{Lane, Lanes};
use crate::queue::cqe::Entry;

const WHAT: &str = "CQ ring";

/// Stands in for rings that this process can't see. It looks written and matches no request, so
/// every poll takes the slow route and is refused there.
static UNSEEN: [Entry; 1] =
    [Entry([AtomicU64::new(u64::MAX), AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0)])];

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

/// The memory behind a CQ's lanes.
pub enum CqMemory {
    /// The kernel's.
    Mapped(Mapping),
    /// The application's, at this address.
    External(usize),
    /// The application's, and not mapped: a GPU polls it, say.
    Unseen,
}

impl CqMemory {
    /// Finds the memory and cuts it into `count` lanes of `depth` entries. The CQ keeps the two
    /// halves of the result together.
    pub(super) fn map(
        kernel: &Kernel,
        reply: &CreateCqResponse,
        external: Option<ExternalRing>,
        count: u16,
        depth: u32,
    ) -> Result<(Self, Lanes<'static>)> {
        let (memory, size) = match external {
            Some(ExternalRing { address: 0, .. }) => return Ok((Self::Unseen, lanes(&UNSEEN, 1)?)),
            Some(ExternalRing { address, buffer }) => {
                (Self::External(address), buffer.length as usize)
            }
            None => {
                let (key, size) = (reply.q_mmap_key, reply.q_mmap_size as usize);
                (Self::Mapped(Mapping::of_cookie(kernel, WHAT, key, size, Protection::Read)?), size)
            }
        };
        // SAFETY: the mapping lives as long as the lanes, and an entry is all atomics.
        let entries =
            unsafe { view(WHAT, memory.address(), size, usize::from(count) * depth as usize)? };
        Ok((memory, lanes(entries, depth as usize)?))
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
    #[inline(always)]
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

fn lanes(entries: &'static [Entry], depth: usize) -> Result<Lanes<'static>> {
    let (first, rest) = entries.split_at(depth.min(entries.len()));
    let first = Lane::new(ring(WHAT, first)?);
    let mut others = Vec::new();
    others.try_reserve_exact(rest.len() / depth).map_err(out_of_memory)?;
    for entries in rest.chunks_exact(depth) {
        others.push(Lane::new(ring(WHAT, entries)?));
    }
    Ok(Lanes::new(first, others.into_boxed_slice()))
}
