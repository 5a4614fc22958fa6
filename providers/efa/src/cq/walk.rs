//! The extended CQ's iterator, which holds the CQ's lock from `ibv_start_poll` to `ibv_end_poll`.
//!
//! Each completion is copied as it is shown, and its id freed at once.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::verbs::{WcFlags, WcOpcode, WcStatus};
use ferrule_core::Result;
use ferrule_core::boundary::CqIterator;
use ferrule_core::lock::Lock;

use super::{Cq, CqState, Cursor};
use crate::ports::{Dma, current_thread};
use crate::queue::completion::Sink;
use crate::queue::cqe::{Cqe, Entry, Head, Queue};
use crate::{Efa, probes};

/// The most phase bits to read ahead of one barrier.
const MAX_RUN: usize = 32;

/// The iterator of a CQ with one lane, or of one with several.
pub struct Walk<const SINGLE: bool>;

/// Puts a completion where the iterator's readers find it.
struct Show<'a>(&'a mut Cqe);

impl Sink for Show<'_> {
    #[inline(always)]
    fn accept(self, entry: &Entry, head: Head, queue: Queue, _wr_id: u64) {
        match queue {
            Queue::Send => self.0.head = head,
            Queue::Receive => *self.0 = entry.read(head),
        }
    }
}

#[inline(always)]
fn show_success(cq: &Cq, cursor: &mut Cursor, position: u32, entry: &Entry) -> Option<u64> {
    cq.lanes.first.take_success(&cursor.reader, position, entry, Show(&mut cursor.current))
}

impl<const SINGLE: bool> CqIterator for Walk<SINGLE> {
    type Provider = Efa;
    type Cursor = Cursor;

    #[inline(always)]
    fn lock(cq: &Cq) -> &Lock<Cursor> {
        &cq.cursor
    }

    #[inline(always)]
    fn is_empty(cq: &Cq) -> bool {
        if SINGLE { cq.lanes.first.is_empty() } else { cq.lanes.is_empty() }
    }

    #[inline(always)]
    fn try_first(cq: &Cq, cursor: &mut Cursor) -> Option<u64> {
        if !SINGLE || probes::COMPLETION.is_raised() {
            return None;
        }
        let (lane, position) = (&cq.lanes.first, cq.lanes.first.cursor());
        cursor.run_end = position.wrapping_add(1);
        let wr_id = show_success(cq, cursor, position, lane.peek::<Dma>(position)?)?;
        cq.walker.store(current_thread(), Relaxed);
        Some(wr_id)
    }

    fn first(cq: &Cq, cursor: &mut Cursor) -> Result<Option<(u64, WcStatus)>> {
        let step = Self::next(cq, cursor)?;
        Ok(step.inspect(|_| cq.walker.store(current_thread(), Relaxed)))
    }

    #[inline(always)]
    fn try_next(cq: &Cq, cursor: &mut Cursor) -> Option<Option<u64>> {
        if !SINGLE {
            return None;
        }
        let (lane, position) = (&cq.lanes.first, cq.lanes.first.cursor());
        if position == cursor.run_end {
            if !lane.is_written(position) {
                cursor.current.head = Head::default();
                return Some(None);
            }
            if probes::COMPLETION.is_raised() {
                return None;
            }
            let run = lane.peek_run::<Dma>(position, MAX_RUN);
            cursor.run_end = position.wrapping_add(run.len().max(1) as u32);
        }
        show_success(cq, cursor, position, lane.peeked(position)).map(Some)
    }

    #[inline(never)]
    fn next(cq: &Cq, cursor: &mut Cursor) -> Result<Option<(u64, WcStatus)>> {
        let taken = super::poll::take(cq, cursor);
        cursor.run_end = cq.lanes.first.cursor();
        let taken = taken?;
        cursor.current = taken.map(|(cqe, _)| cqe).unwrap_or_default();
        Ok(taken.map(|(cqe, wr_id)| (wr_id, cqe.head.status())))
    }

    #[inline(always)]
    fn end(cq: &Cq, cursor: &mut Cursor) {
        cq.walker.store(0, Relaxed);
        // Like rdma-core's provider, leave the doorbell alone after a walk that ran off the end.
        if cq.doorbell.is_some() && cursor.current.head != Head::default() {
            cq.report_progress();
        }
    }

    #[inline(always)]
    fn opcode(cursor: &Cursor) -> WcOpcode {
        cursor.current.head.opcode(cursor.current.head.queue())
    }

    #[inline(always)]
    fn vendor_err(cursor: &Cursor) -> u32 {
        cursor.current.head.vendor_status().into()
    }

    #[inline(always)]
    fn wc_flags(cursor: &Cursor) -> WcFlags {
        cursor.current.head.wc_flags()
    }

    #[inline(always)]
    fn byte_len(cursor: &Cursor) -> u32 {
        cursor.current.byte_len(cursor.current.head.queue())
    }

    #[inline(always)]
    fn imm_data(cursor: &Cursor) -> u32 {
        cursor.current.imm_data()
    }

    #[inline(always)]
    fn qp_num(cursor: &Cursor) -> u32 {
        cursor.current.head.qp_num().into()
    }

    #[inline(always)]
    fn src_qp(cursor: &Cursor) -> u32 {
        cursor.current.src_qp()
    }

    #[inline(always)]
    fn slid(cursor: &Cursor) -> u32 {
        cursor.current.ah().into()
    }

    fn sl(_: &Cursor) -> u8 {
        0
    }

    fn dlid_path_bits(_: &Cursor) -> u8 {
        0
    }
}

#[allow(unsafe_code, reason = "the lock outlives the call that took it")]
impl CqState {
    /// Runs `work` with every poller kept out. A thread may reset or destroy a QP in the middle of
    /// its own walk, and then it has the lock already.
    pub fn exclude_pollers<R>(&self, work: impl FnOnce(&mut Cursor) -> R) -> R {
        if self.walker.load(Relaxed) == current_thread() {
            // SAFETY: only this thread stores its own number, and only while it holds the lock.
            work(&mut std::mem::ManuallyDrop::new(unsafe { self.cursor.resume() }))
        } else {
            work(&mut self.cursor.enter(self.sharing))
        }
    }

    /// The completion that the iterator is on.
    ///
    /// # Safety
    /// This thread is between `ibv_start_poll` and `ibv_end_poll`.
    #[inline(always)]
    pub unsafe fn current(&self) -> Cqe {
        // SAFETY: by the caller's promise.
        std::mem::ManuallyDrop::new(unsafe { self.cursor.resume() }).current
    }
}
