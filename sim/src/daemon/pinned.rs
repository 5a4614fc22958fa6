//! A client's registered memory, which an adapter would pin and the daemon can only name by address.
//!
//! Once the client has dropped a page, its address may hold other memory. So each drop is noted,
//! and memory that was pinned before it refuses that page from then on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use super::remote::RemoteMemory;
use crate::base::memory::{Memory, MemoryFault};

/// The unit of `IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES`.
const BLOCK: usize = 128;

/// What one client has pinned, and what it has dropped meanwhile.
#[derive(Debug, Default)]
pub struct Pins {
    pages: Cell<u64>,
    /// How often the pages have been written to.
    pub writes: Cell<u64>,
    /// Whether the last word of every [`BLOCK`] must land after the rest of that block.
    pub orders_blocks: Cell<bool>,
    drops: Cell<u64>,
    /// From each address up to the next, the number of the latest drop there.
    dropped: RefCell<BTreeMap<u64, u64>>,
}

fn latest_at(dropped: &BTreeMap<u64, u64>, address: u64) -> u64 {
    dropped.range(..=address).next_back().map_or(0, |(_, &number)| number)
}

impl Pins {
    pub fn pages(&self) -> u64 {
        self.pages.get()
    }

    pub fn pin(self: &Rc<Self>, memory: Rc<RemoteMemory>, pages: u64) -> Pinned {
        self.pages.set(self.pages() + pages);
        Pinned { memory, pins: Rc::clone(self), pages, drops_before: self.drops.get() }
    }

    pub fn note_drop(&self, range: Range<u64>) {
        if self.pages() == 0 || range.is_empty() {
            return;
        }
        self.drops.set(self.drops.get() + 1);
        let mut dropped = self.dropped.borrow_mut();
        let after = latest_at(&dropped, range.end);
        while let Some((&inside, _)) = dropped.range(range.clone()).next() {
            dropped.remove(&inside);
        }
        dropped.extend([(range.start, self.drops.get()), (range.end, after)]);
    }

    fn has_dropped_since(&self, drops: u64, range: Range<u64>) -> bool {
        let dropped = self.dropped.borrow();
        latest_at(&dropped, range.start) > drops || dropped.range(range).any(|(_, &at)| at > drops)
    }
}

#[derive(Debug)]
pub struct Pinned {
    memory: Rc<RemoteMemory>,
    pins: Rc<Pins>,
    pages: u64,
    drops_before: u64,
}

impl Pinned {
    fn access(
        &self,
        address: u64,
        len: usize,
        mut access: impl FnMut(&dyn Memory) -> Result<(), MemoryFault>,
    ) -> Result<(), MemoryFault> {
        let range = address..address.saturating_add(len as u64);
        if self.pins.has_dropped_since(self.drops_before, range) {
            return Err(MemoryFault::Stale(address));
        }
        match access(&*self.memory) {
            // An adapter takes no notice of `mprotect`.
            Err(MemoryFault::Unmapped(_)) => {
                let forced = self.memory.unprotected().ok().and_then(|memory| access(&memory).ok());
                forced.ok_or(MemoryFault::Protected(address))
            }
            result => result,
        }
    }
}

impl Memory for Pinned {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        self.access(address, bytes.len(), |memory| memory.read(address, bytes))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        self.pins.writes.set(self.pins.writes.get() + 1);
        self.access(address, bytes.len(), |memory| {
            if !self.pins.orders_blocks.get() {
                return memory.write(address, bytes);
            }
            let (first, rest) =
                bytes.split_at(bytes.len().min(address.wrapping_neg() as usize % BLOCK));
            let write =
                |at, block: &[u8]| memory.write(at, block).map(|()| at + block.len() as u64);
            [first].into_iter().chain(rest.chunks(BLOCK)).try_fold(address, write).map(drop)
        })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.pins.pages.set(self.pins.pages() - self.pages);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_range_is_stale_exactly_if_a_later_drop_overlaps_it(
            drops in prop::collection::vec((0..40u64, 1..12u64), 0..8),
            (before, start, len) in (0..8usize, 0..40u64, 1..12u64),
        ) {
            let pins = Pins { pages: Cell::new(1), ..Pins::default() };
            drops.iter().for_each(|&(from, len)| pins.note_drop(from..from + len));
            let overlaps = |&(from, count): &(u64, u64)| from < start + len && start < from + count;
            let expected = drops.iter().skip(before).any(overlaps);
            prop_assert_eq!(pins.has_dropped_since(before as u64, start..start + len), expected);
        }
    }
}
