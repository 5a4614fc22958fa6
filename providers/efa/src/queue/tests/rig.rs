//! A mock device that records what reaches it, and QPs and CQs wired to it.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::mem::MaybeUninit;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use ferrule_abi::efa::io::{CqeHeader, Op, RxCqe, TxMeta, WideRxCqe};
use ferrule_abi::verbs::{Sge, Wc};
use ferrule_core::mmio::Block;
use zerocopy::{FromBytes, IntoBytes, transmute};

use crate::queue::completion::{Lane, Lanes, ReadBarrier, Taken};
use crate::queue::cqe::{Entry, Queue};
use crate::queue::ids::RequestIds;
use crate::queue::receive::{Descriptor, ReceivePort, ReceiveQueue};
use crate::queue::refusal::Refusal;
use crate::queue::ring::Ring;
use crate::queue::send::{SendPort, SendQueue};
use crate::queue::table::{Place, QpTable, Reader};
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

pub fn filled_ids(queue: Queue, capacity: u32, generation: u32) -> Box<RequestIds> {
    let ids = Box::new(RequestIds::new(queue, capacity).unwrap());
    ids.fill(generation);
    ids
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
        let joined = Lanes::new(all.next().unwrap(), all.collect());
        Self { memory, produced: vec![0; lanes], lanes: joined, reader: table.reader() }
    }

    /// Writes an entry as the device would, with the right phase.
    pub fn produce(&mut self, lane: usize, mut words: [u64; 4]) {
        let lane = lane % self.memory.len();
        let (entries, position) = (self.memory[lane], self.produced[lane]);
        let flags = &mut words.as_mut_bytes()[3];
        *flags = *flags & !CqeHeader::PHASE | u8::from(position / entries.len() % 2 == 0);
        for (word, value) in entries[position % entries.len()].0.iter().zip(words) {
            word.store(value, Relaxed);
        }
        self.produced[lane] += 1;
    }

    /// Polls as the provider does: a quick run if it can, and then one entry at a time. Returns
    /// the completions and the number of stale entries.
    pub fn poll(&self, limit: usize) -> (Vec<Wc>, usize) {
        let mut wcs = vec![MaybeUninit::new(Wc::default()); limit];
        let quick = match self.lanes.is_single() {
            true => self.lanes.first.poll_successes::<NoBarrier>(&self.reader, &mut wcs).0,
            false => 0,
        };
        // SAFETY: they began initialised.
        let mut wcs: Vec<_> = wcs[..quick].iter().map(|wc| unsafe { wc.assume_init() }).collect();
        let mut stale = 0;
        while wcs.len() < limit {
            match self.lanes.take::<NoBarrier>(&self.reader) {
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
    pub llq: Recorder,
    pub ids: [Box<RequestIds>; 2],
    descriptors: &'m [Descriptor],
    written: usize,
    send: SendQueue<Recorder>,
    receive: ReceiveQueue<'m, Recorder>,
    place: Place<'m>,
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
        let generation = place.next_generation();
        let ids = [
            filled_ids(Queue::Send, depth, generation),
            filled_ids(Queue::Receive, descriptors.len() as u32 / buffers, generation),
        ];
        for queue in [Queue::Send, Queue::Receive] {
            // SAFETY: the ids are boxed, and no test polls after dropping a QP without `destroy`.
            unsafe { place.open(queue, cq.reader.key(), &ids[queue as usize]) };
        }
        let llq = Recorder::default();
        let send = SendQueue::new(llq.clone(), 3);
        let receive =
            ReceiveQueue::new(Ring::over(descriptors).unwrap(), Recorder::default(), buffers);
        Self { llq, ids, descriptors, written: 0, send, receive, place }
    }

    /// Posts a request, and returns the id that the device sees.
    pub fn post(&mut self, queue: Queue, wr_id: u64, buffers: usize) -> Result<u16, Refusal> {
        let ids = &self.ids[queue as usize];
        if queue == Queue::Send {
            let mut batch = self.send.batch(ids, true);
            batch.check_room()?;
            batch.push::<false>(wr_id, Wqe::new(Op::Send).blocks());
            drop(batch);
            return Ok(self.llq.take_metas()[0].req_id);
        }
        let mut batch = self.receive.batch(ids);
        batch.push(wr_id, &vec![Sge::default(); buffers])?;
        batch.announce();
        let first = &self.descriptors[self.written % self.descriptors.len()];
        self.written += buffers.max(1);
        Ok(first.req_id.load(Relaxed))
    }

    pub fn reset(&mut self) {
        let generation = self.place.next_generation();
        self.ids.iter().for_each(|ids| ids.reset(generation));
        self.send.reset();
        self.receive.reset();
        self.written = 0;
    }

    pub fn destroy(self, cq: &mut Cq<'m>) {
        self.place.close(Queue::Send, &mut cq.reader);
        self.place.close(Queue::Receive, &mut cq.reader);
    }
}
