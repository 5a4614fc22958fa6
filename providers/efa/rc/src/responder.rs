//! The peer's requests, executed one at a time in the order of their numbers.
//!
//! A request waits in its receive buffer until its turn. One that finds no receive stalls the rest
//! until the peer says to try again, so that nothing arrives after its sender has given it up.

use ferrule_abi::verbs::{Access, QpAttr, Sge, Wc, WcFlags, WcOpcode, WcStatus};
use zerocopy::FromBytes;

use crate::io::{Host, Link, Side};
use crate::outbox::{Label, Outbox};
use crate::queue::{Receive, ReceiveQueue, capacity, only_piece, pieces};
use crate::wire::{
    Nonsense, Operands, Operation, Part, REPLY_PAYLOAD, REQUEST_PAYLOAD, WINDOW, flag, kind,
    precedes,
};

/// Why a request was not executed.
pub enum Hindrance {
    /// It needs a send buffer for its reply.
    NoBuffer,
    /// It needs a receive.
    NoReceive,
    /// It fails, with this status at the peer.
    Refused(WcStatus),
}

const INVALID: Hindrance = Hindrance::Refused(WcStatus::REM_INV_REQ_ERR);
const DENIED: Hindrance = Hindrance::Refused(WcStatus::REM_ACCESS_ERR);

pub struct Responder {
    /// The QP's own receives, unless it has an SRQ.
    pub receives: Option<ReceiveQueue>,
    /// Requests that have arrived, with their buffers.
    waiting: [Option<(u8, Part)>; WINDOW as usize],
    receive: Receive,
    /// How much of `receive` is filled, if it is in use.
    filled: Option<u32>,
    /// What `receive` completes with if the QP fails.
    pub receive_error: Option<WcStatus>,
    /// How often there has been no receive.
    pub stalls: u32,
    /// How many of the stalls the peer has waited out.
    resumptions: u32,
    /// Set by each request that leaves the program no completion.
    pub served_unseen: bool,
}

impl Responder {
    pub fn new(receives: Option<ReceiveQueue>) -> Self {
        Self {
            receives,
            waiting: [None; WINDOW as usize],
            receive: Receive::default(),
            filled: None,
            receive_error: None,
            stalls: 0,
            resumptions: 0,
            served_unseen: false,
        }
    }

    /// Forgets the peer's requests. A receive that one had begun to fill serves the next send.
    pub fn restart(&mut self, mut release: impl FnMut(u8)) {
        self.waiting.iter_mut().filter_map(Option::take).for_each(|(slot, _)| release(slot));
        (self.stalls, self.resumptions, self.filled) = (0, 0, self.filled.and(Some(0)));
    }

    /// Takes a request and its buffer. Returns whether it is new.
    pub fn accept(
        &mut self,
        expected: u32,
        sequence: u32,
        slot: u8,
        part: Part,
    ) -> Result<bool, Nonsense> {
        if precedes(sequence, expected) {
            return Ok(false);
        }
        if sequence.wrapping_sub(expected) >= WINDOW {
            return Err(Nonsense);
        }
        Ok(self.waiting[(sequence % WINDOW) as usize].get_or_insert((slot, part)).0 == slot)
    }

    /// Notes how many of the stalls the peer has waited out.
    pub fn resume(&mut self, resumptions: u32) -> Result<(), Nonsense> {
        self.resumptions = resumptions;
        if self.stalls.wrapping_sub(resumptions) > 1 { Err(Nonsense) } else { Ok(()) }
    }

    /// Executes the requests whose turn it is.
    pub fn run(
        &mut self,
        attr: &QpAttr,
        outbox: &mut Outbox,
        link: &mut impl Link,
        host: &mut impl Host,
    ) -> Result<(), Hindrance> {
        while self.stalls == self.resumptions {
            let (sequence, place) = (outbox.expected, (outbox.expected % WINDOW) as usize);
            let Some((slot, part)) = self.waiting[place] else { break };
            let reply = match part.operation {
                Operation::Send => {
                    self.take_send(attr, &part, payload(link, slot), host).map(|()| None)
                }
                _ if self.filled.is_some_and(|filled| filled > 0) => Err(INVALID),
                Operation::Write => {
                    self.take_write(attr, &part, payload(link, slot), host).map(|()| None)
                }
                _ => {
                    let reply = outbox.vacancy().ok_or(Hindrance::NoBuffer)?;
                    self.served_unseen = true;
                    fetch(attr, &part, [slot, reply], link, host).map(|()| Some(reply))
                }
            }?;
            self.waiting[place] = None;
            link.release(slot);
            outbox.expected = sequence.wrapping_add(1);
            if let Some(reply) = reply {
                let label = Label { kind: kind::REPLY, flags: 0, sequence };
                outbox.send(link, reply, label, REPLY_PAYLOAD + part.size as usize);
            }
        }
        Ok(())
    }

    /// Makes sure of a receive, and returns how much of it is filled.
    #[inline(always)]
    fn claim_receive(&mut self, host: &mut impl Host) -> Result<u32, Hindrance> {
        if self.filled.is_none() {
            let taken = match &mut self.receives {
                Some(own) => own.take(&mut self.receive),
                None => host.take_shared(&mut self.receive),
            };
            taken.ok_or(Hindrance::NoReceive)?;
        }
        Ok(*self.filled.get_or_insert(0))
    }

    fn take_send(
        &mut self,
        attr: &QpAttr,
        part: &Part,
        payload: &[u8],
        host: &mut impl Host,
    ) -> Result<(), Hindrance> {
        let offset = self.claim_receive(host)?;
        if offset != part.segment.offset.get() {
            return Err(INVALID);
        }
        if capacity(self.receive.sges()) < part.segment.length.get().into() {
            self.receive_error = Some(WcStatus::LOC_LEN_ERR);
            return Err(INVALID);
        }
        let copied = match only_piece(self.receive.sges(), offset, part.size) {
            Some(piece) => host.fill_receive(piece, &payload[..part.size as usize]),
            None => pieces(self.receive.sges(), offset, part.size)
                .try_for_each(|(piece, within)| host.fill_receive(piece, &payload[within])),
        };
        if copied.is_none() {
            self.receive_error = Some(WcStatus::LOC_PROT_ERR);
            return Err(Hindrance::Refused(WcStatus::REM_OP_ERR));
        }
        self.filled = Some(offset + part.size);
        if part.is_last() {
            self.complete(attr, WcOpcode::RECV, part, host);
        }
        Ok(())
    }

    #[inline(never)]
    fn take_write(
        &mut self,
        attr: &QpAttr,
        part: &Part,
        payload: &[u8],
        host: &mut impl Host,
    ) -> Result<(), Hindrance> {
        let range = target(attr, part, Access::REMOTE_WRITE, host)?;
        let notifies = part.flags & flag::IMMEDIATE != 0;
        if notifies {
            self.claim_receive(host)?;
        }
        if let Some(range) = range {
            host.write(range, Access::REMOTE_WRITE, &payload[..part.size as usize])
                .ok_or(DENIED)?;
        }
        if notifies && part.is_last() {
            self.complete(attr, WcOpcode::RECV_RDMA_WITH_IMM, part, host);
        }
        self.served_unseen |= !notifies;
        Ok(())
    }

    #[inline(always)]
    fn complete(&mut self, attr: &QpAttr, opcode: WcOpcode, part: &Part, host: &mut impl Host) {
        let has_immediate = part.flags & flag::IMMEDIATE != 0;
        let completion = Wc {
            wr_id: self.receive.wr_id,
            opcode,
            byte_len: part.segment.length.get(),
            imm_data: u32::from_ne_bytes(part.segment.immediate),
            wc_flags: if has_immediate { WcFlags::WITH_IMM } else { WcFlags::empty() },
            src_qp: attr.dest_qp_num,
            sl: attr.ah_attr.sl,
            ..Wc::default()
        };
        self.filled = None;
        host.complete(Side::Receive, completion, part.flags & flag::SOLICITED != 0);
    }

    /// Empties the receive queue, telling `report` each receive's id and status.
    pub fn flush(&mut self, mut report: impl FnMut(u64, WcStatus)) {
        if self.filled.take().is_some() {
            report(self.receive.wr_id, self.receive_error.take().unwrap_or(WcStatus::WR_FLUSH_ERR));
        }
        while self.receives.as_mut().and_then(|own| own.take(&mut self.receive)).is_some() {
            report(self.receive.wr_id, WcStatus::WR_FLUSH_ERR);
        }
    }
}

fn payload(link: &impl Link, slot: u8) -> &[u8] {
    &link.incoming(slot)[REQUEST_PAYLOAD..]
}

/// The memory that a part touches, if any. The whole request must be allowed, so that a bad one
/// changes nothing.
fn target(
    attr: &QpAttr,
    part: &Part,
    right: Access,
    host: &impl Host,
) -> Result<Option<Sge>, Hindrance> {
    if !attr.qp_access_flags.contains(right) {
        return Err(INVALID);
    }
    let Part { segment, size, .. } = *part;
    let whole =
        Sge { addr: segment.address.get(), length: segment.length.get(), lkey: segment.rkey.get() };
    if whole.length > size {
        host.locate(whole, right).ok_or(DENIED)?;
    }
    let addr = whole.addr.wrapping_add(segment.offset.get().into());
    Ok((size > 0).then_some(Sge { addr, length: size, ..whole }))
}

/// Executes a read or an atomic operation, and leaves its result in the buffer `reply`.
#[inline(never)]
fn fetch(
    attr: &QpAttr,
    part: &Part,
    [request, reply]: [u8; 2],
    link: &mut impl Link,
    host: &mut impl Host,
) -> Result<(), Hindrance> {
    let result = REPLY_PAYLOAD..REPLY_PAYLOAD + part.size as usize;
    if part.operation == Operation::Read {
        let Some(range) = target(attr, part, Access::REMOTE_READ, host)? else { return Ok(()) };
        return host
            .read(range, Access::REMOTE_READ, &mut link.outgoing(reply)[result])
            .ok_or(DENIED);
    }
    let word = target(attr, part, Access::REMOTE_ATOMIC, host)?;
    let word = word.filter(|word| word.addr % 8 == 0).ok_or(INVALID)?;
    let (operands, _) = Operands::read_from_prefix(payload(link, request)).map_err(|_| INVALID)?;
    let [compare_add, swap] = operands.map(|operand| operand.get());
    let found = host.update(word, |found| match part.operation {
        Operation::FetchAndAdd => found.wrapping_add(compare_add),
        _ if found == compare_add => swap,
        _ => found,
    });
    link.outgoing(reply)[result].copy_from_slice(&found.ok_or(DENIED)?.to_ne_bytes());
    Ok(())
}
