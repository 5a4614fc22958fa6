//! The client's side of a mailbox, and how it waits for a reply or a completion.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::os::fd::BorrowedFd;
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::time::Duration;

use ferrule_protocol::mailbox::{self as layout, Reply, Request, Store, daemon};
use ferrule_protocol::processor::{self, Follower};
use ferrule_protocol::waiter::{Waiter, now};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;

use crate::process::uninterrupted;

/// How long to wait for a reply before going to sleep. It outlasts a step that copies a long message,
/// and the waking of the daemon. On a virtual machine a wake-up can take so long that the other side
/// goes to sleep meanwhile, and then every request pays for two.
const SPIN: Duration = Duration::from_millis(1);
/// How often a sleeper checks that the daemon is still there.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

thread_local! {
    static WAITER: Cell<Waiter> = const { Cell::new(Waiter::NEW) };
    static FOLLOWER: Cell<Follower> = const { Cell::new(Follower::NEW) };
    static EMPTY_POLLS: Cell<EmptyPolls> = const { Cell::new(EmptyPolls::NONE) };
}

/// A thread's polls since it last had news or a completion. It may be going round many CQs, and is
/// idle only when it comes back to one, which Brent's way of finding a cycle notices.
#[derive(Clone, Copy)]
struct EmptyPolls {
    news: u32,
    count: u32,
    marked_cq: usize,
}

impl EmptyPolls {
    const NONE: Self = Self { news: 0, count: 0, marked_cq: 0 };

    /// Counts one, and returns whether the thread is idle.
    fn add(news: u32, cq: usize) -> bool {
        let before = Some(EMPTY_POLLS.get()).filter(|polls| polls.news == news);
        let Self { count, marked_cq, .. } = before.unwrap_or(Self::NONE);
        let (is_idle, count) = (cq == marked_cq, count.wrapping_add(1));
        let marked_cq = if count.is_power_of_two() { cq } else { marked_cq };
        EMPTY_POLLS.set(if is_idle { Self::NONE } else { Self { news, count, marked_cq } });
        is_idle
    }
}

/// Notes that a poll has found something, so that there may be more.
pub fn poll_succeeded() {
    EMPTY_POLLS.set(EmptyPolls::NONE);
}

fn with_waiter(action: impl FnOnce(&mut Waiter)) {
    let mut waiter = WAITER.get();
    action(&mut waiter);
    WAITER.set(waiter);
}

pub struct Mailbox(*mut u8);

// SAFETY: the words are atomics, and `exchange` requires its callers to take turns for the rest.
unsafe impl Send for Mailbox {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mailbox {}

/// Copies as the kernel would, unseen. A sanitizer sees `memcpy` but not the turns that threads take.
unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    #[repr(C, packed)]
    struct Word(u64);
    let words = len / size_of::<Word>();
    // SAFETY: the caller gives `len` bytes at each place, and neither type needs alignment.
    unsafe {
        (0..words).for_each(|at| {
            to.cast::<Word>().add(at).write_volatile(from.cast::<Word>().add(at).read())
        });
        (words * size_of::<Word>()..len).for_each(|at| to.add(at).write_volatile(*from.add(at)));
    }
}

/// Whether the daemon has closed its end.
pub fn has_hung_up(socket: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(&socket, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

impl Mailbox {
    pub fn map(file: BorrowedFd) -> Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), layout::LEN, access, MapFlags::SHARED, file, 0) }?;
        Ok(Self(base.cast()))
    }

    fn word(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: the layout's words are aligned and inside the mapping, which lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.0.add(offset).cast()) }
    }

    /// Wakes the daemon if its state is one that `matters`.
    fn wake_daemon(&self, socket: BorrowedFd, matters: impl Fn(u32) -> bool) {
        let state = self.word(layout::DAEMON_STATE);
        if matters(state.load(SeqCst)) {
            match state.swap(daemon::AWAKE, SeqCst) {
                daemon::AWAKE => {}
                daemon::LISTENING => _ = futex::wake(state, futex::Flags::empty(), 1),
                _ => _ = ferrule_protocol::send(socket, &[0], None),
            }
        }
    }

    /// Joins the daemon on its processor, if the two keep taking turns. One that is awake is busy
    /// with others, and is better left alone there.
    fn follow_daemon(&self) {
        if self.word(layout::DAEMON_STATE).load(Relaxed) != daemon::AWAKE {
            let (there, mut follower) =
                (self.word(layout::DAEMON_PROCESSOR).load(Relaxed), FOLLOWER.get());
            if follower.should_move(there != processor::current()) {
                // A handler must not see the affinity as it is meanwhile, or pass it to a child.
                let _ = uninterrupted(|| processor::move_to(there));
            }
            FOLLOWER.set(follower);
        }
    }

    /// Sleeps until there is news after `seen`, for `at_least` or as long as experience advises.
    /// `first` runs once the daemon can see that this thread sleeps. Returns whether there is news.
    fn sleep(&self, seen: u32, at_least: Duration, first: impl FnOnce()) -> bool {
        self.follow_daemon();
        self.word(layout::CLIENT_SLEEPS).store(1, SeqCst);
        first();
        let limit = Timespec::try_from(WAITER.get().patience().max(at_least)).ok();
        let slept =
            futex::wait(self.word(layout::NEWS), futex::Flags::empty(), seen, limit.as_ref());
        let was_woken = matches!(slept, Ok(()) | Err(Errno::AGAIN));
        with_waiter(|waiter| waiter.slept(was_woken));
        was_woken
    }

    /// Lets the daemon work, after a poll of `cq` that found nothing.
    pub fn give_way(&self, socket: BorrowedFd, cq: usize, now: Duration) {
        let naps = |state| matches!(state, daemon::NAPPING | daemon::LISTENING);
        let wake_daemon = || self.wake_daemon(socket, naps);
        if WAITER.get().is_crowded(now) {
            let news = self.word(layout::NEWS).load(Acquire);
            if EmptyPolls::add(news, cq) {
                self.sleep(news, Duration::ZERO, wake_daemon);
            }
        } else {
            wake_daemon();
            with_waiter(|waiter| waiter.yield_now(now));
        }
    }

    /// Sends a request, waits for the reply, and makes the stores that it lists.
    ///
    /// # Safety
    ///
    /// No other exchange is under way. `payload_len` bytes at the request's address are readable, and
    /// the command there points only to memory that the kernel could be given to write.
    pub unsafe fn exchange(&self, socket: BorrowedFd, request: Request) -> Result<Reply> {
        let len = request.payload_len as usize;
        assert!(len <= layout::PAYLOAD_LEN);
        // SAFETY: both places are inside the mapping, which the daemon leaves alone between requests.
        unsafe {
            self.0.add(layout::REQUEST).cast::<Request>().write(request);
            copy(request.address as *const u8, self.0.add(layout::PAYLOAD), len);
        }
        self.submit(socket)?;

        // SAFETY: the daemon stands in for the kernel and is trusted as it would be: its stores fit
        // the payload, and go where the command said that results should.
        unsafe {
            let reply = self.0.add(layout::REPLY).cast::<Reply>().read();
            let mut next = self.0.add(layout::PAYLOAD);
            let end = next.add(reply.payload_len as usize);
            while next < end {
                let store = next.cast::<Store>().read_unaligned();
                next = next.add(size_of::<Store>());
                copy(next, store.address as *mut u8, store.len as usize);
                next = next.add(store.len as usize);
            }
            Ok(reply)
        }
    }

    /// Hands over the request that has been filled in, and waits for the reply.
    fn submit(&self, socket: BorrowedFd) -> Result<()> {
        let (request, news) = (self.word(layout::REQUEST_NUMBER), self.word(layout::NEWS));
        let (previous, started) = (request.load(Acquire), now());
        let hand_over = || {
            request.store(previous.wrapping_add(1), SeqCst);
            self.wake_daemon(socket, |state| state != daemon::AWAKE);
        };
        if WAITER.get().is_crowded(started) {
            self.sleep(news.load(Acquire), Duration::ZERO, hand_over);
        } else {
            hand_over();
            // Even if the daemon has already cut in and replied. Two programs that spin on memory
            // could otherwise share a processor without ever noticing, at a time slice a message.
            with_waiter(|waiter| waiter.yield_now(now()));
        }
        loop {
            let seen = news.load(Acquire);
            if self.word(layout::REPLY_NUMBER).load(Acquire) != previous {
                return Ok(());
            }
            let now = now();
            let waited = now - started;
            if waited < SPIN && !WAITER.get().is_crowded(now) {
                with_waiter(|waiter| waiter.yield_now(now));
            } else if !self.sleep(seen, waited.min(LONGEST_SLEEP), || ()) && has_hung_up(socket) {
                return Err(Errno::IO);
            }
        }
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map` mapped, and nothing borrows it any more.
        let _ = unsafe { mm::munmap(self.0.cast(), layout::LEN) };
    }
}
