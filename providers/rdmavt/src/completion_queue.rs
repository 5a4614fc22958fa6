//! Completion queues.

use core::mem::MaybeUninit;

use ferrule_abi::rdmavt::{RingResponse, WC_WITH_INVALIDATE};
use ferrule_abi::verbs::{CqEx, CqFlags, Wc, WcFields, WcFlags, WcStatus};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Guard;
use ferrule_core::objects::{Context, CqRequest, Hold, New, Object, Pd};
use ferrule_core::{Result, rare, refuse};

use crate::iterator::Walk;
use crate::qp_table::QpTable;
use crate::ring::{CompletionRing, Offer, Rings, Watch};
use crate::{Adapter, Rdmavt, probes, receive_queue};

pub type Cq = Object<CqEx, CompletionQueue>;

/// Our half of a CQ.
pub struct CompletionQueue {
    /// The ring, and the completion that the iterator is on.
    pub(crate) watch: Watch<Wc>,
    qps: &'static QpTable,
    _domain: Option<Hold<Pd>>,
}

impl CompletionQueue {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.watch.look() == Some(0)
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> Guard<'_, Rings<Wc>> {
        self.watch.lock.lock()
    }
}

pub fn create<A: Adapter>(
    context: &'static Context<Rdmavt<A>>,
    request: &CqRequest<'_>,
) -> Result<Hold<Cq>> {
    let fields = request.fields.unwrap_or_default().difference(WcFields::STANDARD);
    if !fields.is_empty() {
        return Err(refuse!(
            EOPNOTSUPP,
            "completions have no {fields}; ask for the standard fields"
        ));
    }
    let flags = request.flags.difference(CqFlags::SINGLE_THREADED);
    if !flags.is_empty() {
        return Err(refuse!(
            EOPNOTSUPP,
            "CQ flag {flags} is not supported; only SINGLE_THREADED is"
        ));
    }

    let (kernel, sharing, mut reply) =
        (context.kernel(), request.sharing(), RingResponse::default());
    let mut cq =
        New::create_cq(kernel, request, request.depth, None, DriverData::new(&(), &mut reply))?;
    let ring = CompletionRing::map(kernel, Offer { key: reply.offset, depth: cq.depth() })?;
    if let Some(fields) = request.fields {
        cq.set_iterator::<Walk<A>>(fields);
    }
    Ok(cq.finish(CompletionQueue {
        watch: Watch::new(ring, Wc::default(), sharing),
        qps: &context.qps,
        _domain: request.domain.and_then(Pd::hold_parent),
    }))
}

/// Answers the two commonest polls: of nothing, and of one good completion.
#[inline(always)]
pub fn try_poll(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Option<usize> {
    let waiting = cq.watch.look()?;
    if waiting == 0 {
        return Some(0);
    }
    // A caller that gets less than it has room for may take it that the CQ was then empty. It was
    // at the look, but for this one completion, and that is as good.
    let (place, more_room) = out.split_first_mut()?;
    if !more_room.is_empty() {
        rare();
        (waiting == 1).then_some(())?;
    }
    try_take(&mut cq.lock(), core::slice::from_mut(place)).map(<[Wc]>::len)
}

#[inline(always)]
pub fn poll(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<u32> {
    let usual = try_take(&mut cq.lock(), out).map(|taken| taken.len() as u32);
    usual.map_or_else(|| poll_any(cq, out), Ok)
}

#[inline(never)]
fn poll_any(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<u32> {
    take(cq, &mut cq.lock(), out).map(|taken| taken.len() as u32)
}

/// Takes completions if they need no call.
#[inline(always)]
pub fn try_take<'a>(rings: &mut Rings<Wc>, out: &'a mut [MaybeUninit<Wc>]) -> Option<&'a [Wc]> {
    rings.mapped().filter(|_| !probes::COMPLETION.is_raised())?.try_take(out)
}

/// Takes completions of any kind.
pub fn take<'a>(
    cq: &Cq,
    rings: &mut Rings<Wc>,
    out: &'a mut [MaybeUninit<Wc>],
) -> Result<&'a [Wc]> {
    let taken = cq.watch.open(rings, cq.kernel())?.take(out)?;
    for wc in taken.iter_mut() {
        // The kernel leaves its own bit in the ring, which means "checksum is good" to a program.
        if wc.wc_flags.contains(WC_WITH_INVALIDATE) {
            wc.wc_flags = wc.wc_flags.difference(WC_WITH_INVALIDATE) | WcFlags::WITH_INV;
        }
        if wc.status != WcStatus::SUCCESS {
            if let Some(qp) = cq.qps.find(wc.qp_num) {
                receive_queue::suspect_failure(&qp);
            }
        }
        if probes::COMPLETION.is_raised() {
            probes::process_completion(cq.kernel(), wc);
        }
    }
    Ok(taken)
}

/// If the kernel resizes but the new ring can't be mapped, that error is returned, the
/// completions wait in the new ring, and each poll tries to map it again.
pub fn resize(cq: &Cq, depth: u32) -> Result<()> {
    cq.watch.replace(&mut cq.lock(), cq.kernel(), || {
        let mut reply = RingResponse::default();
        let depth = cq.resize(depth, DriverData::new(&(), &mut reply))?;
        Ok(Offer { key: reply.offset, depth })
    })
}
