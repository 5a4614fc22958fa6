//! A QP's own receive queue, through the states of the QP.
//!
//! The kernel flushes the ring once, as the QP enters the error state, and then never looks at it.
//! From then on a receive is flushed only if it is posted by system call; in any other state that
//! call would corrupt the ring. So every sign of an error is checked with the kernel, and a QP
//! leaves the error state only under this queue's lock.

use core::sync::atomic::{AtomicBool, Ordering};

use ferrule_abi::verbs::{QpAttrMask, QpState};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::lock::{Lock, Sharing};
use ferrule_core::objects::QpChange;
use ferrule_core::{Result, refuse};

use crate::queue_pair::Qp;
use crate::ring::{ReceiveRing, bad_sges};
use crate::{probes, submission};

/// The kernel counts pending receives once, and trusts that count for as long as it is this high.
const TRUSTED_COUNT: usize = 16;

pub struct ReceiveQueue {
    lock: Lock<State>,
    /// A post can't simply go into the ring, or might not be able to.
    diverted: AtomicBool,
}

struct State {
    /// None if the QP has an SRQ.
    ring: Option<ReceiveRing>,
    phase: Phase,
    /// The QP has been past INIT, so the kernel may have counted the ring.
    counted: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reset,
    Open,
    Failed,
}

impl ReceiveQueue {
    #[allow(unsafe_code, reason = "a thread domain is the application's promise")]
    pub fn new(ring: Option<ReceiveRing>, sharing: Sharing) -> Self {
        let state = State { ring, phase: Phase::Reset, counted: false };
        // SAFETY: only a shared lock is taken outside calls on this QP.
        Self {
            lock: unsafe { Lock::with_sharing(sharing, state) },
            diverted: AtomicBool::new(true),
        }
    }
}

/// Posts a usual list to an open queue, or nothing.
#[inline(always)]
pub fn try_post<'a>(qp: &Qp, requests: impl Iterator<Item = RecvWr<'a>>) -> Option<()> {
    let mut state = qp.receives.lock.lock();
    let ring = state.ring.as_mut().filter(|_| !qp.receives.diverted.load(Ordering::Relaxed))?;
    (!probes::POST_RECV.is_raised()).then(|| ring.try_post(requests))?
}

pub fn post<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let state = &mut *qp.receives.lock.lock();
    state.settle(qp).map_err(|errno| first.reject(errno))?;
    let number = qp.number();
    let posted = |request| {
        if probes::POST_RECV.is_raised() {
            probes::post_recv(qp.kernel(), number, request);
        }
    };
    let errno = match (&mut state.ring, state.phase) {
        (None, _) => refuse!(EINVAL, "QP {number} has an SRQ; use ibv_post_srq_recv"),
        (_, Phase::Reset) => refuse!(EINVAL, "QP {number} is in RESET; move it to INIT first"),
        (Some(ring), Phase::Open) => return ring.post(first, posted),
        (Some(ring), Phase::Failed) => {
            return first.and_following().try_for_each(|request| {
                let sges =
                    request.sges(ring.max_sge()).ok_or_else(|| bad_sges(request, ring.max_sge()));
                sges.and_then(|_| submission::flush_receive(qp, request.wr_id()))
                    .map(|()| posted(request))
                    .map_err(|errno| request.reject(errno))
            });
        }
    };
    Err(first.reject(errno))
}

/// Acts on a completion, event or query which suggests that `qp` is in the error state.
///
/// This may be any thread. Where a thread domain has removed the lock, the work is left to the
/// owner's next post or change of state.
pub fn suspect_failure(qp: &Qp) {
    let queue = &qp.receives;
    queue.diverted.store(true, Ordering::Relaxed);
    if queue.lock.sharing() == Sharing::Shared {
        // If the kernel can't be asked, the queue stays diverted and the next post reports it.
        let _ = queue.lock.lock().settle(qp);
    }
}

pub fn modify(qp: &Qp, change: &QpChange) -> Result<()> {
    let Some(target) = change.state() else { return qp.modify(change) };
    let mut state = qp.receives.lock.lock();
    qp.modify(change)?;
    state.counted |= !matches!(target, QpState::RESET | QpState::INIT | QpState::ERR);
    // The state has changed, which is what the caller is told. Trouble with the ring comes up
    // again at the next post.
    let _ = match target {
        QpState::RESET => state.reset(qp),
        QpState::ERR => state.fail(qp),
        _ => {
            if state.phase == Phase::Reset {
                state.phase = Phase::Open;
                qp.receives.diverted.store(false, Ordering::Relaxed);
            }
            Ok(())
        }
    };
    Ok(())
}

impl State {
    /// Finds out whether an open queue's QP has failed.
    #[inline]
    fn settle(&mut self, qp: &Qp) -> Result<()> {
        let diverted = &qp.receives.diverted;
        if self.phase != Phase::Open || self.ring.is_none() || !diverted.load(Ordering::Relaxed) {
            return Ok(());
        }
        // Cleared before asking, so that a suspicion which arises meanwhile is kept.
        diverted.store(false, Ordering::SeqCst);
        match qp.query(QpAttrMask::STATE) {
            Ok((attr, _)) if attr.qp_state != QpState::ERR => Ok(()),
            answer => {
                diverted.store(true, Ordering::Relaxed);
                answer.and_then(|_| self.fail(qp))
            }
        }
    }

    /// Flushes the receives that were posted after the kernel's own flush.
    fn fail(&mut self, qp: &Qp) -> Result<()> {
        self.phase = Phase::Failed;
        qp.receives.diverted.store(true, Ordering::Relaxed);
        let Some(ring) = &mut self.ring else { return Ok(()) };
        if ring.pending()?.next().is_none() {
            return Ok(());
        }
        // The kernel shows the state before it has finished its flush. A change waits for that.
        qp.modify(&QpChange::to(QpState::ERR))?;
        let flushed = ring.pending()?.try_for_each(|wr_id| submission::flush_receive(qp, wr_id));
        ring.clear().and(flushed)
    }

    /// Discards pending receives, as RESET should, where the kernel can't be counting on them.
    fn reset(&mut self, qp: &Qp) -> Result<()> {
        self.phase = Phase::Reset;
        qp.receives.diverted.store(true, Ordering::Relaxed);
        let Some(ring) = self.ring.as_mut() else { return Ok(()) };
        if !self.counted || ring.pending()?.count() < TRUSTED_COUNT {
            ring.clear()?;
        }
        // The kernel's count survives its own flush too. It may then take slots that hold nothing
        // new, and must not find old buffers there.
        if self.counted { ring.blank_free_slots() } else { Ok(()) }
    }
}
