//! Which of the process's descriptors are the simulator's.
//!
//! Asking about any other costs one load and takes no lock, so the hooks stay safe in signal
//! handlers. A descriptor can be closed in ways that no hook sees, so an entry is only a hint
//! until its inode has been checked.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::sync::atomic::{
    AtomicBool, AtomicU64, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
use std::sync::{Arc, Once};

use rustix::process::{Pid, getpid};

use crate::channel::Channel;

/// What a descriptor stands for.
#[derive(Clone)]
pub enum Role {
    Device(Arc<Channel>),
    /// A completion channel or `async_fd`, and whether it has reported the daemon's death.
    Events(Arc<AtomicBool>),
}

#[derive(Clone)]
struct Entry {
    role: Role,
    file: (u64, u64),
    /// The process that made the entry. A `vfork` child shares the table but not the descriptors.
    pid: Pid,
}

/// Descriptors that are equal modulo this share a bit, which is then never cleared.
const MARKS: usize = 1 << 16;

static MARKED: [AtomicU64; MARKS / 64] = [const { AtomicU64::new(0) }; MARKS / 64];

struct Table {
    /// The thread that is using the entries. A lock of our own can be released in a forked child.
    holder: AtomicUsize,
    entries: UnsafeCell<BTreeMap<c_int, Entry>>,
}

// SAFETY: the entries are reached only by the thread named in `holder`.
unsafe impl Sync for Table {}

static TABLE: Table =
    Table { holder: AtomicUsize::new(0), entries: UnsafeCell::new(BTreeMap::new()) };

/// Takes the lock, unless this thread has it already: an allocator may call a hook.
fn lock() -> bool {
    // SAFETY: `pthread_self` has no preconditions.
    let thread = unsafe { libc::pthread_self() } as usize;
    loop {
        match TABLE.holder.compare_exchange(0, thread, Acquire, Relaxed) {
            Ok(_) => return true,
            Err(holder) if holder == thread => return false,
            Err(_) => rustix::thread::sched_yield(),
        }
    }
}

extern "C" fn lock_for_fork() {
    lock();
}

extern "C" fn unlock() {
    TABLE.holder.store(0, Release);
}

fn with_entries<T>(action: impl FnOnce(&mut BTreeMap<c_int, Entry>) -> Option<T>) -> Option<T> {
    if !lock() {
        return None;
    }
    // SAFETY: this thread holds the lock, and did not before.
    let result = action(unsafe { &mut *TABLE.entries.get() });
    unlock();
    result
}

fn mark(fd: c_int) -> (&'static AtomicU64, u64) {
    (&MARKED[fd as usize % MARKS / 64], 1 << (fd as usize % 64))
}

#[inline]
fn is_marked(fd: c_int) -> bool {
    let (word, bit) = mark(fd);
    word.load(Relaxed) & bit != 0 && fd >= 0
}

/// A descriptor that a caller has passed to a hook.
pub fn borrow<'a>(fd: c_int) -> BorrowedFd<'a> {
    // SAFETY: only descriptors that are in the table get here, so it is not -1; if another thread
    // closes it meanwhile, calls on it fail as they would have without the shim.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

fn identify(fd: c_int) -> Option<(u64, u64)> {
    rustix::fs::fstat(borrow(fd)).ok().map(|status| (status.st_dev, status.st_ino))
}

/// Notes what an open descriptor stands for.
pub fn insert(fd: c_int, role: Role) {
    static FORK_HANDLERS: Once = Once::new();
    FORK_HANDLERS.call_once(|| {
        // SAFETY: a preloaded library is never unloaded, so the handlers outlive every fork.
        _ = unsafe { libc::pthread_atfork(Some(lock_for_fork), Some(unlock), Some(unlock)) }
    });
    let Some(file) = identify(fd) else { return };
    with_entries(|entries| {
        let (word, bit) = mark(fd);
        word.fetch_or(bit, Relaxed);
        entries.insert(fd, Entry { role, file, pid: getpid() })
    });
}

/// Forgets a descriptor that is being closed.
#[inline]
pub fn remove(fd: c_int) {
    if is_marked(fd) {
        with_entries(|entries| {
            entries.get(&fd).filter(|entry| entry.pid == getpid())?;
            let removed = entries.remove(&fd);
            if entries.range(MARKS as c_int..).next().is_none() && fd < MARKS as c_int {
                let (word, bit) = mark(fd);
                word.fetch_and(!bit, Relaxed);
            }
            removed
        });
    }
}

/// Notes that `copy` is now a duplicate of `original`.
#[inline]
pub fn duplicate(original: c_int, copy: c_int) {
    match find(original) {
        Some(role) if hint(copy).is_none_or(|entry| entry.pid == getpid()) => insert(copy, role),
        _ => remove(copy),
    }
}

#[inline]
fn hint(fd: c_int) -> Option<Entry> {
    if is_marked(fd) { with_entries(|entries| entries.get(&fd).cloned()) } else { None }
}

/// What a descriptor stands for, if it is ours.
#[inline]
pub fn find(fd: c_int) -> Option<Role> {
    hint(fd).filter(|entry| identify(fd) == Some(entry.file)).map(|entry| entry.role)
}

/// The channel of an open context's `cmd_fd`, which needs no check.
pub fn channel_of_context(cmd_fd: c_int) -> Option<Arc<Channel>> {
    match hint(cmd_fd)?.role {
        Role::Device(channel) => Some(channel),
        Role::Events(_) => None,
    }
}

/// The lowest descriptor from `first` on that may be a device of this process.
pub fn next_device(first: c_int) -> Option<c_int> {
    let is_own =
        |entry: &Entry| matches!(&entry.role, Role::Device(channel) if channel.pid == getpid());
    with_entries(|entries| {
        entries.range(first..).find(|(_, entry)| is_own(entry)).map(|(&fd, _)| fd)
    })
}
