//! The admin commands on QPs, CQs and event queues, which place them in the BARs and guest RAM.

use ferrule_abi::verbs::QpState;
use ferrule_sim::base::ids::{Cqn, Pdn, Qpn};
use ferrule_sim::base::refusal::Result;
use ferrule_sim::models::efa::device::{CqSpec, QpChange, QpSpec, Transport};
use ferrule_sim::{refusal, require};

use super::layout::{
    CreateCq, CreateCqReply, CreateEq, CreateQp, CreateQpReply, ModifyQp, QueryQpReply,
};
use crate::event_ring::EventRing;
use crate::function::{EQ_ENTRY_SIZE, EventQueue, Function};
use crate::pci::{self, Doorbell};

impl Function {
    pub(super) fn create_qp(&mut self, command: CreateQp) -> Result<CreateQpReply> {
        let transport = match command.transport {
            CreateQp::UD => Transport::Ud,
            CreateQp::SRD => Transport::Srd,
            other => return Err(refusal!(EINVAL, "there is no transport {other}")),
        };
        let index = self.adapter().next_qp_index()?;
        let llq_offset = index as usize * pci::llq_stride(&self.profile);
        let send_ring = self.llq.slice(llq_offset, command.sq_ring_size as usize);
        let recv_ring = match command.rq_ring_size {
            0 => self.llq.slice(0, 0).expect("nothing fits anywhere"),
            bytes => self.guest.slice(command.rq_base, bytes as usize)?,
        };
        let spec = QpSpec {
            pd: Pdn(command.pd.into()),
            transport,
            send_cq: Cqn(command.send_cq),
            recv_cq: Cqn(command.recv_cq),
            send_depth: command.sq_depth,
            send_ring: send_ring.ok_or_else(|| refusal!(EINVAL, "the send ring is too large"))?,
            send_doorbell: self.fresh_doorbell(Doorbell::Send(index)),
            recv_depth: command.rq_depth,
            recv_ring,
            recv_doorbell: self.fresh_doorbell(Doorbell::Receive(index)),
            service_level: command.service_level,
            unsolicited_write_recv: command.flags & CreateQp::UNSOLICITED_WRITE_RECV != 0,
            long_ids: command.flags & CreateQp::LONG_IDS != 0,
        };
        let created = self.adapter().create_qp(spec)?;
        Ok(CreateQpReply {
            handle: created.qpn.0,
            number: created.qpn.0 as u16,
            reserved: 0,
            send_sub_cq: created.send_sub_cq,
            recv_sub_cq: created.recv_sub_cq,
            sq_doorbell: Doorbell::Send(index).offset(),
            rq_doorbell: Doorbell::Receive(index).offset(),
            llq_offset: llq_offset as u32,
        })
    }

    pub(super) fn modify_qp(&mut self, command: ModifyQp) -> Result<()> {
        let ModifyQp { mask, handle, state, qkey, sq_psn, rnr_retry, .. } = command;
        require!(state <= QpState::ERR.0, EINVAL, "there is no QP state {state}");
        let change = QpChange {
            state: (mask & ModifyQp::STATE != 0).then_some(QpState(state)),
            qkey: (mask & ModifyQp::QKEY != 0).then_some(qkey),
            sq_psn: (mask & ModifyQp::SQ_PSN != 0).then_some(sq_psn),
            rnr_retry: (mask & ModifyQp::RNR_RETRY != 0).then_some(rnr_retry),
        };
        self.adapter().modify_qp(Qpn(handle), change)
    }

    pub(super) fn query_qp(&mut self, qpn: Qpn) -> Result<QueryQpReply> {
        self.adapter().query_qp(qpn).map(|attributes| QueryQpReply {
            state: attributes.state.0,
            qkey: attributes.qkey,
            sq_psn: attributes.sq_psn,
            sq_draining: attributes.sq_draining.into(),
            rnr_retry: attributes.rnr_retry,
        })
    }

    pub(super) fn create_cq(&mut self, command: CreateCq) -> Result<CreateCqReply> {
        let CreateCq { mode, format, depth, event_queue, base, sub_cqs, .. } = command;
        let interrupts = mode & CreateCq::MODE_INTERRUPTS != 0;
        let is_routed = matches!(self.event_queues.get(usize::from(event_queue)), Some(Some(_)));
        require!(is_routed || !interrupts, EINVAL, "there is no event queue {event_queue}");
        let doorbell = Doorbell::Cq(self.adapter().next_cq()?.0);
        let entry_size = u32::from(format & CreateCq::FORMAT_WORDS_MASK) * 4;
        let bytes = u64::from(entry_size * u32::from(depth)) * u64::from(sub_cqs);
        let spec = CqSpec {
            rings: self.guest.span(base, bytes)?,
            depth: depth.into(),
            entry_size,
            sub_cqs,
            doorbell: interrupts.then(|| self.fresh_doorbell(doorbell)),
            with_sgid: format & CreateCq::FORMAT_WITH_SGID != 0,
            long_ids: format & CreateCq::FORMAT_LONG_IDS != 0,
        };
        let cq = self.adapter().create_cq(spec)?;
        self.routes.extend(interrupts.then_some((cq, event_queue)));
        let (number, has_doorbell) = (cq.0 as u16, interrupts.into());
        Ok(CreateCqReply { number, depth, doorbell: doorbell.offset(), has_doorbell })
    }

    pub(super) fn destroy_cq(&mut self, cq: Cqn) -> Result<()> {
        self.adapter().destroy_cq(cq)?;
        self.routes.remove(&cq);
        Ok(())
    }

    pub(super) fn create_event_queue(&mut self, command: CreateEq) -> Result<u16> {
        let CreateEq { depth, vector, entry_words: words, base, .. } = command;
        let usable = depth.is_power_of_two() && usize::from(words) * 4 == EQ_ENTRY_SIZE;
        require!(usable, EINVAL, "an event queue can't have {depth} entries of {words} words");
        let queues = &mut self.event_queues[..self.profile.event_queues() as usize];
        let number = queues.iter().position(Option::is_none);
        let number = number.ok_or_else(|| refusal!(ENOMEM, "every event queue is in use"))?;
        let ring = EventRing { base, depth, produced: 0 };
        queues[number] = Some(EventQueue { ring, vector, armed: false, pending: false });
        Ok(number as u16)
    }

    pub(super) fn destroy_event_queue(&mut self, number: u32) -> Result<()> {
        let queue = self.event_queues.get_mut(number as usize).and_then(Option::take);
        queue.map(drop).ok_or_else(|| refusal!(EINVAL, "there is no event queue {number}"))
    }
}
