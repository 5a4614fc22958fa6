//! Receives: their WQEs, and a QP's own queue through the states of the QP.
//!
//! The kernel flushes the ring each time that the QP is moved to the error state, and otherwise
//! looks at it only when a packet comes. So a receive that is posted to a failed QP completes only
//! if we move the QP there again. That would ruin a live QP, so every sign of an error is checked
//! with the kernel, and a QP leaves the error state only under this queue's lock.

use std::time::{Duration, Instant};

use ferrule_abi::rxe::{DmaInfo, RecvWqe};
use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpAttrMask, QpState};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::kernel::Kernel;
use ferrule_core::objects::{Object, QpChange};
use ferrule_core::{Result, bail, refuse};

use crate::probes;
use crate::ring::{Slot, WorkRing};

pub type ReceiveRing = WorkRing<RecvWqe>;

/// The kernel shows an error completion before it changes the QP's state, so a QP is not cleared
/// of suspicion until it has outlived the sign by this long.
const SUSPICION: Duration = Duration::from_secs(1);

const LONGEST_MESSAGE: u32 = 1 << 31;

pub struct ReceiveQueue {
    ring: ReceiveRing,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Open,
    Reset,
    /// There was a sign of the error state at this time, and the kernel has not yet confirmed it.
    Suspect(Instant),
    Failed,
}

impl ReceiveQueue {
    pub fn new(ring: ReceiveRing) -> Self {
        Self { ring, phase: Phase::Reset }
    }

    #[inline]
    pub fn try_post(&mut self, first: RecvWr<'_>) -> bool {
        matches!(self.phase, Phase::Open) && try_post(&mut self.ring, first)
    }

    pub fn post<'a, T>(
        &mut self,
        qp: &Object<VerbsQp, T>,
        first: RecvWr<'a>,
    ) -> Posted<RecvWr<'a>> {
        let number = qp.number();
        if self.phase == Phase::Reset {
            let errno = refuse!(EINVAL, "QP {number} is in RESET; move it to INIT first");
            return Err(first.reject(errno));
        }
        let outcome = post(&mut self.ring, qp.kernel(), number, first);
        self.flush_if_failed(qp).map_err(|errno| first.reject(errno)).and(outcome)
    }

    /// Acts on a completion, event or query which suggests that `qp` is in the error state.
    pub fn suspect_failure<T>(&mut self, qp: &Object<VerbsQp, T>) {
        if let Phase::Open | Phase::Suspect(_) = self.phase {
            self.phase = Phase::Suspect(Instant::now());
            // If the kernel can't be asked, the next post asks again, and reports it.
            let _ = self.flush_if_failed(qp);
        }
    }

    /// If the QP is still alive after this, the kernel's own flush will see all that is posted.
    fn flush_if_failed<T>(&mut self, qp: &Object<VerbsQp, T>) -> Result<()> {
        if self.ring.is_empty() {
            return Ok(());
        }
        if let Phase::Suspect(since) = self.phase {
            let is_old = since.elapsed() > SUSPICION;
            match qp.query(QpAttrMask::STATE)?.0.qp_state {
                QpState::ERR => self.phase = Phase::Failed,
                _ if is_old => self.phase = Phase::Open,
                _ => {}
            }
        }
        if self.phase == Phase::Failed { qp.modify(&QpChange::to(QpState::ERR)) } else { Ok(()) }
    }

    /// Has the kernel make a change to `qp`.
    pub fn modify<T>(&mut self, qp: &Object<VerbsQp, T>, change: &QpChange) -> Result<()> {
        qp.modify(change)?;
        self.phase = match change.state() {
            Some(QpState::RESET) => Phase::Reset,
            Some(QpState::INIT) => Phase::Open,
            Some(QpState::ERR) => Phase::Failed,
            _ => self.phase,
        };
        Ok(())
    }

    /// The QP has been destroyed.
    pub fn close(&mut self) {
        self.phase = Phase::Reset;
    }
}

#[inline]
fn describe(slot: &mut Slot<'_, RecvWqe>, wr_id: u64, length: u32, num_sge: u32) {
    let wqe = slot.wqe();
    wqe.wr_id = wr_id;
    wqe.dma = DmaInfo { length, resid: length, num_sge, ..DmaInfo::default() };
}

/// As [`post`], for the usual case: every receive has one SGE, and all fit. Otherwise posts nothing.
#[inline]
pub fn try_post(ring: &mut ReceiveRing, first: RecvWr<'_>) -> bool {
    let fill = |mut slot: Slot<'_, RecvWqe>, request: RecvWr<'_>| {
        let Some([sge]) = request.exact_sges() else { return false };
        describe(&mut slot, request.wr_id(), sge.length, 1);
        slot.set_sge(sge);
        sge.length < LONGEST_MESSAGE
    };
    !probes::POST_RECV.is_raised()
        && ring.max_sge() > 0
        && ring.try_publish(first.and_following(), fill)
}

/// Writes a list of receives and shows them to the kernel. For an SRQ, `qp_num` is 0.
#[inline(never)]
pub fn post<'a>(
    ring: &mut ReceiveRing,
    kernel: &Kernel,
    qp_num: u32,
    first: RecvWr<'a>,
) -> Posted<RecvWr<'a>> {
    let outcome = first.and_following().try_for_each(|request| {
        add(ring, request).map_err(|errno| request.reject(errno))?;
        probes::post_recv(kernel, qp_num, request);
        Ok(())
    });
    ring.publish();
    outcome
}

fn add(ring: &mut ReceiveRing, request: RecvWr<'_>) -> Result<()> {
    let (depth, max_sge, count) = (ring.depth(), ring.max_sge(), request.num_sge());
    if ring.is_full() {
        bail!(ENOMEM, "all {depth} receives are posted; wait for one to complete");
    }
    let mut slot = ring.next_slot();
    let Some(length) = request.sges(max_sge).and_then(|sges| slot.set_sges(sges)) else {
        bail!(
            EINVAL,
            "num_sge is {count}; pass an sg_list of 0 to {max_sge}, or create a wider queue"
        );
    };
    // Many kernels take the length for an `int`, and no message is longer than 2 GiB.
    let length = if length > LONGEST_MESSAGE.into() { LONGEST_MESSAGE - 1 } else { length as u32 };
    describe(&mut slot, request.wr_id(), length, count as u32);
    ring.advance();
    Ok(())
}
