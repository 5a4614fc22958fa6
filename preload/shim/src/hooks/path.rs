//! Calls that take a path.

use std::ffi::{c_char, c_int, c_uint, c_void};

use super::finish;
use crate::device::Device;
use crate::paths::{Redirected, redirect};

pub(super) type Path = *const c_char;

/// Makes a call with the path that `path` really leads to.
unsafe fn at<T>(path: Path, call: impl FnOnce(Path) -> T) -> T {
    // SAFETY: the caller passed this to libc as a path.
    let redirected = unsafe { redirect(path) };
    call(redirected.as_ref().map_or(path, |redirected| redirected.path.as_ptr()))
}

unsafe fn opening(path: Path, flags: c_int, call: impl FnOnce(Path) -> c_int) -> c_int {
    // SAFETY: the caller passed this to libc as a path.
    match unsafe { redirect(path) } {
        Some(Redirected { node: Some(node), path }) if flags & libc::O_PATH == 0 => {
            finish(rustix::fs::stat(&path).and_then(|_| Device::open(node, flags)))
        }
        Some(redirected) => call(redirected.path.as_ptr()),
        None => call(path),
    }
}

hooks!(open, open64: fn(path: Path, flags: c_int, mode: c_uint) -> c_int = |next| {
    opening(path, flags, |path| next(path, flags, mode))
});

hooks!(__open_2, __open64_2: fn(path: Path, flags: c_int) -> c_int = |next| {
    opening(path, flags, |path| next(path, flags))
});

hooks!(openat, openat64: fn(dir: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int = |next| {
    opening(path, flags, |path| next(dir, path, flags, mode))
});

hooks!(__openat_2, __openat64_2: fn(dir: c_int, path: Path, flags: c_int) -> c_int = |next| {
    opening(path, flags, |path| next(dir, path, flags))
});

hooks!(fopen, fopen64: fn(path: Path, mode: Path) -> *mut c_void = |next| {
    at(path, |path| next(path, mode))
});

hooks!(opendir, canonicalize_file_name: fn(path: Path) -> *mut c_void = |next| {
    at(path, |path| next(path))
});

hooks!(scandir, scandir64: fn(path: Path, list: usize, keep: usize, order: usize) -> c_int = |next| {
    at(path, |path| next(path, list, keep, order))
});

hooks!(chdir: fn(path: Path) -> c_int = |next| at(path, |path| next(path)));

hooks!(access, eaccess, euidaccess: fn(path: Path, mode: c_int) -> c_int = |next| {
    at(path, |path| next(path, mode))
});

hooks!(faccessat: fn(dir: c_int, path: Path, mode: c_int, flags: c_int) -> c_int = |next| {
    at(path, |path| next(dir, path, mode, flags))
});

hooks!(readlink, listxattr, llistxattr: fn(path: Path, out: *mut c_char, len: usize) -> isize = |next| {
    at(path, |path| next(path, out, len))
});

hooks!(__readlink_chk: fn(path: Path, out: *mut c_char, len: usize, room: usize) -> isize = |next| {
    at(path, |path| next(path, out, len, room))
});

hooks!(readlinkat: fn(dir: c_int, path: Path, out: *mut c_char, len: usize) -> isize = |next| {
    at(path, |path| next(dir, path, out, len))
});

hooks!(realpath: fn(path: Path, out: *mut c_char) -> *mut c_char = |next| {
    at(path, |path| next(path, out))
});

hooks!(__realpath_chk: fn(path: Path, out: *mut c_char, room: usize) -> *mut c_char = |next| {
    at(path, |path| next(path, out, room))
});

hooks!(getxattr, lgetxattr: fn(path: Path, name: Path, out: *mut c_void, len: usize) -> isize = |next| {
    at(path, |path| next(path, name, out, len))
});
