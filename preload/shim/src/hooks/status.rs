//! The `stat` family, to which a simulated device must look like a character device.
//!
//! Programs built before glibc 2.33 call the `__xstat` forms. Later glibcs keep those but hide them
//! from `dlsym`. On 64-bit machines there is one `struct stat`, so all forms are one system call.

use std::ffi::{c_int, c_uint};

use ferrule_protocol::{DEVICE_MAJOR, FIRST_MINOR};
use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW};

use super::path::Path;
use crate::device::Device;
use crate::paths::redirect;

const NODE_MODE: u32 = libc::S_IFCHR | 0o666;

/// Makes a call on what `dir` and `path` really name. If it succeeds on a device, gives its minor.
unsafe fn inspect(
    dir: c_int,
    path: Path,
    call: impl FnOnce(Path) -> c_int,
) -> (c_int, Option<u32>) {
    // SAFETY: the caller passed this to libc as a path.
    let (redirected, is_empty) = unsafe { (redirect(path), path.is_null() || *path == 0) };
    let result = call(redirected.as_ref().map_or(path, |redirected| redirected.path.as_ptr()));
    let node = if is_empty {
        Device::find(dir).map(|device| device.node())
    } else {
        redirected.and_then(|redirected| redirected.node)
    };
    (result, node.filter(|_| result == 0).map(|node| FIRST_MINOR + u32::from(node)))
}

unsafe fn status(
    dir: c_int,
    path: Path,
    out: *mut libc::stat,
    call: impl FnOnce(Path) -> c_int,
) -> c_int {
    // SAFETY: the caller vouches for the path, and a call that succeeded has filled `out`.
    unsafe {
        let (result, minor) = inspect(dir, path, call);
        if let Some(minor) = minor {
            ((*out).st_mode, (*out).st_rdev) = (NODE_MODE, libc::makedev(DEVICE_MAJOR, minor));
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
    let (result, minor) = inspect(dir, path, |path| next(dir, path, flags, mask, out));
    if let Some(minor) = minor {
        (*out).stx_mode = NODE_MODE as u16;
        ((*out).stx_rdev_major, (*out).stx_rdev_minor) = (DEVICE_MAJOR, minor);
    }
    result
});

/// Exports an old form of `stat`, given the arguments of `fstatat` that it amounts to.
macro_rules! old_forms {
    ($($name:ident, $wide:ident: fn $arguments:tt = $call:tt;)*) => {$(
        old_forms!(@one $name $arguments $call);
        old_forms!(@one $wide $arguments $call);
    )*};
    (@one $name:ident ($($argument:ident: $type:ty),*) ($dir:expr, $path:expr, $out:expr, $flags:expr)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_version: c_int, $($argument: $type),*) -> c_int {
            // SAFETY: the caller vouches for the arguments as it would to libc.
            unsafe {
                status($dir, $path, $out, |path| libc::syscall(libc::SYS_newfstatat, $dir, path, $out, $flags) as c_int)
            }
        }
    };
}

old_forms! {
    __xstat, __xstat64: fn(path: Path, out: *mut libc::stat) = (AT_FDCWD, path, out, 0);
    __lxstat, __lxstat64: fn(path: Path, out: *mut libc::stat) = (AT_FDCWD, path, out, AT_SYMLINK_NOFOLLOW);
    // A negative descriptor must fail, not pass for `AT_FDCWD`.
    __fxstat, __fxstat64: fn(fd: c_int, out: *mut libc::stat) = (fd.max(-1), c"".as_ptr(), out, AT_EMPTY_PATH);
    __fxstatat, __fxstatat64: fn(dir: c_int, path: Path, out: *mut libc::stat, flags: c_int) = (dir, path, out, flags);
}
