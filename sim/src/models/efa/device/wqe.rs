//! Decodes send WQEs. Any bytes give a [`Request`] or a [`Failure`].

use ferrule_abi::efa::io::{
    LKEY_MASK, MAX_INLINE, MAX_RDMA_BUFFERS, MAX_SEND_BUFFERS, Op, PAYLOAD_OFFSET,
    RDMA_PAYLOAD_OFFSET, TxBuffer, TxMeta, WIDE_MAX_INLINE, WIDE_WQE_SIZE,
};
use zerocopy::FromBytes;

use super::failure::Failure;

/// A WQE's bytes. The second half of a 64-byte one is zero.
pub(super) type WqeBytes = [u8; WIDE_WQE_SIZE];

/// What a QP was created to expect in its send ring.
#[derive(Clone, Copy)]
pub(super) struct WqeFormat {
    pub size: usize,
    pub long_ids: bool,
}

/// What a completion needs, which even a malformed WQE has.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub id: u64,
    pub op: Op,
    pub signalled: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Payload {
    Inline { bytes: [u8; WIDE_MAX_INLINE], length: usize },
    Buffers { list: [TxBuffer; MAX_SEND_BUFFERS], count: usize },
}

impl Payload {
    pub fn length(&self) -> u64 {
        match self {
            Self::Inline { length, .. } => *length as u64,
            Self::Buffers { list, count } => {
                list[..*count].iter().map(|buffer| u64::from(buffer.length)).sum()
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Request {
    pub ticket: Ticket,
    pub ah: u16,
    pub dest_qp: u16,
    pub qkey: u32,
    pub immediate: Option<u32>,
    pub payload: Payload,
    /// Empty for a send.
    pub remote: TxBuffer,
}

impl Request {
    /// Whether the peer gets a completion.
    pub fn notifies_peer(&self) -> bool {
        self.ticket.op == Op::Send || self.immediate.is_some()
    }
}

/// A WQE that completes in error without being started.
pub(super) type Rejected = (Ticket, Failure);

fn field<T: FromBytes>(wqe: &WqeBytes, offset: usize) -> T {
    T::read_from_prefix(&wqe[offset..]).expect("fields lie inside a wide WQE").0
}

pub(super) fn phase(wqe: &WqeBytes) -> bool {
    field::<TxMeta>(wqe, 0).ctrl2 & TxMeta::CTRL2_PHASE != 0
}

pub(super) fn decode(wqe: &WqeBytes, format: WqeFormat, lap: bool) -> Result<Request, Rejected> {
    let meta: TxMeta = field(wqe, 0);
    let op_bits = meta.ctrl1 & TxMeta::CTRL1_OP_MASK;
    let op = Op::from_bits(op_bits);
    let high = meta.req_id_high.iter().rev().fold(0, |id, &part| (id | u64::from(part)) << 16);
    let ticket = Ticket {
        id: u64::from(meta.req_id) | if format.long_ids { high } else { 0 },
        op: op.unwrap_or(Op::Send),
        signalled: meta.ctrl2 & TxMeta::CTRL2_COMPLETION != 0,
    };
    let decoded = require(phase(wqe) == lap, "its phase is not that of the ring's lap")
        .and_then(|()| check_framing(&meta))
        .and_then(|()| op.ok_or(Failure::UnknownOp(op_bits)))
        .and_then(|_| decode_body(wqe, &meta, ticket, format));
    decoded.map_err(|failure| (ticket, failure))
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Failure> {
    if condition { Ok(()) } else { Err(Failure::Malformed(otherwise)) }
}

fn check_framing(meta: &TxMeta) -> Result<(), Failure> {
    const WHOLE: u8 = TxMeta::CTRL2_FIRST | TxMeta::CTRL2_LAST;
    const KNOWN: u8 = WHOLE | TxMeta::CTRL2_PHASE | TxMeta::CTRL2_COMPLETION;
    require(meta.ctrl1 & TxMeta::CTRL1_META != 0, "the meta bit is clear")?;
    require(meta.ctrl2 & WHOLE == WHOLE, "the first and last bits are not both set")?;
    let reserved = meta.ctrl1 & TxMeta::CTRL1_META_EXTENSION
        | meta.ctrl2 & !KNOWN
        | meta.ctrl3 & !TxMeta::CTRL3_HINTS_MASK;
    require(reserved == 0, "a reserved control bit is set")
}

fn decode_body(
    wqe: &WqeBytes,
    meta: &TxMeta,
    ticket: Ticket,
    format: WqeFormat,
) -> Result<Request, Failure> {
    let immediate = (meta.ctrl1 & TxMeta::CTRL1_HAS_IMM != 0).then_some(meta.immediate);
    require(immediate.is_none() || ticket.op != Op::RdmaRead, "a read has immediate data")?;
    let payload = decode_payload(wqe, meta, ticket.op, format)?;
    let mut remote = TxBuffer::default();
    if ticket.op != Op::Send {
        remote = field(wqe, PAYLOAD_OFFSET);
        if payload.length() != u64::from(remote.length) {
            return Err(Failure::LengthsDiffer { local: payload.length(), remote: remote.length });
        }
    }
    let (ah, dest_qp, qkey) = (meta.ah, meta.dest_qp_num, meta.qkey);
    Ok(Request { ticket, ah, dest_qp, qkey, immediate, payload, remote })
}

fn decode_payload(
    wqe: &WqeBytes,
    meta: &TxMeta,
    op: Op,
    format: WqeFormat,
) -> Result<Payload, Failure> {
    let wide = format.size == WIDE_WQE_SIZE;
    let (offset, max_buffers) = match op {
        Op::Send => (PAYLOAD_OFFSET, MAX_SEND_BUFFERS),
        Op::RdmaRead | Op::RdmaWrite => (RDMA_PAYLOAD_OFFSET, MAX_RDMA_BUFFERS),
    };
    let length = usize::from(meta.length);
    if meta.ctrl1 & TxMeta::CTRL1_INLINE != 0 {
        let has_room = op == Op::Send || op == Op::RdmaWrite && wide;
        require(has_room, "this operation can't carry inline data in a WQE of this size")?;
        let limit = if wide { WIDE_MAX_INLINE } else { MAX_INLINE };
        if length > limit {
            return Err(Failure::TooLong { length: length as u64, limit: limit as u32 });
        }
        return Ok(Payload::Inline { bytes: field(wqe, offset), length });
    }
    require(length <= max_buffers, "it lists more buffers than the operation allows")?;
    require(length > 0 || op == Op::Send, "RDMA needs a local buffer, even for no bytes")?;
    let list: [TxBuffer; MAX_SEND_BUFFERS] = field(wqe, offset);
    let keys_fit = list[..length].iter().all(|buffer| buffer.key & !LKEY_MASK == 0);
    require(keys_fit, "a local key has more than 24 bits")?;
    Ok(Payload::Buffers { list, count: length })
}
