//! A device that holds everything until the test says what becomes of it.

use crate::{Delivery, Link, RECEIVE_SLOTS, SEND_SLOTS, SLOT_SIZE, Transfer};

/// Something that a device has yet to do.
#[derive(Clone, Debug)]
pub enum Task {
    /// `slot` is `None` once nobody waits to hear of it.
    Send {
        slot: Option<u8>,
        bytes: Vec<u8>,
        qkey: u32,
    },
    /// A transfer, with the pieces that have yet to move.
    Move {
        tag: u8,
        whole: Transfer,
        pieces: Vec<u32>,
        qkey: u32,
    },
    Arrived {
        slot: u8,
        length: usize,
    },
    Sent {
        slot: u8,
        delivery: Delivery,
    },
    Moved {
        tag: u8,
        delivery: Delivery,
    },
}

/// The bytes of a transfer that move together.
pub const PACKET: u32 = 5000;

pub struct Device {
    pub tasks: Vec<Task>,
    /// The Q_Key at which it listens, if it is up.
    pub qkey: Option<u32>,
    pub posted: Vec<u8>,
    pub transfers_started: u32,
    incoming: Vec<[u8; SLOT_SIZE]>,
    outgoing: Vec<[u8; SLOT_SIZE]>,
}

impl Device {
    pub fn new() -> Self {
        let (incoming, outgoing) =
            (vec![[0; SLOT_SIZE]; RECEIVE_SLOTS], vec![[0; SLOT_SIZE]; SEND_SLOTS]);
        Self { tasks: vec![], qkey: None, posted: vec![], transfers_started: 0, incoming, outgoing }
    }

    pub fn start(&mut self, qkey: u32) {
        (self.qkey, self.posted) = (Some(qkey), (0..RECEIVE_SLOTS as u8).collect());
    }

    /// Takes a message, unless no receive is posted.
    pub fn take(&mut self, bytes: &[u8]) -> Option<()> {
        let slot = self.posted.pop()?;
        self.incoming[usize::from(slot)][..bytes.len()].copy_from_slice(bytes);
        self.tasks.push(Task::Arrived { slot, length: bytes.len() });
        Some(())
    }
}

impl Link for Device {
    fn incoming(&self, slot: u8) -> &[u8] {
        assert!(!self.posted.contains(&slot), "the device has receive buffer {slot}");
        &self.incoming[usize::from(slot)]
    }

    fn release(&mut self, slot: u8) {
        assert!(self.qkey.is_some() && !self.posted.contains(&slot));
        self.posted.push(slot);
    }

    fn outgoing(&mut self, wanted: u8) -> &mut [u8] {
        let has = |task: &Task| matches!(*task, Task::Send { slot: Some(slot), .. } | Task::Sent { slot, .. } if slot == wanted);
        assert!(!self.tasks.iter().any(has), "the device has send buffer {wanted}");
        &mut self.outgoing[usize::from(wanted)]
    }

    fn send(&mut self, slot: u8, length: usize, qkey: u32) {
        assert!(self.qkey.is_some());
        let bytes = self.outgoing(slot)[..length].to_vec();
        self.tasks.push(Task::Send { slot: Some(slot), bytes, qkey });
    }

    fn transfer(&mut self, tag: u8, whole: Transfer, qkey: u32) {
        let pieces = (0..whole.local.length).step_by(PACKET as usize).collect();
        self.tasks.push(Task::Move { tag, whole, pieces, qkey });
        self.transfers_started += 1;
    }

    /// Messages that have left stay in the network, to turn up in some later connection.
    fn halt(&mut self) {
        self.qkey = None;
        self.tasks.retain_mut(|task| match task {
            Task::Send { slot, .. } => {
                *slot = None;
                true
            }
            _ => false,
        });
    }
}
