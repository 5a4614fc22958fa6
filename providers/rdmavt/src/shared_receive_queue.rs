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
use crate::ring::{Offer, ReceiveRing};

pub type Srq = Object<VerbsSrq, SharedReceiveQueue>;

/// Our half of an SRQ.
pub struct SharedReceiveQueue {
    /// The ring that the kernel reads, or how to map it if that has failed so far.
    ring: Lock<Result<ReceiveRing, Offer>>,
    max_sge: u32,
    _domain: Option<Hold<Pd>>,
}

#[allow(unsafe_code, reason = "a thread domain is the application's promise")]
pub fn create(pd: &Pd, attr: &mut SrqAttr) -> Result<Hold<Srq>> {
    let mut reply = RingResponse::default();
    let srq = New::create_srq(pd, attr, DriverData::new(&(), &mut reply))?;
    let offer = Offer { key: reply.offset, depth: attr.max_wr };
    let ring = ReceiveRing::map(pd.kernel(), offer, attr.max_sge)?;
    Ok(srq.finish(SharedReceiveQueue {
        // SAFETY: the lock is taken only in calls on this SRQ.
        ring: unsafe { Lock::with_sharing(pd.sharing(), Ok(ring)) },
        max_sge: attr.max_sge,
        _domain: pd.hold_parent(),
    }))
}

#[inline(always)]
pub fn post<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let try_post = |ring: &mut ReceiveRing| ring.try_post(first.and_following());
    let is_posted = !probes::POST_RECV.is_raised()
        && srq.ring.lock().as_mut().ok().and_then(try_post).is_some();
    if is_posted { Ok(()) } else { post_any(srq, first) }
}

#[inline(never)]
fn post_any<'a>(srq: &Srq, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut current = srq.ring.lock();
    let ring = open(srq, &mut current).map_err(|errno| first.reject(errno))?;
    ring.post(first, |request| {
        if probes::POST_RECV.is_raised() {
            probes::post_recv(srq.kernel(), 0, request);
        }
    })
}

/// The current ring. Maps it if that has not been possible so far.
fn open<'a>(srq: &Srq, current: &'a mut Result<ReceiveRing, Offer>) -> Result<&'a mut ReceiveRing> {
    if let Err(offer) = *current {
        *current = Ok(ReceiveRing::map(srq.kernel(), offer, srq.max_sge)?);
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
    *current = Err(Offer { key: key.get(), depth: attr.max_wr });
    open(srq, &mut current).map(drop)
}
