//! The system calls for which the daemon has no safe binding.

#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{iovec, pid_t};
use rustix::process::{Resource, Rlimit, getrlimit, setpgid, setrlimit};

use crate::base::memory::stores;

fn checked(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Goes on in an orphan that holds nothing of its starter's but the standard streams. Returns a
/// descriptor that becomes readable when it is asked to stop.
///
/// Call it before anything opens a file or starts a thread.
pub fn detach() -> io::Result<OwnedFd> {
    // The starter becomes the user's program, which must not find a child that it never made.
    // SAFETY: there is one thread, and the parent leaves without running any destructor.
    unsafe {
        if checked(libc::fork())? != 0 {
            libc::_exit(0);
        }
    }
    // A group of its own escapes Ctrl-C. A session of its own would also be scheduled as a group
    // of its own, and yielding would no longer pass the processor between it and its clients.
    setpgid(None, None)?;
    std::env::set_current_dir("/")?;
    let inherited: Vec<i32> = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
        .collect();
    for fd in inherited.into_iter().filter(|&fd| fd > libc::STDERR_FILENO) {
        // SAFETY: nothing in this process has opened a descriptor, so none has an owner.
        unsafe { libc::close(fd) };
    }
    // A limit that the first run set for its own program should not bind everybody's devices.
    for resource in [Resource::Nofile, Resource::As, Resource::Cpu, Resource::Fsize] {
        let maximum = getrlimit(resource).maximum;
        let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    }
    let _ = rustix::thread::set_current_timer_slack(1000.try_into().ok());

    // SAFETY: the set is initialised before use, and `signalfd` returns a new descriptor.
    unsafe {
        libc::signal(libc::SIGHUP, libc::SIG_IGN);
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        let mut stops = MaybeUninit::uninit();
        libc::sigemptyset(stops.as_mut_ptr());
        libc::sigaddset(stops.as_mut_ptr(), libc::SIGTERM);
        libc::sigaddset(stops.as_mut_ptr(), libc::SIGINT);
        checked(libc::sigprocmask(libc::SIG_BLOCK, stops.as_ptr(), std::ptr::null_mut()))?;
        Ok(OwnedFd::from_raw_fd(checked(libc::signalfd(-1, stops.as_ptr(), libc::SFD_CLOEXEC))?))
    }
}

/// Tells the starter that all is well, by closing the standard error on which it waits for a message.
pub fn release_starter() -> io::Result<()> {
    let null = File::options().write(true).open("/dev/null")?;
    // SAFETY: standard error stays open, on another file.
    checked(unsafe { libc::dup2(null.as_raw_fd(), libc::STDERR_FILENO) }).map(drop)
}

/// The start of `struct procmap_query`, which the kernel takes at any size.
#[repr(C)]
#[derive(Default)]
pub struct MapQuery {
    size: u64,
    query_flags: u64,
    query_addr: u64,
    pub vma_start: u64,
    pub vma_end: u64,
    pub vma_flags: u64,
}

/// Asks `/proc/PID/maps` for the area that holds an address.
pub fn query_map(maps: &File, query_addr: u64) -> Option<MapQuery> {
    const PROCMAP_QUERY: u32 = 0xc068_6611;
    let size = size_of::<MapQuery>() as u64;
    let mut query = MapQuery { size, query_addr, ..Default::default() };
    // SAFETY: the kernel writes no more of the struct than its `size`.
    let result = unsafe { libc::ioctl(maps.as_raw_fd(), PROCMAP_QUERY as _, &raw mut query) };
    (result == 0).then_some(query)
}

fn piece(address: u64, len: usize) -> iovec {
    iovec { iov_base: address as _, iov_len: len }
}

fn moved(result: isize) -> io::Result<usize> {
    usize::try_from(result - 1).map_err(|_| io::Error::last_os_error())
}

/// Reads a thread's byte at `sentinel`, and then its memory at `address`. Returns how many bytes
/// were read after the sentinel. An error means that it was not reached.
pub fn read(thread: pid_t, sentinel: u64, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
    let mut scratch = 0u8;
    let local = [piece(&raw mut scratch as u64, 1), piece(bytes.as_mut_ptr() as u64, bytes.len())];
    let remote = [piece(sentinel, 1), piece(address, bytes.len())];
    // SAFETY: the local pieces are live and writable, and the kernel checks the remote ones.
    moved(unsafe { libc::process_vm_readv(thread, local.as_ptr(), 2, remote.as_ptr(), 2, 0) })
}

/// As [`read`].
pub fn write(thread: pid_t, sentinel: u64, address: u64, bytes: &[u8]) -> io::Result<usize> {
    let scratch = 0u8;
    let local = [piece(&raw const scratch as u64, 1), piece(bytes.as_ptr() as u64, bytes.len())];
    let [head, words, rest, last] = stores(address, bytes.len())
        .map(|part| piece(address.wrapping_add(part.start as u64), part.len()));
    let remote = [piece(sentinel, 1), head, words, rest, last];
    // SAFETY: the local pieces are live and only read, and the kernel checks the remote ones.
    moved(unsafe { libc::process_vm_writev(thread, local.as_ptr(), 2, remote.as_ptr(), 5, 0) })
}
