//! Completions: what an entry's bytes mean in verbs' terms.

use std::mem::{MaybeUninit, offset_of};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxCqe, WideRxCqe};
use ferrule_abi::efa::status;
use ferrule_abi::verbs::{Gid, Wc, WcFlags, WcOpcode, WcStatus};
use zerocopy::transmute;

use super::entry::Entry;
use super::{access, mark, rare};

const STATUS_SHIFT: usize = 8 * offset_of!(CqeHeader, status);
const FLAGS_SHIFT: usize = 8 * offset_of!(CqeHeader, flags);
const QP_SHIFT: usize = 8 * offset_of!(CqeHeader, qp_num);
/// One bit, so that a test of it rules most completions out.
const WRITE: u8 = (Op::RdmaWrite as u8) << CqeHeader::OP_SHIFT;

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

/// Identifies a live CQ in a [`Tag`].
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct CqKey {
    bits: u64,
    /// [`Tag::MASK`]. As an operand in memory it needs no register and no instruction of its own.
    tag_mask: u64,
}

impl CqKey {
    /// The key with this number, which is not 0.
    pub fn new(number: u16) -> Self {
        Self { bits: u64::from(number) << (8 * size_of::<CqeHeader>()), tag_mask: Tag::MASK }
    }
}

/// The bits of a completion's header that say which request it ends and whether it succeeded, with
/// the key of its CQ above them. One subtraction checks them all.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Tag(pub u64);

impl Tag {
    const ID: u64 = u16::MAX as u64;
    const MASK: u64 = Self::ID
        | (u8::MAX as u64) << STATUS_SHIFT
        | ((CqeHeader::QUEUE_MASK | CqeHeader::UNSOLICITED) as u64) << FLAGS_SHIFT
        | (u16::MAX as u64) << QP_SHIFT;

    /// The tag of this request's successful completion.
    #[inline(always)]
    pub fn new(cq: CqKey, qp_num: u16, queue: Queue, id: u16) -> Self {
        let flags = match queue {
            Queue::Send => CqeHeader::SEND_QUEUE,
            Queue::Receive => CqeHeader::RECV_QUEUE,
        };
        Self(
            u64::from(id)
                | u64::from(flags) << FLAGS_SHIFT
                | u64::from(qp_num) << QP_SHIFT
                | cq.bits,
        )
    }

    /// The same bits of a header, found on `cq`.
    #[inline(always)]
    pub fn on(self, cq: CqKey) -> Self {
        Self(self.0 & cq.tag_mask | cq.bits)
    }

    /// Whether the two differ in nothing but the id.
    pub fn same_queue_as(self, other: Self) -> bool {
        self.0 | Self::ID == other.0 | Self::ID
    }
}

/// What [`Entry::kind`] finds.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Kind {
    /// The work queue.
    pub queue: Queue,
    /// Whether it is surely neither of an RDMA write nor a receive with immediate data.
    pub is_plain: bool,
}

/// Loads a field of an entry.
macro_rules! field {
    ($entry:expr, $type:ty, $($field:ident).+) => {
        $entry.load::<$type, { offset_of!(WideRxCqe, $($field).+) }>()
    };
}

impl Entry {
    /// Whether the phase bit is `phase`, and so the rest has been written on this lap.
    #[inline(always)]
    pub fn has_phase(&self, phase: bool) -> bool {
        mark::<{ access::PHASE_LOAD }>();
        self.has(CqeHeader::PHASE) == phase
    }

    /// Whether each of them [has this phase](Self::has_phase). It takes one branch.
    #[inline(always)]
    pub fn all_have_phase<const PHASE: bool>(entries: &[Self]) -> bool {
        mark::<{ access::PHASE_LOAD }>();
        let flags = entries.iter().map(|entry| field!(entry, u8, base.header.flags));
        if PHASE {
            flags.fold(CqeHeader::PHASE, |all, flags| all & flags) != 0
        } else {
            flags.fold(0, |any, flags| any | flags) & CqeHeader::PHASE == 0
        }
    }

    /// Sorts it by a few bits, for a caller that goes on to check [`Self::tag`]. Every other reader
    /// but [`Self::copy`] comes after this one.
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        mark::<{ access::BODY_LOAD }>();
        if !self.has(CqeHeader::RECV_QUEUE | WRITE) {
            return Kind { queue: Queue::Send, is_plain: true };
        }
        // These hints only set the order of the code: one kind can be reached without a jump.
        rare();
        if !self.has(CqeHeader::SEND_QUEUE | WRITE | CqeHeader::HAS_IMM) {
            return Kind { queue: Queue::Receive, is_plain: true };
        }
        rare();
        let queue = if self.has(CqeHeader::SEND_QUEUE) { Queue::Send } else { Queue::Receive };
        Kind { queue, is_plain: false }
    }

    /// The header, for [`Tag::on`]. It matches no request if it failed or is unsolicited.
    #[inline(always)]
    pub fn tag(&self) -> Tag {
        Tag(self.load::<u64, 0>())
    }

    /// Whether any of these flags is set.
    #[inline(always)]
    fn has(&self, flags: u8) -> bool {
        field!(self, u8, base.header.flags) & flags != 0
    }

    /// The local QP.
    #[inline(always)]
    pub fn qp_num(&self) -> u16 {
        field!(self, u16, base.header.qp_num)
    }

    #[inline(always)]
    fn is_write(&self) -> bool {
        field!(self, u8, base.header.flags) & CqeHeader::OP_MASK == WRITE
    }

    #[inline(always)]
    fn length(&self) -> u32 {
        field!(self, u16, base.length).into()
    }

    #[inline(always)]
    fn length_of_write(&self) -> u32 {
        self.length() | u32::from(field!(self, u16, extension)) << 16
    }

    /// Copies all of it.
    #[inline(always)]
    pub fn copy(&self) -> Cqe {
        mark::<{ access::BODY_LOAD }>();
        Cqe([self.load::<_, 0>(), self.load::<_, 8>(), self.load::<_, 16>(), self.load::<_, 24>()])
    }

    /// The opcode and the bytes received.
    #[inline(always)]
    fn outcome(&self, Kind { queue, is_plain }: Kind) -> (WcOpcode, u32) {
        let is_write = !is_plain && self.is_write();
        let length = match queue {
            Queue::Send => 0,
            Queue::Receive if is_write => self.length_of_write(),
            Queue::Receive => self.length(),
        };
        (opcode(queue, is_write), length)
    }

    /// Does what [`Cqe::to_wc`] does for a success, without the copy.
    #[inline(always)]
    pub fn describe<'w>(&self, kind: Kind, wr_id: u64, wc: &'w mut MaybeUninit<Wc>) -> &'w Wc {
        let wc = wc.write(Wc { wr_id, ..Wc::default() });
        // Lets the zeros go out as whole vectors.
        compiler_fence(SeqCst);
        wc.qp_num = self.qp_num().into();
        if kind != (Kind { queue: Queue::Send, is_plain: true }) {
            (wc.opcode, wc.byte_len) = self.outcome(kind);
        }
        if kind.queue == Queue::Receive {
            wc.src_qp = field!(self, u16, base.src_qp_num).into();
            wc.slid = field!(self, u16, base.ah);
            if !kind.is_plain && self.has(CqeHeader::HAS_IMM) {
                wc.wc_flags = WcFlags::WITH_IMM;
                wc.imm_data = field!(self, u32, base.immediate).to_be();
            }
        }
        wc
    }

    /// Does what [`Shown::of`] does for a success, leaving out what nobody can ask for.
    #[inline(always)]
    pub fn show<const SOURCE_GID: bool>(&self, kind: Kind, shown: &mut Shown) {
        shown.cqe.0[0] = self.tag().0;
        (shown.opcode, shown.byte_len) = self.outcome(kind);
        if kind.queue == Queue::Receive {
            shown.cqe.0[1] = self.load::<_, 8>();
            if SOURCE_GID && shown.cqe.ah() == RxCqe::UNKNOWN_AH {
                shown.cqe.0[2] = self.load::<_, 16>();
                shown.cqe.0[3] = self.load::<_, 24>();
            }
        }
    }
}

/// An RDMA read completes as `SEND`, as programs expect of EFA.
#[inline(always)]
fn opcode(queue: Queue, is_write: bool) -> WcOpcode {
    match (queue, is_write) {
        (Queue::Send, false) => WcOpcode::SEND,
        (Queue::Send, true) => WcOpcode::RDMA_WRITE,
        (Queue::Receive, false) => WcOpcode::RECV,
        (Queue::Receive, true) => WcOpcode::RECV_RDMA_WITH_IMM,
    }
}

/// A copy of a completion.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cqe([u64; 4]);

impl Cqe {
    #[inline(always)]
    fn fields(&self) -> WideRxCqe {
        transmute!(self.0)
    }

    /// What all completions have.
    #[inline(always)]
    pub fn header(&self) -> CqeHeader {
        self.fields().base.header
    }

    /// The queue that it belongs to.
    #[inline(always)]
    pub fn queue(&self) -> Queue {
        match self.header().flags & CqeHeader::QUEUE_MASK {
            CqeHeader::SEND_QUEUE => Queue::Send,
            _ => Queue::Receive,
        }
    }

    /// Whether it is an incoming RDMA write that consumed no receive.
    pub fn is_unsolicited(&self) -> bool {
        self.header().flags & CqeHeader::UNSOLICITED != 0
    }

    /// The whole id of a send that the application posted with 64 bits of it.
    pub fn wide_id(&self) -> u64 {
        let TxCqe { header, req_id_high: [a, b, c], .. } = transmute!(self.fields().base);
        transmute!([header.req_id, a, b, c])
    }

    /// The verbs status.
    pub fn status(&self) -> WcStatus {
        WcStatus(status::to_verbs(self.header().status))
    }

    /// The verbs flags.
    #[inline(always)]
    pub fn wc_flags(&self) -> WcFlags {
        if self.header().flags & CqeHeader::HAS_IMM != 0 {
            WcFlags::WITH_IMM
        } else {
            WcFlags::empty()
        }
    }

    /// A receive's immediate data, in network order.
    #[inline(always)]
    pub fn imm_data(&self) -> u32 {
        self.fields().base.immediate.to_be()
    }

    /// The QP that sent a receive's message.
    #[inline(always)]
    pub fn src_qp(&self) -> u32 {
        self.fields().base.src_qp_num.into()
    }

    /// The number of the local address handle for the sender.
    #[inline(always)]
    pub fn ah(&self) -> u16 {
        self.fields().base.ah
    }

    /// The sender's GID, which the device gives only if it has no address handle.
    pub fn source_gid(&self) -> Option<Gid> {
        (self.ah() == RxCqe::UNKNOWN_AH).then(|| Gid(self.fields().extension))
    }

    /// The work completion.
    #[inline(always)]
    pub fn to_wc(self, wr_id: u64) -> Wc {
        let (header, Shown { opcode, byte_len, .. }) = (self.header(), Shown::of(self));
        let (status, vendor_err, qp_num) =
            (self.status(), header.status.into(), header.qp_num.into());
        let mut wc = Wc { wr_id, status, opcode, vendor_err, byte_len, qp_num, ..Wc::default() };
        if self.queue() == Queue::Receive {
            (wc.src_qp, wc.slid, wc.wc_flags) = (self.src_qp(), self.ah(), self.wc_flags());
            wc.imm_data = if wc.wc_flags.is_empty() { 0 } else { self.imm_data() };
        }
        wc
    }
}

/// The completion that an iterator is on, with the two fields that nearly every caller reads.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Shown {
    /// Its bytes.
    pub cqe: Cqe,
    /// The verbs opcode.
    pub opcode: WcOpcode,
    /// The bytes received; 0 for a send.
    pub byte_len: u32,
}

impl Shown {
    /// Works the two fields out.
    #[inline(always)]
    pub fn of(cqe: Cqe) -> Self {
        let WideRxCqe { base, extension: [low, high, ..] } = cqe.fields();
        let is_write = base.header.flags & CqeHeader::OP_MASK == WRITE;
        let byte_len = match cqe.queue() {
            Queue::Send => 0,
            Queue::Receive if is_write => {
                u32::from(base.length) | u32::from(u16::from_le_bytes([low, high])) << 16
            }
            Queue::Receive => base.length.into(),
        };
        Self { cqe, opcode: opcode(cqe.queue(), is_write), byte_len }
    }

    /// Notes that the iterator has run off the end.
    #[inline(always)]
    pub fn clear(&mut self) {
        self.cqe.0[0] = 0;
    }

    /// Whether there is no completion. A real one names its queue, so it is never all zero.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.cqe.0[0] == 0
    }
}
