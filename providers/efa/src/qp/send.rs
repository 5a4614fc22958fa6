//! `ibv_post_send`.

use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{SendFlags, WrOpcode};
use ferrule_core::boundary::{Posted, SendWr};
use ferrule_core::mmio::Block;
use ferrule_core::rare;

use super::{Qp, refused, sends_plainly};
use crate::device::Efa;
use crate::ports::Llq;
use crate::probes;
use crate::queue::refusal::Refusal;
use crate::queue::send::{Batch, check_state};
use crate::queue::wqe::Wqe;

type Request<'a> = SendWr<'a, Efa>;

/// The short cut: a lone `SEND` of one buffer, inline or not.
#[inline(always)]
pub fn try_post(qp: &Qp, wr: Request<'_>) -> Option<()> {
    if wr.next().is_some() || !sends_plainly(qp) || qp.limits.check_flags(wr.flags()).is_err() {
        return None;
    }
    let (ah, mut wqe) = (wr.ah(qp.datagrams)?, Wqe::new(Op::Send));
    let address = |mut wqe: Wqe| {
        wqe.set_destination(ah.efa_address_handle, wr.remote_qpn(), wr.remote_qkey());
        wqe
    };
    if wr.flags().contains(SendFlags::INLINE) {
        rare();
        wqe.set_inline(None, wr.only_inline_of(WrOpcode::SEND)?, qp.limits.inline_bytes).ok()?;
        return qp.sender.lock_fenced_at_once()?.queue.send_one(wr.wr_id(), || address(wqe));
    }
    let sge = wr.only_sge_of(WrOpcode::SEND)?;
    qp.sender.lock_fenced_at_once()?.queue.send_one(wr.wr_id(), || {
        wqe.set_buffers(sge);
        address(wqe)
    })
}

/// Posts a list, up to the first request that is refused.
#[inline]
pub fn post<'a>(qp: &Qp, first: Request<'a>) -> Posted<Request<'a>> {
    check_state(qp.qp_state()).map_err(|refusal| first.reject(refused(qp, refusal)))?;
    let mut sender = qp.sender.lock_fenced();
    let mut batch = sender.queue.batch();
    for wr in first.and_following() {
        let reject = |refusal| wr.reject(refused(qp, refusal));
        qp.limits.check_flags(wr.flags()).map_err(reject)?;
        // As in rdma-core's provider, a full queue comes before any other fault.
        push(qp, &mut batch, wr)
            .map_err(|fault| reject(batch.check_room().err().unwrap_or(fault)))?;
    }
    Ok(())
}

/// Checks the rest of a request, and writes it.
#[inline(always)]
fn push(qp: &Qp, batch: &mut Batch<'_, Llq>, wr: Request<'_>) -> Result<(), Refusal> {
    let mut wqe = Wqe::new(Op::Send);
    if wr.opcode() != WrOpcode::SEND {
        rare();
        if wr.opcode() != WrOpcode::SEND_WITH_IMM {
            return Err(Refusal::Opcode(wr.opcode()));
        }
        wqe.set_immediate(wr.imm_data());
    }
    let ah = wr.ah(qp.datagrams).ok_or(Refusal::NoAddressHandle)?;
    wqe.set_destination(ah.efa_address_handle, wr.remote_qpn(), wr.remote_qkey());

    let no_list = |limit| match wr.num_sge() {
        count if count as u32 > limit => Refusal::SendBuffers { count: count.into(), limit },
        _ => Refusal::NullPointer,
    };
    if wr.flags().contains(SendFlags::INLINE) {
        rare();
        // Inline data may come in any number of pieces.
        let (limit, mut overflow) = (i32::MAX as u32, Block::default());
        let pieces = wr.inline_data(limit).ok_or_else(|| no_list(limit))?;
        wqe.set_inline(
            qp.shape.is_wide().then_some(&mut overflow),
            pieces,
            qp.limits.inline_bytes,
        )?;
        batch.push(wr.wr_id(), &wqe, || Some(&overflow))?;
    } else {
        let limit = qp.limits.send_buffers;
        wqe.set_buffers(wr.sges(limit).ok_or_else(|| no_list(limit))?);
        batch.push(wr.wr_id(), &wqe, || None)?;
    }
    probes::post_send(qp, wr.wr_id(), &wqe);
    Ok(())
}
