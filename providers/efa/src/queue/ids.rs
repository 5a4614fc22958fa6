//! The request ids of one work queue, and the `wr_id` behind each that is in flight.
//!
//! Completions come in any order, so ids come back in any order. The free ones form a linked
//! queue with one producer and one consumer: the poster takes from its head under the work queue's
//! lock, the poller appends to its tail under the CQ's, and neither waits for the other. The last
//! one is never taken, so the two ends never meet. Each id is in that queue, reserved or in flight,
//! whatever the device reports.

use ferrule_core::heap::{self, Shared};
use ferrule_core::{Result, rare};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU32, AtomicU64};
use super::cursor::{Cursor, Place};

/// The most requests in one queue.
pub const MAX_CAPACITY: u32 = 1 << 15;

/// The upper 48 bits of our ids on a device that carries 64. They tell our WQEs from those that a
/// program writes itself. The `wr_id` is not used for an id, as it could not be checked.
pub const OWN_ID: u64 = 0xefa5_3c96_d21b << 16;

/// The link of the last free id. Any other free id links to the next.
const LAST: u32 = u32::MAX;
/// The link of an id in flight.
const IN_FLIGHT: u32 = u32::MAX - 1;

struct Link {
    next: AtomicU32,
    id: u16,
}

/// An id's link and its `wr_id`. They are kept apart so that following a link is a single load.
type Slot<'a> = Place<'a, Link, AtomicU64>;

/// Both ends of the ids for `capacity` requests, all free. They are `capacity + 1` consecutive
/// numbers from `first_id`.
pub fn new(capacity: u32, first_id: u16) -> Result<(FreeIds, Requests)> {
    let link = |index: usize| Link {
        next: AtomicU32::new(if index < capacity as usize { index as u32 + 1 } else { LAST }),
        id: first_id.wrapping_add(index as u16),
    };
    let links = Shared::new(heap::slice(capacity as usize + 1, link)?)?;
    let wr_ids = Shared::new(heap::slice(links.len(), |_| AtomicU64::new(0))?)?;
    let slots = (links, wr_ids);
    let (head, tail) = (Cursor::new(slots.clone(), 0)?, Cursor::new(slots, capacity as usize)?);
    Ok((FreeIds { head }, Requests { tail }))
}

/// An id that is set aside for a request. It keeps its link, so no completion can end it.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(transparent)]
pub struct Reserved(u32);

/// The poster's end.
pub struct FreeIds {
    head: Cursor<Link, AtomicU64>,
}

impl FreeIds {
    /// Sets an id aside for `wr_id`, if one is free.
    #[inline]
    pub fn reserve(&mut self, wr_id: u64) -> Option<Reserved> {
        self.taker().reserve(wr_id).map(|slot| Reserved(slot.index() as u32))
    }

    /// The caller's name for it.
    pub fn wr_id(&self, Reserved(index): Reserved) -> u64 {
        self.head.get(index as usize).map_or(0, |slot| slot.second().load(Relaxed))
    }

    /// What puts those in flight and gives their ids. It fails only for another queue's.
    #[inline]
    pub fn launcher(&self) -> impl Fn(Reserved) -> Option<u16> {
        let start = self.head.start();
        move |Reserved(index)| start.at(index as usize).map(launch)
    }

    /// Takes back the `oldest` that is reserved, and all since. They are still linked.
    pub fn cancel(&mut self, Reserved(oldest): Reserved) {
        self.head.get(oldest as usize).inspect(Place::make_current);
    }

    /// Starts taking ids.
    pub fn taker(&mut self) -> Taker<'_> {
        Taker(self.head.current())
    }
}

/// The poster's end, in a register while it posts a list.
pub struct Taker<'a>(Slot<'a>);

impl<'a> Taker<'a> {
    /// Whether an id is free.
    pub fn has_one(&self) -> bool {
        self.0.first().next.load(Relaxed) != LAST
    }

    /// Puts `wr_id` in flight and returns its id, if one is free.
    #[inline]
    pub fn take(&mut self, wr_id: u64) -> Option<u16> {
        self.reserve(wr_id).map(launch)
    }

    #[inline]
    fn reserve(&mut self, wr_id: u64) -> Option<Slot<'a>> {
        // Pairs with the store in `complete`: the poller has finished with the slot.
        let Some(next) = self.0.at(self.0.first().next.load(Acquire) as usize) else {
            rare();
            return None;
        };
        let slot = std::mem::replace(&mut self.0, next);
        slot.second().store(wr_id, Relaxed);
        Some(slot)
    }
}

#[inline]
fn launch(slot: Slot<'_>) -> u16 {
    // Pairs with the load in `Request::wr_id`.
    slot.first().next.store(IN_FLIGHT, Release);
    slot.first().id
}

impl Drop for Taker<'_> {
    fn drop(&mut self) {
        self.0.make_current();
    }
}

/// The poller's end.
pub struct Requests {
    tail: Cursor<Link, AtomicU64>,
}

impl Requests {
    /// The place of the id that is `index` after the first, if there is one.
    #[inline]
    pub fn get(&self, index: u64) -> Option<Request<'_>> {
        self.tail.get(index as usize).map(Request)
    }
}

/// The request that a completion names.
pub struct Request<'a>(Slot<'a>);

impl Request<'_> {
    /// The caller's name for it, if it is in flight.
    #[inline]
    pub fn wr_id(&self) -> Option<u64> {
        if self.0.first().next.load(Acquire) != IN_FLIGHT {
            rare();
            return None;
        }
        Some(self.0.second().load(Relaxed))
    }

    /// Frees the id of a request in flight. The device may then reuse the completion's entry.
    #[inline]
    pub fn complete(self) {
        self.0.first().next.store(LAST, Relaxed);
        self.0.current().first().next.store(self.0.index() as u32, Release);
        self.0.make_current();
    }

    /// Ends it, if it is in flight, and returns its `wr_id`.
    pub fn end(self) -> Option<u64> {
        self.wr_id().inspect(|_| self.complete())
    }
}
