//! Event counters: 64-bit values that the device keeps and copies to host memory.
//!
//! A verbs completion counter is two of them, one for successes and one for errors.

use ferrule_abi::efa::io::Op;

use crate::base::memory::Span;

/// The value after which a counter returns to zero.
pub const COUNTER_MAX: u64 = (1 << 31) - 1;

bitflags::bitflags! {
    /// What a counter can count on a QP. The bits are the admin interface's.
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub struct QpEvents: u32 {
        /// A send succeeded.
        const SEND = 1 << 0;
        /// A send failed.
        const SEND_ERROR = 1 << 1;
        /// A receive succeeded.
        const RECV = 1 << 2;
        /// A receive failed.
        const RECV_ERROR = 1 << 3;
        /// An RDMA read succeeded.
        const READ = 1 << 4;
        /// An RDMA read failed.
        const READ_ERROR = 1 << 5;
        /// An RDMA write succeeded.
        const WRITE = 1 << 6;
        /// An RDMA write failed.
        const WRITE_ERROR = 1 << 7;
        /// A peer read from this side.
        const REMOTE_READ = 1 << 8;
        /// A peer wrote to this side.
        const REMOTE_WRITE = 1 << 9;
    }
}

impl QpEvents {
    pub(super) fn of_request(op: Op, succeeded: bool) -> Self {
        match (op, succeeded) {
            (Op::Send, true) => Self::SEND,
            (Op::Send, false) => Self::SEND_ERROR,
            (Op::RdmaRead, true) => Self::READ,
            (Op::RdmaRead, false) => Self::READ_ERROR,
            (Op::RdmaWrite, true) => Self::WRITE,
            (Op::RdmaWrite, false) => Self::WRITE_ERROR,
        }
    }
}

/// A change to a counter's value.
#[derive(Clone, Copy, Debug)]
pub enum CounterUpdate {
    /// Replaces it.
    Set(u64),
    /// Adds to it, wrapping at [`COUNTER_MAX`].
    Add(u64),
}

pub(super) struct EventCounter {
    pub copy: Span,
    pub value: u64,
    /// The attachments to QPs.
    pub users: u32,
}

impl EventCounter {
    pub fn change(&mut self, change: CounterUpdate) {
        self.value = COUNTER_MAX
            & match change {
                CounterUpdate::Set(value) => value,
                CounterUpdate::Add(amount) => self.value.wrapping_add(amount),
            };
        // Memory that has gone loses only its owner's count.
        let _ = self.copy.memory.write(self.copy.address, &self.value.to_le_bytes());
    }
}
