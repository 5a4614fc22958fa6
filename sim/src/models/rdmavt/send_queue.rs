//! A send queue: the posted requests, and how far their packets have got.
//!
//! Packets are counted by a serial number that never wraps, and become PSNs only on the wire.
//! `acked <= next <= sent <= posted` always holds. The driver's own requests use a spare slot and
//! no serial numbers. Each request carries its own mark, so none is left behind in a slot.

use std::collections::VecDeque;
use std::fmt;

use ferrule_abi::rdmavt::{OPFN_OPCODE, Transport};
use ferrule_abi::verbs::{Access, SendFlags, Wc, WcOpcode, WcStatus, WrOpcode};
use ferrule_trace::Event;

use super::adapter::{MAX_MESSAGE, MAX_MTU, reserved_slots};
use super::packet::{Message, Psn};
use super::qp::Qp;
use super::scope::Scope;
use crate::base::ids::Pdn;
use crate::base::memory::total_len;
use crate::base::refusal::Result;
use crate::kernel::driver::{AhAttr, SendWr, Sge, Target};
use crate::{refusal, require};

/// A posted request.
#[derive(Debug)]
pub struct Wqe {
    /// The caller's tag.
    pub wr_id: u64,
    /// What to send.
    pub message: Message,
    /// The caller's buffers, whose keys are checked again at each use.
    pub sges: Vec<Sge>,
    /// Where a datagram goes. It is a copy, so the address handle may be destroyed.
    pub address: Option<AhAttr>,
    /// The serial number of its first packet.
    pub first: u64,
    /// The serial number after its last packet.
    pub end: u64,
    /// What it completes as, or `None` for the driver's own request, which the user never sees.
    completion: Option<WcOpcode>,
    ssn: u32,
}

impl Wqe {
    /// The right that its buffers need. rdmavt asks `SEND_WITH_INV` for write access as well.
    pub fn local_access(opcode: WrOpcode) -> Access {
        if opcode >= WrOpcode::RDMA_READ { Access::LOCAL_WRITE } else { Access::empty() }
    }
}

/// A send queue.
#[derive(Debug, Default)]
pub struct SendQueue {
    /// The requests that have not completed, oldest first.
    pub wqes: VecDeque<Wqe>,
    /// The oldest packet that has not been acknowledged.
    pub acked: u64,
    /// The packet to send next.
    pub next: u64,
    /// The first packet that has never been sent.
    pub sent: u64,
    /// The first packet of the next request to be posted.
    pub posted: u64,
    /// The PSN of serial number 0.
    origin: Psn,
    /// How many of `wqes` are the driver's.
    reserved: u32,
    /// The slot of the oldest request, for traces.
    last: u32,
    /// How many requests have been posted.
    ssn: u32,
}

impl SendQueue {
    /// The PSN of a packet.
    pub fn psn(&self, serial: u64) -> Psn {
        self.origin.plus(serial)
    }

    /// Makes `psn` the first PSN of the next request.
    pub fn set_psn(&mut self, psn: Psn) {
        self.origin = psn.plus(self.posted.wrapping_neg());
    }

    /// The request that a packet belongs to.
    pub fn wqe_of(&self, serial: u64) -> Option<&Wqe> {
        self.wqes.get(self.wqes.partition_point(|wqe| wqe.end <= serial))
    }

    fn user_requests(&self) -> u32 {
        self.wqes.len() as u32 - self.reserved
    }
}

impl Qp {
    /// Checks and queues one request. `address` is a datagram's address handle, with its domain.
    pub fn post(
        &mut self,
        scope: &mut Scope,
        request: &SendWr,
        address: Option<(Pdn, AhAttr)>,
    ) -> Result<()> {
        let &SendWr { wr_id, opcode, send_flags: flags, imm_data, target, sg_list } = request;
        let (num_sge, cap) = (sg_list.len(), self.attr.cap);
        let most = cap.max_send_sge;
        require!(num_sge <= most as usize, EINVAL, "num_sge {num_sge} exceeds max_send_sge {most}");
        let (driver, transport) = (scope.port.driver, self.transport);
        let operation = driver.operation(transport, opcode).ok_or_else(|| {
            refusal!(EINVAL, "{} has no {opcode} on a QP of type {transport:?}", driver.name())
        })?;
        let mtu = if transport == Transport::Ud { MAX_MTU } else { self.mtu() };
        let mut message = Message { opcode, flags, imm_data, target, length: 0, mtu };
        self.check_fetch(&message, sg_list)?;
        require!(
            address.is_none_or(|(pd, _)| pd == self.pd),
            EINVAL,
            "the address handle is in another PD than the QP"
        );
        require!(
            self.sq.user_requests() < cap.max_send_wr,
            ENOMEM,
            "the send queue holds max_send_wr = {} requests; wait for one to complete",
            cap.max_send_wr
        );
        let buffers = scope.resolve_local(self.pd, sg_list, Wqe::local_access(opcode));
        let length = total_len(&buffers.map_err(|denied| refusal!(EINVAL, "bad lkey: {denied}"))?);
        let most = if transport == Transport::Ud { MAX_MTU } else { MAX_MESSAGE };
        require!(
            length <= most.into(),
            EINVAL,
            "the message has {length} bytes; {most} can be sent"
        );
        message.length = length as u32;

        let first = self.sq.posted;
        self.push(
            scope,
            Wqe {
                wr_id,
                message,
                sges: sg_list.to_vec(),
                address: address.map(|(_, attr)| attr),
                first,
                end: first + u64::from(message.packets()),
                completion: Some(operation.completion),
                ssn: self.sq.ssn.wrapping_add(1),
            },
        );
        Ok(())
    }

    fn check_fetch(&self, message: &Message, sges: &[Sge]) -> Result<()> {
        require!(
            !message.is_atomic()
                || sges.first().is_some_and(|sge| sge.length >= 8 && sge.addr % 8 == 0),
            EINVAL,
            "an atomic needs a first SGE of at least 8 bytes, aligned to 8"
        );
        require!(
            !message.fetches() || self.attr.max_rd_atomic > 0,
            EINVAL,
            "{} needs max_rd_atomic above 0; set it when the QP goes to RTS",
            message.opcode
        );
        Ok(())
    }

    /// Queues hfi1's negotiation of optional features, if a spare slot is free. It rides on the
    /// first request behind it and shares that request's fate, so an unready peer does no harm.
    pub fn post_negotiation(&mut self, scope: &mut Scope) {
        if self.sq.reserved == reserved_slots(scope.port.driver) {
            return;
        }
        self.sq.reserved += 1;
        let message = Message {
            opcode: WrOpcode(OPFN_OPCODE),
            flags: SendFlags::empty(),
            imm_data: 0,
            target: Target::Peer,
            length: 0,
            mtu: self.mtu(),
        };
        self.push(
            scope,
            Wqe {
                wr_id: 0,
                message,
                sges: Vec::new(),
                address: None,
                first: self.sq.posted,
                end: self.sq.posted,
                completion: None,
                ssn: self.sq.ssn.wrapping_add(1),
            },
        );
    }

    fn slots(&self, scope: &Scope) -> u32 {
        self.attr.cap.max_send_wr + 1 + reserved_slots(scope.port.driver)
    }

    fn push(&mut self, scope: &mut Scope, wqe: Wqe) {
        (self.sq.posted, self.sq.ssn) = (wqe.end, wqe.ssn);
        self.sq.wqes.push_back(wqe);
        let (sq, slots) = (&self.sq, self.slots(scope));
        let position = sq.wqes.len() - 1;
        let wqe = &sq.wqes[position];
        scope.port.hooks.trace(|| Event::Post {
            qpn: self.number.0,
            qp_type: self.transport as u32,
            wr_id: wqe.wr_id,
            opcode: wqe.message.opcode.0,
            send_flags: wqe.message.flags.0,
            length: wqe.message.length,
            num_sge: wqe.sges.len() as u32,
            psn: sq.psn(wqe.first).get(),
            last_psn: sq.psn(wqe.end.max(wqe.first + 1) - 1).get(),
            ssn: wqe.ssn,
            queue_size: slots,
            free_slots: self.attr.cap.max_send_wr - sq.user_requests(),
            head: (sq.last + position as u32) % slots,
            last: sq.last,
            owner: self.owner,
        });
    }

    /// Completes the requests whose packets have all been acknowledged.
    pub fn complete_acked(&mut self, scope: &mut Scope) {
        while self.is_sending() && self.sq.wqes.front().is_some_and(|wqe| wqe.end <= self.sq.acked)
        {
            self.complete_oldest(scope, WcStatus::SUCCESS);
        }
    }

    /// Completes the user's oldest request with an error, and any of the driver's before it.
    pub fn fail_oldest(&mut self, scope: &mut Scope, status: WcStatus, why: &dyn fmt::Display) {
        while let Some(wqe) = self.sq.wqes.front() {
            let is_users = wqe.completion.is_some();
            if is_users {
                scope.explain(self.number, wqe.wr_id, status, why);
            }
            self.complete_oldest(scope, status);
            if is_users {
                break;
            }
        }
    }

    /// Completes every request as flushed, signalled or not.
    pub fn flush_sends(&mut self, scope: &mut Scope) {
        while !self.sq.wqes.is_empty() {
            self.complete_oldest(scope, WcStatus::WR_FLUSH_ERR);
        }
    }

    fn complete_oldest(&mut self, scope: &mut Scope, status: WcStatus) {
        let Some(wqe) = self.sq.wqes.pop_front() else { return };
        let slot = self.sq.last;
        self.sq.last = (slot + 1) % self.slots(scope);
        let sq = &mut self.sq;
        for mark in [&mut sq.acked, &mut sq.next, &mut sq.sent] {
            *mark = wqe.end.max(*mark);
        }
        scope.port.hooks.trace(|| Event::SendCompletion {
            qpn: self.number.0,
            qp_type: self.transport as u32,
            slot,
            wr_id: wqe.wr_id,
            length: wqe.message.length,
            ssn: wqe.ssn,
            opcode: wqe.message.opcode.0,
            send_flags: wqe.message.flags.0,
        });
        let Some(opcode) = wqe.completion else {
            self.sq.reserved -= 1;
            return;
        };
        let signalled = self.attr.sq_sig_all || wqe.message.flags.contains(SendFlags::SIGNALED);
        if signalled || status != WcStatus::SUCCESS {
            let entry = Wc {
                wr_id: wqe.wr_id,
                status,
                opcode,
                byte_len: wqe.message.length,
                qp_num: self.number.0,
                ..Wc::default()
            };
            self.complete(scope, self.send_cq, &entry, false);
        }
    }
}
