//! Device memory for the models. The provider's own entry is read by volatile loads, which loom
//! can't see, and which order nothing, like these.

use std::sync::atomic::Ordering::{Relaxed, Release};

use loom::sync::atomic::AtomicU64;
use zerocopy::FromBytes;

/// A send's completion is all in its first word.
#[derive(Default)]
pub struct Entry(AtomicU64);

impl Entry {
    pub fn load<T: FromBytes, const OFFSET: usize>(&self) -> T {
        let bytes = [self.0.load(Relaxed), 0, 0, 0].map(u64::to_le_bytes).concat();
        T::read_from_prefix(&bytes[OFFSET..]).unwrap().0
    }

    /// Plays the device, whose write follows the doorbell that caused it.
    pub fn store(&self, first_word: u64) {
        self.0.store(first_word, Release);
    }
}
