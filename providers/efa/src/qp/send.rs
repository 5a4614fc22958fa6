//! `ibv_post_send`.
//!
//! A *plain* request is a `SEND` of one buffer, on a QP that [`sends_plainly`].

use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{SendFlags, WrOpcode};
use ferrule_core::boundary::{Posted, SendWr};
use ferrule_core::mmio::Block;
use ferrule_core::objects::Ah;
use ferrule_core::rare;

use super::{Qp, full, refused, sends_plainly};
use crate::device::Efa;
use crate::ports::Llq;
use crate::probes;
use crate::queue::refusal::Refusal;
use crate::queue::send::{Batch, check_state};
use crate::queue::wqe::Wqe;

type Request<'a> = SendWr<'a, Efa>;

#[inline]
fn addressed(mut wqe: Wqe, wr: Request<'_>, ah: &Ah<Efa>) -> Wqe {
    wqe.set_destination(ah.efa_address_handle, wr.remote_qpn(), wr.remote_qkey());
    wqe
}

/// What builds the WQE of a plain request that is not inline and has no fault.
#[inline(always)]
fn plain(qp: &Qp, wr: Request<'_>) -> Option<impl FnOnce() -> Wqe> {
    if !qp.limits.flags.allows_buffers_with(wr.flags()) {
        rare();
        return None;
    }
    let (sge, ah) = (wr.only_sge_of(WrOpcode::SEND)?, wr.ah(qp.datagrams)?);
    Some(move || {
        let mut wqe = Wqe::new(Op::Send);
        wqe.set_buffers(sge);
        addressed(wqe, wr, ah)
    })
}

/// The short cut: a lone plain request, inline or not.
#[inline]
pub fn try_post(qp: &Qp, wr: Request<'_>) -> Option<()> {
    if wr.next().is_some() || !wr.shape_is(1, WrOpcode::SEND) || !sends_plainly(qp) {
        return None;
    }
    if let Some(wqe) = plain(qp, wr) {
        return qp.sender.lock_fenced_at_once()?.queue.send_one(wr.wr_id(), wqe);
    }
    qp.limits.flags.check(wr.flags()).ok()?;
    let (mut wqe, piece) = (Wqe::new(Op::Send), wr.only_inline_of(WrOpcode::SEND)?);
    wqe.set_inline(None, piece, qp.limits.inline_bytes).ok()?;
    let ah = wr.ah(qp.datagrams)?;
    qp.sender.lock_fenced_at_once()?.queue.send_one(wr.wr_id(), || addressed(wqe, wr, ah))
}

/// Posts a list, up to the first request that is refused.
#[inline]
pub fn post<'a>(qp: &Qp, mut wr: Request<'a>) -> Posted<Request<'a>> {
    check_state(qp.qp_state()).map_err(|refusal| wr.reject(refused(qp, refusal)))?;
    let mut sender = qp.sender.lock_fenced();
    let mut batch = sender.queue.batch();
    if wr.next().is_some() && sends_plainly(qp) {
        while plain(qp, wr).and_then(|wqe| batch.push(wr.wr_id(), wqe, None)).is_some() {
            let Some(next) = wr.next() else { return Ok(()) };
            wr = next;
        }
    }
    rare();
    for wr in wr.and_following() {
        push(qp, &mut batch, wr).map_err(|refusal| wr.reject(refused(qp, refusal)))?;
    }
    Ok(())
}

/// Checks a request, in the order of rdma-core's provider, and writes it.
#[inline]
fn push(qp: &Qp, batch: &mut Batch<'_, Llq>, wr: Request<'_>) -> Result<(), Refusal> {
    qp.limits.flags.check(wr.flags())?;
    batch.has_room().then_some(()).ok_or(full(qp))?;
    let (mut wqe, mut overflow) = (Wqe::new(Op::Send), qp.shape.is_wide().then(Block::default));
    match wr.opcode() {
        WrOpcode::SEND => {}
        WrOpcode::SEND_WITH_IMM => wqe.set_immediate(wr.imm_data()),
        other => return Err(Refusal::Opcode(other)),
    }
    let ah = wr.ah(qp.datagrams).ok_or(Refusal::NoAddressHandle)?;
    let no_list = |limit| match wr.num_sge() {
        count if count as u32 > limit => Refusal::SendBuffers { count: count.into(), limit },
        _ => Refusal::NullPointer,
    };
    if wr.flags().contains(SendFlags::INLINE) {
        // Inline data may come in any number of pieces.
        let pieces = wr.inline_data(i32::MAX as u32).ok_or_else(|| no_list(i32::MAX as u32))?;
        wqe.set_inline(overflow.as_mut(), pieces, qp.limits.inline_bytes)?;
    } else {
        let limit = qp.limits.send_buffers;
        wqe.set_buffers(wr.sges(limit).ok_or_else(|| no_list(limit))?);
    }
    let wqe = addressed(wqe, wr, ah);
    if probes::POST_SEND.is_raised() {
        probes::post_send(qp.kernel(), qp.number(), wr.wr_id(), &{ wqe });
    }
    batch.push(wr.wr_id(), || wqe, overflow.as_ref()).ok_or(full(qp))
}
