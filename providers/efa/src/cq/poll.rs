//! `ibv_poll_cq`.

use std::mem::MaybeUninit;
use std::ops::ControlFlow::{Break, Continue};

use ferrule_abi::verbs::Wc;
use ferrule_core::lock::Guard;
use ferrule_core::{Result, rare, refuse};

use super::{Cq, Cursor};
use crate::ports::Dma;
use crate::probes;
use crate::queue::completion::{Glance, Position, Taken};
use crate::queue::cqe::Cqe;

/// Takes the lock for the quick route, if nothing stands in the way and the entry at `position`
/// is still the next.
#[inline(always)]
pub(super) fn enter_at(cq: &Cq, position: Position) -> Option<Guard<'_, Cursor>> {
    let tracers = probes::COMPLETION.count();
    let cursor = if tracers == cq.ordinary_tracers {
        cq.cursor.try_lock()?
    } else {
        rare();
        (cq.lanes.is_single() && tracers == 0).then(|| cq.cursor.try_enter(cq.sharing))??
    };
    if cq.lanes.quick.cursor() != position {
        rare();
        return None;
    }
    Some(cursor)
}

/// Answers a poll that has nothing to return, or one success. Otherwise does nothing.
#[inline(always)]
pub fn try_poll<'a>(
    cq: &Cq,
    out: impl FnOnce() -> Option<(&'a mut MaybeUninit<Wc>, bool)>,
) -> Option<usize> {
    let (lane, position) = (&cq.lanes.quick, cq.lanes.quick.cursor());
    let entry = lane.entry(position);
    let (wc, _) = match lane.glance::<Dma>(position) {
        Glance::Empty => return Some(0),
        Glance::Lone => out()?,
        Glance::Ready => out().filter(|&(_, has_more_room)| !has_more_room)?,
        Glance::Unclear => return None,
    };
    let mut cursor = enter_at(cq, position)?;
    lane.take_success(&mut cursor.reader, entry, wc)?;
    cq.report_quick_progress();
    Some(1)
}

/// Fills `wcs` as far as it can, and returns how far that is.
#[inline(always)]
pub fn poll(cq: &Cq, wcs: &mut [MaybeUninit<Wc>]) -> Result<u32> {
    if !cq.lanes.is_single() || probes::COMPLETION.is_raised() {
        rare();
        if cq.is_empty() {
            return Ok(0);
        }
        return poll_each(cq, cq.cursor.enter(cq.sharing), wcs, 0);
    }
    let mut cursor = cq.cursor.enter(cq.sharing);
    match cq.lanes.quick.poll_successes::<Dma>(&mut cursor.reader, wcs) {
        Break(filled @ 1..) => {
            cq.report_quick_progress();
            Ok(filled as u32)
        }
        Break(filled) | Continue(filled) => poll_each(cq, cursor, wcs, filled),
    }
}

/// Goes on from `filled`, an entry at a time.
#[inline(never)]
fn poll_each(
    cq: &Cq,
    mut cursor: Guard<'_, Cursor>,
    wcs: &mut [MaybeUninit<Wc>],
    mut filled: usize,
) -> Result<u32> {
    while let Some(wc) = wcs.get_mut(filled) {
        match take(cq, &mut cursor) {
            Ok(Some((cqe, wr_id))) => wc.write(cqe.to_wc(wr_id)),
            // A call can't return both completions and an error, and completions matter more.
            Err(errno) if filled == 0 => return Err(errno),
            Ok(None) | Err(_) => break,
        };
        filled += 1;
    }
    if filled != 0 {
        cq.report_progress();
    }
    Ok(filled as u32)
}

/// Consumes one entry of any kind, and returns it with its `wr_id`.
#[inline(always)]
pub(super) fn take(cq: &Cq, cursor: &mut Cursor) -> Result<Option<(Cqe, u64)>> {
    match cq.lanes.take::<Dma>(&mut cursor.reader) {
        Taken::Nothing => cq.memory.check_visible().map(|()| None),
        Taken::Completion(cqe, wr_id) => {
            if probes::COMPLETION.is_raised() {
                // `ibv_next_poll` takes a ready entry without asking about tracers.
                cq.lanes.forget_ready(&mut cursor.reader);
                probes::process_completion(cq.kernel(), cqe, wr_id);
            }
            Ok(Some((cqe, wr_id)))
        }
        Taken::Stale(cqe) => Err(refuse!(
            EINVAL,
            "dropped a completion for request {:#x} of QP {}, which has no such request on this CQ; \
             poll a QP's completions before you destroy it",
            cqe.header().req_id,
            cqe.header().qp_num
        )),
    }
}
