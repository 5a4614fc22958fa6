//! Descriptors: waiting on them, and a socket that can stand in for one of the kernel's.

use std::ffi::c_int;
use std::fs::{self, File};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr::{self, null};
use std::time::Duration;

use ferrule_core::{Errno, Result};

fn checked(returned: c_int) -> Result<c_int> {
    if returned < 0 { Err(Errno::last()) } else { Ok(returned) }
}

pub fn eventfd() -> Result<File> {
    // SAFETY: the descriptor is new, so nobody else owns it.
    unsafe {
        checked(libc::eventfd(0, libc::EFD_CLOEXEC | libc::EFD_NONBLOCK))
            .map(|fd| File::from_raw_fd(fd))
    }
}

pub fn set_nonblocking(file: &File) {
    // SAFETY: it touches no memory.
    unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
}

/// Sleeps until any of `fds` can be read, and says which. A negative one never can.
pub fn wait<const N: usize>(fds: [RawFd; N], timeout: Option<Duration>) -> [bool; N] {
    let mut polled = fds.map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
    let timeout = timeout.map(|time| libc::timespec {
        tv_sec: time.as_secs() as _,
        tv_nsec: time.subsec_nanos().into(),
    });
    let timeout = timeout.as_ref().map_or(null(), ptr::from_ref);
    // SAFETY: the array and the timeout are valid.
    unsafe { libc::ppoll(polled.as_mut_ptr(), N as _, timeout, null()) };
    polled.map(|polled| polled.revents != 0)
}

fn inode(fd: RawFd) -> Option<(u64, u64)> {
    let mut status = MaybeUninit::uninit();
    // SAFETY: `fstat` fills it if it succeeds.
    let status =
        unsafe { (libc::fstat(fd, status.as_mut_ptr()) == 0).then(|| status.assume_init()) };
    status.map(|status| (status.st_dev, status.st_ino))
}

/// The process's epoll sets that watch `fd`, each with what it asks for.
fn watchers(fd: RawFd) -> Vec<(RawFd, libc::epoll_event)> {
    let watcher = |set: fs::DirEntry| {
        let event = fs::read_to_string(set.path()).ok()?.lines().find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["tfd:", watched, "events:", events, "data:", data, ..]
                    if watched.parse() == Ok(fd) =>
                {
                    let events = u32::from_str_radix(events, 16).ok()?;
                    Some(libc::epoll_event { events, u64: u64::from_str_radix(data, 16).ok()? })
                }
                _ => None,
            }
        })?;
        Some((set.file_name().to_str()?.parse().ok()?, event))
    };
    fs::read_dir("/proc/self/fdinfo").into_iter().flatten().flatten().filter_map(watcher).collect()
}

/// Both ends of a socket that keeps records apart. No call on it blocks, whatever flags the program
/// gives the reading end.
pub struct Socket {
    writer: OwnedFd,
    reader: OwnedFd,
}

impl Socket {
    pub fn new() -> Result<Self> {
        let (mut fds, kind) = ([-1; 2], libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC);
        // SAFETY: there is room for two descriptors, which are new.
        let [writer, reader] = unsafe {
            checked(libc::socketpair(libc::AF_UNIX, kind, 0, fds.as_mut_ptr()))?;
            fds.map(|fd| OwnedFd::from_raw_fd(fd))
        };
        Ok(Self { writer, reader })
    }

    /// A reading end to give the program.
    pub fn reader(&self) -> Result<OwnedFd> {
        self.reader.try_clone().map_err(|_| Errno::last())
    }

    /// Makes the program's `fd` a reading end, with the flags and the epoll sets that it has.
    pub fn take_place_of(&self, fd: RawFd) -> Result<()> {
        let (reader, watchers) = (self.reader.as_raw_fd(), watchers(fd));
        // SAFETY: the event is valid, and the program keeps a descriptor of that number.
        unsafe {
            let flags = libc::fcntl(fd, libc::F_GETFL) & libc::O_NONBLOCK;
            checked(libc::fcntl(reader, libc::F_SETFL, flags))?;
            checked(libc::dup3(reader, fd, libc::O_CLOEXEC))?;
            for (set, mut event) in watchers {
                libc::epoll_ctl(set, libc::EPOLL_CTL_ADD, fd, &mut event);
            }
        }
        Ok(())
    }

    /// Whether `fd` is a reading end.
    pub fn is_at(&self, fd: RawFd) -> bool {
        inode(fd) == inode(self.reader.as_raw_fd())
    }

    /// Says whether there was room.
    pub fn send(&self, record: &[u8]) -> bool {
        let (fd, flags) = (self.writer.as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
        // SAFETY: the record is that long.
        unsafe { libc::send(fd, record.as_ptr().cast(), record.len(), flags) > 0 }
    }

    /// Says whether there was a record.
    pub fn receive(&self, room: &mut [u8]) -> bool {
        let fd = self.reader.as_raw_fd();
        // SAFETY: the room is that long.
        unsafe { libc::recv(fd, room.as_mut_ptr().cast(), room.len(), libc::MSG_DONTWAIT) > 0 }
    }

    /// Makes reads fail once it is empty.
    pub fn hang_up(&self) {
        // SAFETY: it touches no memory.
        unsafe { libc::shutdown(self.writer.as_raw_fd(), libc::SHUT_WR) };
    }
}
