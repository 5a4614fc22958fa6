//! `ibv_poll_cq`.

use std::mem::MaybeUninit;

use ferrule_abi::verbs::Wc;
use ferrule_core::lock::Guard;
use ferrule_core::{Errno, Result, rare, refuse};

use super::Cq;
use crate::probes;
use crate::queue::completion::{Poller, Stale, take_success};
use crate::queue::cqe::Cqe;
use crate::queue::sub_cq::{Backlog, Position};

/// Takes the lock for a short cut, if no tracer is attached and `head` is still the head.
#[inline(always)]
pub(super) fn lock_at(cq: &Cq, head: Position) -> Option<Guard<'_, Poller>> {
    if probes::COMPLETION.is_raised() {
        rare();
        return None;
    }
    let poller = cq.completions.poller.lock_at_once()?;
    if cq.completions.sub_cqs.only.head() != head {
        rare();
        return None;
    }
    Some(poller)
}

/// The short cut: a poll that has nothing to return, or one success.
#[inline(always)]
pub fn try_poll(cq: &Cq, wcs: &mut [MaybeUninit<Wc>]) -> Option<usize> {
    let sub_cq = &cq.completions.sub_cqs.only;
    let head = sub_cq.head();
    let wc = match (sub_cq.peek(head), wcs) {
        (Backlog::Empty, _) => return Some(0),
        (Backlog::One, [wc, ..]) | (Backlog::Ready, [wc]) => wc,
        _ => return None,
    };
    let mut poller = lock_at(cq, head)?;
    take_success(sub_cq, head, &mut poller.reader, |cqe, wr_id| _ = cqe.describe(wr_id, wc))?;
    cq.report_progress(|| sub_cq.consumed());
    Some(1)
}

/// Fills `wcs` as far as it can, and returns how far that is.
#[inline]
pub fn poll(cq: &Cq, wcs: &mut [MaybeUninit<Wc>]) -> Result<usize> {
    if cq.completions.sub_cqs.are_several_and_empty() {
        return Ok(0);
    }
    let (mut poller, mut filled) = (cq.completions.poller.lock(), 0);
    for wc in wcs {
        let describe = |cqe: &Cqe, wr_id| {
            cqe.describe(wr_id, wc);
            probes::process_completion(cq, cqe, wr_id);
        };
        match cq.completions.take(&mut poller.reader, describe) {
            Ok(Some(())) => filled += 1,
            // A call can't return both completions and an error, and completions matter more.
            _ if filled != 0 => break,
            Ok(None) => return cq.memory.check_visible().map(|()| 0),
            Err(stale) => return Err(refused(&stale)),
        }
    }
    cq.report_progress(|| cq.completions.sub_cqs.consumed());
    Ok(filled)
}

#[cold]
pub(super) fn refused(Stale(header): &Stale) -> Errno {
    refuse!(
        EINVAL,
        "dropped a completion for request {:#x} of QP {}, which has no such request on this CQ; \
         poll a QP's completions before you destroy it",
        header.req_id,
        header.qp_num
    )
}
