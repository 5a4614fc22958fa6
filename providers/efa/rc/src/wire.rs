//! The messages, little-endian and unaligned.
//!
//! Every message starts with a [`Header`]. That and [`Status`] keep their layout in every version,
//! so that two ends can always tell each other that they differ.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::queue::MAX_MESSAGE;

/// The version of the protocol.
pub const VERSION: u8 = 1;
/// The most payload in a message.
pub const SEGMENT: u32 = 4096;
/// The bytes in a buffer that holds any message.
pub const SLOT_SIZE: usize = SEGMENT as usize + 64;
/// How many of one end's requests may be unacknowledged.
pub const WINDOW: u32 = 32;
/// How many of those may await a reply.
pub const REPLIES: u32 = 16;
/// The receive buffers of an end. Requests and replies that wait their turn can't fill them all.
pub const RECEIVE_SLOTS: usize = (WINDOW + REPLIES) as usize + 16;

/// Where the payload of a request starts.
pub const REQUEST_PAYLOAD: usize = size_of::<Header>() + size_of::<Segment>();
/// Where the payload of a reply starts.
pub const REPLY_PAYLOAD: usize = size_of::<Header>();

/// What a request asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Send = 3,
    Write,
    Read,
    CompareAndSwap,
    FetchAndAdd,
}

/// [`Header::kind`], for messages that are no [`Operation`].
pub mod kind {
    pub const STATUS: u8 = 0;
    pub const ACK: u8 = 1;
    pub const REPLY: u8 = 2;
}

/// [`Header::flags`].
pub mod flag {
    /// The sender of a status wants one back.
    pub const ASK: u8 = 1;
    pub const IMMEDIATE: u8 = 2;
    pub const SOLICITED: u8 = 4;
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub version: u8,
    pub kind: u8,
    pub flags: u8,
    pub reserved: u8,
    /// The number of a request, of the request that a reply answers, or of a status.
    pub sequence: U32,
    /// The number of the first request that the sender has not executed.
    pub acknowledged: U32,
    /// The receiver's epoch as far as the sender knows it, or 0.
    pub to: U64,
    /// The sender's epoch.
    pub from: U64,
}

/// All that one end must know of the other. The newest replaces the rest, so any may be repeated.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Status {
    /// The Q_Key at which the sender listens.
    pub qkey: U32,
    /// How often the sender has had no receive for a request.
    pub stalls: U32,
    /// How many of the receiver's stalls the sender has waited out.
    pub resumptions: U32,
    /// The remote rights that the sender's QP gives and its device can serve.
    pub transfers: u8,
    /// The sender's `min_rnr_timer`.
    pub rnr_timer: u8,
    /// The completion status of the first request that is not acknowledged, if it has failed.
    pub refusal: u8,
}

/// Which part of which work request a message carries.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Segment {
    /// The remote address of the whole.
    pub address: U64,
    pub rkey: U32,
    /// The length of the whole.
    pub length: U32,
    pub offset: U32,
    /// In the byte order in which the program gave it.
    pub immediate: [u8; 4],
}

/// The payload of an atomic operation.
pub type Operands = [U64; 2];

/// A request whose part lies within its whole.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub operation: Operation,
    pub flags: u8,
    pub segment: Segment,
    /// The bytes of the whole that it carries or asks for.
    pub size: u32,
}

impl Part {
    pub fn is_last(&self) -> bool {
        self.segment.offset.get() + self.size == self.segment.length.get()
    }
}

/// What follows a header.
#[derive(Clone, Copy, Debug)]
pub enum Body {
    Status(Status),
    Ack,
    /// With this much payload.
    Reply(u32),
    Request(Part),
    /// Anything else.
    Nonsense,
}

/// The peer has broken the protocol.
#[derive(Debug, PartialEq, Eq)]
pub struct Nonsense;

/// Decodes a message, unless it is too short to say whose it is.
pub fn decode(message: &[u8]) -> Option<(Header, Body)> {
    let (header, rest) = Header::read_from_prefix(message).ok()?;
    Some((header, body(&header, rest).unwrap_or(Body::Nonsense)))
}

fn body(header: &Header, rest: &[u8]) -> Option<Body> {
    use Operation::{CompareAndSwap, FetchAndAdd, Read, Send, Write};

    let operation = match header.kind {
        kind::STATUS => return Some(Body::Status(Status::read_from_prefix(rest).ok()?.0)),
        _ if header.version != VERSION => return None,
        kind::ACK => return rest.is_empty().then_some(Body::Ack),
        kind::REPLY => {
            return (rest.len() <= SEGMENT as usize).then_some(Body::Reply(rest.len() as u32));
        }
        other => [Send, Write, Read, CompareAndSwap, FetchAndAdd]
            .into_iter()
            .find(|&operation| operation as u8 == other)?,
    };
    let (segment, payload) = Segment::read_from_prefix(rest).ok()?;
    let (length, carried) = (segment.length.get(), u32::try_from(payload.len()).ok()?);
    let left = length.checked_sub(segment.offset.get()).filter(|_| length <= MAX_MESSAGE)?;
    let size = left.min(SEGMENT);
    let is_sound = match operation {
        Send | Write => carried == size,
        Read => carried == 0,
        CompareAndSwap | FetchAndAdd => {
            (length, left, payload.len()) == (8, 8, size_of::<Operands>())
        }
    };
    is_sound.then_some(Body::Request(Part { operation, flags: header.flags, segment, size }))
}

/// Whether `one` comes before `other`, among numbers that wrap.
pub fn precedes(one: u32, other: u32) -> bool {
    (one.wrapping_sub(other) as i32) < 0
}
