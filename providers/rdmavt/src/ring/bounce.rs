//! Registered slots that hold inline data, which the kernel can take only by key.
//!
//! A request's slot follows from its serial number. There is one for each request that the send
//! queue holds and for each of a batch, so by the time that a slot comes round again the kernel has
//! taken a whole queue of later requests. No completion is needed to know that it is free.

use core::ops::Range;
use core::slice;

use ferrule_abi::verbs::{Access, Sge};
use ferrule_core::boundary::InlineData;
use ferrule_core::mapping::Mapping;
use ferrule_core::objects::{Hold, Mr, Pd};
use ferrule_core::{Result, bail};

pub struct BounceRing {
    /// None while the locked-memory limit is needed for other regions.
    region: Option<Hold<Mr>>,
    memory: Mapping,
    slots: u64,
    slot_bytes: u32,
    /// The serial number of the last request that was given a slot.
    last_user: u64,
}

impl BounceRing {
    pub fn new(slots: u64, slot_bytes: u32) -> Result<Self> {
        // Shared, so that a fork can't part the process from the pages that the kernel has pinned.
        let memory = Mapping::shared((slots * u64::from(slot_bytes)) as usize)?;
        Ok(Self { region: None, memory, slots, slot_bytes, last_user: 0 })
    }

    /// The key, if it is registered.
    pub fn lkey(&self) -> Option<u32> {
        self.region.as_ref().map(|region| region.lkey())
    }

    pub fn register(&mut self, pd: &Pd) -> Result<()> {
        let (start, length) = (self.memory.start().addr().get() as u64, self.memory.size() as u64);
        // The kernel wants write access for `SEND_WITH_INV`.
        self.region = Some(pd.register(start, length, start, Access::LOCAL_WRITE)?);
        Ok(())
    }

    /// Deregisters, unless one of the `queued` requests may use it: the kernel would fail the QP.
    pub fn deregister_if_idle(&mut self, queued: Range<u64>) -> bool {
        (queued.is_empty() || self.last_user < queued.start) && self.region.take().is_some()
    }

    /// Copies the data of request `serial` to its slot, and returns that with the key `lkey`.
    pub fn fill(&mut self, serial: u64, lkey: u32, pieces: &[impl InlineData]) -> Result<Sge> {
        let size = self.slot_bytes as usize;
        // SAFETY: a slot of the mapping, which the kernel has finished with.
        let slot = unsafe {
            let start = self.memory.start().add((serial % self.slots) as usize * size);
            slice::from_raw_parts_mut(start.as_ptr(), size)
        };
        let mut length = 0;
        for piece in pieces {
            let Some(bytes) = piece.bytes(size - length) else {
                bail!(
                    EINVAL,
                    "inline data is NULL, or exceeds max_inline_data ({size}); send it by key"
                );
            };
            slot[length..][..bytes.len()].copy_from_slice(bytes);
            length += bytes.len();
        }
        self.last_user = serial;
        Ok(Sge { addr: slot.as_ptr().addr() as u64, length: length as u32, lkey })
    }
}
