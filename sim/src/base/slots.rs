//! A bounded table that numbers its entries, always with the lowest number that is free.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::base::refusal::{Refusal, Result};
use crate::refusal;

#[derive(Debug)]
pub struct Slots<T> {
    entries: Vec<Option<T>>,
    free: BinaryHeap<Reverse<u32>>,
    /// What an entry is called in messages.
    noun: &'static str,
    limit: u32,
}

pub fn exhausted(noun: &str, limit: u32) -> Refusal {
    refusal!(ENOMEM, "every {noun} is in use (the device has {limit}); destroy one first")
}

pub fn unknown(noun: &str, number: u32) -> Refusal {
    refusal!(EINVAL, "there is no {noun} {number}")
}

impl<T> Slots<T> {
    pub fn new(noun: &'static str, limit: u32) -> Self {
        Self { entries: Vec::new(), free: BinaryHeap::new(), noun, limit }
    }

    /// The number that the next entry will get.
    pub fn vacancy(&self) -> Result<u32> {
        match self.free.peek() {
            Some(&Reverse(number)) => Ok(number),
            None if self.entries.len() < self.limit as usize => Ok(self.entries.len() as u32),
            None => Err(exhausted(self.noun, self.limit)),
        }
    }

    pub fn insert(&mut self, entry: T) -> Result<u32> {
        let number = self.vacancy()?;
        if self.free.pop().is_none() {
            self.entries.push(None);
        }
        self.entries[number as usize] = Some(entry);
        Ok(number)
    }

    /// Takes every entry, in the order of their numbers.
    pub fn drain(&mut self) -> impl Iterator<Item = T> {
        self.free.clear();
        self.entries.drain(..).flatten()
    }

    /// Every entry and its number, in order.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(&self.entries).filter_map(|(number, entry)| Some((number, entry.as_ref()?)))
    }

    pub fn get(&self, number: u32) -> Option<&T> {
        self.entries.get(number as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        self.entries.get_mut(number as usize)?.as_mut()
    }

    /// The entry that an admin command names.
    pub fn named(&mut self, number: u32) -> Result<&mut T> {
        let noun = self.noun;
        self.get_mut(number).ok_or_else(|| unknown(noun, number))
    }

    /// Removes an entry, unless `users` finds that something refers to it.
    pub fn remove(&mut self, number: u32, users: impl FnOnce(&T) -> u32) -> Result<T> {
        let noun = self.noun;
        let entry = self.entries.get_mut(number as usize).filter(|entry| entry.is_some());
        let entry = entry.ok_or_else(|| unknown(noun, number))?.take_if(|entry| users(entry) == 0);
        let entry = entry.ok_or_else(|| refusal!(EINVAL, "{noun} {number} is still in use"))?;
        self.free.push(Reverse(number));
        Ok(entry)
    }
}

/// Indexing is for numbers that the model itself knows to be in use.
impl<T> std::ops::Index<u32> for Slots<T> {
    type Output = T;

    fn index(&self, number: u32) -> &T {
        self.get(number).expect("the slot is in use")
    }
}

impl<T> std::ops::IndexMut<u32> for Slots<T> {
    fn index_mut(&mut self, number: u32) -> &mut T {
        self.get_mut(number).expect("the slot is in use")
    }
}
