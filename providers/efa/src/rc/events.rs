//! Descriptors on which the layer raises events, in place of the kernel's.
//!
//! libibverbs reads an event with a plain `read`, so any descriptor that yields the kernel's
//! records will do.

use std::collections::VecDeque;

use ferrule_abi::verbs::EventType;
use ferrule_core::Result;
use zerocopy::IntoBytes;

use super::os::Socket;

/// The kernel's record of an asynchronous event: its object, and its type.
pub type Record = [u64; 2];

pub struct EventFile {
    pub socket: Socket,
    /// How many words of a record the program reads.
    words: usize,
    /// What the socket has had no room for.
    backlog: VecDeque<Record>,
}

impl EventFile {
    pub fn for_asynchronous_events() -> Result<Self> {
        Ok(Self { socket: Socket::new()?, words: 2, backlog: VecDeque::new() })
    }

    pub fn for_completion_events() -> Result<Self> {
        Ok(Self { socket: Socket::new()?, words: 1, backlog: VecDeque::new() })
    }

    /// Raises an event of an object, and adds it to the object's `count`.
    pub fn raise(&mut self, object: u64, event: EventType, count: &mut u32) {
        *count = count.wrapping_add(self.push([object, event.0.into()]).into());
    }

    /// Like the kernel, it drops an event for which there is no memory.
    pub fn push(&mut self, record: Record) -> bool {
        if self.backlog.is_empty() && self.send(&record) {
            return true;
        }
        self.backlog.try_reserve(1).map(|()| self.backlog.push_back(record)).is_ok()
    }

    fn send(&self, record: &Record) -> bool {
        self.socket.send(record[..self.words].as_bytes())
    }

    /// Sends what there is room for now, and says whether that was all.
    pub fn flush(&mut self) -> bool {
        while self.backlog.front().is_some_and(|record| self.send(record)) {
            self.backlog.pop_front();
        }
        self.backlog.is_empty()
    }

    /// Takes back the unread ones of an object's `count` events, and returns how many were read.
    pub fn retract(&mut self, object: u64, count: u32) -> u32 {
        if count == 0 {
            return 0;
        }
        let (waiting, mut record) = (self.backlog.len(), Record::default());
        while self.backlog.try_reserve(1).is_ok() && self.socket.receive(record.as_mut_bytes()) {
            self.backlog.push_back(record);
        }
        self.backlog.rotate_left(waiting);
        let all = self.backlog.len();
        self.backlog.retain(|record| record[0] != object);
        let unread = (all - self.backlog.len()) as u32;
        self.flush();
        count.wrapping_sub(unread)
    }
}
