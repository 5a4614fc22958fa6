//! What travels between QPs: runs of request packets, their answers, and the ways to lose them.
//!
//! A packet names its payload and does not carry it, so that a run of any length is one copy from
//! the sender's buffers to the receiver's. While a fault rule may drop packets, runs are one long.

use std::fmt;

use ferrule_abi::rdmavt::Transport;
use ferrule_abi::verbs::{SendFlags, WcStatus, WrOpcode};

use crate::base::ids::Qpn;
use crate::base::memory::{MemoryFault, Span};
use crate::kernel::driver::Target;
use crate::transport::qp_state::QpState;

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Psn(u32);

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

    /// How many PSNs it takes.
    pub fn packets(&self) -> u32 {
        if self.is_atomic() { 1 } else { self.length.div_ceil(self.mtu).max(1) }
    }
}

/// Who is sending to a QP of its own port. rdmavt copies such messages without looking at PSNs, so
/// the responder takes its sequence from each new sender.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    /// Differs for each QP, and after each reset.
    pub connection: u64,
    /// The sender's oldest unacknowledged PSN.
    pub oldest: Psn,
}

/// Consecutive packets of one message. For a read they are the responses that it asks for.
#[derive(Debug)]
pub struct Run {
    /// The sender's transport.
    pub transport: Transport,
    /// The sender's port.
    pub slid: u16,
    /// The sender.
    pub source: Qpn,
    /// Set if the run does not leave its port.
    pub loopback: Option<Origin>,
    /// The message.
    pub message: Message,
    /// The sender's buffers for the whole message.
    pub buffers: Vec<Span>,
    /// The PSN of the first packet.
    pub psn: Psn,
    /// How many packets of the message come before it.
    pub index: u32,
    /// How many packets there are.
    pub count: u32,
    /// Whether the sender wants an acknowledgement.
    pub wants_ack: bool,
}

/// The operation bits of the wire opcodes.
mod operation {
    pub const SEND_FIRST: u8 = 0x00;
    pub const WRITE_FIRST: u8 = 0x06;
    pub const READ_REQUEST: u8 = 0x0c;
    pub const READ_RESPONSE_FIRST: u8 = 0x0d;
    pub const READ_RESPONSE_MIDDLE: u8 = 0x0e;
    pub const READ_RESPONSE_LAST: u8 = 0x0f;
    pub const READ_RESPONSE_ONLY: u8 = 0x10;
    pub const ACKNOWLEDGE: u8 = 0x11;
    pub const ATOMIC_ACKNOWLEDGE: u8 = 0x12;
    pub const COMPARE_SWAP: u8 = 0x13;
    pub const FETCH_ADD: u8 = 0x14;
    pub const SEND_LAST_WITH_INV: u8 = 0x16;
    pub const SEND_ONLY_WITH_INV: u8 = 0x17;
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

    /// Whether it ends the message.
    pub fn is_last(&self) -> bool {
        self.index + self.count == self.message.packets()
    }

    /// The opcode in the header of a run of one packet, or of a read's request.
    pub fn wire_opcode(&self) -> u8 {
        let (first, last) = (self.index == 0, self.is_last());
        // Sends and writes each have: first, middle, last, last with immediate, only, only with it.
        let position = match (first, last) {
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2 + u8::from(self.message.has_immediate()),
            (true, true) => 4 + u8::from(self.message.has_immediate()),
        };
        let operation = match self.message.opcode {
            WrOpcode::RDMA_READ => operation::READ_REQUEST,
            WrOpcode::ATOMIC_CMP_AND_SWP => operation::COMPARE_SWAP,
            WrOpcode::ATOMIC_FETCH_AND_ADD => operation::FETCH_ADD,
            WrOpcode::SEND_WITH_INV if first && last => operation::SEND_ONLY_WITH_INV,
            WrOpcode::SEND_WITH_INV if last => operation::SEND_LAST_WITH_INV,
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => {
                operation::WRITE_FIRST + position
            }
            _ => operation::SEND_FIRST + position,
        };
        let transport = match self.transport {
            Transport::Rc => 0x00,
            Transport::Uc => 0x20,
            Transport::Ud => 0x60,
        };
        transport | operation
    }
}

/// A responder's answer to a run.
#[derive(Debug)]
pub enum Answer {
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
    /// The opcode of the answer's packet `index`. Only RC answers, and its transport bits are 0.
    pub fn wire_opcode(&self, index: u32) -> u8 {
        match *self {
            Self::Data { packets: 1, .. } => operation::READ_RESPONSE_ONLY,
            Self::Data { .. } if index == 0 => operation::READ_RESPONSE_FIRST,
            Self::Data { packets, .. } if index + 1 == packets => operation::READ_RESPONSE_LAST,
            Self::Data { .. } => operation::READ_RESPONSE_MIDDLE,
            Self::Original(_) => operation::ATOMIC_ACKNOWLEDGE,
            _ => operation::ACKNOWLEDGE,
        }
    }
}

/// Why a run got no answer. Hardware cannot tell these apart, but a trace can.
#[derive(Clone, Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe each case")]
pub enum Loss {
    #[error("no port has LID {0}")]
    NoPort(u16),
    #[error("the link of LID {0} is down")]
    LinkDown(u16),
    #[error("a fault rule dropped packets")]
    Injected,
    #[error("the peer has no QP {}", .0.0)]
    NoQp(Qpn),
    #[error("the peer's QP {} is in state {:?}", .0.0, .1)]
    NotReceiving(Qpn, QpState),
    #[error("the peer's QP {} has another transport", .0.0)]
    WrongTransport(Qpn),
    #[error("the peer's QP is connected to LID {0}, not to this port")]
    WrongSource(u16),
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
    #[error("the peer has exited or unmapped its buffer: {0}")]
    PeerMemory(MemoryFault),
}

impl Loss {
    /// Whether nobody is there. Within one port, rdmavt sees that and does not retry.
    pub fn is_absence(&self) -> bool {
        matches!(
            self,
            Self::NoQp(_) | Self::NotReceiving(..) | Self::WrongTransport(_) | Self::PeerMemory(_)
        )
    }
}

/// How the sending of a run ended.
#[derive(Debug)]
pub enum Outcome {
    /// It arrived, and called for no answer.
    Taken,
    /// It was answered.
    Answered(Answer),
    /// It, or its answer, came to nothing.
    Lost(Loss),
    /// The sender's own buffer could not be read.
    Unreadable(MemoryFault),
}
