//! A context's doorbells. As on the adapter they share pages, which makes them cheap to scan.

use crate::base::refusal::Result;
use crate::base::shared::{SharedMemory, page_size};
use crate::kernel::mmap::{Mappings, MmapEntry, MmapRule};

/// A cache line each, so that threads which ring different doorbells don't slow each other.
const STRIDE: usize = 64;

pub(super) struct Doorbell {
    page: SharedMemory,
    offset: usize,
}

impl Doorbell {
    pub fn register(&self) -> SharedMemory {
        self.page.slice(self.offset, size_of::<u32>()).expect("a doorbell lies inside its page")
    }

    /// Gives the page a key of its own, and returns that with the doorbell's offset.
    pub fn publish(&self, mappings: &Mappings, entries: &mut Vec<MmapEntry>) -> (u64, u32) {
        (publish(mappings, entries, &self.page), self.offset as u32)
    }
}

/// Gives memory a key that lasts as long as `entries`.
pub(super) fn publish(
    mappings: &Mappings,
    entries: &mut Vec<MmapEntry>,
    memory: &SharedMemory,
) -> u64 {
    let entry = mappings.publish(memory, MmapRule::Exact);
    let key = entry.key();
    entries.push(entry);
    key
}

#[derive(Default)]
pub(super) struct Doorbells {
    free: Vec<Doorbell>,
}

impl Doorbells {
    /// Zeroed doorbells.
    pub fn take<const N: usize>(&mut self, mappings: &Mappings) -> Result<[Doorbell; N]> {
        if self.free.len() < N {
            let page = mappings.allocate(page_size())?;
            let offsets = (0..page.len()).step_by(STRIDE).rev();
            self.free.extend(offsets.map(|offset| Doorbell { page: page.clone(), offset }));
        }
        Ok(std::array::from_fn(|_| {
            let doorbell = self.free.pop().expect("a page has room for any one object's doorbells");
            doorbell.register().store_u32(0, 0);
            doorbell
        }))
    }

    pub fn give_back(&mut self, doorbells: impl IntoIterator<Item = Doorbell>) {
        self.free.extend(doorbells);
    }
}
