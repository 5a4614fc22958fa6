//! What a CQE's bytes mean in verbs' terms.

use std::mem::MaybeUninit;

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxCqe, WideRxCqe};
use ferrule_abi::efa::status;
use ferrule_abi::verbs::{Gid, Wc, WcFlags, WcOpcode, WcStatus};
use ferrule_core::rare;
use zerocopy::{FromBytes, IntoBytes, transmute};

/// One of a QP's two work queues.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Queue {
    /// Receives.
    Receive,
    /// Sends, RDMA reads and RDMA writes.
    Send,
}

const WRITE: u8 = (Op::RdmaWrite as u8) << CqeHeader::OP_SHIFT;

/// The verbs opcode for each value of the flags. An RDMA read completes as `SEND`, which is what
/// libfabric expects of EFA.
const OPCODES: [u8; 256] = {
    let (mut opcodes, mut flags) = ([0; 256], 0);
    while flags < opcodes.len() {
        let is_send = flags as u8 & CqeHeader::SEND_QUEUE != 0;
        let opcode = match (is_send, flags as u8 & CqeHeader::OP_MASK == WRITE) {
            (true, false) => WcOpcode::SEND,
            (true, true) => WcOpcode::RDMA_WRITE,
            (false, false) => WcOpcode::RECV,
            (false, true) => WcOpcode::RECV_RDMA_WITH_IMM,
        };
        opcodes[flags] = opcode.0 as u8;
        flags += 1;
    }
    opcodes
};

/// A completion as the device writes it.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes)]
#[repr(transparent)]
pub struct Cqe(WideRxCqe);

impl Cqe {
    /// What all completions have.
    pub fn header(&self) -> CqeHeader {
        self.0.base.header
    }

    fn has(&self, flag: u8) -> bool {
        self.header().flags & flag != 0
    }

    /// Makes it no completion.
    pub fn clear(&mut self) {
        self.0.base.header.flags = 0;
    }

    /// Whether it is no completion. A real one names its queue.
    pub fn is_clear(&self) -> bool {
        !self.has(CqeHeader::QUEUE_MASK)
    }

    /// The queue that it belongs to.
    pub fn queue(&self) -> Queue {
        if self.has(CqeHeader::SEND_QUEUE) { Queue::Send } else { Queue::Receive }
    }

    /// Whether it is an incoming RDMA write that consumed no receive.
    pub fn is_unsolicited(&self) -> bool {
        self.has(CqeHeader::UNSOLICITED)
    }

    /// The id of the request that has succeeded. If it failed, or there was none, this has more
    /// than 16 bits.
    pub fn successful_id(&self) -> u32 {
        let [start, ..]: [u32; 8] = transmute!(*self);
        start & u32::from_le_bytes([u8::MAX, u8::MAX, u8::MAX, CqeHeader::UNSOLICITED])
    }

    /// The whole request id of a send, on a device with 64-bit ids.
    pub fn long_id(&self) -> u64 {
        let TxCqe { header, req_id_high: [a, b, c], .. } = transmute!(self.0.base);
        transmute!([header.req_id, a, b, c])
    }

    /// The verbs status.
    pub fn status(&self) -> WcStatus {
        WcStatus(status::to_verbs(self.header().status))
    }

    /// The verbs opcode.
    pub fn opcode(&self) -> WcOpcode {
        WcOpcode(OPCODES[usize::from(self.header().flags)].into())
    }

    /// The bytes received; 0 for a send.
    #[inline(always)]
    pub fn byte_len(&self) -> u32 {
        if self.queue() == Queue::Send {
            return 0;
        }
        let length = self.0.base.length.into();
        if self.header().flags & CqeHeader::OP_MASK != WRITE {
            return length;
        }
        rare();
        length | u32::from(u16::from_le_bytes([self.0.extension[0], self.0.extension[1]])) << 16
    }

    /// The verbs flags.
    pub fn wc_flags(&self) -> WcFlags {
        if self.has(CqeHeader::HAS_IMM) { WcFlags::WITH_IMM } else { WcFlags::empty() }
    }

    /// A receive's immediate data, in network order.
    pub fn imm_data(&self) -> u32 {
        self.0.base.immediate.to_be()
    }

    /// The QP that sent a receive's message.
    pub fn src_qp(&self) -> u32 {
        self.0.base.src_qp_num.into()
    }

    /// The number of the local address handle for the sender.
    pub fn ah(&self) -> u16 {
        self.0.base.ah
    }

    /// The sender's GID, which the device gives only if it has no address handle.
    pub fn source_gid(&self) -> Option<Gid> {
        (self.ah() == RxCqe::UNKNOWN_AH).then_some(Gid(self.0.extension))
    }

    /// Fills in a work completion.
    #[inline(always)]
    pub fn describe<'w>(&self, wr_id: u64, wc: &'w mut MaybeUninit<Wc>) -> &'w Wc {
        let wc = wc.write(Wc { wr_id, ..Wc::default() });
        (wc.qp_num, wc.opcode) = (self.header().qp_num.into(), self.opcode());
        if self.header().status != 0 {
            rare();
            (wc.status, wc.vendor_err) = (self.status(), self.header().status.into());
        }
        if self.queue() == Queue::Receive {
            (wc.byte_len, wc.src_qp, wc.slid) = (self.byte_len(), self.src_qp(), self.ah());
            if self.has(CqeHeader::HAS_IMM) {
                rare();
                (wc.wc_flags, wc.imm_data) = (self.wc_flags(), self.imm_data());
            }
        }
        wc
    }
}
