//! The daemon's side of a mailbox. The client may scribble on it, so each field is read once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{Ordering::SeqCst, fence};

use ferrule_protocol::mailbox::{self as layout, Reply, Store, kind};
use ferrule_protocol::processor;
use rustix::thread::futex;

use super::pace::Turn;
use super::process::Client;
use crate::base::refusal::Result;
use crate::base::shared::SharedMemory;
use crate::kernel::{Outcome, Request};
use crate::refusal;

/// Stores longer than this are replies that have been written already, and are not repeated.
const LONGEST_STORE: usize = 1024;

pub struct Mailbox {
    memory: SharedMemory,
    /// The number of the latest request that was taken.
    number: u32,
    pub turn: Turn,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self { memory: SharedMemory::new(layout::LEN)?, number: 0, turn: Turn::default() })
    }

    pub fn file(&self) -> Option<BorrowedFd<'_>> {
        self.memory.backing().map(|(arena, _)| arena.as_fd())
    }

    pub fn has_request(&self) -> bool {
        self.memory.load_u32(layout::REQUEST_NUMBER) != self.number
    }

    /// Says what the daemon is doing. A fence must come between this and the last look for requests.
    pub fn announce(&self, state: u32) {
        self.memory.store_u32(layout::DAEMON_PROCESSOR, processor::current());
        self.memory.store_u32(layout::DAEMON_STATE, state);
    }

    /// What to wait on after announcing [`LISTENING`](layout::daemon::LISTENING).
    pub fn futex(&self) -> futex::Wait {
        self.memory.futex(layout::DAEMON_STATE, layout::daemon::LISTENING)
    }

    /// Takes the request that is waiting, copying its payload to `scratch`. What it says of pinned
    /// pages goes to `client`, and the rest is for the kernel.
    pub fn take<'a>(
        &mut self,
        scratch: &'a mut [u8; layout::PAYLOAD_LEN],
        client: &Client,
    ) -> Result<Option<Request<'a>>> {
        self.number = self.memory.load_u32(layout::REQUEST_NUMBER);
        let layout::Request { kind, payload_len, address, len } = self.memory.read(layout::REQUEST);
        let start = scratch.get_mut(..payload_len as usize).unwrap_or_default();
        self.memory.read_bytes(layout::PAYLOAD, start);
        Ok(Some(match kind {
            kind::WRITE => Request::Write { address, len: len as usize, start },
            kind::IOCTL => Request::Ioctl { address, start },
            kind::MMAP_SHARED | kind::MMAP_PRIVATE => Request::Mmap {
                key: address,
                len: len as usize,
                is_shared: kind == kind::MMAP_SHARED,
            },
            kind::ARMED => Request::Armed { cq_handle: address as u32 },
            kind::DRAINED => Request::Drained { cq_handle: address as u32, taken: len as u32 },
            kind::OBSERVED => Request::Observed { errno: len as i32, text: start },
            kind::INVALIDATE => Request::Invalidate { address, len },
            kind::UNMAP => Request::Invalidate { address, len: client.unmaps(address, len)? },
            kind::DISCARD => {
                client.discards(address, len).map(|()| Request::Invalidate { address, len })?
            }
            kind::POLLS_BLOCKS => {
                client.pins.orders_blocks.set(true);
                return Ok(None);
            }
            kind::SETTLE => return Ok(None),
            _ => return Err(refusal!(EINVAL, "there is no request of kind {kind}")),
        }))
    }

    /// Writes the reply, and sends the descriptor that goes with it. [`finish`](Self::finish) follows.
    pub fn prepare_reply(
        &self,
        socket: BorrowedFd,
        result: &Result<()>,
        outcome: &Outcome,
        stale: u32,
    ) {
        let errno = result.as_ref().err().map_or(0, |refusal| refusal.errno);
        let mut reply = Reply { errno, stale, ..Default::default() };
        for (address, bytes) in &outcome.stores {
            let offset = layout::PAYLOAD + reply.payload_len as usize;
            let len = size_of::<Store>() + bytes.len();
            if bytes.len() <= LONGEST_STORE && offset + len <= layout::LEN {
                self.memory.write(offset, &Store { address: *address, len: bytes.len() as u64 });
                self.memory.write_bytes(offset + size_of::<Store>(), bytes);
                reply.payload_len += len as u32;
            }
        }
        let backing = outcome.mapping.as_ref().and_then(SharedMemory::backing);
        let mapping = backing.map(|(arena, offset)| (arena.as_fd(), offset));
        let descriptor = outcome.descriptor.as_ref().map(|(file, place)| (file.as_fd(), *place));
        if let Some((file, place)) = mapping.or(descriptor).filter(|_| result.is_ok()) {
            match ferrule_protocol::send(socket, &[0], Some(file)) {
                Ok(()) => (reply.has_file, reply.place) = (1, place),
                Err(_) => reply.errno = libc::EMFILE,
            }
        }
        self.memory.write(layout::REPLY, &reply);
    }

    /// Lets a client that is awake go on.
    pub fn finish(&self) {
        self.memory.store_u32(layout::REPLY_NUMBER, self.number);
    }

    pub fn has_sleeper(&self) -> bool {
        self.memory.load_u32(layout::CLIENT_SLEEPS) != 0
    }

    /// Wakes the client, and keeps it from going to sleep on older news.
    pub fn tell(&self, news: u32) {
        self.memory.store_u32(layout::NEWS, news);
        fence(SeqCst);
        if self.has_sleeper() {
            self.memory.store_u32(layout::CLIENT_SLEEPS, 0);
            self.memory.wake(layout::NEWS);
        }
    }
}
