//! A map from keys, QP numbers or addresses, which is quick enough for the data path.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;

pub type Table<T> = HashMap<u64, T, BuildHasherDefault<Mixer>>;

/// Only this process and its device choose what is inserted, so a multiplication will do.
#[derive(Default)]
pub struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// The key of an object that the program has a pointer to, which is also how events name it.
pub fn key_of<T>(object: *const T) -> u64 {
    object.expose_provenance() as u64
}

/// Makes sure that `count` insertions won't allocate.
pub fn reserve<T>(table: &mut Table<T>, count: usize) -> Result<()> {
    table.try_reserve(count).map_err(out_of_memory)
}
