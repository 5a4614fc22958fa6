//! The request ids of one work queue, and the `wr_id` behind each that is in flight.
//!
//! Completions come in any order, so ids come back in any order. The free ones form a linked
//! queue with one producer and one consumer: the poster takes from its head under the work queue's
//! lock, the poller appends to its tail under the CQ's, and neither waits for the other. The last
//! one is never taken, so the two ends never meet. Each id is either in that queue or in flight,
//! whatever the device reports.

use ferrule_core::heap::{self, Shared};
use ferrule_core::{Result, rare};

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicU32, AtomicU64};
use super::cursor::Cursor;

/// The most requests in one queue.
pub const MAX_CAPACITY: u32 = 1 << 15;

/// The upper 48 bits of our ids on a device that carries 64. They tell our WQEs from those that a
/// program writes itself. The `wr_id` is not used for an id, as it could not be checked.
pub const OWN_ID: u64 = 0xefa5_3c96_d21b << 16;

/// The link of the last free id. Any other free id links to the next.
const LAST: u32 = u32::MAX;
/// The link of an id in flight.
const IN_FLIGHT: u32 = u32::MAX - 1;

struct Slot {
    wr_id: AtomicU64,
    link: AtomicU32,
    id: u16,
}

/// Both ends of the ids for `capacity` requests, all free. They are `capacity + 1` consecutive
/// numbers from `first_id`.
pub fn new(capacity: u32, first_id: u16) -> Result<(FreeIds, Requests)> {
    let slots = Shared::new(heap::slice(capacity as usize + 1, |index| Slot {
        wr_id: AtomicU64::new(0),
        link: AtomicU32::new(if index < capacity as usize { index as u32 + 1 } else { LAST }),
        id: first_id.wrapping_add(index as u16),
    })?)?;
    let head = Cursor::shared(slots.clone())?;
    Ok((FreeIds(head), Requests { slots, tail: AtomicU32::new(capacity) }))
}

/// The poster's end.
pub struct FreeIds(Cursor<Slot, false>);

impl FreeIds {
    /// The most requests that can be in flight.
    pub fn capacity(&self) -> u32 {
        self.0.elements().len() as u32 - 1
    }

    /// Whether `wanted` ids are free.
    pub fn has(&self, wanted: usize) -> bool {
        let slots = self.0.elements();
        let next = |slot: &Slot, _| slots.get(slot.link.load(Acquire) as usize);
        (0..wanted).try_fold(self.0.current(), next).is_some()
    }

    /// Puts `wr_id` in flight and returns its id, if one is free.
    #[inline]
    pub fn take(&mut self, wr_id: u64) -> Option<u16> {
        // Pairs with the store in `complete`: the poller has finished with the slot.
        let slot = self.0.follow(|slot| slot.link.load(Acquire) as usize)?;
        slot.wr_id.store(wr_id, Relaxed);
        // Pairs with the load in `complete`.
        slot.link.store(IN_FLIGHT, Release);
        Some(slot.id)
    }
}

/// The poller's end.
pub struct Requests {
    slots: Shared<[Slot]>,
    tail: AtomicU32,
}

impl Requests {
    /// Ends the request whose id is `index` after the first, if it is in flight. `deliver` gets its
    /// `wr_id` before the id is free, and so before the device can reuse the completion's entry.
    #[inline(always)]
    pub fn complete<R>(&self, index: u32, deliver: impl FnOnce(u64) -> R) -> Option<R> {
        let in_flight = |slot: &&Slot| slot.link.load(Acquire) == IN_FLIGHT;
        let Some(slot) = self.slots.get(index as usize).filter(in_flight) else {
            rare();
            return None;
        };
        let delivered = deliver(slot.wr_id.load(Relaxed));
        slot.link.store(LAST, Relaxed);
        if let Some(tail) = self.slots.get(self.tail.load(Relaxed) as usize) {
            tail.link.store(index, Release);
        }
        self.tail.store(index, Relaxed);
        Some(delivered)
    }
}
