//! Completion queues, and the iterator of an extended one.

use core::mem::MaybeUninit;

use ferrule_abi::rxe::CqResp;
use ferrule_abi::verbs::{CqEx, Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::Result;
use ferrule_core::boundary::{CqIterator, Quick};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::{Guard, Lock};
use ferrule_core::objects::{Context, CqRequest, Hold, New, Object, Pd};
use ferrule_core::ring::translate_flags;

use crate::queue_pair::{self, QpTable};
use crate::ring::{CompletionRing, CqRing, CqRings};
use crate::{Rxe, probes};

pub type Cq = Object<CqEx, CompletionQueue>;

/// Our half of a CQ.
pub struct CompletionQueue {
    ring: CqRing,
    qps: &'static QpTable,
    _domain: Option<Hold<Pd>>,
}

pub fn create(context: &'static Context<Rxe>, request: &CqRequest<'_>) -> Result<Hold<Cq>> {
    let (kernel, mut reply) = (context.kernel(), CqResp::default());
    let mut cq =
        New::create_cq(kernel, request, request.depth, None, DriverData::new(&(), &mut reply))?;
    let ring = CqRing::new(CompletionRing::map(kernel, reply.mi)?)?;
    if let Some(fields) = request.fields {
        cq.set_iterator::<Rxe>(fields);
    }
    let _domain = request.domain.and_then(Pd::hold_parent);
    Ok(cq.finish(CompletionQueue { ring, qps: &context.qps, _domain }))
}

/// Answers a poll that finds nothing, or one plain completion.
#[inline]
pub fn try_poll(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
    let place = match (cq.ring.waiting()?, out) {
        (0, _) => return Some(0),
        (_, [place]) | (1, [place, ..]) => place,
        _ => return None,
    };
    (!probes::COMPLETION.is_raised() && cq.ring.at_once(|ring| ring.take_plain(place))).then_some(1)
}

#[inline(always)]
pub fn poll(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
    let (taken, are_plain) = cq.ring.lock().current(cq.kernel())?.take(out)?;
    if probes::COMPLETION.is_raised() || !are_plain {
        examine(cq, taken);
    }
    Ok(taken.len())
}

#[inline(never)]
fn examine(cq: &Cq, taken: &mut [Wc]) {
    for wc in taken {
        translate_flags(wc);
        if wc.status != WcStatus::SUCCESS {
            if let Some(qp) = cq.qps.get(wc.qp_num, |qp| qp.hold()) {
                queue_pair::suspect_failure(&qp);
            }
        }
        if probes::COMPLETION.is_raised() {
            probes::process_completion(cq.kernel(), wc);
        }
    }
}

pub fn resize(cq: &Cq, depth: u32) -> Result<()> {
    cq.ring.lock().replace(cq.kernel(), || {
        let mut reply = CqResp::default();
        cq.set_depth(cq.resize(depth, DriverData::new(&(), &mut reply))?);
        Ok(reply.mi)
    })
}

macro_rules! readers {
    ($($field:ident -> $type:ty),*) => {$(
        fn $field(rings: &CqRings) -> $type {
            rings.last().current().$field.into()
        }
    )*};
}

/// A walk holds the ring's lock, so no resize comes between its steps.
impl CqIterator for Rxe {
    type Provider = Self;
    type Cursor = CqRings;

    fn lock(cq: &Cq) -> &Lock<CqRings> {
        cq.ring.rings()
    }

    #[inline]
    fn try_start(cq: &Cq) -> Quick<(Guard<'_, CqRings>, u64)> {
        if cq.ring.waiting() == Some(0) {
            return Quick::Empty;
        }
        let Some(mut rings) = cq.ring.rings().lock_at_once() else { return Quick::Declined };
        if probes::COMPLETION.is_raised() {
            return Quick::Declined;
        }
        match rings.last_mut().step_in_run(true) {
            Some(wr_id) => Quick::Found((rings, wr_id)),
            None => Quick::Declined,
        }
    }

    #[inline]
    fn try_next(_: &Cq, rings: &mut CqRings) -> Quick<u64> {
        let ring = rings.last_mut();
        match ring.step_in_run(false) {
            Some(wr_id) => Quick::Found(wr_id),
            None if ring.is_empty() => Quick::Empty,
            None => Quick::Declined,
        }
    }

    fn next(cq: &Cq, rings: &mut CqRings) -> Result<Option<(u64, WcStatus)>> {
        let ring = cq.ring.current(rings, cq.kernel())?;
        let Some(&wc) = ring.step()? else { return Ok(None) };
        if probes::COMPLETION.is_raised() {
            ring.end_run();
        }
        examine(cq, &mut [wc]);
        Ok(Some((wc.wr_id, wc.status)))
    }

    fn wc_flags(rings: &CqRings) -> WcFlags {
        let mut wc = *rings.last().current();
        translate_flags(&mut wc);
        wc.wc_flags
    }

    readers! {
        opcode -> WcOpcode, vendor_err -> u32, byte_len -> u32, imm_data -> u32, qp_num -> u32,
        src_qp -> u32, slid -> u32, sl -> u8, dlid_path_bits -> u8
    }
}
