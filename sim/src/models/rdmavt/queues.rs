//! A device's completion queues, which the client consumes, and its receive queues, which the
//! client fills. Neither takes a command.

use std::collections::HashMap;

use ferrule_abi::rdmavt::{RING_ENTRIES, RING_HEAD, RING_TAIL, RecvEntry, recv_slot_bytes};
use ferrule_abi::uverbs::QueryDeviceResp;
use ferrule_abi::verbs::Wc;

use crate::base::ids::{Cqn, Pdn, Qpn, Srqn};
use crate::base::refusal::{Result, check_range};
use crate::kernel::completion_queue::Cq;
use crate::kernel::driver::RecvWr;
use crate::kernel::mmap::Mappings;
use crate::kernel::ring::{Layout, Ring};
use crate::require;
use crate::transport::port::{Entered, Receive, Receives, WorkQueues};
use crate::transport::table::Table;

pub const LAYOUT: Layout = Layout { head: RING_HEAD, tail: RING_TAIL, entries: RING_ENTRIES };

/// rdmavt reads the head again only once its count of receives falls below this.
const RECOUNT_BELOW: u32 = 16;

pub struct RecvQueue {
    pub ring: Ring,
    pub max_sge: u32,
    /// An SRQ raises an event when fewer receives than this are left. 0 is disarmed.
    pub limit: u32,
    pd: Pdn,
    /// rdmavt's count of receives. A flush does not correct it, so a QP that is used again can take
    /// receives that were never posted. Programs meet that on the real driver, so they do here.
    count: u32,
    /// The head that the `POST_RECV` command uses, which is not the one in the ring.
    command_head: u32,
}

impl RecvQueue {
    pub fn new(mappings: &Mappings, pd: Pdn, max_wr: u32, max_sge: u32) -> Result<Self> {
        let ring = Ring::new(mappings, LAYOUT, max_wr, recv_slot_bytes(max_sge))?;
        Ok(Self { ring, max_sge, limit: 0, pd, count: 0, command_head: 0 })
    }

    /// Moves the receives to a new ring.
    pub fn resize(&mut self, mappings: &Mappings, max_wr: u32) -> Result<()> {
        self.ring = self.ring.resized(mappings, max_wr)?;
        (self.count, self.command_head) = (0, 0);
        Ok(())
    }

    /// Checks a receive that comes by command.
    pub fn admit(&self, request: &RecvWr) -> Result<()> {
        check_range("num_sge", request.sg_list.len() as u32, 0..=self.max_sge)?;
        require!(self.ring.next(self.command_head) != 0, ENOMEM, "the receive queue is full");
        Ok(())
    }

    /// Stores an admitted receive as the command does: over a slot, and without announcing it.
    pub fn overwrite(&mut self, &RecvWr { wr_id, sg_list }: &RecvWr) {
        let (slot, num_sge) = (self.ring.slot(self.command_head), sg_list.len() as u8);
        self.ring.memory.write(slot, &RecvEntry { wr_id, num_sge, padding: [0; 7] });
        for (index, sge) in (0..).zip(sg_list) {
            self.ring.memory.write(slot + recv_slot_bytes(index), sge);
        }
        self.command_head = self.ring.next(self.command_head);
    }
}

pub struct Queues {
    pub cqs: Table<Cqn, Cq>,
    pub srqs: Table<Srqn, RecvQueue>,
    /// Those of the QPs that have no SRQ.
    pub own: HashMap<Qpn, RecvQueue>,
}

impl Queues {
    pub fn new(limits: &QueryDeviceResp) -> Self {
        let (cqs, srqs) = (Table::new(limits.max_cq, "CQs"), Table::new(limits.max_srq, "SRQs"));
        Self { cqs, srqs, own: HashMap::new() }
    }

    fn receives(&mut self, queue: Receives) -> &mut RecvQueue {
        match queue {
            Receives::Own(qp) => self.own.get_mut(&qp).expect("a QP keeps its receive queue"),
            Receives::Shared(srq) => self.srqs.get(srq),
        }
    }
}

impl WorkQueues for Queues {
    fn take_receive(&mut self, queue: Receives) -> Option<Receive> {
        let RecvQueue { ring, count, max_sge, pd, .. } = self.receives(queue);
        let tail = ring.tail();
        if *count < RECOUNT_BELOW {
            *count = ring.count_from(tail);
        }
        if *count == 0 {
            return None;
        }
        let slot = ring.slot(tail);
        let RecvEntry { wr_id, num_sge, .. } = ring.memory.read(slot);
        let sges = (0..num_sge.into()).map(|index| ring.memory.read(slot + recv_slot_bytes(index)));
        let sges = (u32::from(num_sge) <= *max_sge).then(|| sges.collect());
        ring.set_tail(ring.next(tail));
        Some(Receive { wr_id, pd: *pd, sges })
    }

    /// Crossing the limit disarms it.
    fn use_receive(&mut self, queue: Receives) -> bool {
        let RecvQueue { ring, count, limit, .. } = self.receives(queue);
        *count -= 1;
        if count < limit {
            *count = ring.count();
        }
        count < limit && std::mem::take(limit) > 0
    }

    fn flush_receives(&mut self, qp: Qpn) -> Vec<u64> {
        let ring = &self.receives(Receives::Own(qp)).ring;
        let (mut tail, mut ids) = (ring.tail(), Vec::new());
        for _ in 0..ring.count_from(tail) {
            ids.push(ring.memory.read::<RecvEntry>(ring.slot(tail)).wr_id);
            tail = ring.next(tail);
        }
        ring.set_tail(tail);
        ids
    }

    fn complete(&mut self, cq: Cqn, entry: &Wc, solicited: bool) -> Option<Entered> {
        self.cqs.get(cq).enter(entry, solicited)
    }
}
