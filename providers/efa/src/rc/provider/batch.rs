//! The `ibv_wr_*` calls of an extended RC QP.
//!
//! A batch is built apart from the engine, under the QP's own lock. Its first error fails all of it.

use ferrule_abi::verbs::{AtomicTarget, RdmaTarget, Sge, WrOpcode};
use ferrule_core::boundary::{Batch, InlineBuf};
use ferrule_core::lock::Lock;
use ferrule_core::objects::Ah;
use ferrule_core::{Errno, Result, refuse};
use ferrule_efa_rc::{Request, SendQueue};

use super::Rc;
use super::post::{bad_sges, full, set_inline};
use super::qp::Qp;

pub struct Draft {
    pub requests: SendQueue,
    pub error: Option<Errno>,
}

impl Draft {
    fn build(&mut self, step: impl FnOnce(&mut SendQueue) -> Result<()>) {
        if self.error.is_none() {
            self.error = step(&mut self.requests).err();
        }
    }

    fn add(&mut self, qp: &Qp, request: Request) {
        let request = Request { wr_id: qp.wr_id(), flags: qp.wr_flags(), ..request };
        self.build(|queue| queue.push(request).ok_or_else(|| full(qp.cap.max_send_wr)));
    }
}

pub struct Builder;

impl Batch for Builder {
    type Provider = Rc;
    type Draft = Draft;

    /// It ends in a post to the link.
    const WRITE_COMBINED: bool = true;

    fn lock(qp: &Qp) -> &Lock<Draft> {
        &qp.draft
    }

    fn start(_: &Qp, draft: &mut Draft) {
        draft.requests.clear();
        draft.error = None;
    }

    fn complete(qp: &Qp, draft: &mut Draft) -> Result<()> {
        draft.error.map_or(Ok(()), Err)?;
        qp.layer.lock().post(qp.index, |queue| {
            queue.append(&draft.requests).ok_or_else(|| full(qp.cap.max_send_wr))
        })
    }

    fn abort(_: &Qp, _: &mut Draft) {}

    fn fail(draft: &mut Draft, errno: Errno) {
        draft.error.get_or_insert(errno);
    }

    fn send(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, imm_data: u32) {
        if opcode == WrOpcode::SEND_WITH_INV {
            return draft.build(|_| Err(refuse!(EOPNOTSUPP, "RC on EFA has no {opcode}")));
        }
        draft.add(qp, Request { opcode, imm_data, ..Request::default() });
    }

    fn rdma(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, target: RdmaTarget, imm_data: u32) {
        let RdmaTarget { remote_addr, rkey } = target;
        draft.add(qp, Request { opcode, remote_addr, rkey, imm_data, ..Request::default() });
    }

    fn atomic(qp: &Qp, draft: &mut Draft, opcode: WrOpcode, target: AtomicTarget) {
        let AtomicTarget { remote_addr, compare_add, swap, rkey } = target;
        draft.add(
            qp,
            Request { opcode, remote_addr, rkey, compare_add, swap, ..Request::default() },
        );
    }

    fn set_sges(qp: &Qp, draft: &mut Draft, sges: &[Sge]) {
        draft.build(|queue| match queue.set_sges(sges) {
            Some(()) => Ok(()),
            None if queue.is_empty() => Err(refuse!(EINVAL, "SGEs came before any request")),
            None => Err(bad_sges(sges.len() as _, qp.cap.max_send_sge)),
        });
    }

    fn set_inline(qp: &Qp, draft: &mut Draft, pieces: &[InlineBuf]) {
        draft.build(|queue| set_inline(queue, &qp.cap, pieces));
    }

    fn set_destination(_: &Qp, draft: &mut Draft, _: &Ah<Rc>, _qpn: u32, _qkey: u32) {
        draft.build(|_| Err(refuse!(EOPNOTSUPP, "an RC QP has one peer; set no address")));
    }
}
