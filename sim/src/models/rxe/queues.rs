//! A device's rings. The client fills those of sends and receives, and consumes those of CQs.

use std::collections::{BTreeSet, HashMap};
use std::mem::offset_of;

use ferrule_abi::rxe::{MmapInfo, QueueHeader, RecvWqe, SendWqe};
use ferrule_abi::uverbs::{QpCap, QueryDeviceResp};
use ferrule_abi::verbs::{Sge, Wc, WcFlags, WcOpcode, WcStatus};

use crate::base::ids::{Cqn, Pdn, Qpn, Srqn};
use crate::base::refusal::Result;
use crate::kernel::completion_queue::Cq;
use crate::kernel::mmap::Mappings;
use crate::kernel::ring::{Layout, Ring};
use crate::transport::port::{Entered, Receive, Receives, WorkQueues};
use crate::transport::table::Table;

const LAYOUT: Layout = Layout {
    head: offset_of!(QueueHeader, producer_index),
    tail: offset_of!(QueueHeader, consumer_index),
    entries: size_of::<QueueHeader>(),
};
const CACHE_LINE: usize = 64;

/// How many entries a ring holds that was asked to hold `entries`, which is within a limit.
pub fn depth(entries: u32) -> u32 {
    (entries + 1).next_power_of_two() - 1
}

fn ring(mappings: &Mappings, entries: u32, entry_bytes: usize) -> Result<Ring> {
    Ring::new(mappings, LAYOUT, depth(entries), entry_bytes.max(CACHE_LINE).next_power_of_two())
}

pub fn new_cq(mappings: &Mappings, cqe: u32) -> Result<Cq> {
    ring(mappings, cqe, size_of::<Wc>()).map(Cq::new)
}

/// Writes a new ring's shape in its header, and says where to map it.
pub fn announce(ring: &Ring) -> MmapInfo {
    ring.memory.store_u32(offset_of!(QueueHeader, log2_elem_size), ring.slot_bytes().ilog2());
    ring.memory.store_u32(offset_of!(QueueHeader, index_mask), ring.capacity());
    MmapInfo { offset: ring.key(), size: ring.memory.len() as u32, pad: 0 }
}

/// The `count` SGEs that start at `offset`, which the slot has room for.
pub fn sges(ring: &Ring, offset: usize, count: u32) -> Vec<Sge> {
    (0..count as usize).map(|index| ring.memory.read(offset + index * size_of::<Sge>())).collect()
}

pub struct RecvQueue {
    pub ring: Ring,
    pub max_sge: u32,
    /// An SRQ raises an event when fewer receives than this are left. 0 is disarmed.
    pub limit: u32,
    pd: Pdn,
}

impl RecvQueue {
    pub fn new(mappings: &Mappings, pd: Pdn, max_wr: u32, max_sge: u32) -> Result<Self> {
        let wqe_bytes = size_of::<RecvWqe>() + max_sge as usize * size_of::<Sge>();
        Ok(Self { ring: ring(mappings, max_wr, wqe_bytes)?, max_sge, limit: 0, pd })
    }

    fn take(&mut self) -> Option<Receive> {
        let (ring, tail) = (&self.ring, self.ring.tail());
        if ring.count_from(tail) == 0 {
            return None;
        }
        let RecvWqe { wr_id, dma, .. } = ring.memory.read(ring.slot(tail));
        let list = ring.slot(tail) + size_of::<RecvWqe>();
        let sges = (dma.num_sge <= self.max_sge).then(|| sges(ring, list, dma.num_sge));
        ring.set_tail(ring.next(tail));
        Some(Receive { wr_id, pd: self.pd, sges })
    }
}

/// A QP's rings. A send keeps its slot until it completes.
pub struct QpRings {
    pub sends: Ring,
    /// None if the QP has an SRQ.
    pub receives: Option<RecvQueue>,
}

impl QpRings {
    /// `pd` is None if the QP has an SRQ.
    pub fn new(mappings: &Mappings, pd: Option<Pdn>, cap: &QpCap) -> Result<Self> {
        // The providers put an atomic write's operand there, whatever the capacities.
        let room = (cap.max_inline_data as usize).max(size_of::<u64>());
        let receives = pd.map(|pd| RecvQueue::new(mappings, pd, cap.max_recv_wr, cap.max_recv_sge));
        let sends = ring(mappings, cap.max_send_wr, size_of::<SendWqe>() + room)?;
        Ok(Self { sends, receives: receives.transpose()? })
    }

    pub fn has_receives(&self) -> bool {
        self.receives.as_ref().is_some_and(|queue| queue.ring.count() > 0)
    }

    /// Discards all that has been posted.
    pub fn empty(&self) {
        let receives = self.receives.as_ref().map(|queue| &queue.ring);
        receives.into_iter().chain([&self.sends]).for_each(|ring| ring.set_tail(ring.head()));
    }
}

pub struct Queues {
    pub cqs: Table<Cqn, Cq>,
    pub srqs: Table<Srqn, RecvQueue>,
    pub qps: HashMap<Qpn, QpRings>,
    /// The QPs in the error state that have receive queues. No command tells of a new receive, so
    /// these are watched for more to flush.
    pub failed: BTreeSet<Qpn>,
}

impl Queues {
    pub fn new(limits: &QueryDeviceResp) -> Self {
        let (cqs, srqs) = (Table::new(limits.max_cq, "CQs"), Table::new(limits.max_srq, "SRQs"));
        Self { cqs, srqs, qps: HashMap::new(), failed: BTreeSet::new() }
    }

    fn receives(&mut self, queue: Receives) -> &mut RecvQueue {
        match queue {
            Receives::Own(qp) => {
                let own = self.qps.get_mut(&qp).and_then(|rings| rings.receives.as_mut());
                own.expect("a QP keeps its receive queue")
            }
            Receives::Shared(srq) => self.srqs.get(srq),
        }
    }
}

impl WorkQueues for Queues {
    fn take_receive(&mut self, queue: Receives) -> Option<Receive> {
        self.receives(queue).take()
    }

    /// Crossing the limit disarms it.
    fn use_receive(&mut self, queue: Receives) -> bool {
        let RecvQueue { ring, limit, .. } = self.receives(queue);
        *limit > 0 && ring.count() < *limit && std::mem::take(limit) > 0
    }

    fn flush_receives(&mut self, qp: Qpn) -> Vec<u64> {
        self.failed.insert(qp);
        let queue = self.receives(Receives::Own(qp));
        (0..queue.ring.count()).map_while(|_| queue.take()).map(|receive| receive.wr_id).collect()
    }

    fn retire_send(&mut self, qp: Qpn) {
        let ring = &self.qps[&qp].sends;
        ring.set_tail(ring.next(ring.tail()));
    }

    /// An error has only the fields that the specification promises. Every receive claims a GRH,
    /// and only a datagram, which has one, names its sender.
    fn complete(&mut self, cq: Cqn, entry: &Wc, solicited: bool) -> Option<Entered> {
        let &Wc { wr_id, status, qp_num, opcode, wc_flags, .. } = entry;
        let entry = if status != WcStatus::SUCCESS {
            Wc { wr_id, status, qp_num, ..Wc::default() }
        } else if opcode >= WcOpcode::RECV && !wc_flags.contains(WcFlags::GRH) {
            Wc { wc_flags: wc_flags | WcFlags::GRH, src_qp: 0, ..*entry }
        } else {
            *entry
        };
        self.cqs.get(cq).enter(&entry, solicited)
    }
}
