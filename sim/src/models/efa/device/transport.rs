//! One try at one slice of a request: the sender's checks, the trip there, and the trip back.
//!
//! No packet is ever built. The bytes go from the sender's memory to the receiver's once the
//! receiver has agreed, and packets exist only to be counted and lost.

use std::fmt;

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::Op;
use ferrule_abi::verbs::{Access, Gid};
use ferrule_abi::wire::{Operation, Service, WireOpcode};

use super::adapter::Adapter;
use super::failure::{Failure, Silence};
use super::outbox::Transfer;
use super::queue_pair::Transport;
use super::responder::{Declined, Origin, Slice};
use super::statistics::Traffic;
use super::wqe::{Payload, Request};
use crate::base::fault::Direction;
use crate::base::host::Host;
use crate::base::ids::Ahn;
use crate::base::memory::Span;
use crate::models::efa::profile::MAX_RDMA_SIZE;

/// The most that a transfer moves before other work has a turn, rounded up to whole packets.
pub(super) const SLICE_BYTES: u64 = 1 << 20;

/// Adapters that can reach each other, and themselves.
pub struct Network {
    pub(super) adapters: Vec<Adapter>,
    /// Empty lists that are kept for their capacity.
    pub(super) spare_spans: [Vec<Span>; 2],
    pub(super) spare_slots: Vec<u32>,
}

/// A QP whose turn it is.
#[derive(Clone, Copy)]
pub(super) struct Sender {
    pub node: usize,
    pub slot: u32,
}

/// How a try ended.
pub(super) enum Attempt {
    /// The request is over: its length, or why it failed.
    Finished(Result<u64, Failure>),
    /// A slice was accepted, and more remain.
    Advanced,
    /// The peer has no receive posted.
    NotReady,
    /// No answer came. The failure is for when the retries run out.
    Silent(Failure),
}

/// What the peer said to a slice, or why nothing was heard.
type Answer = Result<Result<(), Declined>, Silence>;

/// One end of a packet's trip.
#[derive(Clone, Copy)]
struct End {
    node: usize,
    qp: u16,
}

impl Adapter {
    /// Checks what the sender can check, fills `spans` with its buffers, and returns the peer.
    fn prepare(
        &mut self,
        host: &mut Host,
        slot: u32,
        request: &Request,
        spans: &mut Vec<Span>,
    ) -> Result<Gid, Failure> {
        let (op, pd, transport) = (request.ticket.op, self.qps[slot].pd, self.qps[slot].transport);
        let (feature, limit, right) = match op {
            Op::Send => (DeviceCaps::empty(), self.profile.mtu, Access::empty()),
            Op::RdmaRead => (DeviceCaps::RDMA_READ, MAX_RDMA_SIZE, Access::LOCAL_WRITE),
            Op::RdmaWrite => (DeviceCaps::RDMA_WRITE, MAX_RDMA_SIZE, Access::empty()),
        };
        if !self.profile.caps.contains(feature) || op != Op::Send && transport == Transport::Ud {
            return Err(Failure::UnsupportedOp(op, transport));
        }
        let address = self.addresses.get_mut(pd, Ahn(request.ah.into()));
        let peer = address.ok_or(Failure::InvalidAh(request.ah))?.gid;
        let length = request.payload.length();
        if length > limit.into() {
            return Err(Failure::TooLong { length, limit });
        }
        if let Payload::Buffers { list, count } = &request.payload {
            for buffer in &list[..*count] {
                let buffer = (buffer.key, buffer.address, buffer.length.into());
                let span = self.resolve(host, (pd, op), buffer, right);
                spans.extend(span.map_err(Failure::LocalKey)?);
            }
        }
        Ok(peer)
    }

    fn origin(&self, slot: u32) -> Origin {
        let qp = &self.qps[slot];
        let unsolicited_write_recv = qp.unsolicited_write_recv;
        Origin { gid: self.gid(), qp: qp.number, transport: qp.transport, unsolicited_write_recv }
    }

    /// Reports what no completion will: why a request has not arrived.
    fn report_undelivered(&self, slot: u32, request: &Request, why: fmt::Arguments) {
        self.hooks.undelivered(self.qps[slot].number.into(), request.ticket.id, why);
    }

    /// A datagram has succeeded once it has left, whatever became of it.
    fn conclude_datagram(
        &self,
        slot: u32,
        request: &Request,
        answer: Answer,
    ) -> Result<(), Failure> {
        let dropped = |why: &dyn fmt::Display| {
            self.report_undelivered(slot, request, format_args!("dropped: {why}"));
        };
        match answer {
            Ok(Ok(())) => {}
            Ok(Err(Declined::Failed(failure))) if failure.blames_request() => return Err(failure),
            Ok(Err(Declined::Failed(failure))) => dropped(&failure),
            Ok(Err(Declined::NotReady(_))) => {
                dropped(&format_args!("peer QP {} has no receive posted", request.dest_qp));
            }
            Err(silence) => dropped(&silence),
        }
        Ok(())
    }

    /// Whether the peer behind a request's address handle has ever answered.
    fn has_answered(&mut self, slot: u32, request: &Request) -> Option<&mut bool> {
        let address = self.addresses.get_mut(self.qps[slot].pd, Ahn(request.ah.into()))?;
        Some(&mut address.has_answered)
    }
}

impl Network {
    pub(super) fn attempt(
        &mut self,
        host: &mut Host,
        from: Sender,
        transfer: &mut Transfer,
    ) -> Attempt {
        let [mut local, mut remote] = std::mem::take(&mut self.spare_spans);
        let peer = self.adapters[from.node].prepare(host, from.slot, &transfer.request, &mut local);
        let attempt = match peer {
            Ok(peer) => {
                let answer = self.exchange(host, from, peer, transfer, &local, &mut remote);
                self.conclude(from, peer, transfer, answer)
            }
            Err(failure) => Attempt::Finished(Err(failure)),
        };
        local.clear();
        remote.clear();
        self.spare_spans = [local, remote];
        attempt
    }

    /// Sends the next slice, or the last one again, and returns the peer's answer.
    fn exchange(
        &mut self,
        host: &mut Host,
        from: Sender,
        peer: Gid,
        transfer: &mut Transfer,
        local: &[Span],
        remote: &mut Vec<Span>,
    ) -> Answer {
        let origin = self.adapters[from.node].origin(from.slot);
        let (length, outbound, inbound) = self.transmit(from.node, transfer);
        let Transfer { ref request, moved: offset, waits_for, .. } = *transfer;
        // Fault rules see InfiniBand's opcodes, and SRD borrows those of reliable datagrams.
        let service = if origin.transport == Transport::Ud { Service::UD } else { Service::RD };
        let opcode = |operation| WireOpcode::new(service, operation).0;
        let operation = match request.ticket.op {
            Op::Send => Operation::SEND_ONLY,
            Op::RdmaWrite => Operation::WRITE_ONLY,
            Op::RdmaRead => Operation::READ_REQUEST,
        };
        let node = self.adapters.iter().position(|adapter| adapter.gid() == peer);
        let here = End { node: from.node, qp: origin.qp };
        let there = End { node: node.ok_or(Silence::NoSuchDevice)?, qp: request.dest_qp };
        if outbound.packets > 0 {
            self.carry(here, there, opcode(operation))?;
        }
        if operation == Operation::READ_REQUEST {
            self.carry(there, here, opcode(Operation::READ_RESPONSE_ONLY))?;
        }

        let answer = match transfer.lost_answer.take() {
            Some(answer) => answer.map_err(Declined::Failed),
            None => {
                let slice = Slice { origin, request, local, offset, length, waits_for };
                let answer = self.adapters[there.node].respond(host, &slice, remote);
                if answer.is_ok() {
                    self.adapters[there.node].statistics.received(outbound);
                    self.adapters[there.node].statistics.transmitted(inbound);
                    self.adapters[here.node].statistics.received(inbound);
                } else if origin.transport == Transport::Ud {
                    self.adapters[there.node].statistics.rx_drops += 1;
                }
                answer
            }
        };
        if service == Service::RD && operation != Operation::READ_REQUEST {
            self.carry(there, here, opcode(Operation::ACK)).inspect_err(|_| {
                transfer.lost_answer = match answer {
                    Ok(()) => Some(Ok(())),
                    Err(Declined::Failed(failure)) => Some(Err(failure)),
                    Err(Declined::NotReady(_)) => None,
                };
            })?;
        }
        Ok(answer)
    }

    /// Chooses the slice to send and counts it. Returns its length and its packets each way.
    fn transmit(&mut self, node: usize, transfer: &mut Transfer) -> (u64, Traffic, Traffic) {
        let adapter = &mut self.adapters[node];
        let mtu = u64::from(adapter.profile.mtu);
        let most =
            if adapter.hooks.drops_packets() { mtu } else { SLICE_BYTES.next_multiple_of(mtu) };
        let is_repeat = transfer.in_flight.is_some();
        let remaining = transfer.request.payload.length() - transfer.moved;
        let length = *transfer.in_flight.get_or_insert(remaining.min(most));
        let data = Traffic { bytes: length, packets: length.div_ceil(mtu).max(1) };
        let (outbound, inbound) = if transfer.request.ticket.op == Op::RdmaRead {
            (Traffic { bytes: 0, packets: (transfer.moved == 0).into() }, data)
        } else {
            (data, Traffic::default())
        };
        if is_repeat {
            adapter.statistics.retransmitted(outbound);
        } else {
            adapter.statistics.transmitted(outbound);
        }
        (length, outbound, inbound)
    }

    /// Takes a packet from one end to the other, unless something loses it.
    fn carry(&mut self, from: End, to: End, opcode: u8) -> Result<(), Silence> {
        let (sender, receiver) = (&self.adapters[from.node], &self.adapters[to.node]);
        if !(sender.link_is_up && receiver.link_is_up) {
            return Err(Silence::LinkDown);
        }
        if sender.hooks.drop_packet(Direction::Tx, opcode, from.qp.into()) {
            return Err(Silence::Dropped);
        }
        if receiver.hooks.drop_packet(Direction::Rx, opcode, to.qp.into()) {
            let complains = !receiver.hooks.suppresses_errors();
            self.adapters[to.node].statistics.rx_drops += u64::from(complains);
            return Err(Silence::Dropped);
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        from: Sender,
        peer: Gid,
        transfer: &mut Transfer,
        answer: Answer,
    ) -> Attempt {
        let (adapter, total) = (&mut self.adapters[from.node], transfer.request.payload.length());
        if adapter.qps[from.slot].transport == Transport::Ud {
            let outcome = adapter.conclude_datagram(from.slot, &transfer.request, answer);
            return Attempt::Finished(outcome.map(|()| total));
        }
        let has_answered = adapter.has_answered(from.slot, &transfer.request).is_some_and(|flag| {
            *flag |= answer.is_ok();
            *flag
        });
        match answer {
            Err(silence) if has_answered => Attempt::Silent(Failure::Unresponsive(peer, silence)),
            Err(silence) => Attempt::Silent(Failure::Unreachable(peer, silence)),
            Ok(Err(Declined::NotReady(incarnation))) => {
                if transfer.waits_for.replace(incarnation).is_none() {
                    let (request, qp) = (&transfer.request, transfer.request.dest_qp);
                    adapter.report_undelivered(
                        from.slot,
                        request,
                        format_args!("waiting: peer QP {qp} has no receive posted"),
                    );
                }
                Attempt::NotReady
            }
            Ok(Err(Declined::Failed(failure))) => Attempt::Finished(Err(failure)),
            Ok(Ok(())) => {
                transfer.moved += transfer.in_flight.take().unwrap_or_default();
                let is_whole = transfer.moved == total;
                if is_whole { Attempt::Finished(Ok(total)) } else { Attempt::Advanced }
            }
        }
    }
}
