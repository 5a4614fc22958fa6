//! Shared receive queues.

use core::cell::Cell;

use ferrule_abi::rxe::{CreateSrqResp, MmapInfo, ModifySrq};
use ferrule_abi::verbs::driver::VerbsSrq;
use ferrule_abi::verbs::{SrqAttr, SrqAttrMask};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::{DriverData, Kernel};
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Hold, New, Object, Pd};
use ferrule_core::{Errno, Result};

use crate::receive_queue::{self, ReceiveRing};

pub type Srq = Object<VerbsSrq, SharedReceiveQueue>;

/// The ring that the kernel reads, or how to map it if that has failed so far.
type Current = Result<ReceiveRing, MmapInfo>;

/// Our half of an SRQ.
pub struct SharedReceiveQueue {
    ring: Lock<Current>,
    max_sge: u32,
    _domain: Option<Hold<Pd>>,
}

fn map(kernel: &Kernel, info: MmapInfo, max_sge: u32) -> Result<ReceiveRing> {
    ReceiveRing::map(kernel, "SRQ ring", info, max_sge, 0)
}

pub fn create(pd: &Pd, attr: &mut SrqAttr) -> Result<Hold<Srq>> {
    let mut reply = CreateSrqResp::default();
    let srq = New::create_srq(pd, attr, DriverData::new(&(), &mut reply))?;
    let ring = Lock::new(Ok(map(pd.kernel(), reply.mi, attr.max_sge)?));
    Ok(srq.finish(SharedReceiveQueue { ring, max_sge: attr.max_sge, _domain: pd.hold_parent() }))
}

#[inline]
pub fn try_post(srq: &Srq, first: RecvWr<'_>) -> bool {
    let Some(mut current) = srq.ring.lock_at_once() else { return false };
    current.as_mut().is_ok_and(|ring| receive_queue::try_post(ring, first))
}

pub fn post<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut current = srq.ring.lock();
    let ring = open(srq, &mut current).map_err(|errno| first.reject(errno))?;
    receive_queue::post(ring, srq.kernel(), 0, first)
}

/// The current ring. Maps it if that has not been possible so far.
fn open<'a>(srq: &Srq, current: &'a mut Current) -> Result<&'a mut ReceiveRing> {
    if let Err(info) = *current {
        *current = Ok(map(srq.kernel(), info, srq.max_sge)?);
    }
    current.as_mut().map_err(|_| Errno::EIO)
}

/// If the kernel resizes but the new ring can't be mapped, that error is returned, the receives
/// stay posted in the new ring, and each post tries to map it again.
pub fn modify(srq: &Srq, attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
    let info = Cell::new(MmapInfo::default());
    let command = ModifySrq { mmap_info_addr: info.as_ptr().expose_provenance() as u64 };
    let send = || srq.modify(attr, mask, DriverData::new(&command, &mut ()));
    if !mask.contains(SrqAttrMask::MAX_WR) {
        return send();
    }
    let mut current = srq.ring.lock();
    send()?;
    *current = Err(info.get());
    open(srq, &mut current).map(drop)
}
