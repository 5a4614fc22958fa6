//! The `ibv_wr_*` calls.
//!
//! Requests are assembled in host memory, and reach the device only from `ibv_wr_complete`. That
//! call also checks the QP's state, once for the whole batch. The first error wins; the
//! calls after it carry on, on requests that will be thrown away.

use std::mem::{ManuallyDrop, offset_of};

use ferrule_abi::efa::efadv::efadv_qp;
use ferrule_abi::efa::efadv::efadv_wr_processing_hint::EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE;
use ferrule_abi::efa::io::{Op, TxMeta};
use ferrule_abi::verbs::{RdmaTarget, SendOps, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, InlineBuf};
use ferrule_core::lock::Lock;
use ferrule_core::objects::Ah;
use ferrule_core::{Errno, Result, rare};

use super::{NO_STATE, Qp, QueuePair, Sender, full, is_plain, refused};
use crate::device::Efa;
use crate::probes;
use crate::queue::refusal::Refusal;
use crate::queue::send::{Limits, check_state};
use crate::queue::staging::Staged;
use crate::queue::wqe::Wqe;

/// The calls of an extended QP.
pub struct Builder;

impl Sender {
    /// Makes the batch fail, unless it has already.
    #[inline]
    fn refuse(&mut self, refusal: Refusal) {
        rare();
        self.failure.get_or_insert((refusal, self.staging.requests().len()));
        self.plain_state = NO_STATE;
    }

    #[inline(always)]
    fn add(&mut self, qp: &Qp, wqe: Wqe) {
        if let Err(refusal) = qp.limits.flags.check(qp.wr_flags()) {
            self.refuse(refusal);
        } else if self.stage(qp.wr_id(), wqe).is_none() {
            self.refuse(full(qp));
        }
    }

    #[inline(always)]
    fn stage(&mut self, wr_id: u64, wqe: Wqe) -> Option<()> {
        // The staging has a place for every id.
        self.staging.push(wqe.with_id(self.queue.ids.reserve(wr_id)?))
    }

    #[inline(never)]
    fn set_inline(&mut self, qp: &Qp, pieces: &[InlineBuf]) {
        let (wqe, overflow) = self.staging.current_whole();
        let outcome = match Op::from_bits(wqe.op()) {
            Some(Op::RdmaWrite) if !qp.limits.inline_write => Err(Refusal::InlineWrite),
            Some(Op::Send | Op::RdmaWrite) => {
                wqe.set_inline(overflow, pieces, qp.limits.inline_bytes)
            }
            _ => Err(Refusal::InlineRead),
        };
        outcome.unwrap_or_else(|refusal| self.refuse(refusal));
    }

    /// Finds the batch's first error.
    fn check(&self, qp: &Qp) -> Result<(), Refusal> {
        let has_valid_request = match self.failure {
            None => !self.staging.requests().is_empty(),
            Some((Refusal::SendQueueFull { .. }, _)) => true,
            Some((_, before)) => before != 0,
        };
        if has_valid_request {
            check_state(qp.qp_state())?;
        }
        self.failure.map_or(Ok(()), |(refusal, _)| Err(refusal))
    }
}

impl Batch for Builder {
    type Provider = Efa;
    type Draft = Sender;

    const WRITE_COMBINED: bool = true;

    fn lock(qp: &Qp) -> &Lock<Sender> {
        &qp.sender
    }

    /// The short cut: a batch of one request.
    #[inline(always)]
    fn try_complete(qp: &Qp, Sender { queue, staging, plain_state, .. }: &mut Sender) -> bool {
        let wqe = staging.only().filter(|_| is_plain(qp, *plain_state, &probes::POST_SEND));
        let sent = wqe.and_then(|wqe| queue.send_one_staged(wqe));
        sent.map(|()| staging.clear()).is_some()
    }

    fn complete(qp: &Qp, sender: &mut Sender) -> Result<()> {
        if let Err(refusal) = sender.check(qp) {
            Self::abort(qp, sender);
            return Err(refused(qp, refusal));
        }
        let Sender { queue, staging, .. } = sender;
        if probes::POST_SEND.is_raised() {
            for Staged(wqe) in staging.requests() {
                probes::post_send(qp.kernel(), qp.number(), queue.ids.wr_id(wqe.id()), wqe);
            }
        }
        queue.send_staged(staging);
        staging.clear();
        Ok(())
    }

    fn abort(qp: &Qp, sender: &mut Sender) {
        if let Some(Staged(oldest)) = sender.staging.requests().first() {
            sender.queue.ids.cancel(oldest.id());
        }
        sender.staging.clear();
        (sender.failure, sender.plain_state) = (None, qp.plain_send_state);
    }

    fn fail(sender: &mut Sender, errno: Errno) {
        sender.refuse(Refusal::Explained(errno));
    }

    #[inline(always)]
    fn send(qp: &Qp, sender: &mut Sender, opcode: WrOpcode, imm_data: u32) {
        let mut wqe = Wqe::new(Op::Send);
        match opcode {
            WrOpcode::SEND => {}
            WrOpcode::SEND_WITH_IMM => wqe.set_immediate(imm_data),
            _ => return sender.refuse(Refusal::NotRequested(opcode)),
        }
        sender.add(qp, wqe);
    }

    #[inline(always)]
    fn rdma(qp: &Qp, sender: &mut Sender, opcode: WrOpcode, target: RdmaTarget, imm_data: u32) {
        let (op, requested) = match opcode {
            WrOpcode::RDMA_READ => (Op::RdmaRead, SendOps::RDMA_READ),
            WrOpcode::RDMA_WRITE => (Op::RdmaWrite, SendOps::RDMA_WRITE),
            _ => (Op::RdmaWrite, SendOps::RDMA_WRITE_WITH_IMM),
        };
        if !qp.limits.operations.contains(requested) {
            return sender.refuse(Refusal::NotRequested(opcode));
        }
        let mut wqe = Wqe::new(op);
        wqe.set_remote(target.rkey, target.remote_addr);
        if opcode == WrOpcode::RDMA_WRITE_WITH_IMM {
            wqe.set_immediate(imm_data);
        }
        sender.add(qp, wqe);
    }

    fn set_sge(_: &Qp, sender: &mut Sender, sge: Sge) {
        sender.staging.current().set_buffer(sge);
    }

    fn set_sges(qp: &Qp, sender: &mut Sender, sges: &[Sge]) {
        let wqe = sender.staging.current();
        if sges.len() == 1 && qp.limits.takes_a_buffer {
            return wqe.set_buffers(sges);
        }
        rare();
        let (count, Limits { rdma_buffers, send_buffers, .. }) = (sges.len() as i64, qp.limits);
        match if wqe.is_rdma() { rdma_buffers } else { send_buffers } {
            limit if sges.len() <= limit as usize => wqe.set_buffers(sges),
            limit if wqe.is_rdma() => sender.refuse(Refusal::RdmaBuffers { count, limit }),
            limit => sender.refuse(Refusal::SendBuffers { count, limit }),
        }
    }

    #[inline(always)]
    fn set_inline(qp: &Qp, sender: &mut Sender, pieces: &[InlineBuf]) {
        // The short cut: one piece, in a send that has no overflow.
        if let ([_], false) = (pieces, qp.shape.is_wide() || sender.staging.current().is_rdma()) {
            if sender.staging.current().set_inline(None, pieces, qp.limits.inline_bytes).is_ok() {
                return;
            }
        }
        sender.set_inline(qp, pieces);
    }

    fn set_destination(_: &Qp, sender: &mut Sender, ah: &Ah<Efa>, qpn: u32, qkey: u32) {
        sender.staging.current().set_destination(ah.efa_address_handle, qpn, qkey);
    }
}

/// EFA's own setters, as far as they were asked for.
#[allow(unsafe_code, reason = "C calls them, with a pointer into the QP")]
pub(super) fn extension(hints: bool) -> efadv_qp {
    unsafe extern "C" fn set_processing_hints(table: *mut efadv_qp, hints: u32) {
        let offset = Qp::STATE_OFFSET + offset_of!(QueuePair, extension);
        // SAFETY: the table is at this offset in a QP, and the header allows this call only between
        // `ibv_wr_start` and the end of the batch, while the lock is held.
        let mut sender =
            ManuallyDrop::new(unsafe { Qp::from_raw(table.byte_sub(offset)).sender.resume() });
        let burst = hints & EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE as u32 != 0;
        sender.staging.current().set_hints(if burst { TxMeta::CTRL3_HINT_BURST } else { 0 });
    }

    efadv_qp { comp_mask: 0, wr_set_processing_hints: hints.then_some(set_processing_hints as _) }
}
