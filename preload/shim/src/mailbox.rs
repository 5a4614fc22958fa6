//! The client's side of a mailbox.

#![allow(unsafe_code)]

use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::{
    AtomicU32,
    Ordering::{Acquire, Relaxed, SeqCst},
};
use std::time::{Duration, Instant};

use ferrule_protocol::mailbox::{self as layout, Reply, Request, Store, daemon};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::{futex, sched_yield};

/// How long to wait for a reply before going to sleep. It outlasts a step that copies a long message,
/// and the waking of the daemon. On a virtual machine a wake-up can take so long that the other side
/// goes to sleep meanwhile, and then every request pays for two.
const SPIN: Duration = Duration::from_millis(1);
/// How often a sleeper checks that the daemon is still there.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

pub struct Mailbox(*mut u8);

// SAFETY: the words are atomics, and `exchange` requires its callers to take turns for the rest.
unsafe impl Send for Mailbox {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mailbox {}

/// Whether the daemon has closed its end.
pub fn has_hung_up(socket: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

impl Mailbox {
    pub fn map(file: BorrowedFd) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        Ok(Self(
            unsafe { mm::mmap(ptr::null_mut(), layout::LEN, access, MapFlags::SHARED, file, 0) }?
                .cast(),
        ))
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the layout's words are aligned and inside the mapping, which lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.0.add(offset).cast()) }
    }

    /// Wakes the daemon if its state is one that `matters`.
    pub fn wake_daemon(&self, socket: BorrowedFd, matters: impl Fn(u32) -> bool) {
        let state = self.word(layout::DAEMON_STATE);
        if matters(state.load(SeqCst)) && state.swap(daemon::AWAKE, SeqCst) != daemon::AWAKE {
            let _ = ferrule_protocol::send(socket, &[0], None);
        }
    }

    /// Sends a request, waits for the reply, and makes the stores that it lists.
    ///
    /// # Safety
    ///
    /// No other exchange is under way. `payload_len` bytes at the request's address are readable, and
    /// the command there points only to memory that the kernel could be given to write.
    pub unsafe fn exchange(&self, socket: BorrowedFd, request: Request) -> Result<Reply> {
        assert!(request.payload_len as usize <= layout::PAYLOAD_LEN);
        // SAFETY: both places are inside the mapping, which the daemon leaves alone between requests.
        unsafe {
            self.0.add(layout::REQUEST).cast::<Request>().write(request);
            ptr::copy_nonoverlapping(
                request.address as *const u8,
                self.0.add(layout::PAYLOAD),
                request.payload_len as usize,
            );
        }
        let previous = self.word(layout::REQUEST_NUMBER).fetch_add(1, SeqCst);
        self.wake_daemon(socket, |state| state != daemon::AWAKE);
        self.await_reply(socket, previous)?;

        // SAFETY: the daemon stands in for the kernel and is trusted as it would be: its stores fit
        // the payload, and go where the command said that results should.
        unsafe {
            let reply = self.0.add(layout::REPLY).cast::<Reply>().read();
            let mut next = self.0.add(layout::PAYLOAD);
            let end = next.add(reply.payload_len as usize);
            while next < end {
                let store = next.cast::<Store>().read_unaligned();
                next = next.add(size_of::<Store>());
                ptr::copy_nonoverlapping(next, store.address as *mut u8, store.len as usize);
                next = next.add(store.len as usize);
            }
            Ok(reply)
        }
    }

    fn await_reply(&self, socket: BorrowedFd, previous: u32) -> Result<()> {
        let (number, sleeps) = (self.word(layout::REPLY_NUMBER), self.word(layout::CLIENT_SLEEPS));
        let started = Instant::now();
        while number.load(Acquire) == previous {
            if started.elapsed() < SPIN {
                sched_yield();
                continue;
            }
            sleeps.store(1, SeqCst);
            let slept = futex::wait(number, futex::Flags::empty(), previous, Some(&PATIENCE));
            sleeps.store(0, Relaxed);
            if slept.is_err_and(|error| error != Errno::AGAIN) && has_hung_up(socket) {
                return Err(Errno::IO);
            }
        }
        Ok(())
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` mapped, and nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.0.cast(), layout::LEN) };
    }
}
