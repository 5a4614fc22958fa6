//! The `ibv_wr_*` calls.
//!
//! Requests are assembled in host memory, and reach the device only from `ibv_wr_complete`. That
//! call also checks the QP's state and room, once for the whole batch. The first error wins; the
//! calls after it carry on, on requests that will be thrown away.

use std::sync::atomic::{Ordering, compiler_fence};

use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{QpState, RdmaTarget, SendOps, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, InlineBuf};
use ferrule_core::heap::out_of_memory;
use ferrule_core::lock::{Lock, Sharing};
use ferrule_core::objects::Ah;
use ferrule_core::{Errno, Result, rare};

use super::send::copy_inline;
use super::{Qp, Sender, refused};
use crate::queue::refusal::Refusal;
use crate::queue::send::{check_room, check_state};
use crate::queue::staging::Staging;
use crate::queue::wqe::Wqe;
use crate::{Efa, probes};

#[derive(Clone, Copy)]
enum Cause {
    Refused(Refusal),
    /// The boundary has noted the reason.
    Boundary(Errno),
}

/// A batch under construction.
pub struct Draft {
    /// Its requests.
    pub staging: Staging,
    /// The first error, and how many requests came before it.
    failure: Option<(Cause, usize)>,
}

impl Draft {
    /// Room for `capacity` requests.
    pub(super) fn new(capacity: u32, wide: bool) -> Result<Self> {
        Ok(Self { staging: Staging::new(capacity, wide).map_err(out_of_memory)?, failure: None })
    }
}

/// The calls of a QP with 64-byte WQEs, or with wide ones.
pub struct Builder<const WIDE: bool>;

impl<const WIDE: bool> Builder<WIDE> {
    #[inline(always)]
    fn refuse(draft: &mut Draft, cause: Cause) {
        if draft.failure.is_none() {
            draft.failure = Some((cause, draft.staging.requests::<WIDE>().len()));
        }
    }

    #[inline(always)]
    fn note(draft: &mut Draft, outcome: Result<(), Refusal>) {
        if let Err(refusal) = outcome {
            rare();
            Self::refuse(draft, Cause::Refused(refusal));
        }
    }

    #[inline(always)]
    fn add(qp: &Qp, draft: &mut Draft, wqe: Wqe) {
        if let Err(refusal) = qp.limits.check_flags(qp.wr_flags()) {
            return Self::note(draft, Err(refusal));
        }
        if !draft.staging.push::<WIDE>(qp.wr_id(), wqe) {
            Self::note(draft, Err(Refusal::SendQueueFull { depth: qp.shape.send_depth }));
        }
    }

    /// Checks that the first `count` requests may be posted.
    #[inline(always)]
    fn admit(qp: &Qp, sender: &Sender, count: usize) -> Result<(), Refusal> {
        check_state(qp.qp_state())?;
        check_room(&sender.queue.ids, count)
    }

    /// Discards the batch and returns its first error, or else shows it to any tracer.
    #[cold]
    #[inline(never)]
    fn examine(qp: &Qp, sender: &mut Sender) -> Result<()> {
        let failure = sender.draft.failure;
        let count =
            failure.map_or(sender.draft.staging.requests::<WIDE>().len(), |(_, before)| before);
        let earlier = Self::admit(qp, sender, count).err().filter(|_| count != 0);
        if let Some(cause) = earlier.map(Cause::Refused).or(failure.map(|(cause, _)| cause)) {
            Self::abort(qp, sender);
            return Err(match cause {
                Cause::Refused(refusal) => refused(qp, refusal),
                Cause::Boundary(errno) => errno,
            });
        }
        for staged in sender.draft.staging.requests::<WIDE>() {
            probes::post_send(qp.kernel(), qp.number(), staged.wr_id(), staged.wqe());
        }
        Ok(())
    }
}

impl<const WIDE: bool> Batch for Builder<WIDE> {
    type Provider = Efa;
    type Draft = Sender;

    #[inline(always)]
    fn lock(qp: &Qp) -> &Lock<Sender> {
        &qp.sender
    }

    /// With this, a batch can rely on a lock's fence whether or not a lock was taken.
    #[inline(always)]
    fn start(_: &Qp, sender: &mut Sender, sharing: Sharing) {
        if !sharing.is_shared() {
            sender.queue.fence_in_place_of_lock();
        }
    }

    #[inline(always)]
    fn try_complete(qp: &Qp, sender: &mut Sender) -> bool {
        let Sender { queue, draft } = sender;
        if draft.failure.is_some() || probes::POST_SEND.is_raised() || qp.qp_state() != QpState::RTS
        {
            return false;
        }
        let Some(staged) = draft.staging.only::<WIDE>() else { return false };
        if queue.send_one::<WIDE>(|| staged.wr_id(), || staged.wqe()).is_none() {
            return false;
        }
        draft.staging.clear();
        true
    }

    #[inline(always)]
    fn complete(qp: &Qp, sender: &mut Sender) -> Result<()> {
        let count = sender.draft.staging.requests::<WIDE>().len();
        if sender.draft.failure.is_some()
            || probes::POST_SEND.is_raised()
            || Self::admit(qp, sender, count).is_err()
        {
            Self::examine(qp, sender)?;
        }
        let mut batch = sender.queue.batch();
        // There is room for them all.
        sender.draft.staging.requests::<WIDE>().try_for_each(
            #[inline(always)]
            |staged| batch.push::<WIDE>(|| staged.wr_id(), || staged.wqe()),
        );
        drop(batch);
        sender.draft.staging.clear();
        Ok(())
    }

    #[inline(always)]
    fn abort(_: &Qp, sender: &mut Sender) {
        sender.draft.staging.clear();
        sender.draft.failure = None;
    }

    fn fail(sender: &mut Sender, errno: Errno) {
        Self::refuse(&mut sender.draft, Cause::Boundary(errno));
    }

    #[inline(always)]
    fn send(qp: &Qp, Sender { draft, .. }: &mut Sender, opcode: WrOpcode, imm_data: u32) {
        let mut wqe = Wqe::new(Op::Send);
        match opcode {
            WrOpcode::SEND => {}
            WrOpcode::SEND_WITH_IMM => wqe.set_immediate(imm_data),
            _ => return Self::note(draft, Err(Refusal::NotRequested(opcode))),
        }
        Self::add(qp, draft, wqe);
    }

    #[inline(always)]
    fn rdma(
        qp: &Qp,
        Sender { draft, .. }: &mut Sender,
        opcode: WrOpcode,
        target: RdmaTarget,
        imm_data: u32,
    ) {
        let (op, requested) = match opcode {
            WrOpcode::RDMA_READ => (Op::RdmaRead, SendOps::RDMA_READ),
            WrOpcode::RDMA_WRITE => (Op::RdmaWrite, SendOps::RDMA_WRITE),
            _ => (Op::RdmaWrite, SendOps::RDMA_WRITE_WITH_IMM),
        };
        if !qp.limits.operations.contains(requested) {
            return Self::note(draft, Err(Refusal::NotRequested(opcode)));
        }
        let mut wqe = Wqe::new(op);
        wqe.set_remote(target.rkey, target.remote_addr);
        if opcode == WrOpcode::RDMA_WRITE_WITH_IMM {
            wqe.set_immediate(imm_data);
        }
        Self::add(qp, draft, wqe);
    }

    #[inline(always)]
    fn set_sge(_: &Qp, sender: &mut Sender, sge: Sge) {
        let wqe = sender.draft.staging.current();
        if wqe.is_rdma() {
            rare();
            wqe.set_buffers(&[sge]);
            // Keeps the compiler from merging the two arms' stores, at offsets held in registers.
            return compiler_fence(Ordering::SeqCst);
        }
        wqe.set_buffers(&[sge]);
    }

    #[inline(always)]
    fn set_sges(qp: &Qp, Sender { draft, .. }: &mut Sender, sges: &[Sge]) {
        let (wqe, count) = (draft.staging.current(), sges.len() as i64);
        let (limit, is_rdma) = match wqe.is_rdma() {
            true => (qp.limits.rdma_buffers, true),
            false => (qp.limits.send_buffers, false),
        };
        if sges.len() <= limit as usize {
            wqe.set_buffers(sges);
        } else if is_rdma {
            Self::note(draft, Err(Refusal::RdmaBuffers { count, limit }));
        } else {
            Self::note(draft, Err(Refusal::SendBuffers { count, limit }));
        }
    }

    #[inline(always)]
    fn set_inline(qp: &Qp, Sender { draft, .. }: &mut Sender, pieces: &[InlineBuf]) {
        let wqe = draft.staging.current();
        let allowed = match Op::from_bits(wqe.op()) {
            Some(Op::Send) => Ok(()),
            Some(Op::RdmaWrite) if WIDE && qp.limits.inline_write => Ok(()),
            Some(Op::RdmaWrite) => Err(Refusal::InlineWrite),
            _ => Err(Refusal::InlineRead),
        };
        let outcome = allowed
            .and_then(|()| copy_inline(wqe.inline_room(), &qp.limits, pieces))
            .map(|length| wqe.set_inline_length(length));
        Self::note(draft, outcome);
    }

    #[inline(always)]
    fn set_destination(_: &Qp, sender: &mut Sender, ah: &Ah<Efa>, qpn: u32, qkey: u32) {
        sender.draft.staging.current().set_destination(ah.efa_address_handle, qpn, qkey);
    }
}
