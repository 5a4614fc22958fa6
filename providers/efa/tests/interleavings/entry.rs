//! Device memory for the models. Loom can't see the provider's own loads of an entry, which order
//! nothing, like these.

use std::sync::atomic::Ordering::{Relaxed, Release};

use loom::sync::atomic::AtomicU64;

use super::cqe::Cqe;

/// A send's completion is all in its first word.
#[derive(Default)]
pub struct Entry(AtomicU64);

impl Entry {
    pub fn flags(&self) -> u8 {
        self.0.load(Relaxed).to_le_bytes()[3]
    }

    pub fn cqe(&self) -> &Cqe {
        Box::leak(Box::new(zerocopy::transmute!([self.0.load(Relaxed), 0, 0, 0])))
    }

    /// Plays the device, whose write follows the doorbell that caused it.
    pub fn store(&self, first_word: u64) {
        self.0.store(first_word, Release);
    }
}
