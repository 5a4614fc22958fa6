//! `ibv_post_send` and `ibv_post_recv`.
//!
//! Each has a second entry for a lone, ordinary request, which needs so few registers that it saves
//! none. It makes the same checks with the same code, and leaves any refusal to the first.

use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{SendFlags, WrOpcode};
use ferrule_core::boundary::{InlineData, Posted, RecvWr, SendWr};
use ferrule_core::{Errno, explain};

use super::Qp;
use crate::ports::{Llq, ReceiveMemory};
use crate::queue::cqe::Queue;
use crate::queue::refusal::Refusal;
use crate::queue::send::Limits;
use crate::queue::wqe::Wqe;
use crate::queue::{receive, send};
use crate::{Efa, probes};

/// Notes the reason for the log, and gives the errno.
#[cold]
#[inline(never)]
pub(super) fn refused(qp: &Qp, refusal: Refusal) -> Errno {
    let number = qp.number();
    explain!(refusal.errno(), "QP {number}: {refusal}")
}

/// Checks inline data against the limit, and copies it into `wqe`.
#[inline(always)]
pub(super) fn set_inline(
    wqe: &mut Wqe,
    limits: &Limits,
    pieces: &[impl InlineData],
) -> Result<(), Refusal> {
    let length = pieces.iter().map(InlineData::size).fold(0, usize::saturating_add);
    limits.check_inline(length)?;
    let copied = wqe.set_inline(pieces.iter().map(InlineData::bytes));
    if copied == length { Ok(()) } else { Err(Refusal::NullPointer) }
}

/// Why a request's `sg_list` could not be had.
#[inline(always)]
fn list_refusal(count: i32, limit: u32, too_many: impl FnOnce(i64) -> Refusal) -> Refusal {
    if count as u32 > limit { too_many(count.into()) } else { Refusal::NullPointer }
}

/// Builds the WQE for `wr` and gives it to `then`. `SIMPLE` promises that there is one SGE.
///
/// Each kind of payload calls `then` by itself, so that a WQE of buffers never leaves registers.
#[inline(always)]
fn build<const SIMPLE: bool>(
    qp: &Qp,
    wr: SendWr<'_, Efa>,
    then: impl Destination,
) -> Result<(), Refusal> {
    let mut wqe = Wqe::new(Op::Send);
    match wr.opcode() {
        WrOpcode::SEND => {}
        WrOpcode::SEND_WITH_IMM => wqe.set_immediate(wr.imm_data()),
        opcode => return Err(Refusal::Opcode(opcode)),
    }
    let ah = wr.ah(qp.datagrams).ok_or(Refusal::NoAddressHandle)?;
    wqe.set_destination(ah.efa_address_handle, wr.remote_qpn(), wr.remote_qkey());

    let is_inline = wr.flags().contains(SendFlags::INLINE);
    // Inline data may come in any number of pieces.
    let limit = if is_inline { i32::MAX as u32 } else { qp.limits.send_buffers };
    let no_list =
        || list_refusal(wr.num_sge(), limit, |count| Refusal::SendBuffers { count, limit });
    if is_inline {
        let mut wqe = wqe;
        match wr.inline_data(limit).ok_or_else(no_list)? {
            pieces @ [_] => set_inline(&mut wqe, &qp.limits, pieces)?,
            _ if SIMPLE => return Err(no_list()),
            pieces => set_inline(&mut wqe, &qp.limits, pieces)?,
        }
        then.take(wr.wr_id(), &wqe);
    } else {
        match wr.sges(limit).ok_or_else(no_list)? {
            sges @ [_] => {
                wqe.set_buffers(sges);
                then.take(wr.wr_id(), &wqe);
            }
            _ if SIMPLE => return Err(no_list()),
            sges => {
                wqe.set_buffers(sges);
                then.take(wr.wr_id(), &wqe);
            }
        }
    }
    Ok(())
}

/// Where a finished WQE goes.
trait Destination {
    fn take(self, wr_id: u64, wqe: &Wqe);
}

struct ToDevice<'a, 'b, const WIDE: bool>(&'a mut send::Batch<'b, Llq>);

impl<const WIDE: bool> Destination for ToDevice<'_, '_, WIDE> {
    #[inline(always)]
    fn take(self, wr_id: u64, wqe: &Wqe) {
        self.0.push::<WIDE>(wr_id, wqe.blocks());
    }
}

struct ToProbe<'a>(&'a Qp);

impl Destination for ToProbe<'_> {
    fn take(self, wr_id: u64, wqe: &Wqe) {
        probes::post_send(self.0.kernel(), self.0.number(), wr_id, wqe);
    }
}

#[inline(always)]
fn push_send<const WIDE: bool, const SIMPLE: bool>(
    qp: &Qp,
    batch: &mut send::Batch<'_, Llq>,
    wr: SendWr<'_, Efa>,
) -> Result<(), Refusal> {
    qp.limits.check_flags(wr.flags())?;
    batch.check_room()?;
    build::<SIMPLE>(qp, wr, ToDevice::<WIDE>(batch))
}

/// Posts `wr` if it is alone and ordinary. Otherwise does nothing.
#[inline(always)]
pub fn try_send(qp: &Qp, wr: SendWr<'_, Efa>) -> bool {
    if wr.next().is_some()
        || qp.shape.is_wide()
        || probes::POST_SEND.is_raised()
        || send::check_state(qp.qp_state()).is_err()
    {
        return false;
    }
    let locked = qp.sharing.is_shared();
    let mut sender = qp.sender.enter(qp.sharing);
    let mut batch = sender.queue.batch(qp.ids(Queue::Send), locked);
    push_send::<false, true>(qp, &mut batch, wr).is_ok()
}

/// Posts a list, up to the first request that is refused.
#[inline(always)]
pub fn send<'a>(qp: &Qp, first: SendWr<'a, Efa>) -> Posted<SendWr<'a, Efa>> {
    let outcome = if qp.shape.is_wide() {
        send_list::<true>(qp, first)
    } else {
        send_list::<false>(qp, first)
    };
    outcome.map_err(|(wr, refusal)| wr.reject(refused(qp, refusal)))
}

#[inline(always)]
fn send_list<'a, const WIDE: bool>(
    qp: &Qp,
    first: SendWr<'a, Efa>,
) -> Result<(), (SendWr<'a, Efa>, Refusal)> {
    send::check_state(qp.qp_state()).map_err(|refusal| (first, refusal))?;
    let locked = qp.sharing.is_shared();
    let mut sender = qp.sender.enter(qp.sharing);
    let mut batch = sender.queue.batch(qp.ids(Queue::Send), locked);
    let mut wr = first;
    let outcome = loop {
        if let Err(refusal) = push_send::<WIDE, false>(qp, &mut batch, wr) {
            break Err((wr, refusal));
        }
        let Some(next) = wr.next() else { break Ok(()) };
        wr = next;
    };
    if probes::POST_SEND.is_raised() {
        trace_sends(qp, first, batch.len());
    }
    outcome
}

#[cold]
#[inline(never)]
fn trace_sends(qp: &Qp, first: SendWr<'_, Efa>, accepted: u32) {
    for wr in first.and_following().take(accepted as usize) {
        // It was built once already, so this can't fail.
        let _ = build::<false>(qp, wr, ToProbe(qp));
    }
}

#[inline(always)]
fn push_receive(
    batch: &mut receive::Batch<'_, '_, ReceiveMemory>,
    wr: RecvWr<'_>,
) -> Result<(), Refusal> {
    let limit = batch.max_buffers();
    let no_list =
        || list_refusal(wr.num_sge(), limit, |count| Refusal::ReceiveBuffers { count, limit });
    batch.push(wr.wr_id(), wr.sges(limit).ok_or_else(no_list)?)
}

/// Posts `wr` if it is alone and has one buffer. Otherwise does nothing.
#[inline(always)]
pub fn try_receive(qp: &Qp, wr: RecvWr<'_>) -> bool {
    if wr.next().is_some()
        || probes::POST_RECV.is_raised()
        || receive::check_state(qp.qp_state()).is_err()
    {
        return false;
    }
    let mut receiver = qp.receiver.enter(qp.sharing);
    let mut batch = receiver.batch(qp.ids(Queue::Receive));
    let Some(sges @ [_]) = wr.sges(batch.max_buffers()) else { return false };
    let posted = batch.push(wr.wr_id(), sges).is_ok();
    if posted {
        batch.announce();
    }
    posted
}

/// Posts a list, up to the first request that is refused.
#[inline(always)]
pub fn receive<'a>(qp: &Qp, first: RecvWr<'a>) -> Posted<RecvWr<'a>> {
    let mut receiver = qp.receiver.enter(qp.sharing);
    let mut batch = receiver.batch(qp.ids(Queue::Receive));
    let mut wr = first;
    let outcome = receive::check_state(qp.qp_state()).and_then(|()| {
        loop {
            push_receive(&mut batch, wr)?;
            let Some(next) = wr.next() else { break Ok(()) };
            wr = next;
        }
    });
    if probes::POST_RECV.is_raised() {
        trace_receives(qp, first, batch.len());
    }
    batch.announce();
    drop(receiver);
    outcome.map_err(|refusal| wr.reject(refused(qp, refusal)))
}

#[cold]
#[inline(never)]
fn trace_receives(qp: &Qp, first: RecvWr<'_>, accepted: u32) {
    for wr in first.and_following().take(accepted as usize) {
        probes::post_recv(qp.kernel(), qp.number(), wr.wr_id(), wr.num_sge());
    }
}
