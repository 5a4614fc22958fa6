//! Shared receive queues.

use core::cell::Cell;

use ferrule_abi::rdmavt::{ModifySrqCommand, RingResponse};
use ferrule_abi::verbs::driver::VerbsSrq;
use ferrule_abi::verbs::{SrqAttr, SrqAttrMask};
use ferrule_core::Result;
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::DriverData;
use ferrule_core::objects::{Hold, New, Object, Pd};
use ferrule_core::ring::SrqRing;

use crate::probes;
use crate::ring::{MmapInfo, ReceiveRing};

pub type Srq = Object<VerbsSrq, SharedReceiveQueue>;

/// Our half of an SRQ.
pub struct SharedReceiveQueue {
    ring: SrqRing<ReceiveRing, MmapInfo>,
    max_sge: u32,
    _domain: Option<Hold<Pd>>,
}

pub fn create(pd: &Pd, attr: &mut SrqAttr) -> Result<Hold<Srq>> {
    let mut reply = RingResponse::default();
    let srq = New::create_srq(pd, attr, DriverData::new(&(), &mut reply))?;
    let info = MmapInfo { offset: reply.offset, depth: attr.max_wr };
    Ok(srq.finish(SharedReceiveQueue {
        ring: SrqRing::new(ReceiveRing::map(pd.kernel(), info, attr.max_sge)?),
        max_sge: attr.max_sge,
        _domain: pd.hold_parent(),
    }))
}

#[inline]
pub fn try_post(srq: &Srq, first: RecvWr<'_>) -> bool {
    !probes::POST_RECV.is_raised() && srq.ring.at_once(|ring| ring.try_post(first))
}

pub fn post<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let posted = |request| probes::post_recv(srq.kernel(), 0, request);
    srq.ring.post(first, mapper(srq), |ring| ring.post(first, posted))
}

fn mapper(srq: &Srq) -> impl FnOnce(MmapInfo) -> Result<ReceiveRing> {
    |info| ReceiveRing::map(srq.kernel(), info, srq.max_sge)
}

pub fn modify(srq: &Srq, attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
    // The command has no reply, so it carries an address for the kernel to write the key to.
    let key = Cell::new(0u64);
    let command = ModifySrqCommand { offset_addr: key.as_ptr().expose_provenance() as u64 };
    srq.ring.modify(mask, mapper(srq), || {
        srq.modify(attr, mask, DriverData::new(&command, &mut ()))?;
        Ok(MmapInfo { offset: key.get(), depth: attr.max_wr })
    })
}
