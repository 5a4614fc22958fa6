//! A CQ's ring through its resizes, safe beside threads that poll with no lock.
//!
//! The kernel moves completions to a new ring at some moment inside the resize command. So pollers
//! are sent to the lock from before the command until the new ring is mapped. Nothing says when the
//! last of them has left an old ring's indexes, so that page stays until the CQ is destroyed.

use super::indexes::{Indexes, ShownIndexes};
use crate::Result;
use crate::heap::out_of_memory;
use crate::kernel::Kernel;
use crate::lock::{Guard, Lock};
use crate::mapping::Mapping;

/// The most pages that a CQ keeps of old rings. Later rings are not shown, and so leave none.
const MAX_RETIRED: usize = 16;

/// One mapped ring of completions.
///
/// # Safety
/// Its indexes are in the first page of the mapping that it turns into.
pub unsafe trait Replaceable<const GAP: usize>: Sized {
    /// What the kernel says of a ring that it has made.
    type Offer: Copy;

    /// The indexes that the kernel shares.
    fn indexes(&self) -> &Indexes<GAP>;
    /// The kernel has moved to another ring, so short cuts must take nothing more from this one.
    fn abandon(&mut self);
    /// Maps that other ring.
    fn successor(&self, kernel: &Kernel, offer: Self::Offer) -> Result<Self>;
    /// Its memory.
    fn into_mapping(self) -> Mapping;
}

/// A CQ's ring.
pub struct CqRing<R: Replaceable<GAP>, const GAP: usize> {
    shown: ShownIndexes<GAP>,
    rings: Lock<Rings<R, GAP>>,
    /// Indexes that are never equal, which send pollers to the lock.
    closed: Box<Indexes<GAP>>,
}

/// What a [`CqRing`]'s lock guards.
pub struct Rings<R: Replaceable<GAP>, const GAP: usize> {
    last: R,
    /// The ring that has replaced `last`, if mapping it has failed so far.
    unmapped: Option<R::Offer>,
    /// The first page of each earlier ring that was shown.
    retired: Vec<Mapping>,
}

impl<R: Replaceable<GAP>, const GAP: usize> Rings<R, GAP> {
    /// The ring that was mapped last, which may have been abandoned.
    #[inline]
    pub fn last(&self) -> &R {
        &self.last
    }

    /// The same, to take from or to change.
    #[inline]
    pub fn last_mut(&mut self) -> &mut R {
        &mut self.last
    }
}

impl<R: Replaceable<GAP>, const GAP: usize> CqRing<R, GAP> {
    /// Starts with `ring`.
    pub fn new(ring: R) -> Result<Self> {
        Ok(Self {
            shown: ShownIndexes::new(ring.indexes()),
            rings: Lock::new(Rings { last: ring, unmapped: None, retired: Vec::new() }),
            closed: crate::heap::boxed(Indexes::new(0, 1))?,
        })
    }

    /// How many completions seem to wait. `Some(0)` means that the CQ was empty at some moment
    /// during the call. Any other answer is only a hint.
    #[inline]
    pub fn waiting(&self) -> Option<u32> {
        // SAFETY: only `closed` and our own rings are shown, and `Rings` keeps each one's first page.
        unsafe { self.shown.waiting() }
    }

    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> LockedCqRing<'_, R, GAP> {
        LockedCqRing { ring: self, rings: self.rings.lock() }
    }

    /// The lock itself, for an iterator to hold through a walk.
    #[inline]
    pub fn rings(&self) -> &Lock<Rings<R, GAP>> {
        &self.rings
    }

    /// Runs `take` on the last ring, if reaching it needs no call.
    #[inline]
    pub fn at_once(&self, take: impl FnOnce(&mut R) -> bool) -> bool {
        self.rings.lock_at_once().is_some_and(|mut rings| take(&mut rings.last))
    }

    /// The ring that the kernel fills. Maps it if that has not been possible so far.
    #[inline]
    pub fn current<'a>(&self, rings: &'a mut Rings<R, GAP>, kernel: &Kernel) -> Result<&'a mut R> {
        if let Some(offer) = rings.unmapped {
            self.move_to(rings, kernel, offer)?;
        }
        Ok(&mut rings.last)
    }

    #[cold]
    fn move_to(&self, rings: &mut Rings<R, GAP>, kernel: &Kernel, offer: R::Offer) -> Result<()> {
        let new = rings.last.successor(kernel, offer)?;
        let old = core::mem::replace(&mut rings.last, new);
        if rings.retired.len() < MAX_RETIRED {
            rings.retired.push(old.into_mapping().retire());
        }
        rings.unmapped = None;
        self.show(rings);
        Ok(())
    }

    fn show(&self, rings: &Rings<R, GAP>) {
        if rings.unmapped.is_none() && rings.retired.len() < MAX_RETIRED {
            self.shown.set(rings.last.indexes());
        }
    }
}

/// A CQ's ring, under its lock.
pub struct LockedCqRing<'a, R: Replaceable<GAP>, const GAP: usize> {
    ring: &'a CqRing<R, GAP>,
    rings: Guard<'a, Rings<R, GAP>>,
}

impl<R: Replaceable<GAP>, const GAP: usize> LockedCqRing<'_, R, GAP> {
    /// See [`CqRing::current`].
    #[inline]
    pub fn current(&mut self, kernel: &Kernel) -> Result<&mut R> {
        self.ring.current(&mut self.rings, kernel)
    }

    /// Runs `command`, which has the kernel replace the ring, and moves to the new one. If that
    /// can't be mapped, the completions wait in it, and each [`current`](Self::current) tries again.
    pub fn replace(
        &mut self,
        kernel: &Kernel,
        command: impl FnOnce() -> Result<R::Offer>,
    ) -> Result<()> {
        self.rings.retired.try_reserve(1).map_err(out_of_memory)?;
        self.ring.shown.set(&self.ring.closed);
        let outcome = command().map(|offer| {
            self.rings.unmapped = Some(offer);
            self.rings.last.abandon();
        });
        self.ring.show(&self.rings);
        outcome.and_then(|()| self.current(kernel).map(drop))
    }
}
