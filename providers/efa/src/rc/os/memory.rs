//! Memory that a device also uses: the program's, and the layer's own.

use std::ffi::c_void;
use std::ptr::{self, NonNull, null_mut};
use std::slice;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, fence};

use ferrule_core::{Errno, Result};

/// The end of a write, which lands last.
pub const LAST_BYTES: usize = 8;

/// Uses the widest stores that fit, so that a flag of any width changes at once.
///
/// # Safety
/// `to` is valid for writing as many bytes, which are not an aligned word of 8.
#[inline(never)]
unsafe fn store_in_order(bytes: &[u8], to: *mut u8) {
    let mut rest = bytes;
    while !rest.is_empty() {
        macro_rules! store {
            ($($atomic:ident $int:ident),*) => {$(
                let at = to.wrapping_add(bytes.len() - rest.len()).cast::<$int>();
                if let Some((word, after)) = rest.split_first_chunk().filter(|_| at.is_aligned()) {
                    // SAFETY: by the caller's promise, and it is aligned.
                    unsafe { $atomic::from_ptr(at) }.store($int::from_ne_bytes(*word), Release);
                    rest = after;
                    continue;
                }
            )*};
        }
        store!(AtomicU32 u32, AtomicU16 u16, AtomicU8 u8);
    }
}

/// Whether the kernel can copy a byte from there. A sandbox or an emulator may refuse to try.
fn can_copy_from(address: *mut c_void) -> Option<bool> {
    let mut byte = 0u8;
    let [to, from] =
        [(&raw mut byte).cast(), address].map(|iov_base| libc::iovec { iov_base, iov_len: 1 });
    // SAFETY: it writes only `byte`, and the kernel checks the other address.
    let copied = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) } >= 0;
    (copied || Errno::last() == Errno::EFAULT).then_some(copied)
}

/// Whether it can compare the word there, as a futex. Nothing refuses that, but valgrind takes it
/// for a use of the word's value, so it is only the second choice.
fn can_compare_at(address: *mut c_void) -> bool {
    let (word, other) = (address.map_addr(|address| address & !3), 0u32);
    let operation = libc::FUTEX_CMP_REQUEUE | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: it wakes and moves no waiter, and the kernel checks the address.
    let status = unsafe { libc::syscall(libc::SYS_futex, word, operation, 0, 0usize, &other, 0) };
    status >= 0 || Errno::last() != Errno::EFAULT
}

/// Bytes of a region that the processor can reach.
#[derive(Clone, Copy)]
pub struct Memory {
    start: usize,
    length: usize,
}

impl Memory {
    /// `None` for the memory of a GPU or the like, which a driver can register by an address at
    /// which the processor finds nothing.
    ///
    /// # Safety
    /// The bytes stay mapped, with the rights that they are used for, while the result is in use.
    pub unsafe fn new(start: *mut c_void, length: usize) -> Option<Self> {
        let is_readable = can_copy_from(start).unwrap_or_else(|| can_compare_at(start));
        is_readable.then(|| Self { start: start.expose_provenance(), length })
    }

    pub fn part(self, offset: usize, length: usize) -> Option<Self> {
        (length <= self.length.checked_sub(offset)?)
            .then(|| Self { start: self.start + offset, length })
    }

    pub fn address(self) -> u64 {
        self.start as u64
    }

    fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }

    pub fn read(self, bytes: &mut [u8]) {
        let to = bytes[..self.length].as_mut_ptr();
        // SAFETY: by the promise made to `new`.
        unsafe { self.pointer().copy_to_nonoverlapping(to, self.length) };
    }

    /// Whoever sees the last bytes also sees the rest, and all that was written before.
    #[inline(always)]
    pub fn write(self, bytes: &[u8]) {
        let (body, rest) = bytes[..self.length].split_at(self.length.saturating_sub(LAST_BYTES));
        // SAFETY: by the promise made to `new`. Each store is aligned.
        unsafe {
            self.pointer().copy_from_nonoverlapping(body.as_ptr(), body.len());
            // A long `memcpy` may use stores that only a full fence orders.
            fence(if body.len() > 1024 { SeqCst } else { Release });
            let at = self.pointer().add(body.len());
            match rest.first_chunk() {
                Some(word) if at.cast::<u64>().is_aligned() => {
                    AtomicU64::from_ptr(at.cast()).store(u64::from_ne_bytes(*word), Release);
                }
                _ => store_in_order(rest, at),
            }
        }
    }

    /// Changes it atomically if it is an aligned word, and returns what it held.
    pub fn update(self, change: impl Fn(u64) -> u64) -> Option<u64> {
        let word = Some(self.pointer().cast::<u64>()).filter(|word| word.is_aligned());
        // SAFETY: by the promise made to `new`, and it is an aligned word.
        let word = unsafe { AtomicU64::from_ptr(word.filter(|_| self.length == 8)?) };
        word.fetch_update(SeqCst, SeqCst, |found| Some(change(found))).ok()
    }
}

/// Buffers for a device, which a fork leaves where that has them.
pub struct Pages(NonNull<u8>, usize);

// SAFETY: they belong to no thread.
unsafe impl Send for Pages {}

impl Pages {
    pub fn new(length: usize) -> Result<Self> {
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a new mapping.
        let start = unsafe { libc::mmap(null_mut(), length, rights, flags, -1, 0) };
        let start = NonNull::new(start).filter(|_| start != libc::MAP_FAILED);
        Ok(Self(start.ok_or_else(Errno::last)?.cast(), length))
    }

    pub fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }

    /// Bytes that the caller knows that the device is not using.
    pub fn bytes(&self, offset: usize, length: usize) -> &[u8] {
        assert!(offset + length <= self.1);
        // SAFETY: they are within the pages.
        unsafe { slice::from_raw_parts(self.0.add(offset).as_ptr(), length) }
    }

    /// As [`bytes`](Self::bytes).
    pub fn bytes_mut(&mut self, offset: usize, length: usize) -> &mut [u8] {
        assert!(offset + length <= self.1);
        // SAFETY: they are within the pages.
        unsafe { slice::from_raw_parts_mut(self.0.add(offset).as_ptr(), length) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0.as_ptr().cast(), self.1) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// CUDA reserves the addresses of a GPU's memory in just this way.
    #[test]
    fn an_address_with_no_rights_is_not_the_processors() {
        let mut pages = Pages::new(4096).unwrap();
        pages.bytes_mut(4095, 1).fill(1);
        let start = pages.0.as_ptr().cast::<c_void>();
        for (rights, is_readable) in [(libc::PROT_READ, true), (libc::PROT_NONE, false)] {
            // SAFETY: the page is ours.
            assert_eq!(unsafe { libc::mprotect(start, 4096, rights) }, 0);
            for address in [start, start.wrapping_byte_add(4095)] {
                // SAFETY: the result is not used.
                assert_eq!(unsafe { Memory::new(address, 1) }.is_some(), is_readable);
                assert_eq!(can_compare_at(address), is_readable);
            }
        }
    }
}
