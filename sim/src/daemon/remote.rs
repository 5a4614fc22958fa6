//! Another process's memory, reached with `process_vm_readv` and `process_vm_writev`.
//!
//! Those calls go by pid, which outlives the program at `exec` and is reused after exit. But each
//! works on one address space throughout and stops at its first fault, so every call here starts
//! with the client's sentinel byte, which no other address space has.
//!
//! The pid is really the first thread's id, and stops working if `main` leaves by `pthread_exit`.
//! Any other thread then serves.

use std::cell::{Cell, RefCell};
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use libc::pid_t;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::sys;
use crate::base::memory::{Memory, MemoryFault, stores};

#[derive(Debug)]
pub struct RemoteMemory {
    /// The id of a thread that was alive lately, and its folder in `/proc`.
    thread: RefCell<(pid_t, PathBuf)>,
    sentinel: u64,
    is_gone: Cell<bool>,
}

/// A process's ids, from the pid namespace that `/proc` shows down to its own. Ours may lie between.
fn ids(status: &Path) -> Vec<pid_t> {
    let status = fs::read_to_string(status).unwrap_or_default();
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    ids.split_whitespace().flat_map(str::parse).collect()
}

fn id_in_proc(pid: pid_t) -> Option<pid_t> {
    let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
    ids(format!("/proc/self/fdinfo/{}", process.as_raw_fd()).as_ref()).first().copied()
}

impl RemoteMemory {
    pub fn new(pid: u32, sentinel: u64) -> Self {
        let shown = id_in_proc(pid as _).unwrap_or(pid as _);
        let thread = RefCell::new((pid as _, format!("/proc/{shown}/task/{shown}").into()));
        Self { thread, sentinel, is_gone: Cell::new(false) }
    }

    /// Checks that this process is allowed to reach the other.
    pub fn probe(&self) -> io::Result<()> {
        self.reach(|thread| sys::write(thread, self.sentinel, 0, &[])).map(drop)
    }

    /// The id and the folder in `/proc` of a thread that is alive, if any is.
    pub fn thread(&self) -> (pid_t, PathBuf) {
        let _ = self.probe();
        self.thread.borrow().clone()
    }

    /// The same memory as a debugger reaches it: more slowly, but whatever its protection.
    pub fn unprotected(&self) -> io::Result<FileMemory> {
        let file = File::options().read(true).write(true).open(self.thread().1.join("mem"))?;
        file.read_exact_at(&mut [0], self.sentinel)?;
        Ok(FileMemory(file))
    }

    /// Makes an access through the usual thread or, if that misses the sentinel, through another.
    fn reach(&self, mut access: impl FnMut(pid_t) -> io::Result<usize>) -> io::Result<usize> {
        if self.is_gone.get() {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        let mut thread = self.thread.borrow_mut();
        let mut error = match access(thread.0) {
            Ok(moved) => return Ok(moved),
            Err(error) => error,
        };
        let depth = ids("/proc/self/status".as_ref()).len().saturating_sub(1);
        let folders = thread.1.parent().and_then(|tasks| tasks.read_dir().ok());
        for folder in folders.into_iter().flatten().flatten().map(|entry| entry.path()) {
            let Some(&id) = ids(&folder.join("status")).get(depth) else { continue };
            match access(id) {
                Ok(moved) => {
                    *thread = (id, folder);
                    return Ok(moved);
                }
                Err(latest) => error = latest,
            }
        }
        self.is_gone.set(matches!(error.raw_os_error(), Some(libc::ESRCH | libc::EFAULT)));
        Err(error)
    }

    fn check(&self, moved: io::Result<usize>, address: u64, len: usize) -> Result<(), MemoryFault> {
        match moved {
            Ok(moved) if moved == len => Ok(()),
            Err(_) if self.is_gone.get() => Err(MemoryFault::OwnerGone),
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => Err(MemoryFault::Forbidden),
            _ => Err(MemoryFault::Unmapped(address)),
        }
    }
}

impl Memory for RemoteMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        let moved = self.reach(|thread| sys::read(thread, self.sentinel, address, bytes));
        self.check(moved, address, bytes.len())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        if bytes.is_empty() {
            return Ok(());
        }
        let moved = self.reach(|thread| sys::write(thread, self.sentinel, address, bytes));
        self.check(moved, address, bytes.len())
    }
}

/// Memory that is reached through a file. It is not mapped, because its owner could shrink it and
/// fault the daemon.
#[derive(Debug)]
pub struct FileMemory(pub File);

impl Memory for FileMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        self.0.read_exact_at(bytes, address).map_err(|_| MemoryFault::Unmapped(address))
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        for part in stores(address, bytes.len()) {
            let written = self.0.write_all_at(&bytes[part.clone()], address + part.start as u64);
            written.map_err(|_| MemoryFault::Unmapped(address))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::atomic::{AtomicU8, Ordering::SeqCst};

    use super::*;
    use crate::base::memory::{CopyFault, Span, copy};

    fn address(byte: &AtomicU8) -> u64 {
        byte.as_ptr() as u64
    }

    #[test]
    fn a_long_copy_moves_every_byte_and_reports_a_fault_on_its_own_side() {
        let sentinel = AtomicU8::new(0);
        let memory = Rc::new(RemoteMemory::new(std::process::id(), address(&sentinel)));
        let from: Vec<_> = (0..700_001).map(|index| AtomicU8::new((index % 251) as u8)).collect();
        let to: Vec<_> = (0..from.len() + 4).map(|_| AtomicU8::new(255)).collect();
        let len = from.len() as u64;
        let span = |address| [Span { memory: memory.clone(), address, len }];
        copy(&span(address(&from[0])), 1, &span(address(&to[2])), 1, len - 1).unwrap();
        let values =
            |bytes: &[AtomicU8]| bytes.iter().map(|byte| byte.load(SeqCst)).collect::<Vec<_>>();
        assert!(values(&to) == [vec![255; 3], values(&from[1..]), vec![255; 2]].concat());
        let faulted = copy(&span(8), 0, &span(address(&to[0])), 0, len);
        assert!(matches!(faulted, Err(CopyFault::Source(_))));
    }

    #[test]
    fn a_process_with_the_pid_but_not_the_sentinel_is_neither_read_nor_written() {
        let (sentinel, target) = (AtomicU8::new(0), AtomicU8::new(1));
        let client = RemoteMemory::new(std::process::id(), address(&sentinel));
        assert_eq!((client.write(address(&target), &[2]), target.load(SeqCst)), (Ok(()), 2));
        assert_eq!(client.write(8, &[2]), Err(MemoryFault::Unmapped(8)));

        let (successor, gone) =
            (|| RemoteMemory::new(std::process::id(), 8), Err(MemoryFault::OwnerGone));
        assert_eq!((successor().write(address(&target), &[3]), target.load(SeqCst)), (gone, 2));
        let mut seen = [0];
        assert_eq!((successor().read(address(&target), &mut seen), seen), (gone, [0]));
    }
}
