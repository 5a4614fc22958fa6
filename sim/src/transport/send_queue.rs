//! A send queue: the posted requests, and how far their packets have got.
//!
//! Packets are counted by a serial number that never wraps, and become PSNs only on the wire.
//! `acked <= next <= sent <= posted` always holds. The driver's own requests use a spare slot and
//! no serial numbers. Each request carries its own mark, so none is left behind in a slot.
//!
//! A [`Local`] request has no packets. It runs once it is the oldest, and nothing behind it is sent
//! before then.

use std::collections::VecDeque;
use std::fmt::Display;

use ferrule_abi::uverbs::QpDest;
use ferrule_abi::verbs::{QpState, SendFlags, Sge, Wc, WcFlags, WcOpcode, WcStatus, WrOpcode};
use ferrule_trace::Event;

use super::context::Scope;
use super::packet::{Message, Psn, SendWr, Target};
use super::window::Binding;
use crate::base::memory::Span;
use crate::base::region::Key;

/// What a request does that sends nothing.
#[derive(Debug)]
pub enum Local {
    /// Binds a window.
    Bind(Binding),
    /// Invalidates a window.
    Invalidate(Key),
    /// Succeeds, though for this reason its message is dropped.
    Drop(String),
    /// Fails with this status, for this reason.
    Fail(WcStatus, String),
}

/// A posted request.
#[derive(Debug)]
pub(super) struct Wqe {
    pub wr_id: u64,
    pub message: Message,
    /// The caller's buffers, whose keys are checked again at each use.
    pub sges: Vec<Sge>,
    pub inline: Option<Span>,
    local: Option<Local>,
    /// Where a datagram goes. It is a copy, so the address handle may be destroyed.
    pub address: Option<QpDest>,
    /// The serial number of its first packet.
    pub first: u64,
    /// The serial number after its last packet.
    pub end: u64,
    /// What it completes as, or `None` for the driver's own request, which the user never sees.
    completion: Option<WcOpcode>,
    ssn: u32,
}

/// A send queue.
#[derive(Debug, Default)]
pub struct SendQueue {
    /// The requests that have not completed, oldest first.
    pub(super) wqes: VecDeque<Wqe>,
    /// The oldest packet that has not been acknowledged.
    pub(super) acked: u64,
    /// The packet to send next.
    pub(super) next: u64,
    /// The first packet that has never been sent.
    pub(super) sent: u64,
    /// The first packet of the next request to be posted.
    pub(super) posted: u64,
    /// The serial number that follows each local request.
    pub(super) locals: VecDeque<u64>,
    /// The PSN of serial number 0.
    origin: Psn,
    /// Whether one of `wqes` is the driver's.
    has_own: bool,
    /// The slot of the oldest request, for traces.
    last: u32,
    /// How many requests have been posted.
    ssn: u32,
}

fn slots(scope: &Scope) -> u32 {
    scope.qp.attr.max_send_wr + 1 + u32::from(scope.port.quirks.own_request.is_some())
}

impl SendQueue {
    /// How many of the user's requests have not completed.
    pub fn outstanding(&self) -> u32 {
        self.wqes.len() as u32 - u32::from(self.has_own)
    }

    /// The PSN of a packet.
    pub(super) fn psn(&self, serial: u64) -> Psn {
        self.origin.plus(serial)
    }

    /// Makes `psn` the first PSN of the next request.
    pub(super) fn set_psn(&mut self, psn: Psn) {
        self.origin = psn.plus(self.posted.wrapping_neg());
    }

    /// The request that a packet belongs to.
    pub(super) fn wqe_of(&self, serial: u64) -> Option<&Wqe> {
        self.wqes.get(self.wqes.partition_point(|wqe| wqe.end <= serial))
    }

    /// Queues a request that the model has checked, and for which there is room. `address` is a
    /// datagram's. With no `completion` it is the driver's own.
    pub fn post(
        &mut self,
        scope: &mut Scope,
        request: &SendWr,
        address: Option<QpDest>,
        completion: Option<WcOpcode>,
    ) {
        self.push(scope, request, address, completion, None);
    }

    /// Queues a request that sends nothing, and for which there is room.
    pub fn post_local(
        &mut self,
        scope: &mut Scope,
        request: &SendWr,
        done: WcOpcode,
        local: Local,
    ) {
        self.locals.push_back(self.posted);
        self.push(scope, request, None, Some(done), Some(local));
    }

    fn push(
        &mut self,
        scope: &mut Scope,
        request: &SendWr,
        address: Option<QpDest>,
        completion: Option<WcOpcode>,
        local: Option<Local>,
    ) {
        let message = Message::new(request, scope.qp.mtu());
        let (wr_id, first, slots) = (request.wr_id, self.posted, slots(scope));
        let has_packets = completion.is_some() && local.is_none();
        let end = first + if has_packets { u64::from(message.packets()) } else { 0 };
        let (sges, ssn) = (request.sg_list.to_vec(), self.ssn.wrapping_add(1));
        (self.posted, self.ssn) = (end, ssn);
        let inline = request.inline.cloned();
        self.wqes.push_back(Wqe {
            wr_id,
            message,
            sges,
            inline,
            local,
            address,
            first,
            end,
            completion,
            ssn,
        });
        scope.port.hooks.trace(|| Event::Post {
            qpn: scope.qp.number.0,
            qp_type: scope.qp.transport.0,
            wr_id,
            opcode: message.opcode.0,
            send_flags: message.flags.0,
            length: message.length,
            num_sge: request.sg_list.len() as u32,
            psn: self.psn(first).get(),
            last_psn: self.psn(end.max(first + 1) - 1).get(),
            ssn,
            queue_size: slots,
            free_slots: scope.qp.attr.max_send_wr - self.outstanding(),
            head: (self.last + self.wqes.len() as u32 - 1) % slots,
            last: self.last,
            owner: scope.qp.owner,
        });
    }

    /// Queues the driver's own request, if its slot is free. It rides on the first request behind
    /// it and shares that request's fate, so an unready peer does no harm.
    pub(super) fn post_own(&mut self, scope: &mut Scope, opcode: WrOpcode) {
        if !std::mem::replace(&mut self.has_own, true) {
            let (send_flags, target) = (SendFlags::empty(), Target::Peer);
            let request = SendWr {
                wr_id: 0,
                opcode,
                send_flags,
                imm_data: 0,
                target,
                sg_list: &[],
                inline: None,
            };
            self.post(scope, &request, None, None);
        }
    }

    /// Completes the requests whose packets have all been acknowledged.
    pub(super) fn complete_acked(&mut self, scope: &mut Scope) {
        let is_done = |wqe: &Wqe, acked| wqe.end <= acked && wqe.local.is_none();
        while scope.qp.is_sending() && self.wqes.front().is_some_and(|it| is_done(it, self.acked)) {
            self.complete_oldest(scope, WcStatus::SUCCESS);
        }
    }

    /// Runs the local requests that are oldest. One that fails takes the QP with it.
    pub(super) fn run_locals(&mut self, scope: &mut Scope) {
        while let (QpState::RTS, Some(&Wqe { local: Some(ref local), wr_id, .. })) =
            (scope.qp.state, self.wqes.front())
        {
            let refused = |why| (WcStatus::MW_BIND_ERR, why);
            let outcome = match local {
                Local::Bind(binding) => scope.bind(*binding).map_err(refused),
                Local::Invalidate(key) => scope.invalidate(*key).map(drop).map_err(refused),
                Local::Drop(why) => {
                    scope.port.hooks.undelivered(scope.qp.number.0, wr_id, format_args!("{why}"));
                    Ok(())
                }
                Local::Fail(status, why) => Err((*status, why.clone())),
            };
            match outcome {
                Ok(()) => self.complete_oldest(scope, WcStatus::SUCCESS),
                Err((status, why)) => {
                    self.fail_oldest(scope, status, &why);
                    scope.flush();
                }
            }
        }
    }

    /// Completes the user's oldest request with an error, and any of the driver's before it.
    pub(super) fn fail_oldest(&mut self, scope: &mut Scope, status: WcStatus, why: &dyn Display) {
        while self.wqes.front().is_some_and(|wqe| wqe.completion.is_none()) {
            self.complete_oldest(scope, status);
        }
        if let Some(wqe) = self.wqes.front() {
            scope.explain(wqe.wr_id, status, why);
            self.complete_oldest(scope, status);
        }
    }

    /// Completes every request as flushed, signalled or not.
    pub(super) fn flush(&mut self, scope: &mut Scope) {
        while !self.wqes.is_empty() {
            self.complete_oldest(scope, WcStatus::WR_FLUSH_ERR);
        }
    }

    fn complete_oldest(&mut self, scope: &mut Scope, status: WcStatus) {
        let Some(Wqe { wr_id, message, end, completion, ssn, local, .. }) = self.wqes.pop_front()
        else {
            return;
        };
        if local.is_some() {
            self.locals.pop_front();
        }
        scope.queues.retire_send(scope.qp.number);
        let counters = &mut scope.port.counters;
        counters.sends +=
            u64::from((completion, status) == (Some(WcOpcode::SEND), WcStatus::SUCCESS));
        counters.retries_exceeded += u64::from(status == WcStatus::RETRY_EXC_ERR);
        counters.rnr_retries_exceeded += u64::from(status == WcStatus::RNR_RETRY_EXC_ERR);
        scope.port.hooks.trace(|| Event::SendCompletion {
            qpn: scope.qp.number.0,
            qp_type: scope.qp.transport.0,
            slot: self.last,
            wr_id,
            length: message.length,
            ssn,
            opcode: message.opcode.0,
            send_flags: message.flags.0,
        });
        self.last = (self.last + 1) % slots(scope);
        for mark in [&mut self.acked, &mut self.next, &mut self.sent] {
            *mark = end.max(*mark);
        }
        let signalled =
            scope.qp.attr.sq_sig_all != 0 || message.flags.contains(SendFlags::SIGNALED);
        match completion {
            None => self.has_own = false,
            Some(opcode) if signalled || status != WcStatus::SUCCESS => {
                let mut entry =
                    Wc { wr_id, status, opcode, byte_len: message.length, ..Wc::default() };
                let is_flagged = message.has_immediate() && scope.port.quirks.flags_immediate_sends;
                entry.wc_flags.set(WcFlags::WITH_IMM, is_flagged);
                scope.complete(scope.qp.send_cq, entry, false);
            }
            Some(_) => {}
        }
    }
}
