//! What one send request means: its operation, its messages and its completion.

use std::ops::Range;

use ferrule_abi::verbs::{Access, SendFlags, Wc, WcOpcode, WcStatus, WrOpcode};
use zerocopy::IntoBytes;

use crate::io::Host;
use crate::outbox::Label;
use crate::queue::{Entry, MAX_MESSAGE, SendQueue, only_piece, pieces};
use crate::wire::{Header, Operands, Operation, REQUEST_PAYLOAD, SEGMENT, Segment, flag};

/// The longest write that goes by messages. A transfer costs it a second round trip.
const LONGEST_COPIED_WRITE: u32 = 4 * SEGMENT;
/// The bytes at the end of a large write that follow its body.
const TAIL: u32 = 64;

/// By `WrOpcode`.
const OPERATIONS: [(Operation, WcOpcode); 7] = [
    (Operation::Write, WcOpcode::RDMA_WRITE),
    (Operation::Write, WcOpcode::RDMA_WRITE),
    (Operation::Send, WcOpcode::SEND),
    (Operation::Send, WcOpcode::SEND),
    (Operation::Read, WcOpcode::RDMA_READ),
    (Operation::CompareAndSwap, WcOpcode::COMP_SWAP),
    (Operation::FetchAndAdd, WcOpcode::FETCH_ADD),
];

impl Entry {
    /// Whether it is a send of one message.
    pub fn is_short_send(&self) -> bool {
        matches!(self.request.opcode, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM)
            && self.length <= SEGMENT
    }

    pub fn operation(&self) -> Operation {
        OPERATIONS[self.request.opcode.0 as usize].0
    }

    pub fn fetches(&self) -> bool {
        self.request.opcode >= WrOpcode::RDMA_READ
    }

    pub fn is_fenced(&self) -> bool {
        self.request.flags.contains(SendFlags::FENCE)
    }

    /// The bytes that it moves.
    pub fn size(&self) -> u32 {
        if self.request.opcode > WrOpcode::RDMA_READ { 8 } else { self.length }
    }

    /// Those that the device moves, if it carries the request.
    pub fn body(&self) -> u32 {
        if self.fetches() { self.length } else { self.length - TAIL }
    }

    pub fn remote(&self, part: Range<u32>) -> Range<u64> {
        let at = |offset: u32| self.request.remote_addr.saturating_add(offset.into());
        at(part.start)..at(part.end)
    }

    /// Whether a device that can do these `transfers` should carry it.
    pub fn suits(&self, transfers: Access) -> bool {
        match self.operation() {
            Operation::Read => self.length > SEGMENT && transfers.contains(Access::REMOTE_READ),
            Operation::Write => {
                self.length > LONGEST_COPIED_WRITE && transfers.contains(Access::REMOTE_WRITE)
            }
            _ => false,
        }
    }

    pub fn label(&self, sequence: u32) -> Label {
        let has_immediate =
            matches!(self.request.opcode, WrOpcode::SEND_WITH_IMM | WrOpcode::RDMA_WRITE_WITH_IMM);
        let is_solicited = self.request.flags.contains(SendFlags::SOLICITED);
        let flags = (u8::from(has_immediate) * flag::IMMEDIATE)
            | (u8::from(is_solicited) * flag::SOLICITED);
        Label { kind: self.operation() as u8, flags, sequence }
    }

    pub fn completion(&self, status: WcStatus) -> Wc {
        let (wr_id, opcode) = (self.request.wr_id, OPERATIONS[self.request.opcode.0 as usize].1);
        Wc { wr_id, status, opcode, byte_len: self.size(), ..Wc::default() }
    }
}

/// Checks a request's length and buffers, and returns the span of those.
pub fn check(queue: &SendQueue, number: u32, host: &impl Host) -> Result<Range<u64>, WcStatus> {
    let entry = queue.entry(number);
    if entry.length > MAX_MESSAGE || entry.length < entry.size() {
        return Err(WcStatus::LOC_LEN_ERR);
    }
    let access = if entry.fetches() { Access::LOCAL_WRITE } else { Access::empty() };
    let (mut start, mut end) = (u64::MAX, 0);
    for &sge in queue.sges(number).iter().filter(|sge| sge.length > 0) {
        let at = host.locate(sge, access).ok_or(WcStatus::LOC_PROT_ERR)?;
        (start, end) = (start.min(at), end.max(at.saturating_add(sge.length.into())));
    }
    Ok(start..end)
}

/// Writes what follows the header in the message for a `part` of a request, and returns its length.
#[inline(always)]
pub fn encode(
    queue: &SendQueue,
    number: u32,
    part: Range<u32>,
    message: &mut [u8],
    host: &mut impl Host,
) -> Option<usize> {
    let entry @ Entry { request, .. } = queue.entry(number);
    let (sges, inline) = (queue.sges(number), queue.inline(number));
    let segment = Segment {
        address: request.remote_addr.into(),
        rkey: request.rkey.into(),
        length: entry.size().into(),
        offset: part.start.into(),
        immediate: request.imm_data.to_ne_bytes(),
    };
    let (front, payload) = message.split_at_mut(REQUEST_PAYLOAD);
    front[size_of::<Header>()..].copy_from_slice(segment.as_bytes());
    let mut put = |bytes: &[u8]| {
        payload[..bytes.len()].copy_from_slice(bytes);
        bytes.len()
    };
    let carried = match (request.opcode, inline) {
        (WrOpcode::RDMA_READ, _) => 0,
        (WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD, _) => {
            let operands: Operands = [request.compare_add.into(), request.swap.into()];
            put(operands.as_bytes())
        }
        (_, Some(bytes)) => put(bytes),
        (_, None) => {
            let size = part.len() as u32;
            match only_piece(sges, part.start, size) {
                Some(piece) => host.read(piece, Access::empty(), &mut payload[..part.len()]),
                None => pieces(sges, part.start, size).try_for_each(|(piece, within)| {
                    host.read(piece, Access::empty(), &mut payload[within])
                }),
            }?;
            part.len()
        }
    };
    Some(REQUEST_PAYLOAD + carried)
}
