//! Calls that make and drop mappings.
//!
//! The daemon must hear of a drop before it happens, or a stale key would reach whatever is mapped
//! there next. `free` drops pages by calls within libc, which pass no exported function, so libc's
//! own functions are [diverted](super::detour) to `syscall`, and that is hooked. Open MPI, UCX and
//! libfabric divert the same functions to the same place, so either's jump serves.

use std::ffi::{c_int, c_long, c_void};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ferrule_interpose::keeping_errno;
use ferrule_protocol::mailbox::kind;
use libc::{MAP_FAILED, MREMAP_DONTUNMAP, MREMAP_FIXED, MREMAP_MAYMOVE};
use rustix::io::Errno;
use rustix::param::page_size;

use super::detour::divert;
use super::fail;
use crate::device::{Device, report_unmapping, reports_unmapping};

type Address = *mut c_void;

/// Diverts libc's functions, the first time that a device is opened. Other programs are left alone.
pub fn watch_libc() {
    extern "C" fn plain<const NUMBER: c_long>(
        a: usize,
        b: usize,
        c: usize,
        d: usize,
        e: usize,
    ) -> isize {
        // SAFETY: the caller meant these for the function that makes this system call.
        unsafe { syscall(NUMBER, a, b, c, d, e, 0) }
    }
    extern "C" fn brk(wanted: usize) -> c_int {
        unsafe extern "C" {
            static mut __curbrk: usize;
        }
        let granted = plain::<{ libc::SYS_brk }>(wanted, 0, 0, 0, 0) as usize;
        // SAFETY: `sbrk` keeps the break here, and its callers take turns.
        unsafe { __curbrk = granted };
        if granted < wanted { fail(Errno::NOMEM) } else { 0 }
    }
    static IS_WATCHED: AtomicBool = AtomicBool::new(false);
    if reports_unmapping() && !IS_WATCHED.swap(true, Relaxed) {
        for (name, target) in [
            (c"munmap", plain::<{ libc::SYS_munmap }> as *const ()),
            (c"madvise", plain::<{ libc::SYS_madvise }> as _),
            (c"mremap", plain::<{ libc::SYS_mremap }> as _),
            (c"shmdt", plain::<{ libc::SYS_shmdt }> as _),
            (c"brk", brk as _),
        ] {
            // SAFETY: each target does what its function does.
            keeping_errno(|| unsafe { divert(name, target) });
        }
    }
}

/// Reports the pages of a range, unless the kernel is going to refuse it.
fn report(kind: u32, address: usize, len: usize) {
    let len = len.checked_next_multiple_of(page_size()).unwrap_or(0);
    if len > 0 && address % page_size() == 0 && address.checked_add(len).is_some() {
        report_unmapping(kind, address, len);
    }
}

fn report_tail(address: usize, len: usize, kept: usize) {
    let kept = kept.checked_next_multiple_of(page_size()).unwrap_or(len);
    report(kind::UNMAP, address.wrapping_add(kept), len.saturating_sub(kept));
}

/// Calls `map` with the descriptor and offset that a mapping really has.
fn mapping(
    address: usize,
    len: usize,
    flags: c_int,
    (fd, offset): (c_int, i64),
    map: impl FnOnce(c_int, i64) -> Address,
) -> Address {
    if flags & libc::MAP_FIXED != 0 {
        report(kind::UNMAP, address, len);
    }
    let device = if flags & libc::MAP_ANONYMOUS == 0 { Device::find(fd) } else { None };
    match device.map(|device| device.resolve_mapping(offset as u64, len, flags)) {
        None => map(fd, offset),
        Some(Ok((file, offset))) => map(file.as_raw_fd(), offset as i64),
        Some(Err(errno)) => fail::<isize>(errno) as Address,
    }
}

/// Calls `remap` with flags. To learn beforehand whether the pages move, it first tries not to.
fn remapping(
    (address, len): (usize, usize),
    (target, new_len): (usize, usize),
    flags: c_int,
    remap: impl Fn(c_int) -> Address,
) -> Address {
    if flags == MREMAP_MAYMOVE && new_len > len {
        let grown = keeping_errno(|| remap(0));
        if grown != MAP_FAILED {
            return grown;
        }
        report(kind::UNMAP, address, len);
    } else if flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) != 0 {
        report(kind::UNMAP, address, len);
    } else if new_len > 0 {
        report_tail(address, len, new_len);
    }
    if flags & MREMAP_FIXED != 0 {
        report(kind::UNMAP, target, new_len);
    }
    remap(flags)
}

hooks!(mmap, mmap64: fn(
    address: usize, len: usize, access: c_int, flags: c_int, fd: c_int, offset: i64
) -> Address = |next| {
    mapping(address, len, flags, (fd, offset), |fd, offset| next(address, len, access, flags, fd, offset))
});

hooks!(syscall: fn(
    number: c_long, a: usize, b: usize, c: usize, d: usize, e: usize, f: usize
) -> isize = |next| {
    match (number, c as c_int) {
        (libc::SYS_mmap, _) => return mapping(a, b, d as _, (e as _, f as _), |fd, offset| {
            next(number, a, b, c, d, fd as _, offset as _) as _
        }) as _,
        (libc::SYS_mremap, _) => return remapping((a, b), (e, c), d as _, |flags| {
            next(number, a, b, c, flags as _, e, f) as _
        }) as _,
        (libc::SYS_munmap, _) | (libc::SYS_madvise, libc::MADV_REMOVE) => report(kind::UNMAP, a, b),
        (libc::SYS_madvise, libc::MADV_DONTNEED | libc::MADV_DONTNEED_LOCKED) => report(kind::DISCARD, a, b),
        (libc::SYS_madvise, libc::MADV_FREE) => report(kind::INVALIDATE, a, b),
        (libc::SYS_brk, _) if a != 0 => report_tail(0, next(number, 0, 0, 0, 0, 0, 0) as _, a),
        (libc::SYS_shmdt, _) => report_unmapping(kind::UNMAP, a, 0),
        _ => {}
    }
    next(number, a, b, c, d, e, f)
});
