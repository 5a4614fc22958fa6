//! A QP's own receive queue, through the states of the QP.
//!
//! The kernel flushes the ring once, as the QP enters the error state, and then never looks at it.
//! From then on a receive is flushed only if it is posted by system call; in any other state that
//! call would corrupt the ring. So every sign of an error is checked with the kernel, and a QP
//! leaves the error state only under this queue's lock.

use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{QpAttrMask, QpState};
use ferrule_core::boundary::{Posted, RecvWr};
use ferrule_core::objects::{Hold, Object, QpChange};
use ferrule_core::{Provider, Result, refuse};

use crate::completion_queue::{CompletionQueue, Cq};
use crate::ring::{ReceiveRing, bad_sges};
use crate::{probes, stale_count, submission};

pub struct ReceiveQueue {
    ring: ReceiveRing,
    phase: Phase,
    /// Whether the QP has reached RTR since it was last reset, so that the kernel may have counted.
    counted: bool,
    /// The most slots that the kernel may take without looking whether they hold a receive.
    blind_slots: u32,
    cq: Hold<Cq>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Reset,
    Open,
    /// There has been a sign of the error state, and the kernel has not yet said.
    Suspect,
    Failed,
}

impl ReceiveQueue {
    pub fn new(ring: ReceiveRing, cq: Hold<Cq>) -> Self {
        let mut queue = Self { ring, phase: Phase::Reset, counted: false, blind_slots: 0, cq };
        queue.enter(Phase::Reset);
        queue
    }

    fn enter(&mut self, phase: Phase) {
        self.phase = phase;
        self.ring.allow_short_cut(phase == Phase::Open);
    }

    #[inline]
    pub fn try_post(&mut self, first: RecvWr<'_>) -> bool {
        !probes::POST_RECV.is_raised() && self.ring.try_post(first)
    }

    pub fn post<'a, T>(
        &mut self,
        qp: &Object<VerbsQp, T>,
        first: RecvWr<'a>,
    ) -> Posted<RecvWr<'a>> {
        self.settle(qp).map_err(|errno| first.reject(errno))?;
        let (number, max_sge) = (qp.number(), self.ring.max_sge());
        let posted = |request| probes::post_recv(qp.kernel(), number, request);
        match self.phase {
            Phase::Reset => {
                Err(first.reject(refuse!(EINVAL, "QP {number} is in RESET; move it to INIT first")))
            }
            Phase::Open | Phase::Suspect => self.ring.post(first, posted),
            Phase::Failed => first.and_following().try_for_each(|request| {
                let sges = request.sges(max_sge).ok_or_else(|| bad_sges(request, max_sge));
                sges.and_then(|_| submission::flush_receive(qp, request.wr_id()))
                    .map(|()| posted(request))
                    .map_err(|errno| request.reject(errno))
            }),
        }
    }

    /// Acts on a completion, event or query which suggests that `qp` is in the error state.
    pub fn suspect_failure<T>(&mut self, qp: &Object<VerbsQp, T>) {
        if self.phase == Phase::Open {
            self.enter(Phase::Suspect);
        }
        // If the kernel can't be asked, the next post asks again, and reports it.
        let _ = self.settle(qp);
    }

    fn settle<T>(&mut self, qp: &Object<VerbsQp, T>) -> Result<()> {
        if self.phase == Phase::Suspect {
            if qp.query(QpAttrMask::STATE)?.0.qp_state == QpState::ERR {
                return self.fail(qp);
            }
            self.enter(Phase::Open);
        }
        Ok(())
    }

    /// Makes a change that moves `qp` to `target`.
    pub fn modify<P: Provider<Cq = CompletionQueue>, T>(
        &mut self,
        qp: &Object<VerbsQp, T>,
        change: &QpChange,
        target: QpState,
    ) -> Result<()> {
        // Where the application has posted enough, every slot that is taken blindly holds a receive.
        let is_connecting = (qp.qp_state(), target) == (QpState::INIT, QpState::RTR);
        if is_connecting && self.phase == Phase::Open && self.ring.most_pending() < self.blind_slots
        {
            stale_count::run_down::<P, T>(qp, &self.cq, &mut self.ring, self.blind_slots)?;
            self.blind_slots = 0;
        }
        qp.modify(change)?;
        match target {
            QpState::RESET => {
                if core::mem::take(&mut self.counted) {
                    let blind_slots = stale_count::blind_slots(self.ring.most_pending());
                    self.blind_slots = self.blind_slots.max(blind_slots);
                }
                self.ring.rewind();
                self.enter(Phase::Reset);
            }
            // The state has changed, which is what the caller is told. Trouble with flushing comes
            // up again at the next post.
            QpState::ERR => drop(self.fail(qp)),
            QpState::INIT => self.enter(Phase::Open),
            _ => self.counted = true,
        }
        Ok(())
    }

    /// Flushes the receives that were posted after the kernel's own flush.
    fn fail<T>(&mut self, qp: &Object<VerbsQp, T>) -> Result<()> {
        self.enter(Phase::Failed);
        if self.ring.pending()?.next().is_none() {
            return Ok(());
        }
        // The kernel shows the state before it has finished its flush. A change waits for that.
        qp.modify(&QpChange::to(QpState::ERR))?;
        let flushed = self.ring.pending()?.try_for_each(|id| submission::flush_receive(qp, id));
        self.ring.discard_pending();
        flushed
    }
}
