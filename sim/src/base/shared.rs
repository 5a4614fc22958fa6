//! Memory that a client maps too: rings and doorbells.
//!
//! The other side may write any byte at any time, so the bytes are reached only through atomics
//! and raw copies, never through a reference. Read a value once, then check it.
//!
//! Offsets come from the model's own arithmetic. One that is out of bounds or misaligned is a bug
//! in the model, and panics as a slice index would.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::fmt;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::rc::Rc;
use std::sync::atomic::{AtomicU8, AtomicU16, AtomicU32, AtomicU64, Ordering};

use rustix::fs::{self, FallocateFlags, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::thread::futex;
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size of a page on this machine.
pub fn page_size() -> usize {
    rustix::param::page_size()
}

/// A file from which shared memory is carved. Each context has one, so a client can reach no other
/// client's queues, and a thousand queues cost one descriptor.
#[derive(Debug)]
pub struct Arena {
    file: OwnedFd,
    /// Offsets are never reused, so a client's stale mapping cannot alias a newer queue.
    end: Cell<u64>,
}

impl Arena {
    /// An empty arena. It is sealed against shrinking, which would fault the daemon.
    pub fn new() -> io::Result<Rc<Self>> {
        let file =
            fs::memfd_create("ferrule-queues", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        Ok(Rc::new(Self { file, end: Cell::new(0) }))
    }

    /// Zeroed memory of `len` bytes, rounded up to whole pages.
    pub fn allocate(self: &Rc<Self>, len: usize) -> io::Result<SharedMemory> {
        let len =
            len.max(1).checked_next_multiple_of(page_size()).ok_or(io::ErrorKind::OutOfMemory)?;
        let offset = self.end.get();
        let end = offset.checked_add(len as u64).ok_or(io::ErrorKind::OutOfMemory)?;
        fs::ftruncate(&self.file, end)?;
        self.end.set(end);
        SharedMemory::map_from(self.file.as_fd(), offset, len, Some(Rc::clone(self)))
    }
}

impl AsFd for Arena {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

struct Mapping {
    base: NonNull<u8>,
    len: usize,
    file_offset: u64,
    arena: Option<Rc<Arena>>,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `map_from` mapped, and no view of it is left.
        let _ = unsafe { mm::munmap(self.base.as_ptr().cast(), self.len) };
        if let Some(arena) = &self.arena {
            let release = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fs::fallocate(&arena.file, release, self.file_offset, self.len as u64);
        }
    }
}

/// A view of shared bytes. Clones and slices keep the mapping alive.
#[derive(Clone)]
pub struct SharedMemory {
    mapping: Rc<Mapping>,
    start: usize,
    len: usize,
}

macro_rules! words {
    ($($load:ident, $store:ident, $word:ty, $atomic:ty;)*) => {$(
        /// Loads an aligned word, with acquire ordering.
        #[inline]
        pub fn $load(&self, offset: usize) -> $word {
            // SAFETY: `word` checked bounds and alignment, and the mapping outlives the call.
            unsafe { <$atomic>::from_ptr(self.word(offset)) }.load(Ordering::Acquire)
        }

        /// Stores an aligned word, with release ordering: earlier writes are visible before it.
        #[inline]
        pub fn $store(&self, offset: usize, value: $word) {
            // SAFETY: `word` checked bounds and alignment, and the mapping outlives the call.
            unsafe { <$atomic>::from_ptr(self.word(offset)) }.store(value, Ordering::Release);
        }
    )*};
}

impl SharedMemory {
    /// Zeroed memory in a file of its own, rounded up to whole pages.
    pub fn new(len: usize) -> io::Result<Self> {
        Arena::new()?.allocate(len)
    }

    /// Maps part of someone else's file, such as a guest's RAM. The file must not shrink.
    pub fn map(file: BorrowedFd<'_>, offset: u64, len: usize) -> io::Result<Self> {
        Self::map_from(file, offset, len, None)
    }

    fn map_from(
        file: BorrowedFd<'_>,
        offset: u64,
        len: usize,
        arena: Option<Rc<Arena>>,
    ) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so nothing that exists is replaced.
        let base =
            unsafe { mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, offset) }?;
        let base = NonNull::new(base.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
        let mapping = Rc::new(Mapping { base, len, file_offset: offset, arena });
        Ok(Self { mapping, start: 0, len })
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the view has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Part of this view, or `None` if it does not fit.
    pub fn slice(&self, offset: usize, len: usize) -> Option<Self> {
        let start = self.contains(offset, len).then(|| self.start + offset)?;
        Some(Self { mapping: Rc::clone(&self.mapping), start, len })
    }

    /// Whether `len` bytes at `offset` lie within the view.
    #[inline]
    pub fn contains(&self, offset: usize, len: usize) -> bool {
        offset <= self.len && len <= self.len - offset
    }

    /// The arena that this was allocated from, and the view's offset in it.
    pub fn backing(&self) -> Option<(&Rc<Arena>, u64)> {
        Some((self.mapping.arena.as_ref()?, self.mapping.file_offset + self.start as u64))
    }

    /// Copies bytes out.
    #[inline]
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) {
        let shared = self.range(offset, bytes.len());
        // SAFETY: the range is checked and no reference into the mapping exists, so the two cannot
        // overlap. A racing writer can only change which bytes arrive, and any bytes are valid.
        unsafe { ptr::copy_nonoverlapping(shared, bytes.as_mut_ptr(), bytes.len()) };
        // Stops the compiler from reading the shared bytes again in place of the copy.
        std::hint::black_box(bytes);
    }

    /// Copies bytes in. Announce them with one of the `store` methods.
    #[inline]
    pub fn write_bytes(&self, offset: usize, bytes: &[u8]) {
        let shared = self.range(offset, bytes.len());
        // SAFETY: the range is checked, and no reference into the mapping exists.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), shared, bytes.len()) };
    }

    /// Copies a value out, from any alignment.
    #[inline]
    pub fn read<T: FromBytes + IntoBytes>(&self, offset: usize) -> T {
        let mut value = T::new_zeroed();
        self.read_bytes(offset, value.as_mut_bytes());
        value
    }

    /// Copies a value in, at any alignment.
    #[inline]
    pub fn write<T: IntoBytes + Immutable>(&self, offset: usize, value: &T) {
        self.write_bytes(offset, value.as_bytes());
    }

    words! {
        load_u8, store_u8, u8, AtomicU8;
        load_u16, store_u16, u16, AtomicU16;
        load_u32, store_u32, u32, AtomicU32;
        load_u64, store_u64, u64, AtomicU64;
    }

    /// Wakes whoever waits on the futex at an aligned word.
    pub fn wake(&self, offset: usize) {
        // SAFETY: `word` checked bounds and alignment, and the mapping outlives the call.
        let word = unsafe { AtomicU32::from_ptr(self.word(offset)) };
        let _ = futex::wake(word, futex::Flags::empty(), i32::MAX as u32);
    }

    /// Names that futex to `futex_waitv`, for a wait that lasts while it holds `value`.
    pub fn futex(&self, offset: usize, value: u32) -> futex::Wait {
        let mut wait = futex::Wait::new();
        wait.uaddr = futex::WaitPtr::new(self.word::<u32>(offset).cast());
        (wait.val, wait.flags) = (value.into(), futex::WaitFlags::SIZE_U32);
        wait
    }

    #[inline]
    fn range(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(self.contains(offset, len), "{len} bytes at {offset} are outside {self:?}");
        self.mapping.base.as_ptr().wrapping_add(self.start + offset)
    }

    #[inline]
    fn word<T>(&self, offset: usize) -> *mut T {
        let word = self.range(offset, size_of::<T>()).cast::<T>();
        assert!(word.is_aligned(), "misaligned word at {offset} of {self:?}");
        word
    }
}

impl fmt::Debug for SharedMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} shared bytes", self.len)
    }
}
