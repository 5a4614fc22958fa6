//! What a CQE's bytes mean in verbs' terms.

use std::mem::MaybeUninit;

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxCqe, WideRxCqe};
use ferrule_abi::efa::status;
use ferrule_abi::verbs::{Gid, Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::mmio::load;
use ferrule_core::rare;
use zerocopy::{FromBytes, IntoBytes, transmute, transmute_ref};

/// One of a QP's two work queues.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Queue {
    /// Receives.
    Receive,
    /// Sends, RDMA reads and RDMA writes.
    Send,
}

/// One bit, which no other operation has.
const WRITE: u8 = (Op::RdmaWrite as u8) << CqeHeader::OP_SHIFT;

/// An RDMA read completes as `SEND`, which is what libfabric expects of EFA.
pub const fn opcode(queue: Queue, is_write: bool) -> WcOpcode {
    match (queue, is_write) {
        (Queue::Send, false) => WcOpcode::SEND,
        (Queue::Send, true) => WcOpcode::RDMA_WRITE,
        (Queue::Receive, false) => WcOpcode::RECV,
        (Queue::Receive, true) => WcOpcode::RECV_RDMA_WITH_IMM,
    }
}

fn tag(req_id: u16, flags: u8, status: u8, qp_num: u16) -> u64 {
    let [a, b, c]: [u16; 3] = transmute!(CqeHeader { req_id, status, flags, qp_num });
    transmute!([a, b, c, 0])
}

/// The [`Cqe::tag`] of a request's success. Those of a queue's requests are as consecutive as their ids.
pub fn success_tag(qp_num: u16, queue: Queue, id: u16) -> u64 {
    tag(id, if queue == Queue::Send { CqeHeader::SEND_QUEUE } else { 0 }, 0, qp_num)
}

/// A completion as the device writes it. Each field is loaded when it is needed.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(transparent)]
pub struct Cqe([u64; 4]);

impl Cqe {
    fn fields(&self) -> &WideRxCqe {
        transmute_ref!(&self.0)
    }

    /// What all completions have.
    pub fn header(&self) -> &CqeHeader {
        &self.fields().base.header
    }

    fn has(&self, flag: u8) -> bool {
        load(&self.header().flags) & flag != 0
    }

    /// Becomes a copy of a completion of `queue`, as far as that has fields.
    #[inline(always)]
    pub fn set(&mut self, other: &Self, queue: Queue) {
        let [a, b, c, d] = other.0;
        match queue {
            Queue::Send => (self.0[0], self.0[1]) = (a, b),
            Queue::Receive => self.0 = [a, b, c, d],
        }
    }

    /// Whether it is of an RDMA write, at either end.
    pub fn is_write(&self) -> bool {
        self.has(WRITE)
    }

    /// Whether it is of no RDMA write, and has no immediate data.
    pub fn is_plain(&self) -> bool {
        !self.has(WRITE | CqeHeader::HAS_IMM)
    }

    /// The local QP.
    pub fn qp_num(&self) -> u16 {
        load(&self.header().qp_num)
    }

    /// The queue that it belongs to.
    pub fn queue(&self) -> Queue {
        if self.has(CqeHeader::SEND_QUEUE) { Queue::Send } else { Queue::Receive }
    }

    /// Whether it is an incoming RDMA write that consumed no receive.
    pub fn is_unsolicited(&self) -> bool {
        self.has(CqeHeader::UNSOLICITED)
    }

    /// The bits that say which request this ends, and whether it succeeded.
    pub fn tag(&self) -> u64 {
        load(&self.0[0])
            & tag(u16::MAX, CqeHeader::SEND_QUEUE | CqeHeader::UNSOLICITED, u8::MAX, u16::MAX)
    }

    /// The whole request id of a send, on a device with 64-bit ids.
    pub fn long_id(&self) -> u64 {
        let TxCqe { header, req_id_high: [a, b, c], .. } = transmute!(self.fields().base);
        transmute!([header.req_id, a, b, c])
    }

    /// The status in the device's own terms.
    pub fn vendor_err(&self) -> u8 {
        load(&self.header().status)
    }

    /// The verbs status.
    pub fn status(&self) -> WcStatus {
        WcStatus(status::to_verbs(self.vendor_err()))
    }

    /// The verbs opcode.
    pub fn opcode(&self) -> WcOpcode {
        opcode(self.queue(), self.is_write())
    }

    /// The bytes received, unless they were written by RDMA.
    pub fn short_length(&self) -> u32 {
        load(&self.fields().base.length).into()
    }

    /// The bytes received; 0 for a send.
    #[inline]
    pub fn byte_len(&self) -> u32 {
        let WideRxCqe { base, extension: [low, high, ..] } = self.fields();
        if !self.has(CqeHeader::SEND_QUEUE | WRITE) {
            return self.short_length();
        }
        match self.queue() {
            Queue::Send => 0,
            Queue::Receive => {
                u32::from(base.length) | u32::from(u16::from_le_bytes([*low, *high])) << 16
            }
        }
    }

    /// The verbs flags.
    pub fn wc_flags(&self) -> WcFlags {
        if self.has(CqeHeader::HAS_IMM) { WcFlags::WITH_IMM } else { WcFlags::empty() }
    }

    /// A receive's immediate data, in network order.
    pub fn imm_data(&self) -> u32 {
        load(&self.fields().base.immediate).to_be()
    }

    /// The QP that sent a receive's message.
    pub fn src_qp(&self) -> u32 {
        load(&self.fields().base.src_qp_num).into()
    }

    /// The number of the local address handle for the sender.
    pub fn ah(&self) -> u16 {
        load(&self.fields().base.ah)
    }

    /// The sender's GID, which the device gives only if it has no address handle.
    pub fn source_gid(&self) -> Option<Gid> {
        (self.ah() == RxCqe::UNKNOWN_AH).then_some(Gid(self.fields().extension))
    }

    /// Fills in a work completion as for a success. The caller knows its `queue` already.
    #[inline(always)]
    pub fn describe_success<'w>(
        &self,
        queue: Queue,
        wr_id: u64,
        wc: &'w mut MaybeUninit<Wc>,
    ) -> &'w mut Wc {
        let wc = wc.write(Wc { wr_id, ..Wc::default() });
        wc.qp_num = self.qp_num().into();
        if queue == Queue::Receive {
            wc.opcode = WcOpcode::RECV;
            wc.byte_len = self.short_length();
            wc.src_qp = self.src_qp();
            wc.slid = self.ah();
        }
        if !self.is_plain() {
            rare();
            wc.opcode = opcode(queue, self.is_write());
            wc.byte_len = self.byte_len();
            if queue == Queue::Receive && self.has(CqeHeader::HAS_IMM) {
                (wc.wc_flags, wc.imm_data) = (WcFlags::WITH_IMM, self.imm_data());
            }
        }
        wc
    }

    /// Fills in a work completion.
    pub fn describe<'w>(&self, wr_id: u64, wc: &'w mut MaybeUninit<Wc>) -> &'w Wc {
        let wc = self.describe_success(self.queue(), wr_id, wc);
        (wc.status, wc.vendor_err) = (self.status(), self.vendor_err().into());
        wc
    }
}
