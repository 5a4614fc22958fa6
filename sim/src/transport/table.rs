//! A device's objects of one kind, by number.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::ops::Range;

use super::packet::MAX_QPN;
use crate::base::refusal::Result;
use crate::require;

/// Numbers rise, so that a freed one returns as late as possible.
#[derive(Debug)]
pub struct Table<N, T> {
    entries: HashMap<N, T>,
    numbers: Range<u32>,
    issued: u32,
    limit: u32,
    plural: &'static str,
}

impl<N: Copy + Eq + Hash + From<u32>, T> Table<N, T> {
    /// An empty table for at most `limit` objects.
    pub fn new(limit: u32, plural: &'static str) -> Self {
        // QPs 0 and 1 are for management, and the last number means multicast.
        Self { entries: HashMap::new(), numbers: 2..MAX_QPN, issued: 0, limit, plural }
    }

    /// The table with other numbers, of which there are at least as many as its limit.
    pub fn numbered(self, numbers: Range<u32>) -> Self {
        Self { numbers, ..self }
    }

    /// Adds the object that `make` makes for a new number.
    pub fn insert(&mut self, make: impl FnOnce(N) -> Result<T>) -> Result<N> {
        let Self { limit, plural, .. } = *self;
        let has_room = self.entries.len() < limit as usize;
        require!(has_room, ENOMEM, "the device has its limit of {limit} {plural}");
        loop {
            let number = N::from(self.numbers.start + self.issued);
            self.issued = (self.issued + 1) % self.numbers.len() as u32;
            if let Entry::Vacant(entry) = self.entries.entry(number) {
                entry.insert(make(number)?);
                return Ok(number);
            }
        }
    }

    /// An object that is known to exist.
    pub fn get(&mut self, number: N) -> &mut T {
        self.entries.get_mut(&number).expect("only an object that exists is named")
    }

    /// The object with a number that a client or a peer gave.
    pub fn find(&self, number: N) -> Option<&T> {
        self.entries.get(&number)
    }

    /// Removes an object.
    pub fn remove(&mut self, number: N) {
        self.entries.remove(&number);
    }
}
