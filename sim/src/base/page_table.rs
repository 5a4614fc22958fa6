//! Which pages of an on-demand region the device has found, and the counts of finding and losing them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;

use crate::base::shared::page_size;

/// An on-demand region's counters, in pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Paging {
    /// Pages that the device had to find when it needed them.
    pub page_faults: u64,
    /// Pages that it had found and the owner then dropped.
    pub page_invalidations: u64,
    /// Pages that it found on advice.
    pub page_prefetch: u64,
}

/// The pages of an on-demand region that the device has found.
#[derive(Debug, Default)]
pub struct PageTable {
    present: RefCell<BTreeSet<u64>>,
    counters: RefCell<Paging>,
}

impl PageTable {
    /// The counts so far.
    pub fn counters(&self) -> Paging {
        *self.counters.borrow()
    }

    fn pages(address: u64, len: u64) -> Range<u64> {
        let page = page_size() as u64;
        if len == 0 { 0..0 } else { address / page..address.saturating_add(len).div_ceil(page) }
    }

    /// Marks a range as present, and counts the pages that were not.
    fn find(&self, address: u64, len: u64) -> u64 {
        let mut present = self.present.borrow_mut();
        Self::pages(address, len).filter(|&page| present.insert(page)).count() as u64
    }

    /// Notes an access by the device.
    pub fn touch(&self, address: u64, len: u64) {
        self.counters.borrow_mut().page_faults += self.find(address, len);
    }

    /// Finds pages ahead of their use.
    pub fn prefetch(&self, address: u64, len: u64) {
        self.counters.borrow_mut().page_prefetch += self.find(address, len);
    }

    /// Forgets pages that the owner has dropped.
    pub fn invalidate(&self, address: u64, len: u64) {
        let mut present = self.present.borrow_mut();
        let dropped: Vec<u64> = present.range(Self::pages(address, len)).copied().collect();
        for page in &dropped {
            present.remove(page);
        }
        self.counters.borrow_mut().page_invalidations += dropped.len() as u64;
    }
}
