//! Another process's memory, reached with `process_vm_readv` and `process_vm_writev`.
//!
//! Those calls go by pid, which outlives the program at `exec` and is reused after exit. But each
//! works on one address space throughout and stops at its first fault, so every call here starts
//! with the client's sentinel byte, which no other address space has.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;

use libc::iovec;

use crate::base::memory::{Memory, MemoryFault};

#[derive(Debug)]
pub struct RemoteMemory {
    pid: libc::pid_t,
    sentinel: u64,
    is_gone: Cell<bool>,
}

fn piece(address: u64, len: usize) -> iovec {
    iovec { iov_base: address as _, iov_len: len }
}

impl RemoteMemory {
    pub fn new(pid: u32, sentinel: u64) -> Self {
        Self { pid: pid as _, sentinel, is_gone: Cell::new(false) }
    }

    /// Checks that this process is allowed to reach the other.
    pub fn probe(&self) -> io::Result<()> {
        self.put(0, &[]).map(drop)
    }

    /// Returns how many bytes were read after the sentinel. An error means that it was not reached.
    fn get(&self, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let mut scratch = 0u8;
        let local =
            [piece(&raw mut scratch as u64, 1), piece(bytes.as_mut_ptr() as u64, bytes.len())];
        let remote = [piece(self.sentinel, 1), piece(address, bytes.len())];
        // SAFETY: the local pieces are live and writable, and the kernel checks the remote ones.
        moved(unsafe { libc::process_vm_readv(self.pid, local.as_ptr(), 2, remote.as_ptr(), 2, 0) })
    }

    /// As [`get`](Self::get). The last byte is a piece of its own, so that it lands last.
    fn put(&self, address: u64, bytes: &[u8]) -> io::Result<usize> {
        let (scratch, body) = (0u8, bytes.len().saturating_sub(1));
        let local =
            [piece(&raw const scratch as u64, 1), piece(bytes.as_ptr() as u64, bytes.len())];
        let remote = [
            piece(self.sentinel, 1),
            piece(address, body),
            piece(address.wrapping_add(body as u64), bytes.len() - body),
        ];
        // SAFETY: the local pieces are live and only read, and the kernel checks the remote ones.
        moved(unsafe {
            libc::process_vm_writev(self.pid, local.as_ptr(), 2, remote.as_ptr(), 3, 0)
        })
    }

    fn check(&self, moved: io::Result<usize>, address: u64, len: usize) -> Result<(), MemoryFault> {
        if matches!(
            moved.as_ref().map_err(io::Error::raw_os_error),
            Err(Some(libc::ESRCH | libc::EFAULT))
        ) {
            self.is_gone.set(true);
        }
        if moved.is_ok_and(|moved| moved == len) { Ok(()) } else { Err(MemoryFault { address }) }
    }
}

fn moved(result: isize) -> io::Result<usize> {
    usize::try_from(result - 1).map_err(|_| io::Error::last_os_error())
}

impl Memory for RemoteMemory {
    fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), MemoryFault> {
        if self.is_gone() {
            return Err(MemoryFault { address });
        }
        self.check(self.get(address, bytes), address, bytes.len())
    }

    fn write(&self, address: u64, bytes: &[u8]) -> Result<(), MemoryFault> {
        if self.is_gone() || bytes.is_empty() {
            return Ok(());
        }
        self.check(self.put(address, bytes), address, bytes.len())
            .or_else(|fault| if self.is_gone() { Ok(()) } else { Err(fault) })
    }

    fn is_gone(&self) -> bool {
        self.is_gone.get()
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
        assert!(matches!(
            copy(&span(8), 0, &span(address(&to[0])), 0, len),
            Err(CopyFault::Source(_))
        ));
    }

    #[test]
    fn a_process_with_the_pid_but_not_the_sentinel_is_neither_read_nor_written() {
        let (sentinel, target) = (AtomicU8::new(0), AtomicU8::new(1));
        let client = RemoteMemory::new(std::process::id(), address(&sentinel));
        assert_eq!((client.write(address(&target), &[2]), target.load(SeqCst)), (Ok(()), 2));
        assert!(client.write(8, &[2]).is_err() && !client.is_gone());

        let successor = || RemoteMemory::new(std::process::id(), 8);
        assert_eq!((successor().write(address(&target), &[3]), target.load(SeqCst)), (Ok(()), 2));
        let (reader, mut seen) = (successor(), [0]);
        assert!(
            reader.read(address(&target), &mut seen).is_err() && reader.is_gone() && seen == [0]
        );
    }
}
