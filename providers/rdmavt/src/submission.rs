//! Handing requests to the kernel.
//!
//! A submission is a header, the requests, then all of their SGEs. How many requests there will be
//! is known only at the end, so SGEs are gathered after the room for the most that there can be,
//! and moved down before the system call.

#![allow(unsafe_code)]

use core::mem::MaybeUninit;
use core::slice;

use ferrule_abi::uverbs::{Cmd, PostSend, RecvWr, SendTarget, SendWr};
use ferrule_abi::verbs::Sge;
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_core::kernel::MAX_SUBMISSION_WORDS;
use ferrule_core::objects::Object;
use ferrule_core::{Errno, Result, explain, heap};

use crate::probes;

/// The most requests in one system call. The kernel posts a list with interrupts off.
pub const MAX_REQUESTS: usize = 64;

const HEADER_WORDS: usize = 4;
const REQUEST_WORDS: usize = size_of::<SendWr>() / 8;
const SGE_WORDS: usize = size_of::<Sge>() / 8;

/// The most SGEs in one system call: what an ioctl can carry beside [`MAX_REQUESTS`].
pub const MAX_SGES: usize = (MAX_SUBMISSION_WORDS - words(MAX_REQUESTS, 0)) / SGE_WORDS;

/// The size of a submission, in 8-byte words.
pub const fn words(requests: usize, sges: usize) -> usize {
    HEADER_WORDS + requests * REQUEST_WORDS + sges * SGE_WORDS
}

/// The kernel's errno, and how many requests came before the one that it blames, if it blames one.
/// If it doesn't, it posted nothing.
pub type Refusal = (Errno, Option<usize>);

/// A submission in the making, in storage `S`.
pub struct Submission<S> {
    /// At least `words(max_requests, max_sges)` long.
    storage: S,
    max_requests: usize,
    max_sges: usize,
    requests: usize,
    sges: usize,
}

/// A submission that lasts as long as its QP.
pub type BoxedSubmission = Submission<Box<[MaybeUninit<u64>]>>;

impl BoxedSubmission {
    pub fn with_room(max_requests: usize, max_sges: usize) -> Result<Self> {
        let (max_requests, max_sges) = (max_requests.min(MAX_REQUESTS), max_sges.min(MAX_SGES));
        let storage = heap::slice(words(max_requests, max_sges), |_| MaybeUninit::uninit())?;
        Ok(Self { storage, max_requests, max_sges, requests: 0, sges: 0 })
    }
}

impl<'a> Submission<&'a mut [MaybeUninit<u64>]> {
    /// Room for `REQUESTS`, and for as many SGEs as fit the rest of `storage`.
    #[inline]
    pub fn within<const REQUESTS: usize, const WORDS: usize>(
        storage: &'a mut [MaybeUninit<u64>; WORDS],
    ) -> Self {
        const { assert!(words(REQUESTS, 0) <= WORDS && WORDS <= MAX_SUBMISSION_WORDS) };
        let max_sges = (WORDS - words(REQUESTS, 0)) / SGE_WORDS;
        Self { storage, max_requests: REQUESTS, max_sges, requests: 0, sges: 0 }
    }
}

impl<S: core::ops::DerefMut<Target = [MaybeUninit<u64>]>> Submission<S> {
    /// How many requests it holds.
    #[inline]
    pub fn requests(&self) -> usize {
        self.requests
    }

    /// Whether one more request fits, with `sges` SGEs.
    #[inline]
    pub fn has_room(&self, sges: usize) -> bool {
        self.requests < self.max_requests && sges <= self.max_sges - self.sges
    }

    #[inline]
    pub fn clear(&mut self) {
        (self.requests, self.sges) = (0, 0);
    }

    #[inline]
    fn at<T>(&mut self, word: usize) -> *mut T {
        self.storage.as_mut_ptr().wrapping_add(word).cast()
    }

    /// Adds a request with its SGEs, or returns false if they don't fit.
    #[inline]
    pub fn push(&mut self, request: SendWr, sges: &[Sge]) -> bool {
        if !self.has_room(sges.len()) {
            return false;
        }
        let place = self.at::<SendWr>(words(self.requests, 0));
        // SAFETY: there is room, and the storage is aligned to 8.
        unsafe { put(place, request, sges.len() as u32) };
        self.requests += 1;
        // SAFETY: there is room.
        unsafe { self.append(sges) };
        true
    }

    /// Adds requests of one SGE each, for as long as `next` gives them and they fit.
    #[inline(always)]
    pub fn extend<'a>(&mut self, mut next: impl FnMut() -> Option<(SendWr, &'a Sge)>) {
        let room = (self.max_requests - self.requests).min(self.max_sges - self.sges);
        let start = self.at::<Sge>(words(self.max_requests, self.sges));
        let (mut request_place, mut sge_place) =
            (self.at::<SendWr>(words(self.requests, 0)), start);
        let end = start.wrapping_add(room);
        while sge_place != end {
            let Some((request, sge)) = next() else { break };
            // SAFETY: there is room, and the storage is aligned to 8.
            unsafe {
                put(request_place, request, 1);
                sge_place.copy_from_nonoverlapping(sge, 1);
                (request_place, sge_place) = (request_place.add(1), sge_place.add(1));
            }
        }
        let added = (sge_place.addr() - start.addr()) / size_of::<Sge>();
        self.requests += added;
        self.sges += added;
    }

    /// # Safety
    /// `sges` fit.
    #[inline]
    unsafe fn append(&mut self, sges: &[Sge]) {
        let place = self.at::<Sge>(words(self.max_requests, self.sges));
        // SAFETY: by the caller's promise.
        unsafe {
            match sges {
                [only] => place.write(*only),
                _ => place.copy_from_nonoverlapping(sges.as_ptr(), sges.len()),
            }
        }
        self.sges += sges.len();
    }

    /// The request that was added last.
    #[inline]
    pub fn last(&mut self) -> Option<&mut SendWr> {
        let place = self.at::<SendWr>(words(self.requests.checked_sub(1)?, 0));
        // SAFETY: `push` wrote it.
        Some(unsafe { &mut *place })
    }

    /// Replaces the last request's SGEs, or returns false if there is none or they don't fit.
    #[inline]
    pub fn set_last_sges(&mut self, sges: &[Sge]) -> bool {
        let (held, max_sges) = (self.sges, self.max_sges);
        let Some(last) = self.last() else { return false };
        let others = held.saturating_sub(last.num_sge as usize);
        if sges.len() > max_sges - others {
            return false;
        }
        last.num_sge = sges.len() as u32;
        self.sges = others;
        // SAFETY: there is room.
        unsafe { self.append(sges) };
        true
    }

    #[inline]
    fn parts(&self) -> (&[SendWr], &[Sge]) {
        let at = |word| self.storage.as_ptr().wrapping_add(word);
        let (requests, sges) = (at(words(0, 0)).cast(), at(words(self.max_requests, 0)).cast());
        // SAFETY: that many of each have been written there.
        unsafe {
            (slice::from_raw_parts(requests, self.requests), slice::from_raw_parts(sges, self.sges))
        }
    }

    /// Each request with its SGEs.
    pub fn entries(&self) -> impl Iterator<Item = (&SendWr, &[Sge])> {
        pair_up(self.parts())
    }

    /// Posts what it holds with one system call. Its SGEs are gone afterwards.
    #[inline(always)]
    pub fn send<T>(&mut self, qp: &Object<VerbsQp, T>) -> Result<(), Refusal> {
        if probes::POST_SEND.is_raised() {
            show(qp, self.parts());
        }
        let (requests, sges) = (self.requests, self.sges);
        let (from, to) =
            (self.at::<Sge>(words(self.max_requests, 0)), self.at::<Sge>(words(requests, 0)));
        let body = body::<SendWr>(qp.handle(), requests, sges);
        // SAFETY: both ranges are within the storage. After the move the requests and SGEs are
        // contiguous and initialised, and no more than either constructor allows.
        unsafe {
            if from != to {
                from.copy_to(to, sges);
            }
            let message = slice::from_raw_parts_mut(self.at(0), words(requests, sges));
            qp.kernel().submit(Cmd::POST_SEND, body, message)
        }
    }
}

fn pair_up<'a>(
    (requests, mut sges): (&'a [SendWr], &'a [Sge]),
) -> impl Iterator<Item = (&'a SendWr, &'a [Sge])> {
    requests.iter().map(move |request| {
        let own;
        (own, sges) = sges.split_at_checked(request.num_sge as usize).unwrap_or_default();
        (request, own)
    })
}

/// Fires the probe for each request.
#[cold]
#[inline(never)]
fn show<T>(qp: &Object<VerbsQp, T>, parts: (&[SendWr], &[Sge])) {
    for (request, sges) in pair_up(parts) {
        let length = sges.iter().map(|sge| u64::from(sge.length)).sum();
        probes::post_send(qp.kernel(), qp.number(), request.wr_id, request.opcode, length);
    }
}

/// Writes a request as whole words, which takes fewer stores than its fields would.
///
/// # Safety
/// `place` is valid for writing, and aligned to 8.
#[inline]
unsafe fn put(place: *mut SendWr, request: SendWr, num_sge: u32) {
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    let SendWr { wr_id, opcode, send_flags, ex, wr: SendTarget([a, b, c, d]), .. } = request;
    let words = [wr_id, pair(num_sge, opcode.0), pair(send_flags.0, ex), a, b, c, d];
    // SAFETY: by the caller's promise.
    unsafe { place.cast::<[u64; REQUEST_WORDS]>().write(words) };
}

#[inline]
fn body<W>(qp_handle: u32, requests: usize, sges: usize) -> PostSend {
    PostSend {
        response: 0,
        qp_handle,
        wr_count: requests as u32,
        sge_count: sges as u32,
        wqe_size: size_of::<W>() as u32,
    }
}

/// Posts `count` copies of a request that has no SGE.
pub fn repeat<T>(qp: &Object<VerbsQp, T>, request: SendWr, count: u32) -> Result<()> {
    let mut submission = BoxedSubmission::with_room(count as usize, 0)?;
    while submission.push(request, &[]) {}
    submission.send(qp).map_err(|(errno, _)| errno)
}

/// Has the kernel complete a receive as flushed. `qp` must be in the error state.
pub fn flush_receive<T>(qp: &Object<VerbsQp, T>, wr_id: u64) -> Result<()> {
    let mut message = [0, 0, 0, 0, wr_id, 0].map(MaybeUninit::new);
    // SAFETY: the header's room, then one whole request with no SGE.
    let outcome = unsafe {
        qp.kernel().submit(Cmd::POST_RECV, body::<RecvWr>(qp.handle(), 1, 0), &mut message)
    };
    outcome.map_err(|(errno, _)| explain!(errno, "the kernel would not flush receive {wr_id}"))
}
