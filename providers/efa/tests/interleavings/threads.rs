//! Loom in place of the processor and the kernel.

use std::ops::Deref;
use std::sync::atomic::Ordering::SeqCst;

use super::lock::{self, Guard};
use crate::{FLAW, Flaw, HAS_MEMBARRIER};

pub mod atomic {
    pub use super::super::atomic::*;
}

pub fn current() -> usize {
    static NEXT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(100);
    loom::thread_local!(static NUMBER: usize = NEXT.fetch_add(1, SeqCst));
    NUMBER.with(|&number| number)
}

pub fn can_fence_all() -> bool {
    HAS_MEMBARRIER.get()
}

pub fn fence_all() {
    loom::sync::atomic::fence(SeqCst);
}

/// `membarrier` puts a fence somewhere in each other thread, which orders as much as one here.
pub fn fence_if_asked() {
    if FLAW.get() != Flaw::NoMembarrier {
        loom::sync::atomic::fence(SeqCst);
    }
}

pub fn relax(_: &mut u8) {
    loom::thread::yield_now();
}

/// A CQ's lock, which can be made to wait where it should not.
pub struct Lock<T>(pub lock::Lock<T>);

impl<T> Lock<T> {
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        if FLAW.get() == Flaw::Waiting { Some(self.0.lock()) } else { self.0.try_lock() }
    }
}

impl<T> Deref for Lock<T> {
    type Target = lock::Lock<T>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
