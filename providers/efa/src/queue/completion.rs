//! Polling a CQ.
//!
//! A CQ is one or more [`Lane`]s. Anyone may ask whether a lane is empty, without a lock and
//! without storing. Only the holder of the CQ's [`Reader`] consumes from it.
//!
//! Successful completions on a single lane take the quick route: every phase bit of a run, one
//! barrier, then each entry. Everything else goes one entry at a time through [`Lanes::take`].

use std::mem::MaybeUninit;

use ferrule_abi::verbs::Wc;

use super::atomic::AtomicU32;
use super::atomic::Ordering::Relaxed;
use super::cqe::{Cqe, Entry, Head, Queue, Tag};
use super::ids::InFlight;
use super::ring::Ring;
use super::table::Reader;

/// The barrier between an entry's phase bit and its other bytes.
pub trait ReadBarrier {
    /// Orders earlier loads of device-written memory before later ones.
    fn order_reads();
}

/// One of the device's sub-CQs.
pub struct Lane<'m> {
    entries: Ring<&'m [Entry]>,
    /// How many entries have been consumed. It moves past an entry before that entry's id is
    /// freed, and so before the device can write there again.
    cursor: AtomicU32,
}

impl<'m> Lane<'m> {
    /// A lane that has not been used yet.
    pub fn new(entries: Ring<&'m [Entry]>) -> Self {
        Self { entries, cursor: AtomicU32::new(0) }
    }

    /// How many entries have been consumed.
    #[inline(always)]
    pub fn cursor(&self) -> u32 {
        self.cursor.load(Relaxed)
    }

    /// The phase of entries written on the lap of `position`.
    #[inline(always)]
    fn phase_at(&self, position: u32) -> bool {
        position & self.entries.length() == 0
    }

    /// Whether the device has written the entry at `position`.
    #[inline(always)]
    pub fn is_written(&self, position: u32) -> bool {
        self.entries.at(position).phase() == self.phase_at(position)
    }

    /// Whether there was a moment during the call at which the lane was empty.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        let cursor = self.cursor();
        // If another thread has moved on, the entry may be from the next lap and only look old.
        !self.is_written(cursor) && self.cursor() == cursor
    }

    /// The next entry, if the device has written it.
    #[inline(always)]
    pub fn peek<B: ReadBarrier>(&self, cursor: u32) -> Option<&Entry> {
        self.is_written(cursor).then(|| {
            B::order_reads();
            self.entries.at(cursor)
        })
    }

    /// The written entries from `cursor` on, up to `limit` or the end of the ring.
    #[inline(always)]
    pub fn peek_run<B: ReadBarrier>(&self, cursor: u32, limit: usize) -> &[Entry] {
        let window = self.entries.run(cursor, limit);
        // Two loops with the phase as a constant are shorter than one that compares.
        let written = if self.phase_at(cursor) {
            window.iter().take_while(|entry| entry.phase()).count()
        } else {
            window.iter().take_while(|entry| !entry.phase()).count()
        };
        B::order_reads();
        window.get(..written).unwrap_or(window)
    }

    /// An entry of a run that [`Self::peek_run`] returned earlier.
    #[inline(always)]
    pub fn peeked(&self, cursor: u32) -> &Entry {
        self.entries.at(cursor)
    }

    #[inline(always)]
    fn consume(&self, cursor: u32) {
        self.cursor.store(cursor.wrapping_add(1), Relaxed);
    }

    /// Consumes `entry`, which is at `cursor`, if it is the successful completion of a request in
    /// flight, hands it to `sink` and returns its `wr_id`.
    #[inline(always)]
    pub fn take_success(
        &self,
        reader: &Reader<'_>,
        cursor: u32,
        entry: &Entry,
        sink: impl Sink,
    ) -> Option<u64> {
        let head = entry.head();
        // Each arm gets its own copy of what follows, with the queue as a constant.
        match head.likely_queue() {
            Queue::Send => self.take_from(Queue::Send, reader, cursor, (entry, head), sink),
            Queue::Receive => self.take_from(Queue::Receive, reader, cursor, (entry, head), sink),
        }
    }

    #[inline(always)]
    fn take_from(
        &self,
        queue: Queue,
        reader: &Reader<'_>,
        cursor: u32,
        (entry, head): (&Entry, Head),
        sink: impl Sink,
    ) -> Option<u64> {
        let request = reader.follow(head.qp_num(), queue)?.find(head.tag())?;
        let wr_id = request.wr_id();
        sink.accept(entry, head, queue, wr_id);
        self.consume(cursor);
        request.complete();
        Some(wr_id)
    }

    /// Fills `wcs` from one run of successes, and returns how many there were. Also says
    /// whether that is all: the run stopped neither at another kind of entry nor at the ring's end.
    #[inline(always)]
    pub fn poll_successes<B: ReadBarrier>(
        &self,
        reader: &Reader<'_>,
        wcs: &mut [MaybeUninit<Wc>],
    ) -> (usize, bool) {
        let start = self.cursor();
        let mut cursor = start;
        for (entry, wc) in self.peek_run::<B>(start, wcs.len()).iter().zip(wcs) {
            if self.take_success(reader, cursor, entry, wc).is_none() {
                return (cursor.wrapping_sub(start) as usize, false);
            }
            cursor = cursor.wrapping_add(1);
        }
        (cursor.wrapping_sub(start) as usize, !self.entries.starts_lap(cursor))
    }
}

/// Where a successful completion goes.
pub trait Sink {
    /// Copies what it needs of `entry`, which the device may overwrite afterwards.
    fn accept(self, entry: &Entry, head: Head, queue: Queue, wr_id: u64);
}

impl Sink for &mut MaybeUninit<Wc> {
    #[inline(always)]
    fn accept(self, entry: &Entry, head: Head, queue: Queue, wr_id: u64) {
        self.write(entry.read_for_wc(head, queue).to_success(queue, wr_id));
    }
}

/// What [`Lanes::take`] found.
#[derive(Clone, Copy, Debug)]
pub enum Taken {
    /// No lane had an entry.
    Nothing,
    /// A completion, successful or not, with its `wr_id`.
    Completion(Cqe, u64),
    /// An entry that ends no request of this CQ's. It has been consumed.
    Stale(Head),
}

/// All of a CQ's lanes.
pub struct Lanes<'m> {
    /// The only one on all but the first generation of devices.
    pub first: Lane<'m>,
    others: Box<[Lane<'m>]>,
    /// The lane to try next, so that a busy one can't starve the rest.
    turn: AtomicU32,
}

impl<'m> Lanes<'m> {
    /// Joins lanes into a CQ.
    pub fn new(first: Lane<'m>, others: Box<[Lane<'m>]>) -> Self {
        Self { first, others, turn: AtomicU32::new(0) }
    }

    /// Whether `first` is the only lane.
    pub fn is_single(&self) -> bool {
        self.others.is_empty()
    }

    /// Whether each lane was empty at some moment during the call.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_empty() && self.others.iter().all(Lane::is_empty)
    }

    /// The entries consumed from all lanes, as the doorbell counts them.
    #[inline(always)]
    pub fn consumed(&self) -> u16 {
        let others = self.others.iter().map(Lane::cursor);
        others.fold(self.first.cursor(), u32::wrapping_add) as u16
    }

    /// The next written entry, from the lanes in turn.
    #[inline(always)]
    fn peek<B: ReadBarrier>(&self) -> Option<(&Lane<'m>, &Entry)> {
        let mut turn = self.turn.load(Relaxed) as usize;
        for _ in 0..=self.others.len() {
            let lane = self.others.get(turn.wrapping_sub(1)).unwrap_or(&self.first);
            turn = if turn < self.others.len() { turn + 1 } else { 0 };
            if let Some(entry) = lane.peek::<B>(lane.cursor()) {
                self.turn.store(turn as u32, Relaxed);
                return Some((lane, entry));
            }
        }
        None
    }

    /// Consumes the next entry of any kind, passing over those that a RESET discarded.
    #[inline(always)]
    pub fn take<B: ReadBarrier>(&self, reader: &Reader<'_>) -> Taken {
        while let Some((lane, entry)) = self.peek::<B>() {
            let cqe = entry.read(entry.head());
            lane.consume(lane.cursor());
            let (head, queue) = (cqe.head, cqe.head.queue());
            let Some(ids) = reader.follow(head.qp_num(), queue) else {
                return Taken::Stale(head);
            };
            if queue == Queue::Receive && head.is_unsolicited() {
                return Taken::Completion(cqe, 0);
            }
            match ids.find(Tag::new(queue, head.id())).map(InFlight::into_wr_id) {
                Some(wr_id) => return Taken::Completion(cqe, wr_id),
                None if ids.admits_foreign() => return Taken::Completion(cqe, cqe.wide_id()),
                None if ids.was_reset() => {}
                None => return Taken::Stale(head),
            }
        }
        Taken::Nothing
    }
}
