//! A program's memory and queues, which check each thing done to them against RC's rules.
//!
//! The model of RC is to execute each request whole, as it is posted. The numbers in messages are
//! those of the guarantees in `docs/efa-rc.md`.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use ferrule_abi::verbs::{Access, EventType, SendFlags, Sge, Wc, WcFlags, WcStatus, WrOpcode};

use crate::{Host, Reason, Receive, Request, Side};

/// The bytes that the peer can reach, and those that reads land in.
pub const REGION: u32 = 60_000;
/// A byte's value names the request that it came from, so there are no more than this.
pub const MOST_REQUESTS: usize = 64;

/// Keys. A request's source and a receive's buffer are at their number times [`STRIDE`].
pub mod key {
    pub const SOURCE: u32 = 1;
    pub const RECEIVES: u32 = 2;
    pub const SINK: u32 = 3;
    pub const TARGET: u32 = 4;
    /// The same memory as `TARGET`, from address [`STRIDE`](super::STRIDE) on.
    pub const ALIAS: u32 = 5;
    /// The same again, for reading only.
    pub const READ_ONLY: u32 = 6;
    pub const UNKNOWN: u32 = 7;
}
pub const STRIDE: u64 = 1 << 20;

pub fn source_byte(address: u64) -> u8 {
    (address / STRIDE + address % STRIDE % 1021 % 4 * 64) as u8
}

/// A request, and what RC makes of it.
pub struct Posted {
    pub request: Request,
    pub length: u32,
    /// Where it is in the target region and in the sink.
    pub remote: usize,
    pub local: usize,
    /// The connection that it belongs to.
    pub round: u32,
    /// The status with which it must fail.
    pub fault: Option<WcStatus>,
    /// What it must fetch.
    pub result: Vec<u8>,
    /// Which of a write's bytes have landed.
    pub landed: Vec<bool>,
    pub is_received: bool,
}

impl Posted {
    pub fn is_write(&self) -> bool {
        self.request.opcode <= WrOpcode::RDMA_WRITE_WITH_IMM
    }

    pub fn needs_receive(&self) -> bool {
        (WrOpcode::RDMA_WRITE_WITH_IMM..=WrOpcode::SEND_WITH_IMM).contains(&self.request.opcode)
    }

    pub fn data(&self) -> Vec<u8> {
        (0..u64::from(self.length))
            .map(|at| source_byte(self.request.wr_id * STRIDE + at))
            .collect()
    }
}

pub type Requests = Rc<RefCell<Vec<Posted>>>;

#[derive(Default)]
pub struct Program {
    pub own: Requests,
    pub peers: Requests,
    pub round: u32,
    pub target: Vec<u8>,
    pub sink: Vec<u8>,
    /// The request that last wrote each byte of `target`.
    writers: Vec<u8>,
    /// Each receive's buffer, by id.
    pub buffers: Vec<Vec<u8>>,
    pub unfinished_sends: VecDeque<usize>,
    pub unfinished_receives: VecDeque<usize>,
    /// The first status that was no success, on either queue, and the first on the send queue.
    pub has_failed: bool,
    pub send_error: Option<(usize, WcStatus)>,
    pub reasons: Vec<Reason>,
    pub events: Vec<EventType>,
    /// Whether the peer may send anything at all, so that nothing can be expected of its bytes.
    pub peer_is_wild: bool,
}

impl Program {
    pub fn new(own: Requests, peers: Requests) -> Self {
        let target = (0..REGION).map(|at| (at % 251) as u8).collect();
        let zeros = vec![0; REGION as usize];
        Self { own, peers, target, sink: zeros.clone(), writers: zeros, ..Self::default() }
    }

    fn span(&self, range: Sge, access: Access) -> Option<Range<usize>> {
        assert!(range.length > 0);
        let remote = Access::REMOTE_READ | Access::REMOTE_WRITE | Access::REMOTE_ATOMIC;
        let (base, size, rights) = match range.lkey {
            key::SOURCE if access.is_empty() => (0, u32::MAX, access),
            key::RECEIVES => {
                let buffer = self.buffers.get((range.addr / STRIDE) as usize)?;
                (range.addr / STRIDE * STRIDE, buffer.len() as u32, Access::LOCAL_WRITE)
            }
            key::SINK => (0, REGION, Access::LOCAL_WRITE),
            key::TARGET => (0, REGION, remote),
            key::ALIAS => (STRIDE, REGION, remote),
            key::READ_ONLY => (0, REGION, Access::REMOTE_READ),
            _ => return None,
        };
        let start = range.addr.checked_sub(base)?;
        let end = start.checked_add(range.length.into())?;
        (rights.contains(access) && end <= size.into()).then_some(start as usize..end as usize)
    }

    fn assert_earlier_writes_have_landed(&self, id: usize) {
        let peers = self.peers.borrow();
        assert_eq!(peers[id].round, self.round, "7: request {id} is of an earlier connection");
        for (earlier, it) in peers[..id].iter().enumerate().filter(|(_, it)| it.round == self.round)
        {
            assert!(it.fault.is_none(), "7: request {id} went on after {earlier} failed");
            assert!(!it.landed.contains(&false), "2, 3: request {id} passed write {earlier}");
        }
    }

    fn note_landing(&mut self, span: Range<usize>, bytes: &[u8]) {
        let id = usize::from(bytes[0]) % MOST_REQUESTS;
        let is_last = {
            let write = &mut self.peers.borrow_mut()[id];
            assert_eq!(write.round, self.round, "7: write {id} is of an earlier connection");
            assert!(write.fault.is_none(), "6: write {id} is not allowed");
            let part = span.start - write.remote..span.end - write.remote;
            assert_eq!(bytes, &write.data()[part.clone()]);
            write.landed[part.clone()].fill(true);
            part.end == write.landed.len()
        };
        if is_last {
            self.assert_earlier_writes_have_landed(id);
            assert!(!self.peers.borrow()[id].landed.contains(&false), "3: write {id} ended early");
        }
        let writers = &mut self.writers[span];
        assert!(writers.iter().all(|&last| usize::from(last) <= id), "3: write {id} came late");
        writers.fill(id as u8);
    }

    fn check_receive(&mut self, wc: Wc) {
        let is_next = |it: &Posted| it.round == self.round && it.needs_receive() && !it.is_received;
        let id = self.peers.borrow().iter().position(is_next).expect("1: a message came twice");
        self.assert_earlier_writes_have_landed(id);
        let sent = &mut self.peers.borrow_mut()[id];
        sent.is_received = true;
        assert_eq!((wc.byte_len, sent.fault), (sent.length, None), "1: not request {id}");
        let immediate = wc.wc_flags.contains(WcFlags::WITH_IMM).then_some(wc.imm_data);
        assert_eq!(
            immediate,
            (sent.request.opcode != WrOpcode::SEND).then_some(sent.request.imm_data)
        );
        if sent.is_write() {
            assert!(!sent.landed.contains(&false), "2: immediate data passed write {id}");
        } else {
            assert!(self.buffers[wc.wr_id as usize].starts_with(&sent.data()), "1: not send {id}");
        }
    }

    fn check_success(&self, id: usize) {
        let own = self.own.borrow();
        let it = &own[id];
        assert_eq!(it.fault, None, "6: request {id} succeeded");
        assert!(!it.landed.contains(&false), "4: write {id} completed before it landed");
        assert_eq!(it.is_received, it.needs_receive(), "4: request {id} completed unreceived");
        let is_rewritten = |at: usize| {
            own[id + 1..]
                .iter()
                .any(|later| (later.local..later.local + later.result.len()).contains(&at))
        };
        for (at, &byte) in (it.local..).zip(&it.result) {
            assert!(
                self.sink[at] == byte || is_rewritten(at),
                "2: request {id} fetched a wrong byte"
            );
        }
    }
}

impl Host for Program {
    fn locate(&self, range: Sge, access: Access) -> Option<u64> {
        self.span(range, access).map(|span| (u64::from(range.lkey) << 32) + span.start as u64)
    }

    fn read(&mut self, range: Sge, access: Access, bytes: &mut [u8]) -> Option<()> {
        let span = self.span(range, access)?;
        match range.lkey {
            key::SOURCE => {
                bytes.iter_mut().zip(range.addr..).for_each(|(to, at)| *to = source_byte(at))
            }
            _ => bytes.copy_from_slice(&self.target[span]),
        }
        Some(())
    }

    fn write(&mut self, range: Sge, access: Access, bytes: &[u8]) -> Option<()> {
        let span = self.span(range, access)?;
        assert!(!self.has_failed, "7: bytes landed after an error");
        let memory = match range.lkey {
            key::RECEIVES => {
                let id = (range.addr / STRIDE) as usize;
                assert_eq!(self.unfinished_receives.front(), Some(&id), "1: not the next receive");
                &mut self.buffers[id]
            }
            key::SINK => &mut self.sink,
            _ if self.peer_is_wild => &mut self.target,
            _ => {
                self.note_landing(span.clone(), bytes);
                &mut self.target
            }
        };
        memory[span].copy_from_slice(bytes);
        Some(())
    }

    fn update(&mut self, range: Sge, change: impl Fn(u64) -> u64) -> Option<u64> {
        let span = self.span(range, Access::REMOTE_ATOMIC)?;
        assert!(span.start % 8 == 0 && span.len() == 8);
        let found = u64::from_ne_bytes(self.target[span.clone()].try_into().unwrap());
        self.target[span].copy_from_slice(&change(found).to_ne_bytes());
        Some(found)
    }

    fn take_shared(&mut self, _: &mut Receive) -> Option<()> {
        unreachable!("the QP has no SRQ")
    }

    fn complete(&mut self, side: Side, wc: Wc, _: bool) {
        let (id, succeeded) = (wc.wr_id as usize, wc.status == WcStatus::SUCCESS);
        assert!(!succeeded || !self.has_failed, "7: a success after an error");
        self.has_failed |= !succeeded;
        if side == Side::Receive {
            assert_eq!(self.unfinished_receives.pop_front(), Some(id), "1, 7: out of order");
            if succeeded && !self.peer_is_wild {
                self.check_receive(wc);
            }
            return;
        }
        assert!(self.send_error.is_none() || wc.status == WcStatus::WR_FLUSH_ERR, "7: not flushed");
        loop {
            let oldest = self.unfinished_sends.pop_front().expect("1: completed twice");
            let is_signalled =
                self.own.borrow()[oldest].request.flags.contains(SendFlags::SIGNALED);
            assert!(
                oldest == id || !is_signalled && self.send_error.is_none(),
                "1, 7: {id} passed {oldest}"
            );
            assert!(oldest != id || is_signalled || !succeeded, "1: {id} was not signalled");
            if (succeeded || oldest != id) && !self.peer_is_wild {
                self.check_success(oldest);
            }
            if oldest == id {
                break;
            }
        }
        if !succeeded {
            self.send_error.get_or_insert((id, wc.status));
        }
    }

    fn raise(&mut self, event: EventType) {
        self.events.push(event);
    }

    fn explain(&mut self, reason: Reason) {
        self.reasons.push(reason);
    }
}
