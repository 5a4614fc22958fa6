//! An SRQ's ring through its resizes.

use ferrule_abi::verbs::SrqAttrMask;

use crate::boundary::{Posted, RecvWr};
use crate::lock::Lock;
use crate::{Errno, Result};

/// The ring `R` that the kernel reads, or its `Offer` of one if mapping that has failed so far.
pub struct SrqRing<R, Offer>(Lock<Result<R, Offer>>);

impl<R, Offer: Copy> SrqRing<R, Offer> {
    /// Starts with `ring`.
    pub fn new(ring: R) -> Self {
        Self(Lock::new(Ok(ring)))
    }

    /// Runs `post` on the ring, if reaching it needs no call.
    #[inline]
    pub fn at_once(&self, post: impl FnOnce(&mut R) -> bool) -> bool {
        self.0.lock_at_once().is_some_and(|mut current| current.as_mut().is_ok_and(post))
    }

    /// Has `post` add the list that starts with `first`.
    #[inline]
    pub fn post<'a>(
        &self,
        first: RecvWr<'a>,
        map: impl FnOnce(Offer) -> Result<R>,
        post: impl FnOnce(&mut R) -> Posted<RecvWr<'a>>,
    ) -> Posted<RecvWr<'a>> {
        post(open(&mut self.0.lock(), map).map_err(|errno| first.reject(errno))?)
    }

    /// Runs `command`, whose offer counts only if `mask` asks for a resize. If the new ring can't be
    /// mapped, that error is returned, the receives stay posted there, and each post tries again.
    pub fn modify(
        &self,
        mask: SrqAttrMask,
        map: impl FnOnce(Offer) -> Result<R>,
        command: impl FnOnce() -> Result<Offer>,
    ) -> Result<()> {
        if !mask.contains(SrqAttrMask::MAX_WR) {
            return command().map(drop);
        }
        let mut current = self.0.lock();
        *current = Err(command()?);
        open(&mut current, map).map(drop)
    }
}

fn open<R, Offer: Copy>(
    current: &mut Result<R, Offer>,
    map: impl FnOnce(Offer) -> Result<R>,
) -> Result<&mut R> {
    if let Err(offer) = *current {
        *current = Ok(map(offer)?);
    }
    current.as_mut().map_err(|_| Errno::EIO)
}
