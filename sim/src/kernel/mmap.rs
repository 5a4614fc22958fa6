//! A context's mmap entries: which shared memory each key stands for.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::{Rc, Weak};

use crate::base::refusal::Result;
use crate::base::shared::{Arena, SharedMemory, page_size};
use crate::{refusal, require};

/// How a driver lets an entry be mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MmapRule {
    /// Any number of times, with exactly the entry's pages. Key 0 is possible.
    Exact,
    /// Once, with at most the entry's pages. Key 0 is never used.
    Once,
}

type Entries = RefCell<HashMap<u64, (SharedMemory, MmapRule)>>;

/// Keeps a key valid until it is dropped.
#[derive(Debug)]
pub struct MmapEntry {
    key: u64,
    entries: Weak<Entries>,
}

impl MmapEntry {
    /// The offset to pass to `mmap`.
    pub fn key(&self) -> u64 {
        self.key
    }
}

impl Drop for MmapEntry {
    fn drop(&mut self) {
        if let Some(entries) = self.entries.upgrade() {
            entries.borrow_mut().remove(&self.key);
        }
    }
}

/// One context's shared memory and keys.
#[derive(Debug)]
pub struct Mappings {
    arena: Rc<Arena>,
    entries: Rc<Entries>,
    next_key: Cell<u64>,
}

impl Mappings {
    /// An empty table.
    pub fn new() -> io::Result<Self> {
        Ok(Self { arena: Arena::new()?, entries: Rc::default(), next_key: Cell::new(0) })
    }

    /// The file that the client maps.
    pub fn arena(&self) -> &Rc<Arena> {
        &self.arena
    }

    /// Zeroed memory that this context's client can be given, rounded up to whole pages.
    pub fn allocate(&self, len: usize) -> Result<SharedMemory> {
        Ok(self.arena.allocate(len)?)
    }

    /// Gives a key to memory from [`allocate`](Self::allocate), or to a page-aligned slice of it.
    /// The same memory may have many keys, as a page of doorbells does.
    pub fn publish(&self, memory: &SharedMemory, rule: MmapRule) -> MmapEntry {
        let lowest = if rule == MmapRule::Once { page_size() as u64 } else { 0 };
        let key = self.next_key.get().max(lowest);
        self.next_key.set(key + memory.len().max(1).next_multiple_of(page_size()) as u64);
        self.entries.borrow_mut().insert(key, (memory.clone(), rule));
        MmapEntry { key, entries: Rc::downgrade(&self.entries) }
    }

    /// The memory that a shared mapping of `len` bytes at `key` gets.
    pub fn map(&self, key: u64, len: usize) -> Result<SharedMemory> {
        let mut entries = self.entries.borrow_mut();
        let (memory, rule) = entries
            .get(&key)
            .cloned()
            .ok_or_else(|| refusal!(EINVAL, "mmap key {key:#x} names no queue of this context"))?;
        let (asked, held) = (len.div_ceil(page_size()), memory.len().div_ceil(page_size()));
        let fits = if rule == MmapRule::Exact { asked == held } else { asked <= held };
        require!(fits, EINVAL, "mmap key {key:#x} has {held} pages, not {asked}");
        if rule == MmapRule::Once {
            entries.remove(&key);
        }
        Ok(memory)
    }
}
