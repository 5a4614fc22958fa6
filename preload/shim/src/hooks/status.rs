//! The `stat` family, to which a simulated device must look like a character device.
//!
//! Programs built before glibc 2.33 call the `__xstat` forms. On 64-bit machines there is one
//! `struct stat` for them all.

use std::ffi::{c_int, c_uint};

use ferrule_protocol::DeviceNumber;
use libc::AT_FDCWD;

use super::path::Path;
use crate::device::Device;
use crate::paths::redirect;

const NODE_MODE: u32 = libc::S_IFCHR | 0o666;

/// Makes a call on what `dir` and `path` really name. If it succeeds on a device, gives its number.
unsafe fn inspect(
    dir: c_int,
    path: Path,
    call: impl FnOnce(Path) -> c_int,
) -> (c_int, Option<DeviceNumber>) {
    // SAFETY: the caller passed this to libc as a path.
    let (redirected, is_empty) = unsafe { (redirect(path), path.is_null() || *path == 0) };
    let result = call(redirected.as_ref().map_or(path, |redirected| redirected.path.as_ptr()));
    let node = if is_empty {
        Device::find(dir).map(|device| device.node())
    } else {
        redirected.and_then(|redirected| redirected.node)
    };
    (result, node.filter(|_| result == 0))
}

unsafe fn status(
    dir: c_int,
    path: Path,
    out: *mut libc::stat,
    call: impl FnOnce(Path) -> c_int,
) -> c_int {
    // SAFETY: the caller vouches for the path, and a call that succeeded has filled `out`.
    unsafe {
        let (result, node) = inspect(dir, path, call);
        if let Some(DeviceNumber { major, minor }) = node {
            ((*out).st_mode, (*out).st_rdev) = (NODE_MODE, libc::makedev(major, minor));
        }
        result
    }
}

hooks!(stat, stat64, lstat, lstat64: fn(path: Path, out: *mut libc::stat) -> c_int = |next| {
    status(AT_FDCWD, path, out, |path| next(path, out))
});

hooks!(fstat, fstat64: fn(fd: c_int, out: *mut libc::stat) -> c_int = |next| {
    status(fd, c"".as_ptr(), out, |_| next(fd, out))
});

hooks!(fstatat, fstatat64: fn(dir: c_int, path: Path, out: *mut libc::stat, flags: c_int) -> c_int = |next| {
    status(dir, path, out, |path| next(dir, path, out, flags))
});

hooks!(statx: fn(dir: c_int, path: Path, flags: c_int, mask: c_uint, out: *mut libc::statx) -> c_int = |next| {
    let (result, node) = inspect(dir, path, |path| next(dir, path, flags, mask, out));
    if let Some(DeviceNumber { major, minor }) = node {
        (*out).stx_mode = NODE_MODE as u16;
        ((*out).stx_rdev_major, (*out).stx_rdev_minor) = (major, minor);
    }
    result
});

hooks!(__xstat, __xstat64, __lxstat, __lxstat64: fn(
    version: c_int, path: Path, out: *mut libc::stat
) -> c_int = |next| status(AT_FDCWD, path, out, |path| next(version, path, out)));

hooks!(__fxstat, __fxstat64: fn(version: c_int, fd: c_int, out: *mut libc::stat) -> c_int = |next| {
    status(fd, c"".as_ptr(), out, |_| next(version, fd, out))
});

hooks!(__fxstatat, __fxstatat64: fn(
    version: c_int, dir: c_int, path: Path, out: *mut libc::stat, flags: c_int
) -> c_int = |next| status(dir, path, out, |path| next(version, dir, path, out, flags)));
