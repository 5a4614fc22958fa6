//! Memory that the kernel shares by cookie.
//!
//! A create command answers with opaque keys, and `mmap` on the command descriptor with a key as
//! its offset maps the queue or doorbell behind it. The device or the kernel uses that memory at
//! any time, so it is offered only as a raw pointer.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr::{self, NonNull};

use crate::kernel::Kernel;
use crate::{Errno, Result, explain};

/// The size of a page.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` has no preconditions, and Linux always knows this value.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// How many bytes the process may pin, if there is a limit.
pub(crate) fn locked_memory_limit() -> Option<u64> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: 0 };
    // SAFETY: `limit` is valid for the write.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    (limit.rlim_cur != libc::RLIM_INFINITY).then_some(limit.rlim_cur)
}

/// What we may do to a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i32)]
pub enum Protection {
    /// Only load.
    Read = libc::PROT_READ,
    /// Only store.
    Write = libc::PROT_WRITE,
    /// Both.
    ReadWrite = libc::PROT_READ | libc::PROT_WRITE,
}

/// Page-aligned memory that is unmapped on drop.
#[derive(Debug)]
pub struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, and this type never accesses its contents.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps the `len` bytes behind `key`. `what` names them in the log.
    pub fn of_cookie(
        kernel: &Kernel,
        what: &str,
        key: u64,
        len: usize,
        protection: Protection,
    ) -> Result<Self> {
        Self::new(len, protection, libc::MAP_SHARED, kernel.fd(), key).map_err(|errno| {
            explain!(errno, "could not map the {what} ({len} bytes, mmap key {key:#x})")
        })
    }

    /// Zeroed memory with no device behind it.
    pub fn anonymous(len: usize) -> Result<Self> {
        Self::new(len, Protection::ReadWrite, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    /// The same, but a fork shares it.
    pub fn shared(len: usize) -> Result<Self> {
        Self::new(len, Protection::ReadWrite, libc::MAP_SHARED | libc::MAP_ANONYMOUS, -1, 0)
    }

    fn new(len: usize, protection: Protection, flags: c_int, fd: c_int, key: u64) -> Result<Self> {
        // SAFETY: the kernel picks the address, so no existing memory changes.
        let start = unsafe {
            libc::mmap(ptr::null_mut(), len, protection as c_int, flags, fd, key as libc::off_t)
        };
        let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
        Ok(Self { start: start.ok_or_else(Errno::last)?.cast(), len })
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> NonNull<u8> {
        self.start
    }

    /// The length that was asked for, in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Gives the memory back, and leaves one page of zeros at its start for threads that may still
    /// read through an old pointer. If the kernel refuses that, the old page stays.
    pub fn retire(mut self) -> Self {
        if self.len > page_size() {
            // SAFETY: the page after the first is within the mapping.
            let start = unsafe { self.start.add(page_size()) };
            drop(Self { start, len: self.len - page_size() });
            self.len = page_size();
        }
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
        let protection = Protection::ReadWrite as c_int;
        // SAFETY: the range is ours, stays accessible, and is behind no Rust reference.
        unsafe { libc::mmap(self.start.as_ptr().cast(), self.len, protection, flags, -1, 0) };
        self
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and whoever kept a pointer into it kept this value too.
        unsafe { libc::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
