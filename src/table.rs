//! A device's QPs by number, or its regions by key.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};

use crate::Result;
use crate::heap::out_of_memory;
use crate::lock::Lock;

/// The kernel picks the keys, so the hash needs no seed, nor the system call that would fetch one.
pub struct Table<V>(Lock<HashMap<u32, V, BuildHasherDefault<DefaultHasher>>>);

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self(Lock::new(HashMap::default()))
    }
}

impl<V> Table<V> {
    /// Adds an entry, in place of any that has the key.
    pub fn insert(&self, key: u32, value: V) -> Result<()> {
        let mut entries = self.0.lock();
        entries.try_reserve(1).map_err(out_of_memory)?;
        entries.insert(key, value);
        Ok(())
    }

    /// Removes the entry with this key, if it meets `condition`.
    pub fn remove_if(&self, key: u32, condition: impl FnOnce(&V) -> bool) {
        let mut entries = self.0.lock();
        if entries.get(&key).is_some_and(condition) {
            entries.remove(&key);
        }
    }

    /// Visits each entry, under the table's lock.
    pub fn for_each(&self, visit: impl FnMut(&V)) {
        self.0.lock().values().for_each(visit);
    }

    /// What `read` makes of an entry. It runs under the table's lock.
    pub fn get<T>(&self, key: u32, read: impl FnOnce(&V) -> T) -> Option<T> {
        self.0.lock().get(&key).map(read)
    }
}
