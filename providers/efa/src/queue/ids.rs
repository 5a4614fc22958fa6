//! The request ids of one work queue: a single-producer, single-consumer ring of the free ones,
//! and the `wr_id` behind each that is in flight.
//!
//! Completions come in any order, so ids come back in any order. The poster takes them from the
//! ring under the work queue's lock and the poller returns them under the CQ's, and neither waits
//! for the other. Each id is always in exactly one place, in the ring or in flight, whatever the
//! device reports.
//!
//! An id's low bits index its slot. The bits above hold a generation, which tells this queue's
//! completions from those left by an earlier QP with the same number, or from before a RESET.
//! Devices that can carry a 64-bit id get these too, as a `wr_id` could not be checked.

use std::collections::TryReserveError;

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicBool, AtomicU32, AtomicU64};
use super::cqe::{Queue, Tag};
use super::ring::Ring;

/// The most requests that 16-bit ids can tell apart.
pub const MAX_CAPACITY: u32 = 1 << 16;

#[derive(Default)]
struct Slot {
    wr_id: AtomicU64,
    /// The [`Tag`] of the request in flight under this id, or [`Slot::IDLE`].
    in_flight: AtomicU32,
    /// An entry of the ring of free ids, here only to share the allocation.
    free: AtomicU32,
}

impl Slot {
    /// No tag has this value, so no completion matches it.
    const IDLE: u32 = u32::MAX;
}

/// See the module's description.
// A cache line of its own, away from what only the poster writes.
#[repr(align(64))]
pub struct RequestIds {
    slots: Ring<Box<[Slot]>>,
    /// How many ids have ever been put in the ring. The poster counts those that it has taken.
    supplied: AtomicU32,
    capacity: u32,
    queue: Queue,
    was_reset: AtomicBool,
    foreign: AtomicBool,
}

impl RequestIds {
    /// Allocates `capacity` ids, at most [`MAX_CAPACITY`]. None is free until [`Self::fill`].
    pub fn new(queue: Queue, capacity: u32) -> Result<Self, TryReserveError> {
        Ok(Self {
            slots: Ring::at_least(capacity)?,
            supplied: AtomicU32::new(0),
            capacity,
            queue,
            was_reset: AtomicBool::new(false),
            foreign: AtomicBool::new(false),
        })
    }

    /// Frees every id, in a new generation. Nobody may be posting or polling, and the poster's
    /// count starts again from 0.
    pub fn fill(&self, generation: u32) {
        let first = generation.wrapping_mul(self.slots.length());
        for index in 0..self.slots.length() {
            let slot = self.slots.at(index);
            slot.in_flight.store(Slot::IDLE, Relaxed);
            slot.free.store(Tag::new(self.queue, (first | index) as u16).0, Relaxed);
        }
        self.supplied.store(self.capacity, Relaxed);
    }

    /// Like [`Self::fill`], for a QP that lives on and may still find its old completions.
    pub fn reset(&self, generation: u32) {
        self.was_reset.store(true, Relaxed);
        self.fill(generation);
    }

    /// Whether requests may have been discarded by [`Self::reset`].
    pub fn was_reset(&self) -> bool {
        self.was_reset.load(Relaxed)
    }

    /// Notes that the application writes this queue's WQEs itself, with 64-bit ids of its own.
    pub fn admit_foreign(&self) {
        self.foreign.store(true, Relaxed);
    }

    /// Whether [`Self::admit_foreign`] was called.
    pub fn admits_foreign(&self) -> bool {
        self.foreign.load(Relaxed)
    }

    /// The most requests that can be in flight.
    pub fn capacity(&self) -> u32 {
        self.capacity
    }

    /// Whether a send ring with a slot for each id wraps at this count.
    #[inline(always)]
    pub fn starts_lap(&self, taken: u32) -> bool {
        self.slots.starts_lap(taken)
    }

    /// For the poster: the count at which it will have taken every free id.
    #[inline(always)]
    pub fn supplied(&self) -> u32 {
        // Pairs with the store in `complete`: the ring's entries below this count are written, and
        // the poller has finished with their slots.
        self.supplied.load(Acquire)
    }

    /// For the poster: puts `wr_id` in flight under the next id. `taken` counts the earlier calls,
    /// and must be short of [`Self::supplied`].
    #[inline(always)]
    pub fn take(&self, taken: u32, wr_id: u64) -> u16 {
        let tag = self.slots.at(taken).free.load(Relaxed);
        let slot = self.slots.at(tag);
        slot.wr_id.store(wr_id, Relaxed);
        // Pairs with the load in `find`.
        slot.in_flight.store(tag, Release);
        tag as u16
    }

    /// For the poller: the request that a completion with this tag ends, if there is one.
    #[inline(always)]
    pub fn find(&self, tag: Tag) -> Option<InFlight<'_>> {
        let slot = self.slots.at(tag.0);
        (slot.in_flight.load(Acquire) == tag.0).then_some(InFlight { ids: self, slot, tag })
    }
}

/// A request whose completion has arrived.
pub struct InFlight<'a> {
    ids: &'a RequestIds,
    slot: &'a Slot,
    tag: Tag,
}

impl InFlight<'_> {
    /// The caller's name for the request.
    #[inline(always)]
    pub fn wr_id(&self) -> u64 {
        self.slot.wr_id.load(Relaxed)
    }

    /// Frees the id. The device may then reuse the completion's entry.
    #[inline(always)]
    pub fn complete(self) {
        self.slot.in_flight.store(Slot::IDLE, Relaxed);
        let supplied = self.ids.supplied.load(Relaxed);
        self.ids.slots.at(supplied).free.store(self.tag.0, Relaxed);
        self.ids.supplied.store(supplied.wrapping_add(1), Release);
    }

    /// Frees the id and returns its `wr_id`.
    #[inline(always)]
    pub fn into_wr_id(self) -> u64 {
        let wr_id = self.wr_id();
        self.complete();
        wr_id
    }
}
