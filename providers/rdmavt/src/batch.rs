//! The `ibv_wr_*` calls, which post all of a batch or none of it.
//!
//! The kernel takes requests one at a time, and stops at the first that it refuses. So a batch of
//! several is checked as the kernel will check it. What has been taken can't be taken back: if the
//! kernel still stops part of the way through, the QP goes to ERR, where no retry can repeat it.

use ferrule_abi::uverbs::{self, SendTarget};
use ferrule_abi::verbs::{AtomicTarget, QpState, RdmaTarget, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, InlineBuf, InlineData, Posted, SendWr};
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Ah, Pd, QpChange};
use ferrule_core::{Errno, Provider, Result, bail, explain, refuse};

use crate::device::{Adapter, Rdmavt};
use crate::draft::Draft;
use crate::queue_pair::{self, Extension, Qp};
use crate::ring::BounceRing;
use crate::{pinning, send_queue};

fn extension(qp: &Qp) -> &Extension {
    qp.extension.as_deref().unwrap_or_else(|| unreachable!("only an extended QP has these calls"))
}

#[inline]
fn add(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, ex: u32, wr: SendTarget) {
    draft.step(|draft| {
        qp.sends.check_opcode(opcode)?;
        let (wr_id, send_flags) = (qp.wr_id(), qp.wr_flags());
        let request = uverbs::SendWr { wr_id, num_sge: 0, opcode, send_flags, ex, wr };
        draft.push(request, &[], qp.sends.datagrams.is_some())
    });
}

fn takes_inline(opcode: WrOpcode) -> bool {
    use WrOpcode as Op;
    !matches!(opcode, Op::RDMA_READ | Op::ATOMIC_CMP_AND_SWP | Op::ATOMIC_FETCH_AND_ADD)
}

/// Copies the inline data of the batch's request number `place`, from 0, to the bounce ring. `None`
/// if there is no ring, or it can't be registered.
fn bounce(
    qp: &Qp,
    draft: &mut Draft,
    place: u32,
    pieces: &[impl InlineData],
) -> Option<Result<Sge>> {
    let ring = draft.bounce.as_mut()?;
    if ring.lkey().is_none() {
        pinning::register(ring, &*Pd::of(qp).ok()?).ok()?;
    }
    Some(ring.fill(draft.occupancy.queued().end + u64::from(place), ring.lkey()?, pieces))
}

/// `ibv_post_send` on a QP that has batches or inline data, which both need every request counted.
#[inline(never)]
pub fn post_send<'a, P: Provider>(qp: &Qp, first: SendWr<'a, P>) -> Posted<SendWr<'a, P>> {
    let mut draft = extension(qp).draft.lock();
    let mut rest = first.and_following().peekable();
    while let Some(&start) = rest.peek() {
        draft.clear();
        draft.occupancy.catch_up(&extension(qp).progress);
        let built = rest.by_ref().take(draft.capacity() as usize).try_for_each(|request| {
            add_listed(qp, &mut draft, request).map_err(|errno| request.reject(errno))
        });
        let left_out = |taken| start.and_following().nth(taken).unwrap_or(start);
        draft.send(qp).map_err(|(errno, taken)| left_out(taken).reject(errno))?;
        built?;
    }
    Ok(())
}

/// With no ring, inline data goes by its keys, as it does with the C providers.
fn add_listed<P: Provider>(qp: &Qp, draft: &mut Draft, request: SendWr<'_, P>) -> Result<()> {
    let (encoded, sges) = send_queue::prepare(&qp.sends, request)?;
    let pieces = request.inline_data(qp.sends.max_sge).filter(|_| takes_inline(encoded.opcode));
    let slot = pieces.and_then(|pieces| bounce(qp, draft, draft.len(), pieces)).transpose()?;
    draft.push(encoded, slot.as_ref().map_or(sges, core::slice::from_ref), false)
}

impl<A: Adapter> Batch for Rdmavt<A> {
    type Provider = Self;
    type Draft = Draft;

    fn lock(qp: &Qp) -> &Lock<Draft> {
        &extension(qp).draft
    }

    fn start(_: &Qp, draft: &mut Draft) {
        draft.clear();
    }

    fn complete(qp: &Qp, draft: &mut Draft) -> Result<()> {
        let (number, count) = (qp.number(), draft.finish()?);
        draft.occupancy.catch_up(&extension(qp).progress);
        // In earlier states the kernel takes nothing, and says so better.
        if count > 1 && !send_queue::is_before_rts(qp.qp_state()) {
            let own_lkey = draft.bounce.as_ref().and_then(BounceRing::lkey);
            extension(qp).validator.check(qp, draft.requests(), own_lkey)?;
            if let Some(room) = draft.occupancy.room().filter(|room| *room < count) {
                bail!(
                    ENOMEM,
                    "QP {number} has room for {room} of the batch's {count} requests; poll the \
                     CQ, or raise max_send_wr"
                );
            }
        }
        draft.send(qp).map_err(|(errno, taken)| {
            if taken == 0 {
                return errno;
            }
            // If even this fails, the device is gone.
            let _ = queue_pair::modify::<Self>(qp, &QpChange::to(QpState::ERR));
            explain!(errno, "QP {number} took only {taken} of {count} requests, and is now in ERR")
        })
    }

    fn abort(_: &Qp, _: &mut Draft) {}

    fn fail(draft: &mut Draft, errno: Errno) {
        draft.step(|_| Err(errno));
    }

    fn send(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, extra: u32) {
        add(qp, draft, opcode, extra, SendTarget::default());
    }

    fn rdma(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, to: RdmaTarget, imm_data: u32) {
        add(qp, draft, opcode, imm_data, SendTarget::rdma(to.remote_addr, to.rkey));
    }

    fn atomic(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, at: AtomicTarget) {
        let target = SendTarget::atomic(at.remote_addr, at.compare_add, at.swap, at.rkey);
        add(qp, draft, opcode, 0, target);
    }

    #[inline]
    fn set_sges(qp: &Qp, draft: &mut Draft, sges: &[Sge]) {
        draft.step(|draft| {
            let open = draft.open()?;
            let fits = sges.len() <= qp.sends.max_sge as usize && open.set_last_sges(sges);
            if fits { Ok(()) } else { Err(qp.sends.bad_sges(sges.len() as i64)) }
        });
    }

    fn set_inline(qp: &Qp, draft: &mut Draft, pieces: &[InlineBuf]) {
        if pieces.iter().all(|piece| piece.size() == 0) {
            return Self::set_sges(qp, draft, &[]);
        }
        draft.step(|draft| {
            if let Some(opcode) =
                draft.open()?.last().map(|last| last.opcode).filter(|it| !takes_inline(*it))
            {
                bail!(EINVAL, "{opcode} can't have inline data; use ibv_wr_set_sge");
            }
            let slot = bounce(qp, draft, draft.len() - 1, pieces).unwrap_or_else(|| {
                Err(match draft.bounce {
                    None => refuse!(EINVAL, "max_inline_data is 0; use ibv_wr_set_sge"),
                    Some(_) => refuse!(
                        ENOMEM,
                        "no memory can be pinned for inline data; raise `ulimit -l`"
                    ),
                })
            })?;
            draft.open()?.set_last_sges(&[slot]);
            Ok(())
        });
    }

    fn set_destination(qp: &Qp, draft: &mut Draft, ah: &Ah<Self>, qpn: u32, qkey: u32) {
        draft.step(|draft| {
            if qp.sends.datagrams.is_none() {
                bail!(EINVAL, "ibv_wr_set_ud_addr is for UD QPs only");
            }
            if !core::ptr::eq(ah.kernel(), qp.kernel()) || ah.pd_handle() != qp.pd_handle() {
                bail!(EINVAL, "the address handle is not in the QP's PD");
            }
            draft.set_destination(SendTarget::ud(ah.handle(), qpn, qkey))
        });
    }
}
