//! Completion entries: how they are read from the ring, and what they mean in verbs' terms.

use std::mem::offset_of;

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxCqe};
use ferrule_abi::efa::status;
use ferrule_abi::verbs::{Gid, Wc, WcFlags, WcOpcode, WcStatus};
use zerocopy::transmute;

use super::atomic::AtomicU64;
use super::atomic::Ordering::{Acquire, Relaxed};
use super::{access, mark};

const STATUS_SHIFT: usize = 8 * offset_of!(CqeHeader, status);
const FLAGS_SHIFT: usize = 8 * offset_of!(CqeHeader, flags);
const QP_SHIFT: usize = 8 * offset_of!(CqeHeader, qp_num);
const LENGTH_SHIFT: usize = 8 * offset_of!(RxCqe, length);

/// One of a QP's two work queues.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Queue {
    /// Sends, RDMA reads and RDMA writes.
    Send,
    /// Receives.
    Receive,
}

impl Queue {
    /// The two, in the order of their numbers.
    pub const BOTH: [Self; 2] = [Self::Send, Self::Receive];
}

/// The bits of a completion's first four bytes that say which request it ends, and whether it
/// succeeded. One comparison with the tag of a request in flight checks them all.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Tag(pub u32);

impl Tag {
    const MASK: u32 = u16::MAX as u32
        | (u8::MAX as u32) << STATUS_SHIFT
        | ((CqeHeader::QUEUE_MASK | CqeHeader::UNSOLICITED) as u32) << FLAGS_SHIFT;

    /// The tag of this request's successful completion.
    pub fn new(queue: Queue, id: u16) -> Self {
        let flags = match queue {
            Queue::Send => CqeHeader::SEND_QUEUE,
            Queue::Receive => CqeHeader::RECV_QUEUE,
        };
        Self(u32::from(id) | u32::from(flags) << FLAGS_SHIFT)
    }
}

/// A 32-byte entry of a ring that the device writes.
#[derive(Default)]
#[repr(C)]
pub struct Entry(pub [AtomicU64; 4]);

impl Entry {
    /// The phase bit, which says whether the rest has been written on this lap.
    #[inline(always)]
    pub fn phase(&self) -> bool {
        mark::<{ access::PHASE_LOAD }>();
        // Acquire keeps the lock-free poll's second look at the cursor behind this load.
        Head(self.0[0].load(Acquire)).has(CqeHeader::PHASE)
    }

    /// The first eight bytes, which are all that a send's completion has.
    #[inline(always)]
    pub fn head(&self) -> Head {
        mark::<{ access::BODY_LOAD }>();
        Head(self.0[0].load(Relaxed))
    }

    /// Copies the entry that starts with `head`.
    #[inline(always)]
    pub fn read(&self, head: Head) -> Cqe {
        let [_, body, low, high] = &self.0;
        Cqe { head, body: body.load(Relaxed), extension: [low.load(Relaxed), high.load(Relaxed)] }
    }

    /// Like [`Self::read`], but leaves out what [`Cqe::to_success`] won't use.
    #[inline(always)]
    pub fn read_for_wc(&self, head: Head, queue: Queue) -> Cqe {
        let mut cqe = Cqe { head, ..Cqe::default() };
        if queue == Queue::Receive {
            cqe.body = self.0[1].load(Relaxed);
            if head.is_write() {
                cqe.extension[0] = self.0[2].load(Relaxed);
            }
        }
        cqe
    }
}

/// The first eight bytes of a completion.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Head(u64);

impl Head {
    #[inline(always)]
    fn has(self, flag: u8) -> bool {
        self.0 & u64::from(flag) << FLAGS_SHIFT != 0
    }

    #[inline(always)]
    fn field_is(self, mask: u8, value: u8) -> bool {
        self.0 & u64::from(mask) << FLAGS_SHIFT == u64::from(value) << FLAGS_SHIFT
    }

    /// The queue that it belongs to.
    #[inline(always)]
    pub fn queue(self) -> Queue {
        if self.field_is(CqeHeader::QUEUE_MASK, CqeHeader::SEND_QUEUE) {
            Queue::Send
        } else {
            Queue::Receive
        }
    }

    /// [`Self::queue`] from one bit, for a caller that goes on to compare [`Self::tag`].
    #[inline(always)]
    pub fn likely_queue(self) -> Queue {
        if self.has(CqeHeader::SEND_QUEUE) { Queue::Send } else { Queue::Receive }
    }

    /// Its tag, which matches no request if it failed or is unsolicited.
    #[inline(always)]
    pub fn tag(self) -> Tag {
        Tag(self.0 as u32 & Tag::MASK)
    }

    /// The request id's low 16 bits.
    pub fn id(self) -> u16 {
        self.0 as u16
    }

    /// The local QP.
    #[inline(always)]
    pub fn qp_num(self) -> u16 {
        (self.0 >> QP_SHIFT) as u16
    }

    /// The device's own status code.
    #[inline(always)]
    pub fn vendor_status(self) -> u8 {
        (self.0 >> STATUS_SHIFT) as u8
    }

    /// The verbs status.
    pub fn status(self) -> WcStatus {
        WcStatus(status::to_verbs(self.vendor_status()))
    }

    /// Whether it is an incoming RDMA write that consumed no receive.
    pub fn is_unsolicited(self) -> bool {
        self.has(CqeHeader::UNSOLICITED)
    }

    #[inline(always)]
    fn is_write(self) -> bool {
        self.field_is(CqeHeader::OP_MASK, (Op::RdmaWrite as u8) << CqeHeader::OP_SHIFT)
    }

    /// The verbs opcode. An RDMA read completes as `SEND`, as programs expect of EFA.
    #[inline(always)]
    pub fn opcode(self, queue: Queue) -> WcOpcode {
        match (queue, self.is_write()) {
            (Queue::Send, false) => WcOpcode::SEND,
            (Queue::Send, true) => WcOpcode::RDMA_WRITE,
            (Queue::Receive, false) => WcOpcode::RECV,
            (Queue::Receive, true) => WcOpcode::RECV_RDMA_WITH_IMM,
        }
    }

    /// The verbs flags.
    #[inline(always)]
    pub fn wc_flags(self) -> WcFlags {
        if self.has(CqeHeader::HAS_IMM) { WcFlags::WITH_IMM } else { WcFlags::empty() }
    }
}

/// A copy of a completion.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cqe {
    /// Its first eight bytes.
    pub head: Head,
    body: u64,
    extension: [u64; 2],
}

impl Cqe {
    #[inline(always)]
    fn as_receive(&self) -> RxCqe {
        transmute!([self.head.0, self.body])
    }

    /// The whole id of a send that the application posted with 64 bits of it.
    pub fn wide_id(&self) -> u64 {
        let TxCqe { header, req_id_high: [a, b, c], .. } = transmute!([self.head.0, self.body]);
        transmute!([header.req_id, a, b, c])
    }

    /// The bytes received; 0 for a send.
    #[inline(always)]
    pub fn byte_len(&self, queue: Queue) -> u32 {
        let low = (self.head.0 >> LENGTH_SHIFT) as u32;
        match queue {
            Queue::Send => 0,
            Queue::Receive if self.head.is_write() => low | (self.extension[0] as u32) << 16,
            Queue::Receive => low,
        }
    }

    /// A receive's immediate data, in network order.
    #[inline(always)]
    pub fn imm_data(&self) -> u32 {
        self.as_receive().immediate.to_be()
    }

    /// The QP that sent a receive's message.
    #[inline(always)]
    pub fn src_qp(&self) -> u32 {
        self.as_receive().src_qp_num.into()
    }

    /// The number of the local address handle for the sender.
    #[inline(always)]
    pub fn ah(&self) -> u16 {
        self.as_receive().ah
    }

    /// The sender's GID, which the device gives only if it has no address handle.
    pub fn source_gid(&self) -> Option<Gid> {
        (self.ah() == RxCqe::UNKNOWN_AH).then(|| Gid(transmute!(self.extension)))
    }

    /// The work completion, given that this is a success on `queue`.
    #[inline(always)]
    pub fn to_success(self, queue: Queue, wr_id: u64) -> Wc {
        let (opcode, qp_num) = (self.head.opcode(queue), self.head.qp_num().into());
        let mut wc = Wc { wr_id, opcode, qp_num, ..Wc::default() };
        if queue == Queue::Receive {
            (wc.byte_len, wc.src_qp, wc.slid) = (self.byte_len(queue), self.src_qp(), self.ah());
            (wc.imm_data, wc.wc_flags) = (self.imm_data(), self.head.wc_flags());
        }
        wc
    }

    /// The work completion.
    #[inline(always)]
    pub fn to_wc(self, wr_id: u64) -> Wc {
        let (status, vendor_err) = (self.head.status(), self.head.vendor_status().into());
        Wc { status, vendor_err, ..self.to_success(self.head.queue(), wr_id) }
    }
}
