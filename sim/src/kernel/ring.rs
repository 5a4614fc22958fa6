//! A ring that a software driver shares with its client: a head, a tail, and slots of one size.
//!
//! The client may store anything in it at any time. Indexes are read once and forced into range, so
//! a scribbled ring yields wrong entries for its owner and never an access outside it.

use crate::base::refusal::Result;
use crate::base::shared::SharedMemory;
use crate::kernel::mmap::{Mappings, MmapEntry, MmapRule};

/// The offsets of a ring's parts, as a driver's ABI fixes them.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The producer's index.
    pub head: usize,
    /// The consumer's index.
    pub tail: usize,
    /// The first slot.
    pub entries: usize,
}

/// The ring of a CQ, a work queue or an SRQ.
#[derive(Debug)]
pub struct Ring {
    /// The mapped bytes. [`Self::slot`] says where an entry is.
    pub memory: SharedMemory,
    layout: Layout,
    entry: MmapEntry,
    slots: u32,
    slot_bytes: usize,
}

impl Ring {
    /// An empty ring that holds `capacity` entries, ready to be mapped once.
    pub fn new(
        mappings: &Mappings,
        layout: Layout,
        capacity: u32,
        slot_bytes: usize,
    ) -> Result<Self> {
        let slots = capacity + 1;
        let memory = mappings.allocate(layout.entries + slots as usize * slot_bytes)?;
        let entry = mappings.publish(&memory, MmapRule::Once);
        Ok(Self { memory, layout, entry, slots, slot_bytes })
    }

    /// The offset at which the client maps the ring.
    pub fn key(&self) -> u64 {
        self.entry.key()
    }

    /// The size of a slot.
    pub fn slot_bytes(&self) -> usize {
        self.slot_bytes
    }

    /// How many entries it holds.
    pub fn count(&self) -> u32 {
        self.count_from(self.tail())
    }

    /// How many entries fit. One slot always stays empty.
    pub fn capacity(&self) -> u32 {
        self.slots - 1
    }

    /// The slot that the producer fills next.
    pub fn head(&self) -> u32 {
        self.index(self.layout.head)
    }

    /// The slot that the consumer reads next.
    pub fn tail(&self) -> u32 {
        self.index(self.layout.tail)
    }

    fn index(&self, offset: usize) -> u32 {
        Some(self.memory.load_u32(offset)).filter(|&index| index < self.slots).unwrap_or(0)
    }

    /// Announces the entries before `head`.
    pub fn set_head(&self, head: u32) {
        self.memory.store_u32(self.layout.head, head);
    }

    /// Releases the slots before `tail`.
    pub fn set_tail(&self, tail: u32) {
        self.memory.store_u32(self.layout.tail, tail);
    }

    /// The slot after `index`.
    pub fn next(&self, index: u32) -> u32 {
        (index + 1) % self.slots
    }

    /// How many entries lie between `tail` and the present head.
    pub fn count_from(&self, tail: u32) -> u32 {
        (self.head() + self.slots - tail) % self.slots
    }

    /// The offset of a slot in [`Self::memory`].
    pub fn slot(&self, index: u32) -> usize {
        self.layout.entries + index as usize * self.slot_bytes
    }

    /// A new ring that starts with this one's entries.
    pub fn resized(&self, mappings: &Mappings, capacity: u32) -> Result<Self> {
        let mut from = self.tail();
        let count = self.count_from(from);
        crate::require!(
            count <= capacity,
            EINVAL,
            "the queue holds {count} entries, so it cannot shrink to {capacity}"
        );
        let ring = Self::new(mappings, self.layout, capacity, self.slot_bytes)?;
        let mut entry = vec![0; self.slot_bytes];
        for to in 0..count {
            self.memory.read_bytes(self.slot(from), &mut entry);
            ring.memory.write_bytes(ring.slot(to), &entry);
            from = self.next(from);
        }
        ring.set_head(count);
        Ok(ring)
    }
}
