//! Completion queues.

use core::mem::MaybeUninit;

use ferrule_abi::rvt::{RingResponse, WC_WITH_INVALIDATE};
use ferrule_abi::verbs::{CqEx, CqFlags, Wc, WcFields, WcFlags, WcStatus};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Sharing;
use ferrule_core::objects::{Context, CqRequest, Hold, New, Object, Pd};
use ferrule_core::{Result, refuse};

use crate::iterator::Walk;
use crate::qp_table::QpTable;
use crate::ring::{CompletionRing, Offer, Watch};
use crate::{Adapter, Rdmavt, probes, receive_queue};

pub type Cq = Object<CqEx, CompletionQueue>;

/// Our half of a CQ.
pub struct CompletionQueue {
    /// The ring, and the completion that the iterator is on.
    pub(crate) watch: Watch<Wc>,
    sharing: Sharing,
    qps: &'static QpTable,
    _domain: Option<Hold<Pd>>,
}

impl CompletionQueue {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.watch.is_empty()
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
        cq.set_iterator::<Walk<A>>(fields, sharing);
    }
    Ok(cq.finish(CompletionQueue {
        watch: Watch::new(ring, Wc::default()),
        sharing,
        qps: &context.qps,
        _domain: request.domain.and_then(Pd::hold_parent),
    }))
}

#[inline(always)]
pub fn poll(cq: &Cq, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
    let mut rings = cq.watch.lock.enter(cq.sharing);
    let (ring, _) = cq.watch.open(&mut rings, cq.kernel())?;
    let (taken, unusual) = ring.take(out)?;
    drop(rings);
    Ok(observe(cq, taken, unusual))
}

/// Looks at completions on their way to the application, and counts them.
#[inline(always)]
pub fn observe(cq: &Cq, taken: &mut [Wc], unusual: bool) -> usize {
    if unusual {
        attend(cq, taken);
    }
    probes::completions(cq, taken);
    taken.len()
}

#[cold]
#[inline(never)]
fn attend(cq: &Cq, taken: &mut [Wc]) {
    for wc in taken {
        // The kernel leaves its own bit in the ring, which means "checksum is good" to a program.
        if wc.wc_flags.0 & WC_WITH_INVALIDATE != 0 {
            wc.wc_flags = WcFlags(wc.wc_flags.0 & !WC_WITH_INVALIDATE) | WcFlags::WITH_INV;
        }
        if wc.status != WcStatus::SUCCESS {
            if let Some(qp) = cq.qps.find(wc.qp_num) {
                receive_queue::suspect_failure(&qp);
            }
        }
    }
}

/// If the kernel resizes but the new ring can't be mapped, that error is returned, the
/// completions wait in the new ring, and each poll tries to map it again.
pub fn resize(cq: &Cq, depth: u32) -> Result<()> {
    cq.watch.replace(&mut cq.watch.lock.enter(cq.sharing), cq.kernel(), || {
        let mut reply = RingResponse::default();
        let depth = cq.resize(depth, DriverData::new(&(), &mut reply))?;
        Ok(Offer { key: reply.offset, depth })
    })
}
