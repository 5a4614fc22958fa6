//! A queue pair: its parts, its timer, and what entering the error and reset states does.

use std::fmt;
use std::time::Duration;

use ferrule_abi::rdmavt::Transport;
use ferrule_abi::verbs::{Access, EventType, Wc, WcOpcode, WcStatus};

use super::adapter::MTU_256;
use super::recv_queue::{Receive, RecvQueue};
use super::requester::Requester;
use super::responder::Responder;
use super::scope::Scope;
use super::send_queue::SendQueue;
use crate::base::host::{Subject, Time};
use crate::base::ids::{Cqn, Pdn, Qpn, Srqn};
use crate::kernel::driver::{QpAttr, QpCap, QpInit};
use crate::transport::qp_state::QpState;

/// Where a QP finds its receives.
#[derive(Debug)]
pub enum Receives {
    /// In a queue of its own.
    Own(RecvQueue),
    /// In an SRQ.
    Shared(Srqn),
}

/// What a QP's timer is for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Wait {
    /// An acknowledgement is due.
    Ack,
    /// The peer had no receive, and asked for a pause.
    Receiver,
    /// The peer on this port has gone, and the request fails when the timer expires.
    Departed,
}

/// A queue pair.
#[derive(Debug)]
pub struct Qp {
    /// Its number.
    pub number: Qpn,
    /// Its transport.
    pub transport: Transport,
    /// Its protection domain.
    pub pd: Pdn,
    /// The process that created it.
    pub owner: u32,
    /// Where its sends complete.
    pub send_cq: Cqn,
    /// Where its receives complete.
    pub recv_cq: Cqn,
    /// Its state and attributes.
    pub attr: QpAttr,
    /// Its sends.
    pub sq: SendQueue,
    /// Its receives.
    pub receives: Receives,
    /// The receive that a message is filling, or that a discarded one left for the next.
    pub held: Option<Receive>,
    /// The sending half of its transport.
    pub requester: Requester,
    /// The receiving half.
    pub responder: Responder,
    /// Differs for each QP of a device, and after each reset.
    pub connection: u64,
    /// Whether it is in its port's `ready` list.
    pub is_ready: bool,
    /// Its entry in its port's `timers`.
    timer: Option<(Time, Wait)>,
}

impl Qp {
    /// A QP in the reset state.
    pub fn new(
        number: Qpn,
        transport: Transport,
        init: &QpInit,
        receives: Receives,
        owner: u32,
    ) -> Self {
        let mut cap = QpCap { max_inline_data: 0, ..init.cap };
        if init.srq.is_some() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        Self {
            number,
            transport,
            pd: init.pd,
            owner,
            send_cq: init.send_cq,
            recv_cq: init.recv_cq,
            attr: QpAttr {
                cap,
                sq_sig_all: init.sq_sig_all,
                path_mtu: MTU_256,
                ..QpAttr::default()
            },
            sq: SendQueue::default(),
            receives,
            held: None,
            requester: Requester::default(),
            responder: Responder::default(),
            connection: 0,
            is_ready: false,
            timer: None,
        }
    }

    /// The path MTU in bytes.
    pub fn mtu(&self) -> u32 {
        128 << self.attr.path_mtu
    }

    /// Whether its state lets it take packets.
    pub fn is_receiving(&self) -> bool {
        matches!(self.attr.qp_state, QpState::Rtr | QpState::Rts | QpState::Sqd)
    }

    /// Whether its state lets it finish the requests that it has begun.
    pub fn is_sending(&self) -> bool {
        matches!(self.attr.qp_state, QpState::Rts | QpState::Sqd)
    }

    /// Asks for a turn.
    pub fn schedule(&mut self, scope: &mut Scope) {
        if !std::mem::replace(&mut self.is_ready, true) {
            scope.port.ready.push_back(self.number);
        }
    }

    /// What it is waiting for.
    pub fn waits_for(&self) -> Option<Wait> {
        self.timer.map(|(_, wait)| wait)
    }

    /// Sets its timer, replacing any that runs.
    pub fn start_timer(&mut self, scope: &mut Scope, wait: Wait, delay: Duration) {
        self.stop_timer(scope);
        let end = scope.host.now + delay;
        scope.port.timers.insert((end, self.number));
        self.timer = Some((end, wait));
    }

    /// Stops its timer, and says what that was for.
    pub fn stop_timer(&mut self, scope: &mut Scope) -> Option<Wait> {
        let (end, wait) = self.timer.take()?;
        scope.port.timers.remove(&(end, self.number));
        Some(wait)
    }

    /// Delivers a completion. A CQ that has no room takes the QP down with it.
    pub fn complete(&mut self, scope: &mut Scope, cq: Cqn, entry: &Wc, solicited: bool) {
        if !scope.enter(cq, entry, solicited) {
            // rdmavt raises no LAST_WQE_REACHED on this path.
            self.enter_error(scope, WcStatus::LOC_QP_OP_ERR, &"a CQ of the QP overflowed");
        }
    }

    /// Enters the error state. A receive in use completes with `status`, for the reason given.
    pub fn fail(&mut self, scope: &mut Scope, status: WcStatus, why: &dyn fmt::Display) {
        if self.enter_error(scope, status, why) && matches!(self.receives, Receives::Shared(_)) {
            scope.raise(Subject::Qp(self.number), EventType::QP_LAST_WQE_REACHED);
        }
    }

    /// Enters the error state for a reason that lies with no receive.
    pub fn flush(&mut self, scope: &mut Scope) {
        self.fail(scope, WcStatus::WR_FLUSH_ERR, &"");
    }

    /// Flushes the receives now, and the sends at the QP's next turn, which is rdmavt's order.
    /// Returns whether the state changed.
    fn enter_error(&mut self, scope: &mut Scope, status: WcStatus, why: &dyn fmt::Display) -> bool {
        if matches!(self.attr.qp_state, QpState::Err | QpState::Reset) {
            return false;
        }
        self.attr.qp_state = QpState::Err;
        self.stop_timer(scope);
        scope.port.engine.forget(self.number);
        self.schedule(scope);

        let (qp, cq) = (self.number, self.recv_cq);
        if let Some(receive) = self.held.take() {
            if status != WcStatus::WR_FLUSH_ERR {
                scope.explain(qp, receive.wr_id, status, why);
            }
            fail_receive(scope, qp, cq, receive.wr_id, status);
        }
        if let Receives::Own(queue) = &mut self.receives {
            queue.drain(|wr_id| fail_receive(scope, qp, cq, wr_id, WcStatus::WR_FLUSH_ERR));
        }
        true
    }

    /// Discards its sends with no completions. Posted receives and most attributes survive.
    pub fn reset(&mut self, scope: &mut Scope) {
        self.stop_timer(scope);
        scope.port.engine.forget(self.number);
        self.sq = SendQueue::default();
        self.held = None;
        self.requester = Requester::default();
        self.responder = Responder::default();
        self.attr = QpAttr {
            qp_state: QpState::Reset,
            dest_qp_num: 0,
            qkey: 0,
            qp_access_flags: Access::empty(),
            rq_psn: 0,
            path_mig_state: 0,
            ..self.attr
        };
    }
}

/// Completes a receive with an error.
pub fn fail_receive(scope: &mut Scope, qp: Qpn, cq: Cqn, wr_id: u64, status: WcStatus) {
    let entry = Wc { wr_id, status, opcode: WcOpcode::RECV, qp_num: qp.0, ..Wc::default() };
    scope.enter(cq, &entry, true);
}
