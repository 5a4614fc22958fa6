//! The table that leads from a completion's QP number to its work queue's [`Ledger`].
//!
//! Pollers read it with no lock but their own CQ's. An entry, once made, lasts as long as the
//! table, and serves one QP after another. A ledger answers only to the CQ and the full QP number
//! that it was opened for, and is closed only under that CQ's lock. So a completion left behind by
//! a destroyed QP, or one that names another CQ's QP, leads nowhere.

#![allow(unsafe_code)]

use std::collections::TryReserveError;
use std::ptr::{self, NonNull};

use super::atomic::Ordering::{Acquire, Relaxed, Release};
use super::atomic::{AtomicPtr, AtomicU8, AtomicU64};
use super::cqe::{CqKey, Queue, Tag};
use super::ids::{InFlight, Ledger, RequestIds};
use super::ring::{Ring, try_collect};

/// QP numbers have 16 bits.
const QP_NUMBERS: u32 = 1 << 16;

const VACANT: u8 = 0;
const OCCUPIED: u8 = 1;
const LEAVING: u8 = 2;

/// Aligned so that the pollers of different QPs share no cache line.
#[derive(Default)]
#[repr(align(64))]
struct Entry {
    /// By [`Queue`].
    ledgers: [Ledger; 2],
    state: AtomicU8,
}

impl Entry {
    fn allocate() -> Result<NonNull<Self>, TryReserveError> {
        Ok(NonNull::from(Box::leak(try_collect(std::iter::once(Self::default()))?)).cast())
    }

    /// # Safety
    /// `entry` came from [`Self::allocate`], and is not used again.
    unsafe fn free(entry: *mut Self) {
        // SAFETY: an array of one has its element's layout.
        drop(unsafe { Box::from_raw(entry) });
    }
}

/// See the module's description.
pub struct QpTable {
    entries: Ring<Box<[AtomicPtr<Entry>]>>,
    /// What every number leads to until a QP has had it. Its ledgers never open.
    unused: NonNull<Entry>,
    /// A bit for each [`CqKey`] in use.
    cqs: Box<[AtomicU64]>,
}

// SAFETY: the table owns its entries, which are all atomics.
unsafe impl Sync for QpTable {}

/// Why a QP can't have its place in the table.
#[derive(Clone, Debug, Eq, PartialEq)]
pub enum Unavailable {
    /// The kernel has already reused the number of a QP that another thread is destroying.
    Briefly,
    /// A live QP has the same number, modulo the table's size.
    InUse,
    /// The entry could not be allocated.
    NoMemory(TryReserveError),
}

impl QpTable {
    /// A table for a device with at most `max_qp` QPs and `max_cq` CQs.
    pub fn new(max_qp: u32, max_cq: u32) -> Result<Self, TryReserveError> {
        let words = max_cq.min(u16::MAX.into()) / u64::BITS + 1;
        // The first key would be 0, so it is never free.
        let cqs = try_collect((0..words).map(|word| AtomicU64::new((word == 0).into())))?;
        let entries = Ring::<Box<[AtomicPtr<_>]>>::at_least(max_qp.min(QP_NUMBERS))?;
        let unused = Entry::allocate()?;
        (0..entries.length()).for_each(|index| entries.at(index).store(unused.as_ptr(), Relaxed));
        Ok(Self { entries, unused, cqs })
    }

    /// Makes the means for one CQ to find its requests, unless there are too many CQs.
    pub fn reader(&self) -> Option<Reader<'_>> {
        (0..).zip(&self.cqs).find_map(|(index, word)| {
            let set_lowest_clear = |bits: u64| bits.checked_add(1).map(|next| bits | next);
            // Acquire pairs with the reader's `drop`.
            let bit = word.fetch_update(Acquire, Relaxed, set_lowest_clear).ok()?.trailing_ones();
            let key = CqKey::new((index * u64::BITS + bit) as u16);
            Some(Reader { entries: self.entries.borrow(), key, word, bit })
        })
    }

    /// Takes the place of this QP number.
    pub fn claim(&self, qp_num: u16) -> Result<Place<'_>, Unavailable> {
        let (slot, unused) = (self.entries.at(qp_num.into()), self.unused.as_ptr());
        if ptr::eq(slot.load(Relaxed), unused) {
            let new = Entry::allocate().map_err(Unavailable::NoMemory)?.as_ptr();
            if slot.compare_exchange(unused, new, Release, Relaxed).is_err() {
                // SAFETY: nobody else has seen it.
                unsafe { Entry::free(new) };
            }
        }
        // SAFETY: an entry lives as long as the table.
        let entry = unsafe { &*slot.load(Acquire) };
        // Acquire pairs with the place's `drop`.
        match entry.state.compare_exchange(VACANT, OCCUPIED, Acquire, Relaxed) {
            Ok(_) => Ok(Place { entry, qp_num }),
            Err(LEAVING) => Err(Unavailable::Briefly),
            Err(_) => Err(Unavailable::InUse),
        }
    }
}

impl Drop for QpTable {
    fn drop(&mut self) {
        let entries = (0..self.entries.length()).map(|index| self.entries.at(index).load(Relaxed));
        let unused = self.unused.as_ptr();
        // SAFETY: each is in the table once, and everything that borrowed one is gone.
        entries
            .filter(|&entry| entry != unused)
            .chain([unused])
            .for_each(|entry| unsafe { Entry::free(entry) });
    }
}

/// One QP's place in the table, given up on drop.
pub struct Place<'t> {
    entry: &'t Entry,
    qp_num: u16,
}

impl Place<'_> {
    fn ledger(&self, queue: Queue) -> &Ledger {
        &self.entry.ledgers[queue as usize]
    }

    /// Frees all of `ids`, and leads `cq`'s completions for this queue to them.
    ///
    /// # Safety
    /// This is called once for each queue, with ids of its own. Neither they, nor this place, nor
    /// the CQ's reader is dropped until [`Self::close`] has been called for the queue.
    pub unsafe fn open(&self, queue: Queue, cq: CqKey, ids: &mut RequestIds) {
        let ledger = self.ledger(queue);
        ledger.was_reset.store(false, Relaxed);
        ledger.admits_foreign.store(false, Relaxed);
        // SAFETY: by the caller's promise, and the last QP here has made the same.
        unsafe { ledger.open(ids, Tag::new(cq, self.qp_num, queue, 0)) };
    }

    /// Cuts a queue off. Having its CQ's reader to oneself shows that nobody is polling.
    pub fn close(&self, queue: Queue, reader: &mut Reader<'_>) {
        if self.ledger(queue).serves(Tag::new(reader.key, self.qp_num, queue, 0)) {
            self.ledger(queue).close();
        }
    }

    /// Discards every request of a queue, and the completions that they have left or will leave.
    ///
    /// # Safety
    /// The queue is open, on these `ids` and this `reader`'s CQ.
    pub unsafe fn reset(&self, queue: Queue, reader: &mut Reader<'_>, ids: &mut RequestIds) {
        self.close(queue, reader);
        self.ledger(queue).was_reset.store(true, Relaxed);
        // SAFETY: just closed, and the promises made to `open` still hold.
        unsafe { self.ledger(queue).open(ids, Tag::new(reader.key, self.qp_num, queue, 0)) };
    }

    /// Notes that the application writes send WQEs itself, with 64-bit ids of its own.
    pub fn admit_foreign_sends(&self) {
        self.ledger(Queue::Send).admits_foreign.store(true, Relaxed);
    }

    /// Says whether the kernel may be about to hand this QP's number to another.
    pub fn set_leaving(&self, leaving: bool) {
        self.entry.state.store(if leaving { LEAVING } else { OCCUPIED }, Relaxed);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.entry.state.store(VACANT, Release);
    }
}

/// One CQ's view of the table. It lives under the CQ's lock.
pub struct Reader<'t> {
    entries: Ring<&'t [AtomicPtr<Entry>]>,
    key: CqKey,
    /// Where the key is marked as in use.
    word: &'t AtomicU64,
    bit: u32,
}

impl<'t> Reader<'t> {
    /// The key of this CQ.
    #[inline(always)]
    pub fn key(&self) -> CqKey {
        self.key
    }

    #[inline(always)]
    fn ledger(&self, qp_num: u16, queue: Queue) -> &'t Ledger {
        // SAFETY: an entry lives as long as the table. Acquire pairs with the exchange in `claim`.
        &unsafe { &*self.entries.at(qp_num.into()).load(Acquire) }.ledgers[queue as usize]
    }

    /// The ledger of a work queue, if it exists and completes on this CQ.
    pub fn follow(&self, qp_num: u16, queue: Queue) -> Option<&'t Ledger> {
        Some(self.ledger(qp_num, queue))
            .filter(|ledger| ledger.serves(Tag::new(self.key, qp_num, queue, 0)))
    }

    /// The request that a completion ends, if there is one. `tag` is given this CQ's key.
    #[inline(always)]
    pub fn find(&mut self, qp_num: u16, queue: Queue, tag: Tag) -> Option<InFlight<'_>> {
        // SAFETY: polling this CQ, or closing one of its ledgers, needs `&mut self`.
        unsafe { self.ledger(qp_num, queue).find(tag.on(self.key)) }
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.word.fetch_and(!(1 << self.bit), Release);
    }
}
