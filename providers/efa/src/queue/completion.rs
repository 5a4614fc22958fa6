//! Polling a CQ.
//!
//! A CQ is one or more [`Lane`]s. Anyone may ask whether a lane is empty, without a lock and
//! without storing. Only the holder of the CQ's [`Reader`] consumes from it.
//!
//! Successful completions on a single lane take the quick route: every phase bit of a run, one
//! barrier, then each entry. The run is then *ready*, and later calls take from it with no barrier
//! of their own. Everything else goes one entry at a time through [`Lanes::take`].

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use ferrule_abi::verbs::Wc;

use super::atomic::Ordering::{Acquire, Relaxed};
use super::atomic::{AtomicUsize, fence};
use super::cqe::{Cqe, Kind, Queue, Shown, Tag};
use super::entry::Entry;
use super::ids::InFlight;
use super::ring::Ring;
use super::table::Reader;
use super::{access, mark, rare};

/// How many phase bits a poll reads for one barrier, if it has less room than that.
pub const LOOK_AHEAD: usize = 64;

/// The barrier between an entry's phase bit and its other bytes.
pub trait ReadBarrier {
    /// Orders earlier loads of device-written memory before later ones.
    fn order_reads();
}

/// A place in a lane: a count of the bytes before it, over all laps.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Position(usize);

impl Position {
    const STEP: usize = Ring::<&[Entry]>::STRIDE;

    /// The position `count` entries on.
    #[inline(always)]
    pub fn plus(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count * Self::STEP))
    }

    /// How many entries come before it.
    #[inline(always)]
    pub fn count(self) -> usize {
        self.0 / Self::STEP
    }
}

/// What [`Lane::glance`] saw.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Glance {
    /// The lane was empty at some moment.
    Empty,
    /// The entry is ready to read, and none was written behind it.
    Lone,
    /// The entry is ready to read, and there may be more.
    Ready,
    /// Only [`Lane::ready`] can say.
    Unclear,
}

/// One of the device's sub-CQs.
pub struct Lane<'m> {
    entries: Ring<&'m [Entry]>,
    /// The bit of a position that is set on odd laps.
    odd_lap: usize,
    /// The next entry to consume. It moves past an entry before that entry's id is freed, and so
    /// before the device can write there again.
    cursor: AtomicUsize,
    /// Entries from the cursor up to here were seen written, with a barrier since. It is stored
    /// under the CQ's lock, which carries that order to whoever reads them.
    ready_end: AtomicUsize,
}

impl<'m> Lane<'m> {
    /// A lane that has not been used yet.
    pub fn new(entries: Ring<&'m [Entry]>) -> Self {
        let odd_lap = entries.length() as usize * Position::STEP;
        Self { entries, odd_lap, cursor: AtomicUsize::new(0), ready_end: AtomicUsize::new(0) }
    }

    /// The next entry to consume.
    #[inline(always)]
    pub fn cursor(&self) -> Position {
        Position(self.cursor.load(Relaxed))
    }

    /// The entry at `position`. Only its phase means anything before the barrier.
    #[inline(always)]
    pub fn entry(&self, position: Position) -> &Entry {
        self.entries.at_offset(position.0)
    }

    /// The phase of entries written on the lap of `position`.
    #[inline(always)]
    fn phase_at(&self, position: Position) -> bool {
        position.0 & self.odd_lap == 0
    }

    /// Whether the device has written the entry at `position`. A barrier must come before the rest.
    #[inline(always)]
    pub fn is_written(&self, position: Position) -> bool {
        self.entry(position).has_phase(self.phase_at(position))
    }

    /// Whether the entry at `position`, if it is not yet consumed, needs no more barrier.
    #[inline(always)]
    pub fn is_ready(&self, position: Position) -> bool {
        position.0 < self.ready_end.load(Relaxed)
    }

    /// Looks at `position`, which was the cursor, without the lock. An answer about the entry holds
    /// if the cursor is still there once the lock is taken.
    #[inline(always)]
    pub fn glance<B: ReadBarrier>(&self, position: Position) -> Glance {
        if self.is_ready(position) {
            rare();
            return Glance::Ready;
        }
        if !self.is_written(position) {
            return if self.was_empty_at(position) { Glance::Empty } else { Glance::Unclear };
        }
        rare();
        // Loading the lane's fields again is cheaper than keeping them on the way here.
        compiler_fence(SeqCst);
        if self.is_written(position.plus(1)) {
            return Glance::Unclear;
        }
        B::order_reads();
        Glance::Lone
    }

    /// For a thread without the lock that found nothing written at `cursor`: whether the
    /// lane was empty then. If another has moved on, the entry may be from the next lap.
    #[inline(always)]
    fn was_empty_at(&self, cursor: Position) -> bool {
        fence(Acquire);
        self.cursor() == cursor
    }

    /// Whether there was a moment during the call at which the lane was empty.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        let cursor = self.cursor();
        !self.is_written(cursor) && self.was_empty_at(cursor)
    }

    /// The written entries from the cursor on, up to `wanted` or the end of the ring, ready to read.
    #[inline(always)]
    pub fn ready<B: ReadBarrier>(&self, _exclusive: &mut Reader<'_>, wanted: usize) -> &[Entry] {
        let start = self.cursor();
        if start.plus(wanted).0 <= self.ready_end.load(Relaxed) {
            mark::<{ access::READY_USE }>();
            return self.entries.run(start.0, wanted);
        }
        rare();
        let window = self.entries.run(start.0, wanted.max(LOOK_AHEAD));
        // Two loops with the phase as a constant are shorter than one that compares.
        let written =
            if self.phase_at(start) { leading::<true>(window) } else { leading::<false>(window) };
        B::order_reads();
        mark::<{ access::READY_STORE }>();
        self.ready_end.store(start.plus(written).0, Relaxed);
        window.get(..written.min(wanted)).unwrap_or(window)
    }

    /// Consumes `entry`, which is at the cursor, if it is the successful completion of a request in
    /// flight. Hands it to `sink`, and returns its `wr_id`.
    #[inline(always)]
    pub fn take_success(
        &self,
        reader: &mut Reader<'_>,
        entry: &Entry,
        sink: impl Sink,
    ) -> Option<u64> {
        // Each arm gets its own copy of what follows, with the kind as a constant.
        match entry.kind() {
            kind @ Kind { queue: Queue::Send, is_plain: true } => {
                self.take_as(kind, reader, entry, sink)
            }
            kind @ Kind { queue: Queue::Receive, is_plain: true } => {
                self.take_as(kind, reader, entry, sink)
            }
            kind @ Kind { queue: Queue::Send, is_plain: false } => {
                self.take_as(kind, reader, entry, sink)
            }
            kind @ Kind { queue: Queue::Receive, is_plain: false } => {
                self.take_as(kind, reader, entry, sink)
            }
        }
    }

    #[inline(always)]
    fn take_as(
        &self,
        kind: Kind,
        reader: &mut Reader<'_>,
        entry: &Entry,
        sink: impl Sink,
    ) -> Option<u64> {
        let request = reader.find(entry.qp_num(), kind.queue, entry.tag())?;
        let wr_id = request.wr_id();
        sink.accept(entry, kind, wr_id);
        self.advance();
        request.complete();
        Some(wr_id)
    }

    #[inline(always)]
    fn advance(&self) {
        self.cursor.store(self.cursor().plus(1).0, Relaxed);
    }

    /// Fills `wcs` from one run of successes. Returns how many there were, or else says that the
    /// caller should look on from there: at another kind of entry, or past the ring's end.
    #[inline(always)]
    pub fn poll_successes<B: ReadBarrier>(
        &self,
        reader: &mut Reader<'_>,
        wcs: &mut [MaybeUninit<Wc>],
    ) -> ControlFlow<usize, usize> {
        let (start, room) = (self.cursor(), wcs.len());
        let run = self.ready::<B>(reader, room);
        for (entry, wc) in run.iter().zip(wcs) {
            if self.take_success(reader, entry, wc).is_none() {
                return Continue(self.cursor().count() - start.count());
            }
        }
        if run.len() < room && self.entries.starts_lap(self.cursor().0) {
            rare();
            return Continue(run.len());
        }
        Break(run.len())
    }
}

/// How many of the first entries have this phase.
#[inline(always)]
fn leading<const PHASE: bool>(entries: &[Entry]) -> usize {
    const AT_ONCE: usize = 8;
    let mut rest = entries;
    while let Some((chunk, after)) = rest.split_first_chunk::<AT_ONCE>() {
        if !Entry::all_have_phase::<PHASE>(chunk) {
            break;
        }
        rest = after;
    }
    let whole = entries.len() - rest.len();
    whole + rest.iter().take_while(|entry| entry.has_phase(PHASE)).count()
}

/// Where a successful completion goes.
pub trait Sink {
    /// Copies what it needs of `entry`, which the device may overwrite afterwards.
    fn accept(self, entry: &Entry, kind: Kind, wr_id: u64);
}

impl Sink for &mut MaybeUninit<Wc> {
    #[inline(always)]
    fn accept(self, entry: &Entry, kind: Kind, wr_id: u64) {
        entry.describe(kind, wr_id, self);
    }
}

/// An iterator's current completion, and whether its caller may ask for the sender's GID.
pub struct Show<'a, const SOURCE_GID: bool>(pub &'a mut Shown);

impl<const SOURCE_GID: bool> Sink for Show<'_, SOURCE_GID> {
    #[inline(always)]
    fn accept(self, entry: &Entry, kind: Kind, _: u64) {
        entry.show::<SOURCE_GID>(kind, self.0);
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
    Stale(Cqe),
}

/// All of a CQ's lanes.
pub struct Lanes<'m> {
    /// The only lane, as on all but the first generation of devices. Otherwise a decoy that always
    /// looks ready, so that finding a single lane empty takes no test of how many there are.
    pub quick: Lane<'m>,
    /// The lanes, if `quick` is a decoy.
    several: Option<Box<[Lane<'m>]>>,
    /// The lane to try next, so that a busy one can't starve the rest.
    turn: AtomicUsize,
}

impl<'m> Lanes<'m> {
    /// A CQ of one lane.
    pub fn single(lane: Lane<'m>) -> Self {
        Self { quick: lane, several: None, turn: AtomicUsize::new(0) }
    }

    /// A CQ of any number of lanes. The `decoy`'s entries are never read.
    pub fn several(decoy: Lane<'m>, lanes: Box<[Lane<'m>]>) -> Self {
        decoy.ready_end.store(usize::MAX, Relaxed);
        Self { several: Some(lanes), ..Self::single(decoy) }
    }

    /// Whether `quick` is real.
    #[inline(always)]
    pub fn is_single(&self) -> bool {
        self.several.is_none()
    }

    #[inline(always)]
    fn all(&self) -> &[Lane<'m>] {
        self.several.as_deref().unwrap_or(std::slice::from_ref(&self.quick))
    }

    /// Whether each lane was empty at some moment during the call.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all().iter().all(Lane::is_empty)
    }

    /// Makes no entry count as ready, so that each one's poll has to look again.
    pub fn forget_ready(&self, _exclusive: &mut Reader<'_>) {
        self.all().iter().for_each(|lane| lane.ready_end.store(0, Relaxed));
    }

    /// The entries consumed from all lanes, as the doorbell counts them.
    pub fn consumed(&self) -> u16 {
        self.all().iter().map(|lane| lane.cursor().count() as u16).fold(0, u16::wrapping_add)
    }

    /// Consumes the next written entry, from the lanes in turn.
    #[inline(always)]
    fn next_entry<B: ReadBarrier>(&self) -> Option<Cqe> {
        let (lanes, mut turn) = (self.all(), self.turn.load(Relaxed));
        for _ in lanes {
            let lane = lanes.get(turn)?;
            turn = if turn + 1 < lanes.len() { turn + 1 } else { 0 };
            let cursor = lane.cursor();
            if lane.is_written(cursor) {
                B::order_reads();
                let cqe = lane.entry(cursor).copy();
                lane.advance();
                self.turn.store(turn, Relaxed);
                return Some(cqe);
            }
        }
        None
    }

    /// Consumes the next entry of any kind, passing over those that a RESET discarded.
    #[inline(always)]
    pub fn take<B: ReadBarrier>(&self, reader: &mut Reader<'_>) -> Taken {
        while let Some(cqe) = self.next_entry::<B>() {
            let (header, queue) = (cqe.header(), cqe.queue());
            let Some(ledger) = reader.follow(header.qp_num, queue) else {
                return Taken::Stale(cqe);
            };
            if queue == Queue::Receive && cqe.is_unsolicited() {
                return Taken::Completion(cqe, 0);
            }
            let success = Tag::new(reader.key(), header.qp_num, queue, header.req_id);
            match reader.find(header.qp_num, queue, success).map(InFlight::into_wr_id) {
                Some(wr_id) => return Taken::Completion(cqe, wr_id),
                None if ledger.admits_foreign.load(Relaxed) => {
                    return Taken::Completion(cqe, cqe.wide_id());
                }
                None if ledger.was_reset.load(Relaxed) => {}
                None => return Taken::Stale(cqe),
            }
        }
        Taken::Nothing
    }
}
