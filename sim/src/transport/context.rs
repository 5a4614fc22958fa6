//! What a QP's requester and responder share: its attributes, its timer, its keys, its completions
//! and the error state.

use std::fmt::Display;
use std::time::Duration;

use ferrule_abi::uverbs::QueryQpResp;
use ferrule_abi::verbs::{
    Access, EventType, QpState, QpType, Sge, Wc, WcOpcode, WcStatus, WrOpcode,
};

use super::port::{Port, Receive, Receives, WorkQueues};
use super::window::{Binding, Windows};
use crate::base::host::{Event, Host, Subject, Time};
use crate::base::ids::{Cqn, Pdn, Qpn};
use crate::base::memory::Span;
use crate::base::region::{Key, KeyError};

/// What a QP's timer is for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Wait {
    /// An acknowledgement is due.
    Ack,
    /// The peer had no receive, and asked for a pause.
    Receiver,
    /// The peer on this port has gone, and the request fails when the timer expires.
    Departed,
}

/// A QP, apart from its two halves.
#[derive(Debug)]
pub struct QpContext {
    /// Its number.
    pub number: Qpn,
    /// RC, UC or UD.
    pub transport: QpType,
    /// Its protection domain.
    pub pd: Pdn,
    /// Its state.
    pub state: QpState,
    /// Its other attributes.
    pub attr: QueryQpResp,
    /// Where it finds its receives.
    pub receives: Receives,
    pub(super) send_cq: Cqn,
    pub(super) recv_cq: Cqn,
    /// The process that created it.
    pub(super) owner: u32,
    /// The receive that a message is filling, or that a discarded one left for the next.
    pub(super) held: Option<Receive>,
    /// Differs for each QP of a device, and after each reset.
    pub(super) connection: u64,
    /// Whether it is in its port's `ready` list.
    pub(super) is_ready: bool,
    /// Whether it owes an `SQ_DRAINED` event.
    pub(super) is_draining: bool,
    /// Its entry in its port's `timers`.
    pub(super) timer: Option<(Time, Wait)>,
}

impl QpContext {
    /// The path MTU in bytes.
    pub fn mtu(&self) -> u32 {
        128 << self.attr.path_mtu
    }

    /// Whether its state lets it finish the requests that it has begun.
    pub(super) fn is_sending(&self) -> bool {
        matches!(self.state, QpState::RTS | QpState::SQD)
    }
}

/// Why a key does not grant an access.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    /// The region does not allow it.
    #[error(transparent)]
    Region(#[from] KeyError),
    /// A peer has invalidated the key.
    #[error("key {0} was invalidated by a SEND_WITH_INV")]
    Invalidated(Key),
    /// The window does not allow it.
    #[error("{0}")]
    Window(String),
}

/// A QP's context, borrowed together with all that the QP can reach while it works.
pub struct Scope<'a> {
    /// The QP.
    pub qp: &'a mut QpContext,
    pub(super) port: &'a mut Port,
    pub(super) queues: &'a mut dyn WorkQueues,
    pub(super) windows: &'a mut Windows,
    pub(super) host: &'a mut Host,
}

impl Scope<'_> {
    /// Asks for a turn.
    pub fn schedule(&mut self) {
        if !std::mem::replace(&mut self.qp.is_ready, true) {
            self.port.ready.push_back(self.qp.number);
        }
    }

    /// Sets the timer, replacing any that runs.
    pub(super) fn start_timer(&mut self, wait: Wait, delay: Duration) {
        self.stop_timer();
        let end = self.host.now + delay;
        self.port.timers.insert((end, self.qp.number));
        self.qp.timer = Some((end, wait));
    }

    /// Stops the timer, and says what it was for.
    pub(super) fn stop_timer(&mut self) -> Option<Wait> {
        let (end, wait) = self.qp.timer.take()?;
        self.port.timers.remove(&(end, self.qp.number));
        Some(wait)
    }

    pub(super) fn raise(&mut self, subject: Subject, event: EventType) {
        self.host.events.push(Event::Async(self.port.node, subject, event));
    }

    /// Checks an access by key.
    pub(super) fn resolve(&self, pd: Pdn, sge: Sge, needed: Access) -> Result<Span, Denied> {
        let (node, key) = (self.port.node, Key(sge.lkey));
        if self.port.invalidated.contains(&key) {
            return Err(Denied::Invalidated(key));
        }
        Ok(self.host.regions.resolve(node, pd, key, sge.addr, sge.length.into(), needed)?)
    }

    /// Checks a peer's access, by the key of a region or of a window.
    pub(super) fn resolve_remote(&self, range: Sge, needed: Access) -> Result<Span, Denied> {
        let (pd, key) = (self.qp.pd, Key(range.lkey));
        if self.windows.knows(key) {
            let opened = self.windows.resolve((self.qp.number, pd), range, needed);
            let (Key(lkey), addr) = opened.map_err(Denied::Window)?;
            return self.resolve(pd, Sge { addr, lkey, ..range }, Access::empty());
        }
        self.resolve(pd, range, needed)
    }

    /// Binds a window, or says why not.
    pub(super) fn bind(&mut self, binding: Binding) -> Result<(), String> {
        let region = self.host.regions.get(binding.region).filter(|it| it.node == self.port.node);
        self.windows.bind((self.qp.number, self.qp.pd), binding, region)
    }

    /// Checks local buffers. Empty ones are skipped, whatever their keys.
    pub(super) fn resolve_local(
        &self,
        pd: Pdn,
        sges: &[Sge],
        needed: Access,
    ) -> Result<Vec<Span>, Denied> {
        let resolve = |sge: &Sge| {
            let region = self.host.regions.get(Key(sge.lkey));
            let shift = region
                .filter(|_| self.port.quirks.ignores_local_iova)
                .map_or(0, |region| region.iova.wrapping_sub(region.address));
            self.resolve(pd, Sge { addr: sge.addr.wrapping_add(shift), ..*sge }, needed)
        };
        sges.iter().filter(|sge| sge.length > 0).map(resolve).collect()
    }

    /// Checks the buffers of a send request.
    pub fn resolve_send(&self, opcode: WrOpcode, sges: &[Sge]) -> Result<Vec<Span>, Denied> {
        let writes = match opcode {
            WrOpcode::SEND_WITH_INV => self.port.quirks.invalidating_send_needs_write,
            _ => (WrOpcode::RDMA_READ..=WrOpcode::ATOMIC_FETCH_AND_ADD).contains(&opcode),
        };
        self.resolve_local(self.qp.pd, sges, if writes { Access::LOCAL_WRITE } else { Access(0) })
    }

    /// Invalidates a key of the QP's domain. Returns false if it is a region's key that is passed over.
    pub(super) fn invalidate(&mut self, key: Key) -> Result<bool, String> {
        if !self.port.quirks.invalidates_regions {
            return self.windows.invalidate((self.qp.number, self.qp.pd), key).map(|()| true);
        }
        let owner = self.host.regions.get(key).map(|region| (region.node, region.pd));
        let exists = owner == Some((self.port.node, self.qp.pd));
        self.port.invalidated.extend(exists.then_some(key));
        Ok(exists)
    }

    /// Records why a request is about to complete with an error.
    pub(super) fn explain(&self, wr_id: u64, status: WcStatus, why: &dyn Display) {
        if status != WcStatus::WR_FLUSH_ERR {
            self.port.hooks.cause(self.qp.number.0, wr_id, status.0, 0, format_args!("{why}"));
        }
    }

    /// Delivers a completion. A CQ that has no room takes the QP down with it.
    pub(super) fn complete(&mut self, cq: Cqn, entry: Wc, solicited: bool) {
        if !self.enter(cq, entry, solicited) {
            let tells = !self.port.quirks.overflow_hides_last_wqe;
            self.enter_error(WcStatus::LOC_QP_OP_ERR, &"a CQ of the QP overflowed", tells);
        }
    }

    /// Completes a receive with an error.
    pub fn fail_receive(&mut self, wr_id: u64, status: WcStatus) {
        let entry = Wc { wr_id, status, opcode: WcOpcode::RECV, ..Wc::default() };
        self.enter(self.qp.recv_cq, entry, true);
    }

    /// Returns false if the CQ has overflowed.
    fn enter(&mut self, cq: Cqn, entry: Wc, solicited: bool) -> bool {
        let entry = Wc { qp_num: self.qp.number.0, ..entry };
        let Some(entered) = self.queues.complete(cq, &entry, solicited) else {
            self.port.hooks.overflowed();
            self.raise(Subject::Cq(cq), EventType::CQ_ERR);
            return false;
        };
        self.port.hooks.trace(|| ferrule_trace::Event::CqEnter {
            qpn: entry.qp_num,
            slot: entered.slot,
            wr_id: entry.wr_id,
            status: entry.status.0,
            opcode: entry.opcode.0,
            length: entry.byte_len,
        });
        self.host.events.extend(entered.notifies.then_some(Event::Completion(self.port.node, cq)));
        true
    }

    /// Enters the error state. A receive in use completes with `status`, for the reason given.
    pub(super) fn fail(&mut self, status: WcStatus, why: &dyn Display) {
        self.enter_error(status, why, true);
    }

    /// Enters the error state for a reason that lies with no receive.
    pub(super) fn flush(&mut self) {
        self.fail(WcStatus::WR_FLUSH_ERR, &"");
    }

    /// Flushes the receives now, and the sends at the QP's next turn.
    fn enter_error(&mut self, status: WcStatus, why: &dyn Display, tells_last_wqe: bool) {
        if matches!(self.qp.state, QpState::ERR | QpState::RESET) {
            return;
        }
        self.qp.state = QpState::ERR;
        self.stop_timer();
        self.port.engine.forget(self.qp.number);
        self.schedule();
        if let Some(receive) = self.qp.held.take() {
            self.explain(receive.wr_id, status, why);
            self.fail_receive(receive.wr_id, status);
        }
        if let Receives::Own(_) = self.qp.receives {
            self.flush_receives();
        } else if tells_last_wqe {
            self.raise(Subject::Qp(self.qp.number), EventType::QP_LAST_WQE_REACHED);
        }
    }

    /// Completes as flushed what is in the QP's own receive queue.
    pub fn flush_receives(&mut self) {
        for wr_id in self.queues.flush_receives(self.qp.number) {
            self.fail_receive(wr_id, WcStatus::WR_FLUSH_ERR);
        }
    }
}
