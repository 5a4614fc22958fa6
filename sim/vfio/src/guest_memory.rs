//! The guest's RAM, by guest-physical address.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use ferrule_sim::base::memory::{Memory, MemoryFault, Span};
use ferrule_sim::base::refusal::Result;
use ferrule_sim::base::shared::SharedMemory;
use ferrule_sim::refusal;

#[derive(Debug, Default)]
pub struct GuestMemory {
    /// By starting address. QEMU reports each contiguous stretch of RAM as one range.
    ranges: RefCell<BTreeMap<u64, SharedMemory>>,
}

impl GuestMemory {
    pub fn add(&self, address: u64, memory: SharedMemory) {
        self.ranges.borrow_mut().insert(address, memory);
    }

    /// Forgets the ranges that start within `size` bytes of `address`.
    pub fn remove(&self, address: u64, size: u64) {
        let doomed = address..address.saturating_add(size);
        self.ranges.borrow_mut().retain(|start, _| !doomed.contains(start));
    }

    fn find(&self, address: u64, len: usize) -> Result<SharedMemory, MemoryFault> {
        let ranges = self.ranges.borrow();
        let range = ranges.range(..=address).next_back();
        let found = range.and_then(|(start, memory)| memory.slice((address - start) as usize, len));
        found.ok_or(MemoryFault::Unmapped(address))
    }

    /// Memory that an admin command names.
    pub fn slice(&self, address: u64, len: usize) -> Result<SharedMemory> {
        let found = self.find(address, len);
        found.map_err(|_| refusal!(EINVAL, "{len} bytes at {address:#x} are not guest RAM"))
    }

    /// The same, as a span.
    pub fn span(self: &Rc<Self>, address: u64, len: u64) -> Result<Span> {
        self.slice(address, len as usize)?;
        Ok(Span { memory: Rc::clone(self) as _, address, len })
    }
}

impl Memory for GuestMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        self.find(address, bytes.len())?.read_bytes(0, bytes);
        Ok(())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        Memory::write(&self.find(address, bytes.len())?, 0, bytes)
    }
}
