//! The `ibv_wr_*` calls, which post all of a batch or none of it.
//!
//! The kernel takes requests one at a time, and stops at the first that it refuses. So a batch of
//! several is checked as the kernel will check it. What has been taken can't be taken back: if the
//! kernel still stops part of the way through, the QP goes to ERR, where no retry can repeat it.

use ferrule_abi::uverbs::{self, SendTarget};
use ferrule_abi::verbs::{AtomicTarget, QpState, RdmaTarget, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, InlineBuf, InlineData, Posted, SendWr};
use ferrule_core::lock::Lock;
use ferrule_core::objects::{Ah, QpChange};
use ferrule_core::{Errno, Provider, Result, explain, refuse};

use crate::device::{Adapter, Rdmavt};
use crate::draft::Draft;
use crate::queue_pair::{self, Extension, Qp};
use crate::send_queue;

fn extension(qp: &Qp) -> &Extension {
    qp.extension.as_deref().unwrap_or_else(|| unreachable!("only an extended QP has these calls"))
}

#[inline]
fn add(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, ex: u32, wr: SendTarget) {
    draft.step(|draft| {
        qp.sends.check_opcode(opcode)?;
        let (wr_id, send_flags) = (qp.wr_id(), qp.wr_flags());
        let request = uverbs::SendWr { wr_id, num_sge: 0, opcode, send_flags, ex, wr };
        draft.push(request, qp.sends.datagrams.is_some())
    });
}

/// `ibv_post_send` on a QP that has batches, which need to know what else fills the queue.
#[inline(never)]
pub fn post_send<'a, P: Provider>(qp: &Qp, first: SendWr<'a, P>) -> Posted<SendWr<'a, P>> {
    let mut draft = extension(qp).draft.lock();
    draft.occupancy.catch_up(&extension(qp).progress);
    let outcome = send_queue::post(qp, &qp.sends, first);
    let left_out = outcome.as_ref().err().map_or(0, |it| it.request.and_following().count());
    let taken = first.and_following().count() - left_out;
    first.and_following().take(taken).for_each(|request| draft.posted(request.flags()));
    outcome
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
            extension(qp).validator.check(qp, draft.requests())?;
            if let Some(room) = draft.occupancy.room().filter(|room| *room < count) {
                return Err(refuse!(
                    ENOMEM,
                    "QP {number} has room for {room} of the batch's {count} requests; poll the \
                     CQ, or raise max_send_wr"
                ));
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
        match pieces.iter().map(InlineData::size).fold(0, usize::saturating_add) {
            0 => Self::set_sges(qp, draft, &[]),
            size => draft.step(|_| {
                Err(refuse!(
                    EINVAL,
                    "{size} inline bytes exceed max_inline_data (0); use ibv_wr_set_sge"
                ))
            }),
        }
    }

    fn set_destination(qp: &Qp, draft: &mut Draft, ah: &Ah<Self>, qpn: u32, qkey: u32) {
        draft.step(|draft| {
            if qp.sends.datagrams.is_none() {
                return Err(refuse!(EINVAL, "ibv_wr_set_ud_addr is for UD QPs only"));
            }
            if !core::ptr::eq(ah.kernel(), qp.kernel()) || ah.pd_handle() != qp.pd_handle() {
                return Err(refuse!(EINVAL, "the address handle is not in the QP's PD"));
            }
            draft.set_destination(SendTarget::ud(ah.handle(), qpn, qkey))
        });
    }
}
