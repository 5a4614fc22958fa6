//! The receiving end: which QP a packet is for, whether it may, and moving the bytes.

use ferrule_abi::efa::command::DeviceCaps;
use ferrule_abi::efa::io::{GRH_SIZE, LKEY_MASK, Op};
use ferrule_abi::verbs::{Access, Gid, QpState};

use super::adapter::Adapter;
use super::completion::Arrival;
use super::event_counters::QpEvents;
use super::failure::Failure;
use super::queue_pair::Transport;
use super::receive_queue::Receive;
use super::wqe::{Payload, Request};
use crate::base::fault::Queue;
use crate::base::host::Host;
use crate::base::ids::{Pdn, Qpn};
use crate::base::memory::{self, CopyFault, MemoryFault, Span};
use crate::base::region::{Key, KeyError};

/// The sender, as its packets identify it.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub gid: Gid,
    pub qp: u16,
    pub transport: Transport,
    pub unsolicited_write_recv: bool,
}

/// Consecutive packets of one request: all of a send, or part of an RDMA operation.
pub(super) struct Slice<'a> {
    pub origin: Origin,
    pub request: &'a Request,
    /// The sender's buffers.
    pub local: &'a [Span],
    pub offset: u64,
    pub length: u64,
    /// The incarnation of the QP that told the request to wait, if one has.
    pub waits_for: Option<u64>,
}

/// Why a slice was not accepted.
pub(super) enum Declined {
    /// This incarnation of the QP has no receive posted.
    NotReady(u64),
    Failed(Failure),
}

impl From<Failure> for Declined {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl Slice<'_> {
    fn is_last(&self) -> bool {
        self.offset + self.length == self.request.payload.length()
    }

    /// Copies its part of a request whose bytes have the same offsets at both ends.
    fn copy(&self, source: &[Span], destination: &[Span]) -> Result<(), CopyFault> {
        let part = self.offset..self.offset + self.length;
        memory::copy_part(source, destination, part, self.request.payload.length())
    }

    /// Copies the sender's bytes into `destination`, from `offset` on.
    fn deliver(&self, destination: &[Span], offset: u64) -> Result<(), CopyFault> {
        match &self.request.payload {
            Payload::Inline { bytes, length } => {
                memory::scatter(destination, offset, &bytes[..*length])
                    .map_err(CopyFault::Destination)
            }
            Payload::Buffers { .. } if offset == self.offset => self.copy(self.local, destination),
            Payload::Buffers { .. } => {
                memory::copy(self.local, self.offset, destination, offset, self.length)
            }
        }
    }

    fn arrival(&self, room_for_grh: u64) -> Arrival {
        Arrival {
            op: self.request.ticket.op,
            length: (room_for_grh + self.request.payload.length()) as u32,
            source: self.origin.gid,
            source_qp: self.origin.qp,
            immediate: self.request.immediate,
        }
    }
}

impl Adapter {
    /// The memory behind a buffer. An empty one has no address, and only RDMA looks at its key.
    pub(super) fn resolve(
        &self,
        host: &mut Host,
        (pd, op): (Pdn, Op),
        (key, address, length): (u32, u64, u64),
        needed: Access,
    ) -> Result<Option<Span>, KeyError> {
        let (regions, key) = (&host.regions, Key(key));
        let start = || regions.get(key).map_or(0, |region| region.iova);
        let address = if length > 0 { address } else { start() };
        let resolve = || regions.resolve(self.node, pd, key, address, length, needed);
        (length > 0 || op != Op::Send).then(resolve).transpose()
    }

    /// Acts on a slice. `spans` is empty, and lent so that nothing is allocated.
    pub(super) fn respond(
        &mut self,
        host: &mut Host,
        slice: &Slice,
        spans: &mut Vec<Span>,
    ) -> Result<(), Declined> {
        let slot = self.addressee(slice)?;
        match slice.request.ticket.op {
            Op::Send => self.take_message(host, slot, slice, spans),
            Op::RdmaWrite => self.take_write(host, slot, slice),
            Op::RdmaRead => Ok(self.serve_read(host, slot, slice)?),
        }
    }

    fn addressee(&self, slice: &Slice) -> Result<u32, Failure> {
        let Request { dest_qp: number, qkey: sent, .. } = *slice.request;
        let slot = self.find_qp(Qpn(number.into()));
        let slot = slot.filter(|&slot| self.qps[slot].transport == slice.origin.transport);
        let incarnation = slot.map(|slot| self.qps[slot].incarnation);
        if slice.waits_for.is_some() && slice.waits_for != incarnation {
            return Err(Failure::PeerReset(number));
        }
        let slot = slot.ok_or(Failure::NoSuchQp(number, slice.origin.transport))?;
        let attributes = &self.qps[slot].attributes;
        if matches!(attributes.state, QpState::RESET | QpState::INIT | QpState::ERR) {
            return Err(Failure::PeerNotReceiving(number, attributes.state));
        }
        if sent != attributes.qkey {
            return Err(Failure::WrongQkey { qp: number, sent, expected: attributes.qkey });
        }
        Ok(slot)
    }

    fn oldest_receive(&mut self, slot: u32) -> Result<Receive, Declined> {
        let qp = &mut self.qps[slot];
        let (number, incarnation) = (qp.number, qp.incarnation);
        match qp.receive.peek() {
            Ok(receive) => receive.ok_or(Declined::NotReady(incarnation)),
            Err(overrun) => {
                self.break_qp(slot, overrun);
                Err(Failure::PeerNotReceiving(number, QpState::ERR).into())
            }
        }
    }

    fn forced_receive_failure(&self, slot: u32) -> Option<Failure> {
        self.hooks.forced_status(Queue::Recv, self.qps[slot].number.into()).map(Failure::Forced)
    }

    fn take_message(
        &mut self,
        host: &mut Host,
        slot: u32,
        slice: &Slice,
        spans: &mut Vec<Span>,
    ) -> Result<(), Declined> {
        let receive = self.oldest_receive(slot)?;
        let skip = if slice.origin.transport == Transport::Ud { GRH_SIZE as u64 } else { 0 };
        let prepared = self.receive_buffers(host, slot, &receive, skip + slice.length, spans);
        let outcome = match prepared.map(|()| slice.deliver(spans, skip)) {
            // Nothing left the sender, so the receive stays posted.
            Ok(Err(CopyFault::Source(fault))) => return Err(Failure::LocalMemory(fault).into()),
            Ok(Err(CopyFault::Destination(fault @ MemoryFault::OwnerGone))) => {
                return Err(Failure::RemoteMemory(fault).into());
            }
            Ok(Err(CopyFault::Destination(fault))) => Err(Failure::LocalMemory(fault)),
            // The sender succeeds, so the bytes must have landed.
            Ok(Ok(())) => self.forced_receive_failure(slot).map_or(Ok(()), Err),
            Err(failure) => Err(failure),
        };
        self.qps[slot].receive.consume(&receive);
        if outcome.is_ok() {
            self.statistics.recv_wrs += 1;
            self.statistics.recv_bytes += slice.length;
        }
        let arrival = outcome.map(|()| slice.arrival(skip));
        self.complete_receive(host, slot, Some(receive.id()), arrival);
        match outcome {
            Ok(()) | Err(Failure::Forced(_)) => Ok(()),
            Err(Failure::ReceiveTooShort { length, capacity }) => {
                Err(Failure::PeerReceiveTooShort { length, capacity }.into())
            }
            Err(failure) => Err(Failure::PeerReceiveFailed(failure.status()).into()),
        }
    }

    /// Fills `spans` with a receive's buffers, which must hold `length` bytes.
    fn receive_buffers(
        &self,
        host: &mut Host,
        slot: u32,
        receive: &Receive,
        length: u64,
        spans: &mut Vec<Span>,
    ) -> Result<(), Failure> {
        for descriptor in receive.descriptors()? {
            let buffer =
                (descriptor.lkey_ctrl & LKEY_MASK, descriptor.address, descriptor.length.into());
            let span =
                self.resolve(host, (self.qps[slot].pd, Op::Send), buffer, Access::LOCAL_WRITE);
            spans.extend(span.map_err(Failure::LocalKey)?);
        }
        let capacity = memory::total_len(spans);
        if length > capacity { Err(Failure::ReceiveTooShort { length, capacity }) } else { Ok(()) }
    }

    /// The whole remote buffer of an RDMA request, checked anew for every slice.
    fn rdma_target(
        &self,
        host: &mut Host,
        slot: u32,
        slice: &Slice,
    ) -> Result<Option<Span>, Failure> {
        let (qp, Request { ticket, remote, .. }) = (&self.qps[slot], slice.request);
        let (feature, right) = match ticket.op {
            Op::RdmaRead => (DeviceCaps::RDMA_READ, Access::REMOTE_READ),
            _ => (DeviceCaps::RDMA_WRITE, Access::REMOTE_WRITE),
        };
        if !self.profile.caps.contains(feature) {
            return Err(Failure::PeerLacks(ticket.op));
        }
        if self.profile.checks_peer_ah && self.addresses.find(qp.pd, slice.origin.gid).is_none() {
            return Err(Failure::UnknownPeer(qp.number, slice.origin.gid));
        }
        let buffer = (remote.key, remote.address, remote.length.into());
        self.resolve(host, (qp.pd, ticket.op), buffer, right).map_err(Failure::RemoteKey)
    }

    fn take_write(&mut self, host: &mut Host, slot: u32, slice: &Slice) -> Result<(), Declined> {
        let target = self.rdma_target(host, slot, slice)?;
        let (notifies, qp) = (slice.request.notifies_peer(), &self.qps[slot]);
        if notifies && qp.unsolicited_write_recv != slice.origin.unsolicited_write_recv {
            return Err(Failure::UnsolicitedMismatch(qp.number).into());
        }
        let needs_receive = notifies && !qp.unsolicited_write_recv;
        let receive = needs_receive.then(|| self.oldest_receive(slot)).transpose()?;
        slice.deliver(target.as_slice(), slice.offset).map_err(|fault| match fault {
            CopyFault::Source(fault) => Failure::LocalMemory(fault),
            CopyFault::Destination(fault) => Failure::RemoteMemory(fault),
        })?;
        self.statistics.rdma_write_recv_bytes += slice.length;
        if slice.is_last() {
            self.count(slot, QpEvents::REMOTE_WRITE);
        }
        if slice.is_last() && notifies {
            if let Some(receive) = &receive {
                self.qps[slot].receive.consume(receive);
            }
            let outcome = self.forced_receive_failure(slot).map_or(Ok(slice.arrival(0)), Err);
            self.complete_receive(host, slot, receive.as_ref().map(Receive::id), outcome);
        }
        Ok(())
    }

    fn serve_read(&mut self, host: &mut Host, slot: u32, slice: &Slice) -> Result<(), Failure> {
        let source = self.rdma_target(host, slot, slice)?;
        slice.copy(source.as_slice(), slice.local).map_err(|fault| match fault {
            CopyFault::Source(fault) => Failure::RemoteMemory(fault),
            CopyFault::Destination(fault) => Failure::LocalMemory(fault),
        })?;
        self.statistics.rdma_read_resp_bytes += slice.length;
        if slice.is_last() {
            self.count(slot, QpEvents::REMOTE_READ);
        }
        Ok(())
    }
}
