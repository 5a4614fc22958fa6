//! How a QP of any transport takes a receive, holds it while a message arrives, and completes it.

use ferrule_abi::rdmavt::WC_WITH_INVALIDATE;
use ferrule_abi::verbs::{Access, EventType, SendFlags, Wc, WcFlags, WcStatus, WrOpcode};

use super::packet::Run;
use super::qp::{Qp, Receives, fail_receive};
use super::recv_queue::{Receive, RecvQueue};
use super::responder::Failure;
use super::scope::Scope;
use crate::base::host::Subject;
use crate::base::memory::Span;
use crate::base::region::Key;

impl Qp {
    /// Takes a receive unless one is held, and returns where its buffers are.
    pub fn receive_buffers(&mut self, scope: &mut Scope) -> Result<Vec<Span>, Failure> {
        self.hold_receive(scope, true)
    }

    /// As [`Self::receive_buffers`]. A write with immediate data ignores the buffers and their keys.
    pub fn hold_receive(
        &mut self,
        scope: &mut Scope,
        uses_buffers: bool,
    ) -> Result<Vec<Span>, Failure> {
        let is_new = self.held.is_none();
        let receive = match self.held.take() {
            Some(receive) => receive,
            None => self.recv_queue(scope).pop().ok_or(Failure::NoReceive)?,
        };
        let buffers = if uses_buffers { resolve_receive(scope, &receive) } else { Ok(Vec::new()) };
        let buffers = buffers.map_err(|why| {
            scope.explain(self.number, receive.wr_id, WcStatus::LOC_PROT_ERR, &why);
            fail_receive(scope, self.number, self.recv_cq, receive.wr_id, WcStatus::LOC_PROT_ERR);
            Failure::BadReceive(why)
        })?;
        self.held = Some(receive);
        if is_new && self.recv_queue(scope).count_use() {
            if let Receives::Shared(srq) = self.receives {
                scope.raise(Subject::Srq(srq), EventType::SRQ_LIMIT_REACHED);
            }
        }
        Ok(buffers)
    }

    fn recv_queue<'a>(&'a mut self, scope: &'a mut Scope) -> &'a mut RecvQueue {
        match &mut self.receives {
            Receives::Own(queue) => queue,
            Receives::Shared(srq) => scope.port.srqs.get_mut(srq).expect("an SRQ outlives its QPs"),
        }
    }

    /// Completes the held receive, adding to `entry` what every transport reports alike.
    pub fn deliver(&mut self, scope: &mut Scope, run: &Run, mut entry: Wc) {
        let Some(receive) = self.held.take() else { return };
        let message = &run.message;
        (entry.wr_id, entry.qp_num, entry.port_num) = (receive.wr_id, self.number.0, 1);
        let invalidates = message.opcode == WrOpcode::SEND_WITH_INV;
        let flag = if message.has_immediate() {
            Some(WcFlags::WITH_IMM)
        } else {
            let invalidated = invalidates && scope.invalidate(self.pd, Key(message.imm_data));
            invalidated.then_some(WC_WITH_INVALIDATE)
        };
        if let Some(flag) = flag {
            entry.wc_flags |= flag;
            entry.imm_data = message.imm_data;
        }
        self.complete(scope, self.recv_cq, &entry, message.flags.contains(SendFlags::SOLICITED));
    }
}

fn resolve_receive(scope: &Scope, receive: &Receive) -> Result<Vec<Span>, String> {
    let sges = receive.sges.as_ref().ok_or("the receive has more SGEs than its queue allows")?;
    let buffers = scope.resolve_local(receive.pd, sges, Access::LOCAL_WRITE);
    buffers.map_err(|denied| format!("bad lkey in the receive: {denied}"))
}
