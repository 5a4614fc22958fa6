//! A CQ's ring through its resizes, safe beside threads that poll with no lock.
//!
//! The kernel moves completions to a new ring at some moment inside the resize command. So pollers
//! are sent to the lock from before the command until the new ring is mapped. Nothing says when the
//! last of them has left an old ring's indexes, so that page stays until the CQ is destroyed.

use core::sync::atomic::AtomicU32;

use ferrule_core::Result;
use ferrule_core::heap::out_of_memory;
use ferrule_core::kernel::Kernel;
use ferrule_core::lock::{Guard, Lock};
use ferrule_core::mapping::Mapping;

use super::completions::CompletionRing;
use super::indexes::{Indexes, ShownIndexes};
use super::memory::MmapInfo;

/// Indexes that are never equal, which send pollers to the lock.
static CLOSED: Indexes = Indexes { head: AtomicU32::new(0), tail: AtomicU32::new(1) };

/// The most pages that a CQ keeps of old rings. Later rings are not shown, and so leave none.
const MAX_RETIRED: usize = 16;

/// A CQ's ring.
pub struct CqRing {
    shown: ShownIndexes,
    rings: Lock<Rings>,
}

struct Rings {
    current: CompletionRing,
    /// The ring that has replaced `current`, if mapping it has failed so far.
    unmapped: Option<MmapInfo>,
    /// The first page of each earlier ring that was shown.
    retired: Vec<Mapping>,
    /// Whether every completion needs a look, so that there is no short cut.
    is_observed: bool,
}

impl CqRing {
    pub fn new(ring: CompletionRing) -> Self {
        let shown = ShownIndexes::new(ring.ring.indexes());
        Self {
            shown,
            rings: Lock::new(Rings {
                current: ring,
                unmapped: None,
                retired: Vec::new(),
                is_observed: false,
            }),
        }
    }

    /// See [`ShownIndexes::waiting`].
    #[inline]
    pub fn waiting(&self) -> Option<u32> {
        // SAFETY: only our own rings are shown, and `Rings` keeps the first page of each.
        unsafe { self.shown.waiting() }
    }

    #[inline]
    pub fn lock(&self) -> LockedCqRing<'_> {
        LockedCqRing { shown: &self.shown, rings: self.rings.lock() }
    }

    /// Runs `take` on the current ring, if reaching it needs no call.
    #[inline]
    pub fn at_once(&self, take: impl FnOnce(&mut CompletionRing) -> bool) -> bool {
        self.rings.lock_at_once().is_some_and(|mut rings| take(&mut rings.current))
    }
}

/// A CQ's ring, under its lock.
pub struct LockedCqRing<'a> {
    shown: &'a ShownIndexes,
    rings: Guard<'a, Rings>,
}

impl LockedCqRing<'_> {
    /// The current ring. Maps it if that has not been possible so far.
    #[inline]
    pub fn current(&mut self, kernel: &Kernel) -> Result<&mut CompletionRing> {
        if let Some(info) = self.rings.unmapped {
            self.move_to(kernel, info)?;
        }
        Ok(&mut self.rings.current)
    }

    #[cold]
    fn move_to(&mut self, kernel: &Kernel, info: MmapInfo) -> Result<()> {
        let old = core::mem::replace(&mut self.rings.current, CompletionRing::map(kernel, info)?);
        if self.rings.retired.len() < MAX_RETIRED {
            self.rings.retired.push(old.ring.memory.retire());
        }
        self.rings.unmapped = None;
        self.update_short_cuts();
        Ok(())
    }

    pub fn is_observed(&self) -> bool {
        self.rings.is_observed
    }

    pub fn set_observed(&mut self) {
        self.rings.is_observed = true;
        self.update_short_cuts();
    }

    fn update_short_cuts(&mut self) {
        let Rings { current, unmapped, retired, is_observed } = &mut *self.rings;
        if *is_observed || unmapped.is_some() {
            current.short_cut_end = 0;
        }
        if unmapped.is_none() && retired.len() < MAX_RETIRED {
            self.shown.set(current.ring.indexes());
        }
    }

    /// Runs `command`, which has the kernel replace the ring, and moves to the new one.
    pub fn replace(
        &mut self,
        kernel: &Kernel,
        command: impl FnOnce() -> Result<MmapInfo>,
    ) -> Result<()> {
        self.rings.retired.try_reserve(1).map_err(out_of_memory)?;
        self.shown.set(&CLOSED);
        let outcome = command().map(|info| self.rings.unmapped = Some(info));
        self.update_short_cuts();
        outcome.and_then(|()| self.current(kernel).map(drop))
    }
}
