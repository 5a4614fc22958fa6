//! A map from keys, QP numbers or addresses, which is quick enough for the data path.

use std::cell::Cell;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;

const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

/// Only this process and its device choose what is inserted, so a multiplication will do.
#[derive(Default)]
pub struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = (self.0 ^ word).wrapping_mul(GOLDEN_RATIO).rotate_left(26);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

pub struct Table<T> {
    rows: Vec<(u64, T)>,
    places: HashMap<u64, usize, BuildHasherDefault<Mixer>>,
    /// Where recent keys were found, by their hashes. One that is out of date does no harm.
    hints: [Cell<usize>; 32],
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new(), places: HashMap::default(), hints: Default::default() }
    }
}

impl<T> Table<T> {
    #[inline(always)]
    fn hint(&self, key: u64) -> &Cell<usize> {
        &self.hints[(key.wrapping_mul(GOLDEN_RATIO) >> 59) as usize]
    }

    #[inline(always)]
    fn hinted(&self, key: u64) -> Option<usize> {
        let place = self.hint(key).get();
        self.rows.get(place).is_some_and(|row| row.0 == key).then_some(place)
    }

    #[cold]
    #[inline(never)]
    fn look_up(&self, key: u64) -> Option<usize> {
        self.places.get(&key).copied().inspect(|&place| self.hint(key).set(place))
    }

    #[inline(always)]
    pub fn get(&self, key: &u64) -> Option<&T> {
        match self.hinted(*key) {
            Some(place) => Some(&self.rows[place].1),
            None => self.look_up(*key).map(|place| &self.rows[place].1),
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &u64) -> Option<&mut T> {
        match self.hinted(*key) {
            Some(place) => Some(&mut self.rows[place].1),
            None => self.look_up(*key).map(|place| &mut self.rows[place].1),
        }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.rows.iter_mut().map(|row| &mut row.1)
    }

    /// Makes sure that `count` insertions won't allocate.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        self.rows.try_reserve(count).and(self.places.try_reserve(count)).map_err(out_of_memory)
    }

    pub fn insert(&mut self, key: u64, value: T) -> &mut T {
        self.remove(&key);
        let place = self.rows.len();
        self.places.insert(key, place);
        self.rows.push((key, value));
        &mut self.rows[place].1
    }

    pub fn remove(&mut self, key: &u64) -> Option<T> {
        let place = self.places.remove(key)?;
        let (_, value) = self.rows.swap_remove(place);
        if let Some(moved) = self.rows.get(place).and_then(|row| self.places.get_mut(&row.0)) {
            *moved = place;
        }
        Some(value)
    }

    pub fn retain(&mut self, keeps: impl Fn(u64, &T) -> bool) {
        while let Some(&(key, _)) = self.rows.iter().find(|row| !keeps(row.0, &row.1)) {
            self.remove(&key);
        }
    }
}

/// The key of an object that the program has a pointer to, which is also how events name it.
pub fn key_of<T>(object: *const T) -> u64 {
    object.expose_provenance() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_a_hash_map_while_rows_move() {
        let (mut table, mut map) = (Table::default(), HashMap::new());
        for step in 0..20_000u64 {
            let key = step.wrapping_mul(GOLDEN_RATIO) % 97;
            match step % 3 {
                0 => _ = (table.insert(key, step), map.insert(key, step)),
                1 => assert_eq!(table.remove(&key), map.remove(&key)),
                _ => assert_eq!((table.get(&key), table.len()), (map.get(&key), map.len())),
            }
        }
    }
}
