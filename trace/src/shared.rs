//! The shared memory through which programs and the simulator reach `ferrule trace`.
//!
//! The ring is an anonymous file of the reader's, which writers open through `/proc`. It needs no
//! cleaning up, outlives a writer that crashes, and is sealed so that nobody can shrink it under
//! another's mapping.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags};

use crate::event::{Event, Record};
use crate::ring::Ring;
use crate::text::DeviceName;

/// The environment variable that gives a traced program the ring's path.
pub const RING_VARIABLE: &str = "FERRULE_TRACE_RING";

/// The time as records state it.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: there is room for the time. rustix would call `dlsym`, and clear a program's `dlerror`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A mapped ring.
#[derive(Debug)]
pub struct SharedRing(MmapRaw);

/// Keeps a new ring open for writers to find.
#[derive(Debug)]
pub struct RingFile(File);

impl RingFile {
    /// The path by which the same user's other processes open the ring.
    pub fn path(&self) -> PathBuf {
        // In a pid namespace, `/proc` may know this process by another number than its own.
        let process = std::fs::canonicalize("/proc/self").unwrap_or_default();
        process.join(format!("fd/{}", self.0.as_raw_fd()))
    }
}

impl SharedRing {
    /// Makes an empty ring for `records`, a power of two.
    pub fn create(records: usize) -> io::Result<(Self, RingFile)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(rustix::fs::memfd_create("ferrule-trace", flags)?);
        file.set_len((Ring::words_for(records) * size_of::<u64>()) as u64)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok((Self::map(&file)?, RingFile(file)))
    }

    /// Maps another process's ring, and keeps no descriptor open.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::map(&File::options().read(true).write(true).open(path)?)
    }

    fn map(file: &File) -> io::Result<Self> {
        let not_a_ring = || io::Error::new(io::ErrorKind::InvalidData, "not a trace ring");
        if !rustix::fs::fcntl_get_seals(file).is_ok_and(|seals| seals.contains(SealFlags::SHRINK)) {
            return Err(not_a_ring());
        }
        let mapped = Self(MmapRaw::map_raw(file)?);
        Ring::new(mapped.words()).ok_or_else(not_a_ring)?;
        Ok(mapped)
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, lives as long as `self` and is sealed against
        // shrinking. Any bits are a valid atomic, and other processes may change them at will.
        unsafe {
            std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / size_of::<u64>())
        }
    }

    /// The ring itself.
    pub fn ring(&self) -> Ring<'_> {
        Ring::new(self.words()).expect("the size was checked when the ring was mapped")
    }

    /// Records an event that happens now. Returns false if the ring was full.
    pub fn record(&self, pid: u32, device: DeviceName, event: Event) -> bool {
        self.ring().push(&Record { time: now(), pid, device, event })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ring::Reader;

    #[test]
    fn racing_writers_keep_their_order_and_every_record_is_read_or_counted() {
        const WRITERS: u32 = 4;
        const EACH: u32 = 20_000;
        let (shared, file) = SharedRing::create(256).unwrap();
        let write = |qpn| {
            let mapping = SharedRing::open(&file.path()).unwrap();
            for psn in 0..EACH {
                if !mapping.record(1, DeviceName::new("d"), Event::RcTimeout { qpn, psn }) {
                    std::thread::yield_now();
                }
            }
        };
        let (mut reader, mut read, mut last) =
            (Reader::new(shared.ring()), 0, [None; WRITERS as usize]);
        std::thread::scope(|scope| {
            let writers = Vec::from_iter((0..WRITERS).map(|qpn| scope.spawn(move || write(qpn))));
            while !writers.iter().all(|writer| writer.is_finished()) || reader.backlog() > 0 {
                for record in &mut reader {
                    let Event::RcTimeout { qpn, psn } = record.event else { panic!("{record:?}") };
                    assert!(last[qpn as usize].replace(psn) < Some(psn));
                    read += 1;
                }
                std::thread::yield_now();
            }
        });
        assert_eq!(read + shared.ring().lost(), u64::from(WRITERS * EACH));
    }

    #[test]
    fn a_file_that_could_shrink_is_not_taken_for_a_ring() {
        let file = File::from(rustix::fs::memfd_create("unsealed", MemfdFlags::CLOEXEC).unwrap());
        file.set_len((Ring::words_for(4) * size_of::<u64>()) as u64).unwrap();
        let error = SharedRing::open(&RingFile(file).path()).unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::InvalidData);
    }
}
