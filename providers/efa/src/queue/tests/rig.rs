//! A mock device that records what reaches it, and QPs and CQs wired to it.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{Break, Continue};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxMeta, WideRxCqe};
use ferrule_abi::verbs::{Sge, Wc};
use ferrule_core::mmio::Block;
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::queue::completion::{Glance, Lane, Lanes, ReadBarrier, Taken};
use crate::queue::cqe::{Queue, Tag};
use crate::queue::entry::Entry;
use crate::queue::ids::{Ledger, RequestIds};
use crate::queue::receive::{Descriptor, ReceivePort, ReceiveQueue};
use crate::queue::ring::Ring;
use crate::queue::send::{SendPort, SendQueue};
use crate::queue::table::{Place, QpTable, Reader};
use crate::queue::wqe::Wqe;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Access {
    Store(u32, Block),
    Fence,
    FenceAfterLock,
    FenceInPlaceOfLock,
    Doorbell(u16),
}

/// Stands in for MMIO, and remembers every access in order.
#[derive(Clone, Default)]
pub struct Recorder(Rc<RefCell<Vec<Access>>>);

impl Recorder {
    pub fn take(&self) -> Vec<Access> {
        self.0.take()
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
    fn store(&self, position: u32, block: Block) {
        self.0.borrow_mut().push(Access::Store(position, block));
    }

    fn fence(&self) {
        self.0.borrow_mut().push(Access::Fence);
    }

    fn fence_after_lock(&self) {
        self.0.borrow_mut().push(Access::FenceAfterLock);
    }

    fn fence_in_place_of_lock(&self) {
        self.0.borrow_mut().push(Access::FenceInPlaceOfLock);
    }

    fn ring(&self, posted: u16) {
        self.0.borrow_mut().push(Access::Doorbell(posted));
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

pub fn memory<T: Default>(length: u32) -> Vec<T> {
    (0..length).map(|_| T::default()).collect()
}

/// Ids that are all free, and a ledger for them whose tags are the ids themselves.
pub fn open_ids(capacity: u32) -> (RequestIds, Ledger) {
    let (mut ids, ledger) = (RequestIds::new(capacity).unwrap(), Ledger::default());
    // SAFETY: both are new, and each test keeps the ids while it uses the ledger.
    unsafe { ledger.open(&mut ids, Tag(0)) };
    (ids, ledger)
}

/// Completes a request of [`open_ids`].
pub fn complete(ledger: &Ledger, id: u16) {
    // SAFETY: there are no other threads.
    unsafe { ledger.find(Tag(id.into())) }.unwrap().complete();
}

/// The completion that the device writes for a request, without its phase.
pub fn completion(qp_num: u16, queue: Queue, req_id: u16, status: u8) -> [u64; 4] {
    let flags = match queue {
        Queue::Send => CqeHeader::SEND_QUEUE,
        Queue::Receive => CqeHeader::RECV_QUEUE,
    };
    let header = CqeHeader { req_id, status, flags, qp_num };
    transmute!(WideRxCqe { base: RxCqe { header, ..RxCqe::default() }, extension: [0; 16] })
}

/// Both sides of a CQ.
pub struct Cq<'m> {
    memory: Vec<&'m [Entry]>,
    produced: Vec<usize>,
    pub lanes: Lanes<'m>,
    pub reader: Reader<'m>,
}

impl<'m> Cq<'m> {
    pub fn new(table: &'m QpTable, memory: &'m [Entry], lanes: usize) -> Self {
        let memory: Vec<_> = memory.chunks(memory.len() / lanes).collect();
        let mut all = memory.iter().map(|&entries| Lane::new(Ring::over(entries).unwrap()));
        static DECOY: [Entry; 1] = [Entry::new([0; 4])];
        let joined = match lanes {
            1 => Lanes::single(all.next().unwrap()),
            _ => Lanes::several(Lane::new(Ring::over(&DECOY).unwrap()), all.collect()),
        };
        Self { memory, produced: vec![0; lanes], lanes: joined, reader: table.reader().unwrap() }
    }

    /// Writes an entry as the device would, with the right phase.
    pub fn produce(&mut self, lane: usize, mut words: [u64; 4]) {
        let lane = lane % self.memory.len();
        let (entries, position) = (self.memory[lane], self.produced[lane]);
        let flags = &mut words.as_mut_bytes()[3];
        *flags = *flags & !CqeHeader::PHASE | u8::from(position / entries.len() % 2 == 0);
        entries[position % entries.len()].store(words);
        self.produced[lane] += 1;
    }

    /// Takes one completion after a glance, as the provider's first attempt does.
    pub fn take_at_a_glance<B: ReadBarrier>(&mut self, wc: &mut MaybeUninit<Wc>) -> Option<u64> {
        let (lane, position) = (&self.lanes.quick, self.lanes.quick.cursor());
        let is_ready = matches!(lane.glance::<B>(position), Glance::Lone | Glance::Ready);
        is_ready.then(|| lane.take_success(&mut self.reader, lane.entry(position), wc))?
    }

    /// Polls as the provider does: at a glance or by a quick run if it can, and then one entry at a
    /// time. Returns the completions and the number of stale entries.
    pub fn poll(&mut self, limit: usize) -> (Vec<Wc>, usize) {
        let mut wcs = vec![MaybeUninit::new(Wc::default()); limit];
        let quick = if !self.lanes.is_single() {
            0
        } else if limit == 1 && self.take_at_a_glance::<NoBarrier>(&mut wcs[0]).is_some() {
            1
        } else {
            let (Break(filled) | Continue(filled)) =
                self.lanes.quick.poll_successes::<NoBarrier>(&mut self.reader, &mut wcs);
            filled
        };
        // SAFETY: they began initialised.
        let mut wcs: Vec<_> = wcs[..quick].iter().map(|wc| unsafe { wc.assume_init() }).collect();
        let mut stale = 0;
        while wcs.len() < limit {
            match self.lanes.take::<NoBarrier>(&mut self.reader) {
                Taken::Nothing => break,
                Taken::Stale(_) => stale += 1,
                Taken::Completion(cqe, wr_id) => wcs.push(cqe.to_wc(wr_id)),
            }
        }
        (wcs, stale)
    }
}

/// Both sides of a QP.
pub struct Qp<'m> {
    pub place: Place<'m>,
    llq: Recorder,
    descriptors: &'m [Descriptor],
    written: usize,
    send: SendQueue<Recorder>,
    receive: ReceiveQueue<'m, Recorder>,
}

impl<'m> Qp<'m> {
    /// A QP with `depth` sends, and as many receives of `buffers` buffers as `descriptors` holds.
    pub fn new(
        table: &'m QpTable,
        cq: &Cq<'m>,
        number: u16,
        depth: u32,
        descriptors: &'m [Descriptor],
        buffers: u32,
    ) -> Self {
        let place = table.claim(number).unwrap();
        let open = |queue, capacity| {
            let mut ids = RequestIds::new(capacity).unwrap();
            // SAFETY: no test polls after dropping a QP without `destroy`.
            unsafe { place.open(queue, cq.reader.key(), &mut ids) };
            ids
        };
        let (llq, ring) = (Recorder::default(), Ring::over(descriptors).unwrap());
        let send = SendQueue::new(llq.clone(), open(Queue::Send, depth), 3);
        let ids = open(Queue::Receive, ring.length() / buffers);
        let receive = ReceiveQueue::new(ring, Recorder::default(), ids, buffers);
        Self { place, llq, descriptors, written: 0, send, receive }
    }

    /// Posts a request if there is room, and returns the id that the device sees.
    pub fn post(&mut self, queue: Queue, wr_id: u64, buffers: usize) -> Option<u16> {
        if queue == Queue::Send {
            let has_room = self.send.ids.has(1);
            let posted = match buffers {
                0 => self.send.send_one::<false>(|| wr_id, || Wqe::new(Op::Send)),
                _ => self.send.batch().push::<false>(|| wr_id, || Wqe::new(Op::Send)),
            };
            assert_eq!(posted.is_some(), has_room);
            return posted.map(|()| self.llq.take_metas()[0].req_id);
        }
        let sges = vec![Sge::default(); buffers];
        match wr_id % 2 {
            0 => self.receive.post_one(|| wr_id, &sges)?,
            _ => self.receive.batch().push(|| wr_id, &sges)?,
        }
        let first = &self.descriptors[self.written % self.descriptors.len()];
        self.written += buffers.max(1);
        Some(first.req_id.load(Relaxed))
    }

    pub fn reset(&mut self, cq: &mut Cq<'m>) {
        // SAFETY: these are the ids that were opened, and each test has its QPs on one CQ.
        unsafe {
            self.place.reset(Queue::Send, &mut cq.reader, &mut self.send.ids);
            self.place.reset(Queue::Receive, &mut cq.reader, &mut self.receive.ids);
        }
        self.send.reset();
        self.receive.reset();
        self.written = 0;
    }

    pub fn destroy(self, cq: &mut Cq<'m>) {
        Queue::BOTH.into_iter().for_each(|queue| self.place.close(queue, &mut cq.reader));
    }
}
