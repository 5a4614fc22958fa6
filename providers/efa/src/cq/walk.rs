//! The extended CQ's iterator, which holds the CQ's lock from `ibv_start_poll` to `ibv_end_poll`.
//!
//! Each completion is copied as it is shown, and its id freed at once.

use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::verbs::{WcFlags, WcOpcode, WcStatus};
use ferrule_core::boundary::CqIterator;
use ferrule_core::lock::{Guard, Lock};
use ferrule_core::{Result, rare};

use super::poll::{enter_at, take};
use super::{Cq, CqState, Cursor};
use crate::ports::{Dma, current_thread};
use crate::queue::completion::{Glance, Show};
use crate::queue::cqe::{Cqe, Shown};
use crate::{Efa, probes};

/// The iterator of a CQ with one lane, or of one with several; with source GIDs, or without.
pub struct Walk<const SINGLE: bool, const SOURCE_GID: bool>;

/// Moves to a completion of any kind.
#[inline(never)]
fn show_any(cq: &Cq, cursor: &mut Cursor) -> Result<Option<(u64, WcStatus)>> {
    let taken = take(cq, cursor)?;
    cursor.current = taken.map(|(cqe, _)| Shown::of(cqe)).unwrap_or_default();
    Ok(taken.map(|(cqe, wr_id)| (wr_id, cqe.status())))
}

impl<const SINGLE: bool, const SOURCE_GID: bool> CqIterator for Walk<SINGLE, SOURCE_GID> {
    type Provider = Efa;
    type Cursor = Cursor;

    #[inline(always)]
    fn lock(cq: &Cq) -> &Lock<Cursor> {
        &cq.cursor
    }

    #[inline(always)]
    fn try_start(cq: &Cq) -> Option<Option<(Guard<'_, Cursor>, u64)>> {
        if !SINGLE {
            return cq.is_empty().then_some(None);
        }
        let (lane, position) = (&cq.lanes.quick, cq.lanes.quick.cursor());
        let entry = lane.entry(position);
        match lane.glance::<Dma>(position) {
            Glance::Empty => return Some(None),
            Glance::Lone | Glance::Ready => {}
            Glance::Unclear => return None,
        }
        let mut guard = enter_at(cq, position)?;
        let cursor = &mut *guard;
        let wr_id =
            lane.take_success(&mut cursor.reader, entry, Show::<SOURCE_GID>(&mut cursor.current))?;
        cq.walker.store(current_thread(), Relaxed);
        Some(Some((guard, wr_id)))
    }

    #[inline(always)]
    fn first(cq: &Cq, cursor: &mut Cursor) -> Result<Option<(u64, WcStatus)>> {
        let step = Self::next(cq, cursor)?;
        Ok(step.inspect(|_| cq.walker.store(current_thread(), Relaxed)))
    }

    #[inline(always)]
    fn try_next(cq: &Cq, cursor: &mut Cursor) -> Option<Option<u64>> {
        if !SINGLE {
            return None;
        }
        let (lane, position) = (&cq.lanes.quick, cq.lanes.quick.cursor());
        if !lane.is_ready(position) {
            rare();
            return (!lane.is_written(position)).then(|| {
                cursor.current.clear();
                None
            });
        }
        lane.take_success(
            &mut cursor.reader,
            lane.entry(position),
            Show::<SOURCE_GID>(&mut cursor.current),
        )
        .map(Some)
    }

    #[inline(always)]
    fn next(cq: &Cq, cursor: &mut Cursor) -> Result<Option<(u64, WcStatus)>> {
        let lane = &cq.lanes.quick;
        if SINGLE && !probes::COMPLETION.is_raised() {
            if let [entry] = lane.ready::<Dma>(&mut cursor.reader, 1) {
                let shown = lane.take_success(
                    &mut cursor.reader,
                    entry,
                    Show::<SOURCE_GID>(&mut cursor.current),
                );
                if let Some(wr_id) = shown {
                    return Ok(Some((wr_id, WcStatus::SUCCESS)));
                }
            }
        }
        show_any(cq, cursor)
    }

    #[inline(always)]
    fn end(cq: &Cq, cursor: &mut Cursor) {
        cq.walker.store(0, Relaxed);
        if cq.doorbell.is_none() {
            return;
        }
        rare();
        // Like rdma-core's provider, leave the doorbell alone after a walk that ran off the end.
        if !cursor.current.is_clear() {
            if SINGLE { cq.report_quick_progress() } else { cq.report_progress() }
        }
    }

    #[inline(always)]
    fn opcode(cursor: &Cursor) -> WcOpcode {
        cursor.current.opcode
    }

    #[inline(always)]
    fn vendor_err(cursor: &Cursor) -> u32 {
        cursor.current.cqe.header().status.into()
    }

    #[inline(always)]
    fn wc_flags(cursor: &Cursor) -> WcFlags {
        cursor.current.cqe.wc_flags()
    }

    #[inline(always)]
    fn byte_len(cursor: &Cursor) -> u32 {
        cursor.current.byte_len
    }

    #[inline(always)]
    fn imm_data(cursor: &Cursor) -> u32 {
        cursor.current.cqe.imm_data()
    }

    #[inline(always)]
    fn qp_num(cursor: &Cursor) -> u32 {
        cursor.current.cqe.header().qp_num.into()
    }

    #[inline(always)]
    fn src_qp(cursor: &Cursor) -> u32 {
        cursor.current.cqe.src_qp()
    }

    #[inline(always)]
    fn slid(cursor: &Cursor) -> u32 {
        cursor.current.cqe.ah().into()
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
        std::mem::ManuallyDrop::new(unsafe { self.cursor.resume() }).current.cqe
    }
}
