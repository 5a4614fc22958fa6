//! Which of the process's descriptors are the simulator's.
//!
//! Nothing here waits, and looking allocates nothing, so the hooks stay safe in signal handlers,
//! allocators and forked children. A descriptor can be closed in ways that no hook sees, so an
//! entry is only a hint until its inode has been checked.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr, AtomicU32};

use ferrule_protocol::DeviceNumber;

use crate::channel::Channel;
use crate::process::{ProcessId, exclusively, uninterrupted};

/// What a descriptor stands for.
#[derive(Clone)]
pub enum Role {
    /// An open node of `/dev/infiniband`.
    Device(Arc<Channel>),
    /// A completion channel or `async_fd`, and whether it has reported the daemon's death.
    Events(Arc<AtomicBool>),
    /// An RDMA netlink socket, and its port id.
    Netlink(Arc<AtomicU32>),
}

#[derive(Clone)]
struct Entry {
    role: Role,
    file: (u64, u64),
    /// The process that made the entry. A `vfork` child shares the table but not the descriptors.
    maker: ProcessId,
}

#[derive(Default)]
struct Slot {
    entry: AtomicPtr<Entry>,
    /// How many are copying the entry just now.
    readers: AtomicU32,
}

/// The table is this many pages of this many slots, four times what Linux allows by default.
const WIDTH: usize = 2048;

static PAGES: [AtomicPtr<Slot>; WIDTH] = [const { AtomicPtr::new(null_mut()) }; WIDTH];
static HIGHEST: AtomicI32 = AtomicI32::new(-1);

impl Slot {
    #[inline]
    fn of(fd: c_int) -> Option<&'static Self> {
        let page = PAGES.get(fd as usize / WIDTH)?.load(Acquire);
        // SAFETY: a page has `WIDTH` slots, and is never freed.
        (!page.is_null()).then(|| unsafe { &*page.add(fd as usize % WIDTH) })
    }

    fn make(fd: c_int) -> Option<&'static Self> {
        HIGHEST.fetch_max(fd, Relaxed);
        Self::of(fd).or_else(|| {
            let mut page: Vec<Self> = (0..WIDTH).map(|_| Self::default()).collect();
            let place = PAGES.get(fd as usize / WIDTH)?;
            if place.compare_exchange(null_mut(), page.as_mut_ptr(), SeqCst, SeqCst).is_ok() {
                std::mem::forget(page);
            }
            Self::of(fd)
        })
    }

    fn read(&self) -> Option<Entry> {
        self.readers.fetch_add(1, SeqCst);
        // SAFETY: `replace` frees no entry that was in the slot while it had a reader.
        let entry = unsafe { self.entry.load(SeqCst).as_ref() }.cloned();
        self.readers.fetch_sub(1, SeqCst);
        entry
    }

    fn replace(&self, entry: Option<Entry>) {
        let new = entry.map_or(null_mut(), |entry| Box::into_raw(Box::new(entry)));
        let old = self.entry.swap(new, SeqCst);
        // A reader may be the very code that this signal handler has interrupted, so it can't be
        // waited for. The entry of a descriptor that is closed in the middle of a use is kept.
        if !old.is_null() && self.readers.load(SeqCst) == 0 {
            // SAFETY: it came from a box, and nobody has it or can get it any more.
            drop(unsafe { Box::from_raw(old) });
        }
    }
}

#[inline]
fn hint(fd: c_int) -> Option<Entry> {
    Slot::of(fd).filter(|slot| !slot.entry.load(Relaxed).is_null())?.read()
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
    if let (Some(file), Some(slot)) = (identify(fd), Slot::make(fd)) {
        slot.replace(Some(Entry { role, file, maker: ProcessId::current() }));
    }
}

/// Forgets a descriptor that is being closed.
#[inline]
pub fn remove(fd: c_int) {
    if let Some(entry) = hint(fd).filter(|entry| entry.maker == ProcessId::current()) {
        Slot::of(fd).inspect(|slot| slot.replace(None));
        match &entry.role {
            Role::Device(channel) if channel.process == entry.maker => {
                uninterrupted(|| drop(channel.hold_open()))
            }
            _ => {}
        }
    }
}

/// Notes that `copy` is now a duplicate of `original`.
#[inline]
pub fn duplicate(original: c_int, copy: c_int) {
    match find(original) {
        Some(role) if hint(copy).is_none_or(|entry| entry.maker == ProcessId::current()) => {
            insert(copy, role)
        }
        _ => remove(copy),
    }
}

/// What a descriptor stands for, if it is ours.
#[inline]
pub fn find(fd: c_int) -> Option<Role> {
    let is_current = |entry: &Entry| identify(fd) == Some(entry.file);
    match hint(fd)? {
        entry if is_current(&entry) => Some(entry.role),
        entry if entry.maker == ProcessId::current() => None,
        // Another thread may be halfway through replacing an inherited connection.
        _ => exclusively(|| hint(fd).filter(is_current)).map(|entry| entry.role),
    }
}

/// The channel of a descriptor that is known to be open, such as a context's `cmd_fd`.
pub fn channel_of(fd: c_int) -> Option<Arc<Channel>> {
    match hint(fd)?.role {
        Role::Device(channel) => Some(channel),
        _ => None,
    }
}

/// The lowest descriptor from `first` on that may be a verbs device of this process.
pub fn next_device(first: c_int) -> Option<c_int> {
    let is_own = |channel: Arc<Channel>| {
        channel.node != DeviceNumber::CM && channel.process == ProcessId::current()
    };
    (first..=HIGHEST.load(Relaxed)).find(|&fd| channel_of(fd).is_some_and(is_own))
}
