//! Calls that make and drop mappings.
//!
//! Open MPI and libfabric watch memory by overwriting the start of these functions with a jump to
//! their own, which end in libc's `syscall`. So that is hooked too, and no hook here calls another.

use std::ffi::{c_int, c_long, c_void};
use std::os::fd::AsRawFd;

use libc::MAP_FAILED;

use super::fail;
use crate::device::{Device, report_unmapping};

type Address = *mut c_void;

/// Calls `map` with the descriptor and offset that a mapping really has.
fn mapping(
    len: usize,
    flags: c_int,
    fd: c_int,
    offset: i64,
    map: impl FnOnce(c_int, i64) -> Address,
) -> Address {
    let device = if flags & libc::MAP_ANONYMOUS == 0 { Device::find(fd) } else { None };
    let mapped = match device.map(|device| device.resolve_mapping(offset as u64, len, flags)) {
        None => map(fd, offset),
        Some(Ok((file, offset))) => map(file.as_raw_fd(), offset as i64),
        Some(Err(errno)) => fail::<isize>(errno) as Address,
    };
    if flags & libc::MAP_FIXED != 0 && mapped != MAP_FAILED {
        report_unmapping(mapped, len);
    }
    mapped
}

fn unmapped(result: c_int, address: Address, len: usize) -> c_int {
    if result == 0 {
        report_unmapping(address, len);
    }
    result
}

fn advised(result: c_int, address: Address, len: usize, advice: c_int) -> c_int {
    let drops = matches!(advice, libc::MADV_DONTNEED | libc::MADV_FREE | libc::MADV_REMOVE);
    if drops { unmapped(result, address, len) } else { result }
}

fn remapped(result: Address, address: Address, len: usize, new_len: usize) -> Address {
    let kept =
        if result == address { new_len.next_multiple_of(rustix::param::page_size()) } else { 0 };
    if result != MAP_FAILED && kept < len {
        report_unmapping(address.wrapping_byte_add(kept), len - kept);
    }
    result
}

hooks!(mmap, mmap64: fn(
    address: Address, len: usize, access: c_int, flags: c_int, fd: c_int, offset: i64
) -> Address = |next| {
    mapping(len, flags, fd, offset, |fd, offset| next(address, len, access, flags, fd, offset))
});

hooks!(munmap: fn(address: Address, len: usize) -> c_int = |next| {
    unmapped(next(address, len), address, len)
});

hooks!(madvise: fn(address: Address, len: usize, advice: c_int) -> c_int = |next| {
    advised(next(address, len, advice), address, len, advice)
});

hooks!(mremap: fn(
    address: Address, len: usize, new_len: usize, flags: c_int, target: Address
) -> Address = |next| {
    remapped(next(address, len, new_len, flags, target), address, len, new_len)
});

hooks!(syscall: fn(
    number: c_long, a: Address, b: usize, c: usize, d: usize, e: usize, f: usize
) -> isize = |next| {
    match number {
        libc::SYS_mmap => mapping(b, d as _, e as _, f as _, |fd, offset| {
            next(number, a, b, c, d, fd as _, offset as _) as _
        }) as _,
        libc::SYS_munmap => unmapped(next(number, a, b, c, d, e, f) as _, a, b) as _,
        libc::SYS_madvise => advised(next(number, a, b, c, d, e, f) as _, a, b, c as _) as _,
        libc::SYS_mremap => remapped(next(number, a, b, c, d, e, f) as _, a, b, c) as _,
        _ => next(number, a, b, c, d, e, f),
    }
});
