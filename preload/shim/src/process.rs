//! What the kernel gives a system call for nothing: no signal handler runs in the middle of one,
//! `errno` outlasts one that succeeds, and a forked child finds no lock held.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use ferrule_interpose::keeping_errno;
use libc::{SIGBUS, SIGSEGV, SIGSYS, SIGTRAP};

/// Tells a process from its ancestors, whose memory it has inherited or shares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcessId(pub u64);

/// A child in a new pid namespace may have its parent's pid, so forks are counted too.
static FORKS: AtomicU64 = AtomicU64::new(0);

extern "C" fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: a preloaded library is never unloaded, so the handler outlives every fork.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = count_forks;

impl ProcessId {
    pub fn current() -> Self {
        Self(FORKS.load(Relaxed) << 32 | rustix::process::getpid().as_raw_pid() as u64)
    }
}

/// Runs `action` with signals held back, since a handler may make calls of its own, or never return.
pub fn uninterrupted<T>(action: impl FnOnce() -> T) -> T {
    let (mut held, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    keeping_errno(|| unsafe {
        libc::sigfillset(held.as_mut_ptr());
        // Holding back one of these would turn a fault that the program handles into its death.
        for fault in [SIGSEGV, SIGBUS, SIGSYS, SIGTRAP] {
            libc::sigdelset(held.as_mut_ptr(), fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, held.as_ptr(), before.as_mut_ptr());
        let result = action();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        result
    })
}

/// Runs `action` uninterrupted, and in one thread of the process at a time. It does not nest.
pub fn exclusively<T>(action: impl FnOnce() -> T) -> T {
    // An ancestor's id here was left by a thread that this process doesn't have.
    static HOLDER: AtomicU64 = AtomicU64::new(0);
    uninterrupted(|| {
        let ProcessId(own) = ProcessId::current();
        while HOLDER.swap(own, Acquire) == own {
            rustix::thread::sched_yield();
        }
        let result = action();
        HOLDER.store(0, Release);
        result
    })
}
