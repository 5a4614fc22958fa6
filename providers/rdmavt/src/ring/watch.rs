//! A CQ's ring through its resizes, safe beside threads that poll with no lock.
//!
//! The kernel moves completions to a new ring at some moment inside the resize command. So pollers
//! are sent to the lock from before the command until the new ring is mapped. An old ring's
//! addresses stay readable, and unused by any new ring, until the CQ is destroyed.

use core::sync::atomic::AtomicU32;

use ferrule_core::heap::out_of_memory;
use ferrule_core::kernel::Kernel;
use ferrule_core::lock::{Lock, Sharing};
use ferrule_core::mapping::Mapping;
use ferrule_core::{Errno, Result};

use super::indexes::{Indexes, Lookout};
use super::{CompletionRing, Offer};

/// Indexes that are never equal, which send pollers to the lock.
static CLOSED: Indexes = Indexes { head: AtomicU32::new(0), tail: AtomicU32::new(1) };

/// A CQ's ring through all its resizes, with `T` under the same lock.
pub struct Watch<T> {
    lookout: Lookout,
    /// What pollers lock.
    pub lock: Lock<Rings<T>>,
}

/// The current ring and its predecessors.
pub struct Rings<T> {
    /// The caller's own state.
    pub extra: T,
    /// The ring that the kernel writes, or how to map it if that has failed so far.
    current: Result<CompletionRing, Offer>,
    /// Earlier rings, whose pages have been given back.
    retired: Vec<Mapping>,
}

impl<T> Rings<T> {
    /// The current ring, if it is mapped.
    #[inline(always)]
    pub fn mapped(&mut self) -> Option<&mut CompletionRing> {
        self.current.as_mut().ok()
    }
}

impl<T> Watch<T> {
    pub fn new(ring: CompletionRing, extra: T, sharing: Sharing) -> Self {
        let lookout = Lookout::new(ring.ring.indexes());
        let rings = Rings { extra, current: Ok(ring), retired: Vec::new() };
        // SAFETY: the lock is taken only in calls on this CQ.
        Self { lookout, lock: unsafe { Lock::with_sharing(sharing, rings) } }
    }

    /// See [`Lookout::look`].
    #[inline(always)]
    pub fn look(&self) -> Option<u32> {
        // SAFETY: only our own rings are shown, and `Rings` keeps each one's addresses mapped.
        unsafe { self.lookout.look() }
    }

    /// The current ring. Maps it if that has not been possible so far.
    pub fn open<'a>(
        &self,
        rings: &'a mut Rings<T>,
        kernel: &Kernel,
    ) -> Result<&'a mut CompletionRing> {
        if let Err(offer) = rings.current {
            let ring = CompletionRing::map(kernel, offer)?;
            self.lookout.show(ring.ring.indexes());
            rings.current = Ok(ring);
        }
        rings.mapped().ok_or(Errno::EIO)
    }

    /// Runs `command`, which has the kernel replace the ring, and moves to the new one.
    pub fn replace(
        &self,
        rings: &mut Rings<T>,
        kernel: &Kernel,
        command: impl FnOnce() -> Result<Offer>,
    ) -> Result<()> {
        rings.retired.try_reserve(1).map_err(out_of_memory)?;
        self.lookout.show(&CLOSED);
        let offer = command().inspect_err(|_| {
            self.lookout.show(rings.mapped().map_or(&CLOSED, |ring| ring.ring.indexes()));
        })?;
        if let Ok(old) = core::mem::replace(&mut rings.current, Err(offer)) {
            old.ring.memory.retire();
            rings.retired.push(old.ring.memory);
        }
        self.open(rings, kernel).map(drop)
    }
}
