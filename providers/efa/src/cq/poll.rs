//! `ibv_poll_cq`, on a CQ that was not seen empty.

use std::mem::MaybeUninit;

use ferrule_abi::verbs::Wc;
use ferrule_core::{Result, refuse};

use super::{Cq, Cursor};
use crate::ports::Dma;
use crate::probes;
use crate::queue::completion::Taken;
use crate::queue::cqe::Cqe;

/// Fills `wcs`, which is not empty, as far as it can. Returns how far that is.
#[inline(always)]
pub fn poll(cq: &Cq, wcs: &mut [MaybeUninit<Wc>]) -> Result<usize> {
    let cursor = cq.cursor.enter(cq.sharing);
    let mut filled = 0;
    if cq.lanes.is_single() && !probes::COMPLETION.is_raised() {
        let finished;
        (filled, finished) = cq.lanes.first.poll_successes::<Dma>(&cursor.reader, wcs);
        if finished && filled != 0 {
            cq.report_progress();
            return Ok(filled);
        }
    }
    poll_each(cq, &cursor, wcs, filled)
}

/// Goes on from `filled`, an entry at a time.
#[inline(never)]
fn poll_each(
    cq: &Cq,
    cursor: &Cursor,
    wcs: &mut [MaybeUninit<Wc>],
    mut filled: usize,
) -> Result<usize> {
    while let Some(wc) = wcs.get_mut(filled) {
        match take(cq, cursor) {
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
    Ok(filled)
}

/// Consumes one entry of any kind, and returns it with its `wr_id`.
#[inline(always)]
pub(super) fn take(cq: &Cq, cursor: &Cursor) -> Result<Option<(Cqe, u64)>> {
    cq.memory.check_visible()?;
    match cq.lanes.take::<Dma>(&cursor.reader) {
        Taken::Nothing => Ok(None),
        Taken::Completion(cqe, wr_id) => {
            if probes::COMPLETION.is_raised() {
                probes::process_completion(cq.kernel(), cqe, wr_id);
            }
            Ok(Some((cqe, wr_id)))
        }
        Taken::Stale(head) => Err(refuse!(
            EINVAL,
            "dropped a completion for request {:#x} of QP {}, which has no such request on this CQ; \
             poll a QP's completions before you destroy it",
            head.id(),
            head.qp_num()
        )),
    }
}
