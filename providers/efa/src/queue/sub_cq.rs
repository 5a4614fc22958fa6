//! A CQ's rings, and which of their entries may be read.
//!
//! Anyone may ask whether a CQ is empty, without a lock and without storing. Only the holder of the
//! CQ's lock consumes from it. A poll loads the phase bits of a whole run of entries, and then has
//! one barrier. The run is then *ready*, and later polls take from it with no barrier of their own.
//! The last entry of a lap is in no run, so only the general path has to turn the phase.

use std::marker::PhantomData;

use ferrule_abi::efa::io::CqeHeader;
use ferrule_core::mmio::{access, mark};
use ferrule_core::rare;

use super::atomic::Ordering::{Acquire, Relaxed};
use super::atomic::{AtomicUsize, fence};
use super::entry::Entry;
use super::ring::Ring;

/// The most phase bits that a poll loads for one barrier.
pub const LOOK_AHEAD: usize = 64;

/// A place in a sub-CQ: a count of the bytes before it over all laps, plus the phase of its lap.
pub type Position = usize;
const STEP: Position = size_of::<Entry>();
const PHASE: Position = CqeHeader::PHASE as Position;
const _: () = assert!(PHASE < STEP);

/// The barrier between an entry's phase bit and its other bytes.
pub trait ReadBarrier {
    /// Orders earlier loads of device-written memory before later ones.
    fn order_reads();
}

/// What [`SubCq::peek`] saw.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Backlog {
    /// The sub-CQ was empty at some moment.
    Empty,
    /// The entry is ready, and none was written behind it.
    One,
    /// The entry is ready, and there may be more.
    Ready,
    /// Only a poll that looks ahead can say.
    Unknown,
}

/// One of a CQ's rings.
pub struct SubCq<'m, B> {
    entries: Ring<'m, Entry>,
    /// The next entry to consume.
    head: AtomicUsize,
    /// The end of the ready entries. The CQ's lock carries their barrier to whoever reads them.
    ready_end: AtomicUsize,
    barrier: PhantomData<fn(B)>,
}

impl<'m, B: ReadBarrier> SubCq<'m, B> {
    /// A sub-CQ that has not been used yet.
    pub fn new(entries: Ring<'m, Entry>) -> Self {
        let (head, ready_end) = (AtomicUsize::new(PHASE), AtomicUsize::new(0));
        Self { entries, head, ready_end, barrier: PhantomData }
    }

    /// The next entry to consume.
    pub fn head(&self) -> Position {
        self.head.load(Relaxed)
    }

    /// The entry at `position`.
    pub fn entry(&self, position: Position) -> &Entry {
        self.entries.at(position)
    }

    fn after(&self, position: Position) -> Position {
        (position + STEP) ^ if self.entries.after(position).is_some() { 0 } else { PHASE }
    }

    /// Consumes the entry at the head.
    pub fn consume(&self) {
        self.head.store(self.after(self.head()), Relaxed);
    }

    /// The same for an entry that is ready.
    pub fn consume_ready(&self) {
        self.head.store(self.head() + STEP, Relaxed);
    }

    /// The entries consumed, as the doorbell counts them.
    pub fn consumed(&self) -> u16 {
        (self.head() / STEP) as u16
    }

    /// Whether the device has written the entry at `position`.
    #[inline]
    pub fn is_written(&self, position: Position) -> bool {
        has_phase(self.entry(position), position)
    }

    /// Whether the entry at `head` may be read with no more barrier.
    #[inline(always)]
    pub fn is_ready(&self, head: Position) -> bool {
        if head >= self.ready_end.load(Relaxed) {
            return false;
        }
        mark::<{ access::READY_USE }>();
        true
    }

    /// The end of the ready entries.
    pub fn ready_end(&self) -> Position {
        self.ready_end.load(Relaxed)
    }

    /// The head, for a thread without the lock that has just found an entry unwritten. If the head
    /// is past that entry, it may have seen the next lap's phase.
    fn head_after_phase(&self) -> Position {
        // An entry is consumed before its id is freed, and so before the device writes there again.
        fence(Acquire);
        self.head()
    }

    /// Looks at `head` without the lock. An answer about the entry holds if that is still the head
    /// once the lock is taken.
    #[inline(always)]
    pub fn peek(&self, head: Position) -> Backlog {
        if !self.is_written(head) {
            return if self.head_after_phase() == head { Backlog::Empty } else { Backlog::Unknown };
        }
        rare();
        if self.is_ready(head) {
            rare();
            return Backlog::Ready;
        }
        if self.entries.after(head).is_none_or(|next| has_phase(next, head)) {
            rare();
            return Backlog::Unknown;
        }
        B::order_reads();
        Backlog::One
    }

    /// How far the device had written at some moment during the call. It needs no lock.
    pub fn written_end(&self) -> Position {
        let mut end = self.head();
        loop {
            while self.is_written(end) {
                end = self.after(end);
            }
            match self.head_after_phase() {
                head if head > end => end = head,
                _ => return end,
            }
        }
    }

    /// The bytes of ready entries at `head`. If there are none, it makes those ready that are written.
    #[inline(always)]
    fn look_ahead(&self, head: Position) -> usize {
        if self.is_ready(head) {
            return self.ready_end.load(Relaxed) - head;
        }
        // With a constant phase, the loop is half as long.
        let written = match head & PHASE {
            0 => self.entries.span(head, LOOK_AHEAD * STEP, |entry| has_phase(entry, 0)),
            _ => self.entries.span(head, LOOK_AHEAD * STEP, |entry| has_phase(entry, PHASE)),
        };
        if written != 0 {
            B::order_reads();
            mark::<{ access::READY_STORE }>();
            self.ready_end.store(head + written, Relaxed);
        }
        written
    }

    /// The entry at the head, if it is written. It has passed its barrier.
    #[inline(always)]
    fn first(&self) -> Option<&Entry> {
        let head = self.head();
        if self.look_ahead(head) == 0 {
            // It may be the last of its lap.
            self.is_written(head).then(B::order_reads)?;
        }
        Some(self.entry(head))
    }
}

#[inline(always)]
fn has_phase(entry: &Entry, position: Position) -> bool {
    (entry.flags() ^ position as u8) & CqeHeader::PHASE == 0
}

/// All of a CQ's sub-CQs.
pub struct SubCqs<'m, B> {
    /// The only one, as on all but the first generation of devices. Otherwise a stand-in that is
    /// never empty and never ready, so that no short cut has to ask how many there are.
    pub only: SubCq<'m, B>,
    several: Option<Box<[SubCq<'m, B>]>>,
    /// The one to try next, so that a busy one can't starve the rest.
    turn: AtomicUsize,
}

impl<'m, B: ReadBarrier> SubCqs<'m, B> {
    /// A CQ of one ring.
    pub fn single(only: SubCq<'m, B>) -> Self {
        Self { only, several: None, turn: AtomicUsize::new(0) }
    }

    /// A CQ of any number of rings. The stand-in has two entries, which look written.
    pub fn several(stand_in: SubCq<'m, B>, all: Box<[SubCq<'m, B>]>) -> Self {
        Self { several: Some(all), ..Self::single(stand_in) }
    }

    /// The real ones.
    pub fn all(&self) -> &[SubCq<'m, B>] {
        self.several.as_deref().unwrap_or(std::slice::from_ref(&self.only))
    }

    /// Whether there are several, and each was empty at some moment during the call.
    pub fn are_several_and_empty(&self) -> bool {
        let is_empty = |sub_cq: &SubCq<'m, B>| {
            let head = sub_cq.head();
            !sub_cq.is_written(head) && sub_cq.head_after_phase() == head
        };
        self.several.as_ref().is_some_and(|all| !all.is_empty() && all.iter().all(is_empty))
    }

    /// The entries consumed, as the doorbell counts them.
    pub fn consumed(&self) -> u16 {
        self.all().iter().map(SubCq::consumed).fold(0, u16::wrapping_add)
    }

    /// The ready entries at the head of the only sub-CQ, if there is only one.
    #[inline(always)]
    pub fn ready_run(&self) -> &[Entry] {
        let head = self.only.head();
        let ready = if self.several.is_some() { 0 } else { self.only.look_ahead(head) };
        mark::<{ access::READY_USE }>();
        self.only.entries.run(head, ready)
    }

    /// The sub-CQ whose head is to be consumed next, and that entry, if any has one.
    #[inline(always)]
    pub fn next_ready(&self) -> Option<(&SubCq<'m, B>, &Entry)> {
        let (all, mut turn) = (self.all(), self.turn.load(Relaxed));
        for _ in all {
            let sub_cq = all.get(turn)?;
            turn = if turn + 1 < all.len() { turn + 1 } else { 0 };
            if let Some(entry) = sub_cq.first() {
                self.turn.store(turn, Relaxed);
                return Some((sub_cq, entry));
            }
        }
        None
    }
}
