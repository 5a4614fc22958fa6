//! Finishing a request: its counters, its reason, its CQ entry and its event, in that order.
//!
//! The entry comes after the rest, so a program that has polled it finds everything else done.

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxCqe, WideRxCqe};
use ferrule_abi::efa::status;
use ferrule_abi::verbs::{Gid, QpState, WcOpcode};
use ferrule_trace as trace;

use super::adapter::Adapter;
use super::completion_queue::SubCq;
use super::event_counters::QpEvents;
use super::failure::Failure;
use super::wqe::Ticket;
use crate::base::host::{Event, Host};

/// What a receive completion says about its message.
pub(super) struct Arrival {
    pub op: Op,
    /// With the room for a GRH, on UD.
    pub length: u32,
    pub source: Gid,
    pub source_qp: u16,
    pub immediate: Option<u32>,
}

/// What the trace shows of a completion: id, opcode and length.
type Traced = (u64, WcOpcode, u32);

fn status_of(failure: Option<Failure>) -> u8 {
    failure.map_or(status::OK, Failure::status)
}

impl Adapter {
    /// Tells the trace why a request of the QP in `slot` failed.
    pub(super) fn explain(&self, slot: u32, id: u64, failure: Failure) {
        if failure != Failure::Flushed {
            let (qpn, code) = (self.qps[slot].number.into(), failure.status());
            let status = status::to_verbs(code);
            self.hooks.cause(qpn, id, status, code.into(), format_args!("{failure}"));
        }
    }

    /// Completes a send, RDMA read or RDMA write: with its length, or in error.
    pub(super) fn complete_request(
        &mut self,
        host: &mut Host,
        slot: u32,
        ticket: Ticket,
        outcome: Result<u64, Failure>,
    ) {
        let Ticket { id, op, signalled } = ticket;
        self.statistics.completed(op, outcome.ok());
        self.count(slot, QpEvents::of_request(op, outcome.is_ok()));
        if let Err(failure) = outcome {
            self.explain(slot, id, failure);
            let state = &mut self.qps[slot].attributes.state;
            if failure.blames_request() && *state != QpState::ERR {
                *state = QpState::SQE;
            }
        } else if !signalled {
            return;
        }
        let qp = &self.qps[slot];
        let header = CqeHeader {
            req_id: id as u16,
            status: status_of(outcome.err()),
            flags: CqeHeader::SEND_QUEUE | (op as u8) << CqeHeader::OP_SHIFT,
            qp_num: qp.number,
        };
        let req_id_high = [16, 32, 48].map(|shift| (id >> shift) as u16);
        let base = zerocopy::transmute!(TxCqe { header, req_id_high, reserved: [0; 4] });
        let opcode = match op {
            Op::Send => WcOpcode::SEND,
            Op::RdmaRead => WcOpcode::RDMA_READ,
            Op::RdmaWrite => WcOpcode::RDMA_WRITE,
        };
        let entry = WideRxCqe { base, extension: [0; 16] };
        self.enter(host, qp.send_cq, entry, (id, opcode, outcome.unwrap_or(0) as u32));
    }

    /// Completes the receive with this `id`, or with none for an unsolicited write.
    pub(super) fn complete_receive(
        &mut self,
        host: &mut Host,
        slot: u32,
        id: Option<u16>,
        outcome: Result<Arrival, Failure>,
    ) {
        let failure = outcome.as_ref().err().copied();
        self.count(slot, if failure.is_none() { QpEvents::RECV } else { QpEvents::RECV_ERROR });
        // A program that has received is likely to answer.
        self.send_doorbells.expect(slot, host.now);
        let req_id = id.unwrap_or_default();
        let (mut entry, mut opcode, mut length) = (WideRxCqe::default(), WcOpcode::RECV, 0);
        match outcome {
            Ok(arrival) => {
                (entry, length) = (self.describe(slot, &arrival), arrival.length);
                if arrival.op == Op::RdmaWrite {
                    opcode = WcOpcode::RECV_RDMA_WITH_IMM;
                }
            }
            Err(failure) => self.explain(slot, req_id.into(), failure),
        }
        let qp = &self.qps[slot];
        let unsolicited = if id.is_none() { CqeHeader::UNSOLICITED } else { 0 };
        let flags = entry.base.header.flags | CqeHeader::RECV_QUEUE | unsolicited;
        entry.base.header =
            CqeHeader { req_id, status: status_of(failure), flags, qp_num: qp.number };
        self.enter(host, qp.recv_cq, entry, (req_id.into(), opcode, length));
    }

    fn describe(&self, slot: u32, arrival: &Arrival) -> WideRxCqe {
        let qp = &self.qps[slot];
        let ah = self.addresses.find(qp.pd, arrival.source);
        let has_immediate = if arrival.immediate.is_some() { CqeHeader::HAS_IMM } else { 0 };
        let flags = has_immediate | (arrival.op as u8) << CqeHeader::OP_SHIFT;
        let mut extension = [0; 16];
        if arrival.op == Op::RdmaWrite {
            extension[..2].copy_from_slice(&arrival.length.to_le_bytes()[2..]);
        } else if ah.is_none() && self.cqs[qp.recv_cq.cq.0].spec.with_sgid {
            extension = arrival.source.0;
        }
        let base = RxCqe {
            header: CqeHeader { flags, ..CqeHeader::default() },
            length: arrival.length as u16,
            ah: ah.map_or(RxCqe::UNKNOWN_AH, |ah| ah.0 as u16),
            src_qp_num: arrival.source_qp,
            immediate: arrival.immediate.unwrap_or_default(),
        };
        WideRxCqe { base, extension }
    }

    fn enter(&mut self, host: &mut Host, to: SubCq, entry: WideRxCqe, traced: Traced) {
        let queue = &mut self.cqs[to.cq.0];
        self.hooks.trace(|| trace::Event::CqEnter {
            qpn: entry.base.header.qp_num.into(),
            slot: queue.next_slot(to.ring),
            wr_id: traced.0,
            status: status::to_verbs(entry.base.header.status),
            opcode: traced.1.0,
            length: traced.2,
        });
        queue.push(to.ring, entry);
        if queue.take_arming() {
            host.events.push(Event::Completion(self.node, to.cq));
        }
        self.cq_doorbells.expect(to.cq.0, host.now);
    }

    /// Completes whatever a QP in an error state may no longer do, and says whether there was any.
    pub(super) fn flush(&mut self, host: &mut Host, slot: u32) -> bool {
        let state = self.qps[slot].attributes.state;
        if !matches!(state, QpState::SQE | QpState::ERR) {
            return false;
        }
        let tickets: Vec<_> = self.qps[slot].outbox.drain().collect();
        let mut receives = Vec::new();
        let queue = &mut self.qps[slot].receive;
        // One ring's worth at most, even if its owner keeps ringing the doorbell.
        while state == QpState::ERR && receives.len() <= usize::from(u16::MAX) {
            let Ok(Some(receive)) = queue.peek() else { break };
            queue.consume(&receive);
            receives.push(receive.id());
        }
        for &ticket in &tickets {
            self.complete_request(host, slot, ticket, Err(Failure::Flushed));
        }
        for &id in &receives {
            self.complete_receive(host, slot, Some(id), Err(Failure::Flushed));
        }
        !(tickets.is_empty() && receives.is_empty())
    }
}
