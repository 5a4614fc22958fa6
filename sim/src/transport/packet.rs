//! What travels between QPs: runs of request packets, their answers, and the ways to lose them.
//!
//! A packet names its payload and does not carry it, so that a run of any length is one copy from
//! the sender's buffers to the receiver's. While a fault rule may drop packets, runs are one long.

use std::fmt;
use std::ops::Range;

use ferrule_abi::uverbs::QpDest;
use ferrule_abi::verbs::{Access, Gid, QpState, QpType, SendFlags, Sge, WcStatus, WrOpcode};
use ferrule_abi::wire::{Operation, Service, WireOpcode};

use crate::base::ids::{Ahn, Qpn};
use crate::base::memory::{MemoryFault, Span};

/// The largest QP number.
pub const MAX_QPN: u32 = 0xff_ffff;
/// The largest message of a connected QP.
pub const MAX_MESSAGE: u32 = 1 << 31;
/// The largest MTU, and so the largest datagram.
pub const MAX_MTU: u32 = 4096;
/// The `ibv_mtu` of the smallest MTU.
pub const MTU_256: u8 = 1;
/// The `ibv_mtu` of [`MAX_MTU`].
pub const MTU_4096: u8 = 5;
/// The LIDs of multicast groups.
pub const MULTICAST_LIDS: Range<u16> = 0xc000..0xffff;

/// What packets are routed by. All ports of a fabric use the same sort.
#[derive(Clone, Copy, Debug, Eq, PartialEq, thiserror::Error)]
pub enum Address {
    /// On InfiniBand.
    #[error("LID {0}")]
    Lid(u16),
    /// On Ethernet.
    #[error("GID {0}")]
    Gid(Gid),
}

impl Address {
    /// The port that `path` leads to from this one.
    pub(super) fn peer(self, path: &QpDest) -> Self {
        match self {
            Self::Lid(_) => Self::Lid(path.dlid),
            Self::Gid(_) => Self::Gid(Gid(path.dgid)),
        }
    }

    /// The LID, or 0 where there are none.
    pub fn lid(self) -> u16 {
        if let Self::Lid(lid) = self { lid } else { 0 }
    }
}

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(super) struct Psn(u32);

impl Psn {
    const BITS: u32 = 24;

    /// The low 24 bits of `number`.
    pub fn new(number: u32) -> Self {
        Self(number & ((1 << Self::BITS) - 1))
    }

    /// The number.
    pub fn get(self) -> u32 {
        self.0
    }

    /// The PSN `packets` later.
    pub fn plus(self, packets: u64) -> Self {
        Self::new(self.0.wrapping_add(packets as u32))
    }

    /// How far this is ahead of `other`, by the shorter way round.
    pub fn since(self, other: Self) -> i32 {
        let spare = u32::BITS - Self::BITS;
        (self.0.wrapping_sub(other.0) << spare) as i32 >> spare
    }
}

impl fmt::Display for Psn {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// What a send request is aimed at. The QP's type and the opcode decide which.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "named as in `ibv_send_wr`")]
pub enum Target {
    Peer,
    Rdma {
        remote_addr: u64,
        rkey: u32,
    },
    Atomic {
        remote_addr: u64,
        rkey: u32,
        compare_add: u64,
        swap: u64,
    },
    Datagram {
        ah: Ahn,
        remote_qpn: u32,
        remote_qkey: u32,
    },
    AtomicWrite {
        remote_addr: u64,
        rkey: u32,
        value: u64,
    },
    /// `placement` is the right that it needs. With no `remote_addr` it is of the whole region.
    Flush {
        remote_addr: Option<u64>,
        rkey: u32,
        length: u32,
        placement: Access,
    },
}

/// A send request. By command, only opcodes 0 to 6 and `SEND_WITH_INV` can come.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "named as in `ibv_send_wr`")]
pub struct SendWr<'a> {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub send_flags: SendFlags,
    /// Immediate data as it came, in network order; or the key to invalidate.
    pub imm_data: u32,
    pub target: Target,
    pub sg_list: &'a [Sge],
    /// The payload, if it is in the send queue and not behind `sg_list`.
    pub inline: Option<&'a Span>,
}

/// What every packet of one request has in common.
#[derive(Clone, Copy, Debug)]
pub struct Message {
    /// The operation.
    pub opcode: WrOpcode,
    /// The request's flags.
    pub flags: SendFlags,
    /// Immediate data, or the key to invalidate.
    pub imm_data: u32,
    /// What it is aimed at.
    pub target: Target,
    /// Its length in bytes.
    pub length: u32,
    /// The payload of each packet but the last.
    pub mtu: u32,
}

impl Message {
    /// The message of a request on a QP with this path MTU.
    pub fn new(request: &SendWr, path_mtu: u32) -> Self {
        let &SendWr { opcode, send_flags: flags, imm_data, target, sg_list, .. } = request;
        let length = match (target, request.inline) {
            (Target::AtomicWrite { .. }, _) => size_of::<u64>() as u32,
            (Target::Flush { length, .. }, _) => length,
            (_, Some(inline)) => inline.len as u32,
            (_, None) => sg_list.iter().fold(0, |sum, sge| sge.length.saturating_add(sum)),
        };
        let mtu = if let Target::Datagram { .. } = target { MAX_MTU } else { path_mtu };
        Self { opcode, flags, imm_data, target, length, mtu }
    }

    /// Whether the answer carries data, as for a read or an atomic.
    pub fn fetches(&self) -> bool {
        self.opcode == WrOpcode::RDMA_READ || self.is_atomic()
    }

    /// Whether it is one of the two atomics.
    pub fn is_atomic(&self) -> bool {
        matches!(self.target, Target::Atomic { .. })
    }

    /// Whether its last packet has immediate data.
    pub fn has_immediate(&self) -> bool {
        matches!(self.opcode, WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM)
    }

    /// Whether its length is that of a payload, which the MTU cuts into packets.
    pub fn has_payload(&self) -> bool {
        matches!(self.target, Target::Peer | Target::Rdma { .. } | Target::Datagram { .. })
    }

    /// Whether it takes one of `max_rd_atomic` and one of the peer's `max_dest_rd_atomic`.
    pub fn needs_resource(&self) -> bool {
        self.fetches() || self.opcode == WrOpcode::ATOMIC_WRITE
    }

    /// How many PSNs it takes.
    pub fn packets(&self) -> u32 {
        if self.has_payload() { self.length.div_ceil(self.mtu).max(1) } else { 1 }
    }
}

/// Who is copying a message to a QP of its own port. Such a copy does not look at PSNs, so the
/// responder takes its sequence from each new sender.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// Differs for each QP, and after each reset.
    pub connection: u64,
    /// The sender's oldest unacknowledged PSN.
    pub oldest: Psn,
}

/// Consecutive packets of one message. For a read they are the responses that it asks for.
#[derive(Debug)]
pub(super) struct Run {
    /// The sender's transport.
    pub transport: QpType,
    /// The sender's port.
    pub from: Address,
    /// That port's GID.
    pub sgid: Gid,
    /// The sender.
    pub source: Qpn,
    /// The way to the receiver's port.
    pub path: QpDest,
    /// The receiver.
    pub qp: Qpn,
    /// The Q_Key of a datagram.
    pub qkey: u32,
    /// Set if the run is copied within its port.
    pub loopback: Option<Origin>,
    /// The message.
    pub message: Message,
    /// The sender's buffers for the whole message.
    pub buffers: Vec<Span>,
    /// Why there are none, for a read or an atomic. That shows only when its answer comes.
    pub unusable: Option<String>,
    /// The PSN of the first packet.
    pub psn: Psn,
    /// How many packets of the message come before it.
    pub index: u32,
    /// How many packets there are.
    pub count: u32,
    /// Whether the sender wants an acknowledgement.
    pub wants_ack: bool,
}

impl Run {
    /// Where its payload starts in the message.
    pub fn offset(&self) -> u64 {
        u64::from(self.index) * u64::from(self.message.mtu)
    }

    /// The payload of its first `packets` packets, in bytes.
    pub fn bytes_in(&self, packets: u32) -> u64 {
        let room = u64::from(packets) * u64::from(self.message.mtu);
        room.min(u64::from(self.message.length) - self.offset())
    }

    /// Its payload in bytes.
    pub fn bytes(&self) -> u64 {
        self.bytes_in(self.count)
    }

    /// How many packets carry it. A read is asked for in one.
    pub fn request_packets(&self) -> u64 {
        if self.message.fetches() { 1 } else { self.count.into() }
    }

    /// Whether it ends the message.
    pub fn is_last(&self) -> bool {
        self.index + self.count == self.message.packets()
    }

    /// The opcode in the header of a run of one packet, or of a read's request.
    pub fn wire_opcode(&self) -> WireOpcode {
        let (first, last) = (self.index == 0, self.is_last());
        // Sends and writes each have: first, middle, last, last with immediate, only, only with it.
        let position = match (first, last) {
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2 + u8::from(self.message.has_immediate()),
            (true, true) => 4 + u8::from(self.message.has_immediate()),
        };
        let operation = match self.message.opcode {
            WrOpcode::RDMA_READ => Operation::READ_REQUEST,
            WrOpcode::ATOMIC_CMP_AND_SWP => Operation::COMPARE_SWAP,
            WrOpcode::ATOMIC_FETCH_AND_ADD => Operation::FETCH_ADD,
            WrOpcode::ATOMIC_WRITE => Operation::ATOMIC_WRITE,
            WrOpcode::FLUSH => Operation::FLUSH,
            WrOpcode::SEND_WITH_INV if first && last => Operation::SEND_ONLY_WITH_INV,
            WrOpcode::SEND_WITH_INV if last => Operation::SEND_LAST_WITH_INV,
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => {
                Operation(Operation::WRITE_FIRST.0 + position)
            }
            _ => Operation(Operation::SEND_FIRST.0 + position),
        };
        let service = match self.transport {
            QpType::RC => Service::RC,
            QpType::UC => Service::UC,
            _ => Service::UD,
        };
        WireOpcode::new(service, operation)
    }
}

/// A responder's answer to a run.
#[derive(Debug)]
pub(super) enum Answer {
    /// Every packet before this PSN has arrived.
    Ack(Psn),
    /// Packets are missing, from this PSN on.
    Gap(Psn),
    /// No receive is posted. The value is the responder's `min_rnr_timer`.
    NotReady(u8),
    /// The request is refused with this status, for this reason.
    Refused(WcStatus, String),
    /// The first `packets` responses to a read.
    Data {
        /// The whole range that the message reads. Empty if that has no bytes.
        source: Vec<Span>,
        /// How many responses arrived in sequence.
        packets: u32,
        /// Whether a later one arrived too, which shows the requester the gap.
        gap: bool,
    },
    /// What an atomic found.
    Original(u64),
}

impl Answer {
    /// How many packets it has.
    pub fn packets(&self) -> u32 {
        if let Self::Data { packets, .. } = *self { packets } else { 1 }
    }

    /// The opcode of the answer's packet `index`. Only RC answers on the wire.
    pub fn wire_opcode(&self, index: u32) -> WireOpcode {
        let operation = match *self {
            Self::Data { packets: 1, .. } => Operation::READ_RESPONSE_ONLY,
            Self::Data { .. } if index == 0 => Operation::READ_RESPONSE_FIRST,
            Self::Data { packets, .. } if index + 1 == packets => Operation::READ_RESPONSE_LAST,
            Self::Data { .. } => Operation::READ_RESPONSE_MIDDLE,
            Self::Original(_) => Operation::ATOMIC_ACK,
            _ => Operation::ACK,
        };
        WireOpcode::new(Service::RC, operation)
    }
}

/// Why a run got no answer. Hardware cannot tell these apart, but a trace can.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Loss {
    #[error("no port has {0}")]
    NoPort(Address),
    #[error("the link of {0} is down")]
    LinkDown(Address),
    #[error("a fault rule dropped packets")]
    Injected,
    #[error("the peer has no QP {}", .0.0)]
    NoQp(Qpn),
    #[error("the peer's QP {} is in state {:?}", .0.0, .1)]
    NotReceiving(Qpn, QpState),
    #[error("the peer's QP {} has another transport", .0.0)]
    WrongTransport(Qpn),
    #[error("the peer's QP is connected to {0}, not to this port")]
    WrongSource(Address),
    #[error("the peer's QP has {0} for its source, which is not the GID that was sent to")]
    WrongDestination(Address),
    #[error("the peer expects PSN {expected}, not {sent}")]
    OutOfSequence { expected: Psn, sent: Psn },
    #[error("the datagram has Q_Key {sent:#x}, but the peer's QP has {expected:#x}")]
    WrongQkey { expected: u32, sent: u32 },
    #[error("the peer's QP {} has no receive posted", .0.0)]
    NoReceive(Qpn),
    #[error("no QP is in the multicast group")]
    NoMembers,
    #[error("the peer dropped the message: {0}")]
    Discarded(String),
    #[error("the peer's buffer: {0}")]
    PeerMemory(MemoryFault),
}

impl Loss {
    /// Whether nobody is there. A copy within one port sees that, and does not retry.
    pub fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::NoQp(_) | Self::NotReceiving(..) | Self::WrongTransport(_) | Self::PeerMemory(_)
        )
    }
}

/// How the sending of a run ended.
#[derive(Debug)]
pub(super) enum Outcome {
    /// It arrived, and called for no answer.
    Taken,
    /// It was answered.
    Answered(Answer),
    /// It, or its answer, came to nothing.
    Lost(Loss),
    /// The sender's own buffer could not be read.
    Unreadable(MemoryFault),
}
