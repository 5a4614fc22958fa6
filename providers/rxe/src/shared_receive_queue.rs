//! Shared receive queues.

use core::cell::Cell;

use ferrule_abi::rxe::{CreateSrqResp, MmapInfo, ModifySrq};
use ferrule_abi::verbs::driver::VerbsSrq;
use ferrule_abi::verbs::{SrqAttr, SrqAttrMask};
use ferrule_core::Result;
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::objects::{Hold, New, Object, Pd};
use ferrule_core::ring::SrqRing;

use crate::receive_queue::{self, ReceiveRing};

pub type Srq = Object<VerbsSrq, SharedReceiveQueue>;

/// Our half of an SRQ.
pub struct SharedReceiveQueue {
    ring: SrqRing<ReceiveRing, MmapInfo>,
    max_sge: u32,
    _domain: Option<Hold<Pd>>,
}

fn map(kernel: &Kernel, info: MmapInfo, max_sge: u32) -> Result<ReceiveRing> {
    ReceiveRing::map(kernel, "SRQ ring", info, max_sge, 0)
}

pub fn create(pd: &Pd, attr: &mut SrqAttr) -> Result<Hold<Srq>> {
    let mut reply = CreateSrqResp::default();
    let srq = New::create_srq(pd, attr, DriverData::new(&(), &mut reply))?;
    let ring = SrqRing::new(map(pd.kernel(), reply.mi, attr.max_sge)?);
    Ok(srq.finish(SharedReceiveQueue { ring, max_sge: attr.max_sge, _domain: pd.hold_parent() }))
}

#[inline]
pub fn try_post(srq: &Srq, first: RecvWr<'_>) -> bool {
    srq.ring.at_once(|ring| receive_queue::try_post(ring, first))
}

pub fn post<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    srq.ring.post(first, mapper(srq), |ring| receive_queue::post(ring, srq.kernel(), 0, first))
}

fn mapper(srq: &Srq) -> impl FnOnce(MmapInfo) -> Result<ReceiveRing> {
    |info| map(srq.kernel(), info, srq.max_sge)
}

pub fn modify(srq: &Srq, attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
    let info = Cell::new(MmapInfo::default());
    let command = ModifySrq { mmap_info_addr: info.as_ptr().expose_provenance() as u64 };
    srq.ring.modify(mask, mapper(srq), || {
        srq.modify(attr, mask, DriverData::new(&command, &mut ())).map(|()| info.get())
    })
}
