//! `ibv_poll_cq`.

use std::mem::MaybeUninit;

use ferrule_abi::verbs::Wc;
use ferrule_core::lock::Guard;
use ferrule_core::{Result, rare, refuse};

use super::Cq;
use crate::probes;
use crate::queue::completion::{Poller, Stale};
use crate::queue::cqe::{Cqe, Queue};
use crate::queue::sub_cq::{Backlog, Position};
use crate::queue::table::Reader;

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

fn describe_in(wc: &mut MaybeUninit<Wc>) -> impl FnOnce(&Cqe, Queue, u64) {
    #[inline(always)]
    |cqe, queue, wr_id| _ = cqe.describe_success(queue, wr_id, wc)
}

/// The short cut: a poll that has nothing to return, or one success.
#[inline]
pub fn try_poll(cq: &Cq, wcs: &mut [MaybeUninit<Wc>]) -> Option<usize> {
    let sub_cq = &cq.completions.sub_cqs.only;
    let head = sub_cq.head();
    let entry = sub_cq.entry(head);
    let wc = match (sub_cq.peek(head), wcs) {
        (Backlog::Empty, _) => return Some(0),
        (Backlog::One, [wc, ..]) | (Backlog::Ready, [wc]) => wc,
        _ => return None,
    };
    let reader = &mut lock_at(cq, head)?.reader;
    cq.completions.take_success(reader, entry, describe_in(wc))?;
    cq.report_progress(|| sub_cq.consumed());
    Some(1)
}

/// Fills `wcs` as far as it can, and returns how far that is.
#[inline]
pub fn poll(cq: &Cq, wcs: &mut [MaybeUninit<Wc>]) -> Result<usize> {
    if cq.completions.sub_cqs.are_several_and_empty() {
        return Ok(0);
    }
    let (reader, mut filled) = (&mut cq.completions.poller.lock().reader, 0);
    while filled < wcs.len() {
        if !probes::COMPLETION.is_raised() {
            filled += take_successes(cq, reader, wcs.get_mut(filled..).unwrap_or_default());
        }
        let Some(wc) = wcs.get_mut(filled) else { break };
        match take(cq, reader) {
            Ok(Some((cqe, wr_id))) => cqe.describe(wr_id, wc),
            // A call can't return both completions and an error, and completions matter more.
            _ if filled != 0 => break,
            nothing => return nothing.map(|_| 0),
        };
        filled += 1;
    }
    cq.report_progress(|| cq.completions.sub_cqs.consumed());
    Ok(filled)
}

/// Fills `wcs` from a run of successes, and returns how long that was.
#[inline]
fn take_successes(cq: &Cq, reader: &mut Reader, wcs: &mut [MaybeUninit<Wc>]) -> usize {
    let run = cq.completions.sub_cqs.ready_run();
    let (start, count) = (cq.completions.sub_cqs.only.consumed(), run.len().min(wcs.len()));
    for (entry, wc) in run.iter().zip(wcs) {
        if cq.completions.take_success(reader, entry, describe_in(wc)).is_none() {
            return cq.completions.sub_cqs.only.consumed().wrapping_sub(start).into();
        }
    }
    count
}

/// Consumes an entry of any kind, and returns it with its `wr_id`.
#[inline(never)]
pub(super) fn take(cq: &Cq, reader: &mut Reader) -> Result<Option<(Cqe, u64)>> {
    match cq.completions.take(reader) {
        Ok(None) => cq.memory.check_visible().map(|()| None),
        Ok(Some((cqe, wr_id))) => {
            if probes::COMPLETION.is_raised() {
                probes::process_completion(cq.kernel(), &cqe, wr_id);
            }
            Ok(Some((cqe, wr_id)))
        }
        Err(Stale(header)) => Err(refuse!(
            EINVAL,
            "dropped a completion for request {:#x} of QP {}, which has no such request on this CQ; \
             poll a QP's completions before you destroy it",
            header.req_id,
            header.qp_num
        )),
    }
}
