//! A mock device that records what reaches it, and QPs and CQs wired to it.

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::io::{CqeHeader, Op, TxMeta};
use ferrule_abi::verbs::{Sge, Wc};
use ferrule_core::lock::Lock;
use ferrule_core::mmio::Block;
use zerocopy::{FromBytes, IntoBytes};

use crate::queue::completion::Completions;
use crate::queue::cqe::{Cqe, Queue};
use crate::queue::entry::Entry;
use crate::queue::ids::{self, Requests};
use crate::queue::receive::{Descriptor, ReceivePort, ReceiveQueue};
use crate::queue::ring::Ring;
use crate::queue::send::{Format, SendPort, SendQueue};
use crate::queue::staging::Staging;
use crate::queue::sub_cq::{Backlog, ReadBarrier, SubCq, SubCqs};
use crate::queue::table::Row;
use crate::queue::wqe::Wqe;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    Store(u32, Block),
    Fence,
    FenceAfterLock,
    Doorbell(u16),
}

/// Stands in for MMIO, and remembers every access in order.
#[derive(Clone, Default)]
pub struct Recorder {
    accesses: Rc<RefCell<Vec<Access>>>,
    next: u32,
    blocks: u32,
}

impl Recorder {
    /// A send ring of so many blocks.
    pub fn of(blocks: u32) -> Self {
        Self { blocks, ..Self::default() }
    }

    pub fn take(&self) -> Vec<Access> {
        self.accesses.take()
    }

    /// The start of each 64-byte WQE written since the last call.
    pub fn take_metas(&self) -> Vec<TxMeta> {
        let meta = |access| match access {
            Access::Store(_, block) => Some(TxMeta::read_from_prefix(block.as_bytes()).unwrap().0),
            _ => None,
        };
        self.take().into_iter().filter_map(meta).collect()
    }
}

impl SendPort for Recorder {
    fn store(&mut self, blocks: impl IntoIterator<Item = Block>) -> bool {
        blocks.into_iter().any(|block| {
            self.accesses.borrow_mut().push(Access::Store(self.next, block));
            self.next = (self.next + 1) % self.blocks;
            self.next == 0
        })
    }

    fn rewind(&mut self) {
        self.next = 0;
    }

    fn fence(&self) {
        self.accesses.borrow_mut().push(Access::Fence);
    }

    fn fence_after_lock(&self) {
        self.accesses.borrow_mut().push(Access::FenceAfterLock);
    }

    fn ring(&self, posted: u16) {
        self.accesses.borrow_mut().push(Access::Doorbell(posted));
    }
}

impl ReceivePort for Recorder {
    fn announce(&self, written: u16) {
        self.ring(written);
    }
}

pub struct NoBarrier;

impl ReadBarrier for NoBarrier {
    fn order_reads() {}
}

pub fn memory<T: Default>(length: u32) -> &'static [T] {
    (0..length).map(|_| T::default()).collect::<Vec<_>>().leak()
}

/// A send queue whose ids start at 0, what it writes to, and its poller's end.
pub fn send_queue(
    depth: u32,
    is_wide: bool,
    max_batch: u32,
) -> (SendQueue<Recorder>, Recorder, Requests) {
    let (port, (ids, requests)) =
        (Recorder::of(depth << u32::from(is_wide)), ids::new(depth, 0).unwrap());
    (
        SendQueue::new(
            port.clone(),
            ids,
            Format { has_long_ids: false, max_batch: max_batch.try_into().unwrap() },
        ),
        port,
        requests,
    )
}

/// Stages a send for each `wr_id`, as far as there is room.
pub fn stage(queue: &mut SendQueue<Recorder>, is_wide: bool, wr_ids: Range<u64>) -> Staging {
    let mut staging = Staging::new(wr_ids.clone().count() as u32, is_wide).unwrap();
    for id in wr_ids.map_while(|wr_id| queue.ids.reserve(wr_id)) {
        staging.push(Wqe::new(Op::Send).with_id(id)).unwrap();
    }
    staging
}

/// Both sides of a CQ.
pub struct Cq<B = NoBarrier> {
    memory: Vec<&'static [Entry]>,
    produced: Vec<usize>,
    pub completions: Completions<'static, B>,
}

impl Cq {
    pub fn new(sub_cqs: usize, depth: u32) -> Self {
        Self::over((0..sub_cqs).map(|_| memory(depth)).collect())
    }
}

impl<B: ReadBarrier> Cq<B> {
    pub fn over(memory: Vec<&'static [Entry]>) -> Self {
        static ALWAYS_WRITTEN: [Entry; 2] = [const { Entry::new([u64::MAX; 4]) }; 2];
        let sub_cq = |entries| SubCq::new(Ring::over(entries).unwrap());
        let sub_cqs = match memory[..] {
            [only] => SubCqs::single(sub_cq(only)),
            _ => SubCqs::several(
                sub_cq(&ALWAYS_WRITTEN),
                memory.iter().copied().map(sub_cq).collect(),
            ),
        };
        let completions = Completions::new(sub_cqs, Lock::new).unwrap();
        Self { produced: vec![0; memory.len()], memory, completions }
    }

    /// Writes an entry as the device would, with the right phase.
    pub fn produce(&mut self, sub_cq: usize, mut words: [u64; 4]) {
        let sub_cq = sub_cq % self.memory.len();
        let (entries, position) = (self.memory[sub_cq], self.produced[sub_cq]);
        let flags = &mut words.as_mut_bytes()[3];
        *flags = *flags & !CqeHeader::PHASE | u8::from(position / entries.len() % 2 == 0);
        entries[position % entries.len()].store(words);
        self.produced[sub_cq] += 1;
    }

    pub fn unread(&self) -> u16 {
        (self.produced.iter().sum::<usize>() as u16)
            .wrapping_sub(self.completions.sub_cqs.consumed())
    }

    pub fn peek(&self) -> Backlog {
        self.completions.sub_cqs.only.peek(self.completions.sub_cqs.only.head())
    }

    /// Takes one completion as the provider's short cut does.
    pub fn take_quickly(&self) -> Option<Wc> {
        let (sub_cq, mut poller) = (&self.completions.sub_cqs.only, self.completions.poller.lock());
        let is_ready = matches!(self.peek(), Backlog::One | Backlog::Ready);
        let (entry, mut wc) = (is_ready.then(|| sub_cq.entry(sub_cq.head()))?, None);
        self.completions
            .take_success(&mut poller.reader, entry, |cqe, _, id| wc = Some(to_wc(cqe, id)));
        wc
    }

    /// Polls by the general path. Returns the completions and the number of stale entries.
    pub fn poll(&self, limit: usize) -> (Vec<Wc>, usize) {
        let (mut poller, mut wcs, mut stale) = (self.completions.poller.lock(), vec![], 0);
        while wcs.len() < limit {
            match self.completions.take(&mut poller.reader) {
                Ok(Some((cqe, wr_id))) => wcs.push(to_wc(&cqe, wr_id)),
                Ok(None) => break,
                Err(_) => stale += 1,
            }
        }
        (wcs, stale)
    }
}

fn to_wc(cqe: &Cqe, wr_id: u64) -> Wc {
    *cqe.describe(wr_id, &mut MaybeUninit::uninit())
}

/// Both sides of a QP on a device with 64-bit ids.
pub struct Qp {
    number: u16,
    llq: Recorder,
    descriptors: &'static [Descriptor],
    written: usize,
    send: SendQueue<Recorder>,
    receive: ReceiveQueue<'static, Recorder>,
    depths: [u32; 2],
    /// The send queue's, then the receive queue's.
    pub rows: [Row; 2],
}

impl Qp {
    /// A QP with `depth` sends, and `receives` receives of up to 3 buffers.
    pub fn new(cq: &Cq<impl ReadBarrier>, number: u16, depth: u32, receives: u32) -> Self {
        let (llq, descriptors) = (Recorder::of(depth), memory((3 * receives).next_power_of_two()));
        let ([send_ids, receive_ids], rows) = Self::begin(cq, number, [depth, receives], false);
        let format = Format { has_long_ids: true, max_batch: 3.try_into().unwrap() };
        let send = SendQueue::new(llq.clone(), send_ids, format);
        let receive =
            ReceiveQueue::new(Ring::over(descriptors).unwrap(), Recorder::default(), receive_ids);
        Self {
            number,
            llq,
            descriptors,
            written: 0,
            send,
            receive,
            depths: [depth, receives],
            rows,
        }
    }

    fn begin(
        Cq { completions, .. }: &Cq<impl ReadBarrier>,
        number: u16,
        [sends, receives]: [u32; 2],
        follows_reset: bool,
    ) -> ([ids::FreeIds; 2], [Row; 2]) {
        let send = completions.prepare(number, Queue::Send, sends, follows_reset).unwrap();
        let receive = completions.prepare(number, Queue::Receive, receives, follows_reset).unwrap();
        completions.begin(&send.1);
        completions.begin(&receive.1);
        ([send.0, receive.0], [send.1, receive.1])
    }

    pub fn reset(&mut self, cq: &Cq) {
        let ([send_ids, receive_ids], rows) = Self::begin(cq, self.number, self.depths, true);
        self.send.reset(send_ids);
        self.receive.reset(receive_ids);
        (self.written, self.rows) = (0, rows);
        cq.completions.tidy();
    }

    /// Posts a request if there is room, and returns the CQE of its success, without the phase.
    pub fn post(&mut self, queue: Queue, wr_id: u64, buffers: usize) -> Option<[u64; 4]> {
        let (flags, id, high) = if queue == Queue::Send {
            let posted = match buffers {
                0 => self.send.send_one(wr_id, || Wqe::new(Op::Send)),
                1 => self.send.batch().push(wr_id, || Wqe::new(Op::Send), None),
                _ => self
                    .send
                    .ids
                    .reserve(wr_id)
                    .and_then(|id| self.send.send_one_staged(&Wqe::new(Op::Send).with_id(id))),
            };
            let meta = posted.map(|()| self.llq.take_metas()[0])?;
            (CqeHeader::SEND_QUEUE, meta.req_id, meta.req_id_high)
        } else {
            match &vec![Sge::default(); buffers][..] {
                [sge] => self.receive.post_one(wr_id, sge)?,
                sges => self.receive.batch().push(wr_id, sges)?,
            }
            let first = &self.descriptors[self.written % self.descriptors.len()];
            self.written += buffers.max(1);
            (CqeHeader::RECV_QUEUE, first.req_id.load(Relaxed), [0; 3])
        };
        let start = [id, u16::from(flags) << 8, self.number, high[0], high[1], high[2], 0, 0];
        Some(zerocopy::transmute!([start, [0; 8]]))
    }
}

/// The same CQE with another status.
pub fn with_status([first, rest @ ..]: [u64; 4], status: u8) -> [u64; 4] {
    [first | u64::from(status) << 16, rest[0], rest[1], rest[2]]
}
