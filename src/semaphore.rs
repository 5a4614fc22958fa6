//! The semaphore of a USDT probe.
//!
//! A tracer raises it when it attaches. The data path tests it once a call, and fires probes out of
//! line. `probe_lazy!` hides its semaphore, so providers use the macro beneath it with one of these,
//! in a static in the `.probes` section.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicU16;

/// A count of attached tracers, which the kernel or the tracer changes.
#[derive(Default)]
pub struct Semaphore(AtomicU16);

impl Semaphore {
    /// With nobody listening.
    pub const fn new() -> Self {
        Self(AtomicU16::new(0))
    }

    /// How many are listening.
    #[inline]
    pub fn count(&self) -> u16 {
        // SAFETY: only a tracer writes the word. The compiler can fold a volatile load into a test.
        unsafe { self.0.as_ptr().read_volatile() }
    }

    /// Whether anyone is.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.count() != 0
    }
}
