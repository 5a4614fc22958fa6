//! `ibv_post_send`.
//!
//! One piece of code checks and builds every request. It is inlined once for each common shape of
//! request, with that shape as constants, so that a WQE is made in registers with few branches.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use ferrule_abi::efa::io::{MAX_INLINE, Op, WIDE_MAX_INLINE};
use ferrule_abi::verbs::{SendFlags, Sge, WrOpcode};
use ferrule_core::boundary::{InlineData, InlineSge, Posted, SendWr};
use ferrule_core::lock::Guard;
use ferrule_core::objects::Ah;
use ferrule_core::{Attempt, rare};

use super::{Qp, Sender, is_ordinary, is_ordinary_but_unshared, refused};
use crate::ports::Llq;
use crate::queue::cqe::Queue;
use crate::queue::refusal::Refusal;
use crate::queue::send::{Batch, Limits, SendQueue, check_state};
use crate::queue::wqe::{Wqe, gather};
use crate::{Efa, probes};

type Request<'a> = SendWr<'a, Efa>;

/// Checks inline data against the limit, copies it into `room` and returns its length.
#[inline(always)]
pub(super) fn copy_inline(
    room: &mut [u8],
    limits: &Limits,
    pieces: &[impl InlineData],
) -> Result<usize, Refusal> {
    let length = pieces.iter().map(InlineData::size).fold(0, usize::saturating_add);
    limits.check_inline(length)?;
    let copied = gather(room, pieces.iter().map(InlineData::bytes));
    if copied == length { Ok(length) } else { Err(Refusal::NullPointer) }
}

/// A request's destination and operation, known to be valid.
#[derive(Clone, Copy)]
struct Envelope<'a> {
    wr: Request<'a>,
    ah: &'a Ah<Efa>,
    has_immediate: bool,
}

impl<'a> Envelope<'a> {
    /// `opcode` is the request's.
    #[inline(always)]
    fn of(qp: &Qp, wr: Request<'a>, opcode: WrOpcode) -> Result<Self, Refusal> {
        if opcode != WrOpcode::SEND && opcode != WrOpcode::SEND_WITH_IMM {
            return Err(Refusal::Opcode(opcode));
        }
        let Some(ah) = wr.ah(qp.datagrams) else {
            rare();
            return Err(Refusal::NoAddressHandle);
        };
        Ok(Self { wr, ah, has_immediate: opcode != WrOpcode::SEND })
    }

    #[inline(always)]
    fn empty(self) -> Wqe {
        let mut wqe = Wqe::new(Op::Send);
        if self.has_immediate {
            wqe.set_immediate(self.wr.imm_data());
        }
        wqe.set_destination(
            self.ah.efa_address_handle,
            self.wr.remote_qpn(),
            self.wr.remote_qkey(),
        );
        wqe
    }

    #[inline(always)]
    fn with_buffers(self, sges: &[Sge]) -> Wqe {
        let mut wqe = self.empty();
        wqe.set_buffers(sges);
        wqe
    }

    #[inline(always)]
    fn with_inline(self, padded: &[u8], length: usize) -> Wqe {
        let mut wqe = self.empty();
        wqe.inline_room()[..padded.len()].copy_from_slice(padded);
        wqe.set_inline_length(length);
        wqe
    }
}

/// Checks inline data and gives it, padded with zeros, to `then` with its length. Only this is
/// indexed at run time, so only this needs memory.
#[inline(always)]
fn with_padded<const WIDE: bool, R>(
    qp: &Qp,
    pieces: &[InlineSge],
    then: impl FnOnce(&[u8], usize) -> R,
) -> Result<R, Refusal> {
    let (mut wide, mut narrow) = ([0; WIDE_MAX_INLINE], [0; MAX_INLINE]);
    let room: &mut [u8] = if WIDE { &mut wide } else { &mut narrow };
    let length = copy_inline(room, &qp.limits, pieces)?;
    Ok(then(room, length))
}

/// The WQE of any request whose flags have been checked.
#[inline(always)]
fn build<const WIDE: bool>(qp: &Qp, wr: Request<'_>) -> Result<Wqe, Refusal> {
    let envelope = Envelope::of(qp, wr, wr.opcode())?;
    let is_inline = wr.flags().contains(SendFlags::INLINE);
    // Inline data may come in any number of pieces.
    let (count, limit) =
        (wr.num_sge(), if is_inline { i32::MAX as u32 } else { qp.limits.send_buffers });
    let no_list = || match count as u32 > limit {
        true => Refusal::SendBuffers { count: count.into(), limit },
        false => Refusal::NullPointer,
    };
    if !is_inline {
        return Ok(envelope.with_buffers(wr.sges(limit).ok_or_else(no_list)?));
    }
    let pieces = wr.inline_data(limit).ok_or_else(no_list)?;
    with_padded::<WIDE, _>(qp, pieces, |padded, length| envelope.with_inline(padded, length))
}

/// Where requests go: straight out with a doorbell each, or into a batch.
trait Outlet {
    fn put<const WIDE: bool>(&mut self, wr: Request<'_>, wqe: impl FnOnce() -> Wqe) -> Option<()>;
}

impl Outlet for SendQueue<Llq> {
    #[inline(always)]
    fn put<const WIDE: bool>(&mut self, wr: Request<'_>, wqe: impl FnOnce() -> Wqe) -> Option<()> {
        self.send_one::<WIDE>(|| wr.wr_id(), wqe)
    }
}

impl Outlet for Batch<'_, Llq> {
    #[inline(always)]
    fn put<const WIDE: bool>(&mut self, wr: Request<'_>, wqe: impl FnOnce() -> Wqe) -> Option<()> {
        self.push::<WIDE>(|| wr.wr_id(), wqe)
    }
}

/// Writes a request of these buffers, which the QP takes, with flags that have been checked.
#[inline(always)]
fn put_buffers<const WIDE: bool>(
    outlet: &mut impl Outlet,
    envelope: Envelope<'_>,
    sges: &[Sge],
) -> Option<()> {
    outlet.put::<WIDE>(
        envelope.wr,
        #[inline(always)]
        || envelope.with_buffers(sges),
    )
}

/// Writes an inline send of one piece, with flags that have been checked.
#[inline(always)]
fn put_inline<const WIDE: bool>(
    qp: &Qp,
    outlet: &mut impl Outlet,
    wr: Request<'_>,
    piece: &[InlineSge; 1],
) -> Option<()> {
    with_padded::<WIDE, _>(
        qp,
        piece,
        #[inline(always)]
        |padded, length| {
            let envelope = Envelope::of(qp, wr, WrOpcode::SEND).ok()?;
            outlet.put::<WIDE>(
                wr,
                #[inline(always)]
                || envelope.with_inline(padded, length),
            )
        },
    )
    .ok()?
}

/// The parts of a signalled send of one buffer, with nothing special.
#[inline(always)]
fn as_plain<'a>(qp: &Qp, wr: Request<'a>) -> Option<(Envelope<'a>, &'a [Sge; 1])> {
    let sge = (wr.flags() == SendFlags::SIGNALED).then(|| wr.only_sge_of(WrOpcode::SEND))??;
    Some((Envelope::of(qp, wr, WrOpcode::SEND).ok()?, sge))
}

/// Writes `wr` if it has a common shape and nothing is wrong with it.
#[inline(always)]
fn put_common<const WIDE: bool>(qp: &Qp, outlet: &mut impl Outlet, wr: Request<'_>) -> Option<()> {
    qp.limits.check_any_flags(wr.flags()).ok()?;
    if wr.flags().contains(SendFlags::INLINE) {
        return put_inline::<WIDE>(qp, outlet, wr, wr.only_inline_of(WrOpcode::SEND)?);
    }
    let envelope = Envelope::of(qp, wr, wr.opcode()).ok()?;
    match qp.limits.send_buffers {
        2.. if wr.num_sge() == 2 => put_buffers::<WIDE>(outlet, envelope, wr.exact_sges::<2>()?),
        1.. => put_buffers::<WIDE>(outlet, envelope, wr.exact_sges::<1>()?),
        0 => None,
    }
}

/// Takes the lock, or gives the fence that it would have given.
#[inline(always)]
fn enter(qp: &Qp) -> Guard<'_, Sender> {
    if qp.sharing.is_shared() {
        return qp.sender.lock();
    }
    let sender = qp.sender.enter(qp.sharing);
    sender.queue.fence_in_place_of_lock();
    sender
}

/// Posts a lone signalled send of one buffer, inline or not, on a QP in RTS with 64-byte WQEs.
#[inline(always)]
pub fn post_plain(qp: &Qp, wr: Request<'_>) -> Attempt {
    if wr.next().is_some() || probes::POST_SEND.is_raised() {
        return Attempt::General;
    }
    if is_ordinary(qp, Queue::Send) {
        return put_plain(qp, wr, || qp.sender.try_lock());
    }
    rare();
    if !is_ordinary_but_unshared(qp, Queue::Send) {
        return Attempt::Second;
    }
    put_plain(qp, wr, || {
        qp.sender.try_enter(qp.sharing).inspect(|sender| sender.queue.fence_in_place_of_lock())
    })
}

#[inline(always)]
fn put_plain<'q>(
    qp: &'q Qp,
    wr: Request<'_>,
    enter: impl FnOnce() -> Option<Guard<'q, Sender>>,
) -> Attempt {
    if wr.flags() != SendFlags::SIGNALED {
        rare();
        if wr.flags() != SendFlags::SIGNALED | SendFlags::INLINE {
            return Attempt::Second;
        }
        let Some(piece) = wr.only_inline_of(WrOpcode::SEND) else { return Attempt::Second };
        let Some(sender) = enter() else { return Attempt::General };
        return conclude(
            sender,
            #[inline(always)]
            |queue| put_inline::<false>(qp, queue, wr, piece),
        );
    }
    let Some((envelope, sge)) = as_plain(qp, wr) else { return Attempt::Second };
    let Some(sender) = enter() else { return Attempt::General };
    conclude(
        sender,
        #[inline(always)]
        |queue| put_buffers::<false>(queue, envelope, sge),
    )
}

/// Unlocks after `put`, apart for each outcome, so that success need not be tested for twice.
#[inline(always)]
fn conclude(
    mut sender: Guard<'_, Sender>,
    put: impl FnOnce(&mut SendQueue<Llq>) -> Option<()>,
) -> Attempt {
    if put(&mut sender.queue).is_none() {
        drop(sender);
        rare();
        compiler_fence(SeqCst);
        return Attempt::General;
    }
    drop(sender);
    Attempt::Done
}

/// Posts a lone request of a common shape.
#[inline(always)]
pub fn post_lone(qp: &Qp, wr: Request<'_>) -> Option<()> {
    if is_ordinary(qp, Queue::Send) {
        return put_common::<false>(qp, &mut qp.sender.try_lock()?.queue, wr);
    }
    check_state(qp.qp_state()).ok()?;
    let queue = &mut enter(qp).queue;
    if qp.shape.is_wide() {
        put_common::<true>(qp, queue, wr)
    } else {
        put_common::<false>(qp, queue, wr)
    }
}

/// Posts a list, up to the first request that is refused.
#[inline(always)]
pub fn post<'a>(qp: &Qp, first: Request<'a>) -> Posted<Request<'a>> {
    if qp.shape.is_wide() { post_list::<true>(qp, first) } else { post_list::<false>(qp, first) }
}

#[inline(always)]
fn post_list<'a, const WIDE: bool>(qp: &Qp, first: Request<'a>) -> Posted<Request<'a>> {
    check_state(qp.qp_state()).map_err(|refusal| first.reject(refused(qp, refusal)))?;
    let (mut sender, mut wr) = (enter(qp), first);
    if qp.limits.send_buffers > 0 && !probes::POST_SEND.is_raised() {
        let mut batch = sender.queue.batch();
        loop {
            let pushed = if let Some((envelope, sge)) = as_plain(qp, wr) {
                put_buffers::<WIDE>(&mut batch, envelope, sge)
            } else {
                rare();
                put_common::<WIDE>(qp, &mut batch, wr)
            };
            match pushed.map(|()| wr.next()) {
                Some(Some(next)) => wr = next,
                Some(None) => return Ok(()),
                None => break,
            }
        }
    }
    post_rest::<WIDE>(qp, sender, wr)
}

/// Goes on from `rest`, with requests of any shape, in a batch of their own.
#[inline(never)]
fn post_rest<'a, const WIDE: bool>(
    qp: &Qp,
    mut sender: Guard<'_, Sender>,
    rest: Request<'a>,
) -> Posted<Request<'a>> {
    // There may have been a doorbell since the lock was taken.
    sender.queue.fence_in_place_of_lock();
    let mut batch = sender.queue.batch();
    for wr in rest.and_following() {
        let reject = |refusal| wr.reject(refused(qp, refusal));
        qp.limits.check_flags(wr.flags()).map_err(reject)?;
        batch.check_room().map_err(reject)?;
        let wqe = build::<WIDE>(qp, wr).map_err(reject)?;
        if probes::POST_SEND.is_raised() {
            probes::post_send(qp.kernel(), qp.number(), wr.wr_id(), wqe);
        }
        batch.put::<WIDE>(wr, || wqe);
    }
    Ok(())
}
