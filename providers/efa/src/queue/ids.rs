//! The request ids of one work queue, and the `wr_id` behind each that is in flight.
//!
//! Completions come in any order, so ids come back in any order. The free ones form a linked
//! queue with one producer and one consumer: the poster takes from its head under the work queue's
//! lock, the poller appends to its tail under the CQ's, and neither waits for the other. The last
//! one is never taken, so the two ends never meet. Each id is either in that queue or in flight,
//! whatever the device reports.
//!
//! A queue's ids are a range of consecutive numbers, apart from the range last used under the same
//! QP number. That tells its completions from those of a destroyed QP, or from before a RESET.
//! Devices that can carry a 64-bit id get these too, as a `wr_id` could not be checked.
//!
//! Safety rests on one invariant: `head` and `tail` are below `count`, the length of both arrays.

#![allow(unsafe_code)]

use std::collections::TryReserveError;
use std::ops::Deref;
use std::ptr::NonNull;

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};
use super::cqe::Tag;
use super::rare;
use super::ring::try_collect;

/// The most requests in one queue. It leaves 16-bit ids room for a second range.
pub const MAX_CAPACITY: u32 = 1 << 15;

/// The link of the last free id. Any other free id links to the next.
const LAST: u32 = u32::MAX;
/// The link of an id in flight.
const IN_FLIGHT: u32 = u32::MAX - 1;

/// The poster's end of the queue of free ids. Only a [`RequestIds`] or a [`Lent`] has one.
pub struct FreeIds {
    links: NonNull<AtomicU32>,
    wr_ids: NonNull<AtomicU64>,
    count: usize,
    head: usize,
    first_id: u16,
}

impl FreeIds {
    /// The most requests that can be in flight.
    #[inline(always)]
    pub fn capacity(&self) -> u32 {
        self.count as u32 - 1
    }

    /// The id of index 0.
    #[inline(always)]
    pub fn first_id(&self) -> u16 {
        self.first_id
    }

    /// The free index after `index`, which is below `count`.
    #[inline(always)]
    fn after(&self, index: usize) -> Option<usize> {
        // SAFETY: both callers start from `head`, and follow only what this returns.
        // Acquire pairs with the store in `complete`: the poller has finished with `index`.
        let next = unsafe { self.links.add(index).as_ref() }.load(Acquire) as usize;
        if next >= self.count {
            rare();
            return None;
        }
        Some(next)
    }

    /// Whether `wanted` ids are free.
    #[inline(always)]
    pub fn has(&self, wanted: usize) -> bool {
        let step = |index, _| self.after(index);
        let eight_steps = |index, _| (0..8).try_fold(index, step);
        let index = (0..wanted / 8).try_fold(self.head, eight_steps);
        index.and_then(|index| (0..wanted % 8).try_fold(index, step)).is_some()
    }

    /// Puts `wr_id` in flight, if an id is free, and returns how far that is from the first.
    #[inline(always)]
    fn take(&mut self, wr_id: impl FnOnce() -> u64) -> Option<usize> {
        let (index, links) = (self.head, self.links);
        self.head = self.after(index)?;
        // SAFETY: `index` was the head.
        unsafe {
            self.wr_ids.add(index).as_ref().store(wr_id(), Relaxed);
            // Pairs with the load in `find`.
            links.add(index).as_ref().store(IN_FLIGHT, Release);
        }
        Some(index)
    }
}

/// The owner of a queue's arrays.
pub struct RequestIds(FreeIds);

// SAFETY: the pointers own arrays of atomics.
unsafe impl Send for RequestIds {}

impl RequestIds {
    /// Ids for `capacity` requests, at most [`MAX_CAPACITY`]. None is free until a [`Ledger`] opens.
    pub fn new(capacity: u32) -> Result<Self, TryReserveError> {
        let count = capacity.min(MAX_CAPACITY) as usize + 1;
        let links = try_collect((0..count).map(|_| AtomicU32::new(LAST)))?;
        let wr_ids = try_collect((0..count).map(|_| AtomicU64::new(0)))?;
        let (links, wr_ids) = (NonNull::from(Box::leak(links)), NonNull::from(Box::leak(wr_ids)));
        Ok(Self(FreeIds {
            links: links.cast(),
            wr_ids: wr_ids.cast(),
            count,
            head: 0,
            first_id: 0,
        }))
    }

    /// Puts `wr_id` in flight, if an id is free, and returns how far that is from the first.
    #[inline(always)]
    pub fn take(&mut self, wr_id: impl FnOnce() -> u64) -> Option<usize> {
        self.0.take(wr_id)
    }

    /// A copy for a loop to keep in registers.
    #[inline(always)]
    pub fn lend(&mut self) -> Lent<'_> {
        Lent { copy: FreeIds { ..self.0 }, head: &mut self.0.head }
    }
}

impl Deref for RequestIds {
    type Target = FreeIds;

    #[inline(always)]
    fn deref(&self) -> &FreeIds {
        &self.0
    }
}

impl Drop for RequestIds {
    fn drop(&mut self) {
        let FreeIds { links, wr_ids, count, .. } = self.0;
        // SAFETY: both came from `Box::leak` with this length, and no ledger is open on them.
        unsafe {
            drop(Box::from_raw(NonNull::slice_from_raw_parts(links, count).as_ptr()));
            drop(Box::from_raw(NonNull::slice_from_raw_parts(wr_ids, count).as_ptr()));
        }
    }
}

/// What [`RequestIds::lend`] returns. Dropping it gives back what it has not taken.
pub struct Lent<'a> {
    copy: FreeIds,
    head: &'a mut usize,
}

impl Lent<'_> {
    /// As [`RequestIds::take`].
    #[inline(always)]
    pub fn take(&mut self, wr_id: impl FnOnce() -> u64) -> Option<usize> {
        self.copy.take(wr_id)
    }
}

impl Deref for Lent<'_> {
    type Target = FreeIds;

    #[inline(always)]
    fn deref(&self) -> &FreeIds {
        &self.copy
    }
}

impl Drop for Lent<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        *self.head = self.copy.head;
    }
}

/// The poller's end. It outlives any one QP, so that the poller of any CQ may look at it.
///
/// Only `first_tag` decides whose it is. The rest belongs to that CQ's poller while it is open.
#[derive(Default)]
pub struct Ledger {
    /// The tag of the first id's success, which names the CQ and the QP too; or 0 when closed.
    first_tag: AtomicU64,
    count: AtomicU32,
    tail: AtomicU32,
    links: AtomicPtr<AtomicU32>,
    wr_ids: AtomicPtr<AtomicU64>,
    /// The id after the last range that was used.
    next_id: AtomicU32,
    /// Whether a RESET may have discarded requests.
    pub was_reset: AtomicBool,
    /// Whether the application writes WQEs itself, with 64-bit ids of its own.
    pub admits_foreign: AtomicBool,
}

impl Ledger {
    /// Frees all of `ids`, in a new range, for completions that are tagged `base` plus an id.
    ///
    /// # Safety
    /// The ledger is closed, and no other is open on `ids`. They are not dropped until it closes.
    pub unsafe fn open(&self, ids: &mut RequestIds, base: Tag) {
        let (count, ids) = (ids.0.count as u32, &mut ids.0);
        let latest = (1 << u16::BITS) - count;
        let first_id = match self.next_id.load(Relaxed) {
            after_last if after_last <= latest => after_last,
            // A range this long must overlap the last. Keep them as far apart as can be.
            after_last if after_last <= count => latest,
            _ => 0,
        };
        self.next_id.store(first_id + count, Relaxed);

        (ids.head, ids.first_id) = (0, first_id as u16);
        // SAFETY: that is the array, which `ids` owns.
        let links = unsafe { NonNull::slice_from_raw_parts(ids.links, ids.count).as_ref() };
        for (next, link) in (1..).zip(links) {
            link.store(if next < count { next } else { LAST }, Relaxed);
        }
        self.count.store(count, Relaxed);
        self.tail.store(count - 1, Relaxed);
        self.links.store(ids.links.as_ptr(), Relaxed);
        self.wr_ids.store(ids.wr_ids.as_ptr(), Relaxed);
        // Pairs with the loads in `find` and `serves`.
        self.first_tag.store(base.0 | u64::from(ids.first_id), Release);
    }

    /// Makes every tag match nothing. The caller keeps this ledger's poller out.
    pub fn close(&self) {
        self.first_tag.store(0, Relaxed);
    }

    /// Whether it is open for the CQ, QP and queue of `tag`.
    pub fn serves(&self, tag: Tag) -> bool {
        Tag(self.first_tag.load(Acquire)).same_queue_as(tag)
    }

    /// The request that a completion with this tag ends, if there is one.
    ///
    /// # Safety
    /// `tag` names a CQ, and the caller keeps that CQ's other pollers out, and whoever would close
    /// its ledgers, for as long as the result lives.
    #[inline(always)]
    pub unsafe fn find(&self, tag: Tag) -> Option<InFlight<'_>> {
        // A difference in anything but the id makes this far too large, whichever count is seen.
        let index = tag.0.wrapping_sub(self.first_tag.load(Acquire));
        if index >= self.count.load(Relaxed).into() {
            rare();
            return None;
        }
        let (index, links) = (index as usize, self.links.load(Relaxed));
        // SAFETY: the ledger is open for the caller's CQ, and `index` is within its arrays.
        if unsafe { &*links.add(index) }.load(Acquire) != IN_FLIGHT {
            rare();
            return None;
        }
        Some(InFlight { ledger: self, links, index })
    }
}

/// A request whose completion has arrived.
pub struct InFlight<'a> {
    ledger: &'a Ledger,
    links: *const AtomicU32,
    index: usize,
}

impl InFlight<'_> {
    /// The caller's name for the request.
    #[inline(always)]
    pub fn wr_id(&self) -> u64 {
        // SAFETY: `find` has checked the index, and the ledger is still open.
        unsafe { &*self.ledger.wr_ids.load(Relaxed).add(self.index) }.load(Relaxed)
    }

    /// Frees the id. The device may then reuse the completion's entry.
    #[inline(always)]
    pub fn complete(self) {
        // SAFETY: as above, and the tail is an index too.
        unsafe {
            (*self.links.add(self.index)).store(LAST, Relaxed);
            let tail = self.ledger.tail.load(Relaxed) as usize;
            (*self.links.add(tail)).store(self.index as u32, Release);
        }
        self.ledger.tail.store(self.index as u32, Relaxed);
    }

    /// Frees the id and returns its `wr_id`.
    #[inline(always)]
    pub fn into_wr_id(self) -> u64 {
        let wr_id = self.wr_id();
        self.complete();
        wr_id
    }
}
