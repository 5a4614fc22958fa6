//! Shared receive queues.

use core::cell::Cell;

use ferrule_abi::rdmavt::{ModifySrqCommand, RingResponse};
use ferrule_abi::verbs::driver::VerbsSrq;
use ferrule_abi::verbs::{SrqAttr, SrqAttrMask};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::DriverData;
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Hold, New, Object, Pd};
use ferrule_core::{Errno, Result};

use crate::probes;
use crate::ring::{MmapInfo, ReceiveRing};

pub type Srq = Object<VerbsSrq, SharedReceiveQueue>;

/// Our half of an SRQ.
pub struct SharedReceiveQueue {
    /// The ring that the kernel reads, or how to map it if that has failed so far.
    ring: Lock<Result<ReceiveRing, MmapInfo>>,
    max_sge: u32,
    _domain: Option<Hold<Pd>>,
}

pub fn create(pd: &Pd, attr: &mut SrqAttr) -> Result<Hold<Srq>> {
    let mut reply = RingResponse::default();
    let srq = New::create_srq(pd, attr, DriverData::new(&(), &mut reply))?;
    let info = MmapInfo { offset: reply.offset, depth: attr.max_wr };
    Ok(srq.finish(SharedReceiveQueue {
        ring: Lock::new(Ok(ReceiveRing::map(pd.kernel(), info, attr.max_sge)?)),
        max_sge: attr.max_sge,
        _domain: pd.hold_parent(),
    }))
}

#[inline]
pub fn try_post(srq: &Srq, first: RecvWr<'_>) -> bool {
    let Some(mut current) = srq.ring.lock_at_once() else { return false };
    !probes::POST_RECV.is_raised() && current.as_mut().is_ok_and(|ring| ring.try_post(first))
}

pub fn post<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut current = srq.ring.lock();
    let ring = open(srq, &mut current).map_err(|errno| first.reject(errno))?;
    ring.post(first, |request| probes::post_recv(srq.kernel(), 0, request))
}

/// The current ring. Maps it if that has not been possible so far.
fn open<'a>(
    srq: &Srq,
    current: &'a mut Result<ReceiveRing, MmapInfo>,
) -> Result<&'a mut ReceiveRing> {
    if let Err(info) = *current {
        *current = Ok(ReceiveRing::map(srq.kernel(), info, srq.max_sge)?);
    }
    current.as_mut().map_err(|_| Errno::EIO)
}

/// If the kernel resizes but the new ring can't be mapped, that error is returned, the receives
/// stay posted in the new ring, and each post tries to map it again.
pub fn modify(srq: &Srq, attr: SrqAttr, mask: SrqAttrMask) -> Result<()> {
    // The command has no reply, so it carries an address for the kernel to write the key to.
    let key = Cell::new(0u64);
    let command = ModifySrqCommand { offset_addr: key.as_ptr().expose_provenance() as u64 };
    let send = || srq.modify(attr, mask, DriverData::new(&command, &mut ()));
    if !mask.contains(SrqAttrMask::MAX_WR) {
        return send();
    }
    let mut current = srq.ring.lock();
    send()?;
    *current = Err(MmapInfo { offset: key.get(), depth: attr.max_wr });
    open(srq, &mut current).map(drop)
}
