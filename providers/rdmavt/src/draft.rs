//! A batch of send requests in the making, in the kernel's form.

use ferrule_abi::uverbs::{SendTarget, SendWr};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpCap, SendFlags, Sge};
use ferrule_core::heap::out_of_memory;
use ferrule_core::objects::Object;
use ferrule_core::{Errno, Result, bail, refuse};

use crate::occupancy::Occupancy;
use crate::ring::BounceRing;
use crate::send_queue::interpret;
use crate::submission::{BoxedSubmission, MAX_REQUESTS, MAX_SGES};

/// Room for the longest batch, as one submission after another.
pub struct Draft {
    submissions: Vec<BoxedSubmission>,
    /// The submission that is being filled.
    current: usize,
    /// The most requests in a batch, and how many this one has.
    depth: u32,
    requests: u32,
    /// The last request is a datagram that has no destination yet.
    unaddressed: bool,
    error: Option<Errno>,
    signal_all: bool,
    pub occupancy: Occupancy,
    /// Only if inline data was granted.
    pub bounce: Option<BounceRing>,
}

impl Draft {
    /// For batches of up to `depth` requests, which is not 0.
    pub fn new(cap: QpCap, depth: u32, signal_all: bool) -> Result<Self> {
        let max_sge = (cap.max_send_sge as usize).min(MAX_SGES);
        let each = (MAX_SGES / max_sge.max(1)).min(MAX_REQUESTS).min(depth as usize);
        let count = (depth as usize).div_ceil(each);
        let mut submissions = Vec::new();
        submissions.try_reserve_exact(count).map_err(out_of_memory)?;
        for _ in 0..count {
            submissions.push(BoxedSubmission::with_room(each, each * max_sge)?);
        }
        Ok(Self {
            submissions,
            current: 0,
            depth,
            requests: 0,
            unaddressed: false,
            error: None,
            signal_all,
            occupancy: Occupancy::new(cap.max_send_wr)?,
            bounce: None,
        })
    }

    pub fn clear(&mut self) {
        self.submissions.iter_mut().take(self.current + 1).for_each(BoxedSubmission::clear);
        (self.current, self.requests, self.unaddressed, self.error) = (0, 0, false, None);
    }

    /// Runs a step of building unless the batch has failed, so that the first error is the one
    /// that is returned and logged.
    #[inline]
    pub fn step(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) {
        if self.error.is_none() {
            self.error = step(self).err();
        }
    }

    fn check_addressed(&self) -> Result<()> {
        if self.unaddressed {
            bail!(EINVAL, "a datagram has no destination; call ibv_wr_set_ud_addr");
        }
        Ok(())
    }

    #[inline]
    pub fn push(&mut self, request: SendWr, sges: &[Sge], unaddressed: bool) -> Result<()> {
        self.check_addressed()?;
        if self.submissions.get(self.current).is_some_and(|open| !open.has_room(0)) {
            self.current += 1;
        }
        let depth = self.depth;
        let open = self.submissions.get_mut(self.current).filter(|_| self.requests < depth);
        if !open.is_some_and(|open| open.push(request, sges)) {
            bail!(ENOMEM, "a batch is longer than max_send_wr ({depth}); split it");
        }
        self.requests += 1;
        self.unaddressed = unaddressed;
        Ok(())
    }

    /// The submission that holds the request which a setter is for.
    #[inline]
    pub fn open(&mut self) -> Result<&mut BoxedSubmission> {
        let open = self.submissions.get_mut(self.current).filter(|open| open.requests() > 0);
        open.ok_or_else(|| {
            refuse!(EINVAL, "a setter came before any request; call ibv_wr_send or the like first")
        })
    }

    pub fn set_destination(&mut self, target: SendTarget) -> Result<()> {
        if let Some(last) = self.open()?.last() {
            last.wr = target;
        }
        self.unaddressed = false;
        Ok(())
    }

    /// Ends the building. Returns the number of requests.
    pub fn finish(&self) -> Result<u32> {
        self.error.map_or(Ok(()), Err)?;
        self.check_addressed().map(|()| self.requests)
    }

    pub fn requests(&self) -> impl Iterator<Item = (&SendWr, &[Sge])> {
        self.submissions.iter().take(self.current + 1).flat_map(BoxedSubmission::entries)
    }

    pub fn len(&self) -> u32 {
        self.requests
    }

    pub fn capacity(&self) -> u32 {
        self.depth
    }

    /// Hands the batch to the kernel. An error comes with the number of requests that it took.
    pub fn send<T>(&mut self, qp: &Object<VerbsQp, T>) -> Result<(), (Errno, usize)> {
        let mut taken = 0;
        for submission in self.submissions.iter_mut().take_while(|it| it.requests() > 0) {
            let refusal = submission.send(qp).err().map(|refusal| interpret(qp, refusal));
            let count = refusal.map_or(submission.requests(), |(_, count)| count);
            for (request, _) in submission.entries().take(count) {
                let flags = request.send_flags;
                self.occupancy.push(self.signal_all || flags.contains(SendFlags::SIGNALED));
            }
            taken += count;
            refusal.map_or(Ok(()), |(errno, _)| Err((errno, taken)))?;
        }
        Ok(())
    }
}
