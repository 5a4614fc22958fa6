//! A receive queue, a QP's own or shared. The client produces without a command.

use ferrule_abi::rdmavt::{RecvEntry, recv_slot_bytes};

use super::ring::Ring;
use crate::base::ids::Pdn;
use crate::base::refusal::Result;
use crate::kernel::driver::{RecvWr, Sge};
use crate::kernel::mmap::Mappings;
use crate::require;

/// rdmavt reads the head again only once its count of receives falls below this.
const RECOUNT_BELOW: u32 = 16;

/// A receive that has left its ring.
#[derive(Debug)]
pub struct Receive {
    /// The caller's tag.
    pub wr_id: u64,
    /// The domain in which its keys must be.
    pub pd: Pdn,
    /// Its buffers, or `None` if it claims more than its slot can hold.
    pub sges: Option<Vec<Sge>>,
}

/// A receive queue.
#[derive(Debug)]
pub struct RecvQueue {
    /// The posted receives.
    pub ring: Ring,
    /// The most buffers in one receive.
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
    /// An empty queue.
    pub fn new(mappings: &Mappings, pd: Pdn, max_wr: u32, max_sge: u32) -> Result<Self> {
        let ring = Ring::new(mappings, max_wr, recv_slot_bytes(max_sge))?;
        Ok(Self { ring, max_sge, limit: 0, pd, count: 0, command_head: 0 })
    }

    /// Moves the receives to a new ring.
    pub fn resize(&mut self, mappings: &Mappings, max_wr: u32) -> Result<()> {
        self.ring = self.ring.resized(mappings, max_wr)?;
        (self.count, self.command_head) = (0, 0);
        Ok(())
    }

    /// Takes the oldest receive. If it proves usable, call [`Self::count_use`].
    pub fn pop(&mut self) -> Option<Receive> {
        let tail = self.ring.tail();
        if self.count < RECOUNT_BELOW {
            self.count = self.ring.count_from(tail);
        }
        if self.count == 0 {
            return None;
        }
        let slot = self.ring.slot(tail);
        let entry: RecvEntry = self.ring.memory.read(slot);
        let sge = |index| self.ring.memory.read(slot + recv_slot_bytes(index));
        let num_sge = u32::from(entry.num_sge);
        let sges = (num_sge <= self.max_sge).then(|| (0..num_sge).map(sge).collect());
        self.ring.set_tail(self.ring.next(tail));
        Some(Receive { wr_id: entry.wr_id, pd: self.pd, sges })
    }

    /// Counts the receive just taken. Returns whether that crossed the limit, which disarms it.
    pub fn count_use(&mut self) -> bool {
        self.count -= 1;
        if self.count < self.limit {
            self.count = self.ring.count_from(self.ring.tail());
        }
        let crossed = self.count < self.limit;
        if crossed {
            self.limit = 0;
        }
        crossed
    }

    /// Empties the ring, passing each receive's `wr_id` to `flush`.
    pub fn drain(&mut self, mut flush: impl FnMut(u64)) {
        let mut tail = self.ring.tail();
        for _ in 0..self.ring.count_from(tail) {
            flush(self.ring.memory.read::<RecvEntry>(self.ring.slot(tail)).wr_id);
            tail = self.ring.next(tail);
        }
        self.ring.set_tail(tail);
    }

    /// Checks a receive that comes by command.
    pub fn admit(&self, request: &RecvWr) -> Result<()> {
        let (num_sge, max_sge) = (request.sg_list.len(), self.max_sge);
        require!(num_sge <= max_sge as usize, EINVAL, "num_sge {num_sge} exceeds {max_sge}");
        require!(self.ring.next(self.command_head) != 0, ENOMEM, "the receive queue is full");
        Ok(())
    }

    /// Stores an admitted receive as the command does: over a slot, and without announcing it.
    pub fn overwrite(&mut self, request: &RecvWr) {
        let slot = self.ring.slot(self.command_head);
        let num_sge = request.sg_list.len() as u8;
        self.ring.memory.write(slot, &RecvEntry { wr_id: request.wr_id, num_sge, padding: [0; 7] });
        for (index, sge) in (0..).zip(request.sg_list) {
            self.ring.memory.write(slot + recv_slot_bytes(index), sge);
        }
        self.command_head = self.ring.next(self.command_head);
    }
}
