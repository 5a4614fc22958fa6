//! A ring's two indexes, and looking at a CQ's with no lock and no store.
//!
//! A wrong "empty" loses a completion: the caller may have armed the CQ, and goes to sleep. So a
//! look is trusted only if the ring is still the current one afterwards.
//!
//! rdmavt's `tests/interleavings.rs` compiles this file against loom's atomics.

use core::ptr;

use super::atomic::{AtomicPtr, AtomicU32, Ordering};

/// A ring's indexes, `GAP` words apart. The kernel uses load-acquire and store-release on both.
#[repr(C)]
pub struct Indexes<const GAP: usize> {
    /// The slot that the producer fills next.
    pub head: AtomicU32,
    gap: [u32; GAP],
    /// The slot that the consumer reads next.
    pub tail: AtomicU32,
}

impl<const GAP: usize> Indexes<GAP> {
    pub(super) fn new(head: u32, tail: u32) -> Self {
        Self { head: AtomicU32::new(head), gap: [0; GAP], tail: AtomicU32::new(tail) }
    }

    /// Pairs with the kernel's release, after it has written the entries.
    #[inline]
    pub fn load_head(&self) -> u32 {
        self.head.load(Ordering::Acquire)
    }

    /// Pairs with the kernel's acquire, before it reuses the slots.
    #[inline]
    pub fn store_tail(&self, tail: u32) {
        self.tail.store(tail, Ordering::Release);
    }

    /// Pairs with the kernel's release, as it takes an entry.
    #[inline]
    pub fn load_tail(&self) -> u32 {
        self.tail.load(Ordering::Acquire)
    }

    /// Pairs with the kernel's acquire, before it reads the entries.
    #[inline]
    pub fn store_head(&self, head: u32) {
        self.head.store(head, Ordering::Release);
    }
}

/// The indexes that lock-free pollers look at.
pub struct ShownIndexes<const GAP: usize>(AtomicPtr<Indexes<GAP>>);

impl<const GAP: usize> ShownIndexes<GAP> {
    pub fn new(indexes: &Indexes<GAP>) -> Self {
        Self(AtomicPtr::new(ptr::from_ref(indexes).cast_mut()))
    }

    /// How many completions seem to wait. `Some(0)` means that the CQ was empty at some moment
    /// during the call. Any other answer is only a hint.
    ///
    /// # Safety
    /// Whatever was ever shown is still readable.
    #[inline]
    pub unsafe fn waiting(&self) -> Option<u32> {
        let shown = self.0.load(Ordering::Acquire);
        // SAFETY: by the caller's promise.
        let indexes = unsafe { &*shown };
        // The tail first: the head can equal it later only if the ring has been empty since.
        let tail = indexes.load_tail();
        let waiting = indexes.load_head().wrapping_sub(tail);
        (waiting != 0 || self.0.load(Ordering::Relaxed) == shown).then_some(waiting)
    }

    pub fn set(&self, indexes: &Indexes<GAP>) {
        self.0.store(ptr::from_ref(indexes).cast_mut(), Ordering::Release);
    }
}
