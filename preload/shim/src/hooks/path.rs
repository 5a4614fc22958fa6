//! Calls that take a path.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::finish;
use super::mapping::watch_libc;
use crate::device::Device;
use crate::paths::{Redirected, folder_len, redirect};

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
        Some(Redirected { node: Some(node), .. }) if flags & libc::O_PATH == 0 => {
            finish(Device::open(node, flags).inspect(|_| watch_libc()))
        }
        Some(redirected) => call(redirected.path.as_ptr()),
        None => call(path),
    }
}

/// Makes a call that gives a canonical path, and takes the fabric's folder off the front of that.
unsafe fn resolving(path: Path, call: impl FnOnce(Path) -> *mut c_char) -> *mut c_char {
    // SAFETY: the caller passed this to libc as a path, and the result is null or the caller's string.
    unsafe {
        let Some(redirected) = redirect(path) else { return call(path) };
        let result = call(redirected.path.as_ptr());
        if !result.is_null() {
            let whole = CStr::from_ptr(result).to_bytes_with_nul();
            let (len, skipped) = (whole.len(), folder_len(whole).unwrap_or(0));
            result.copy_from(result.add(skipped), len - skipped);
        }
        result
    }
}

/// Exports functions that change nothing but their path, each by one of the three ways above.
macro_rules! path_hooks {
    ($($($name:ident),+: fn($($argument:ident: $type:ty),*) -> $result:ty
        = $way:ident($path:ident $(, $flags:ident)?);)*) => {$(
        hooks!($($name),+: fn($($argument: $type),*) -> $result = |next| {
            $way($path, $($flags,)? |$path| next($($argument),*))
        });
    )*};
}

path_hooks! {
    open, open64: fn(path: Path, flags: c_int, mode: c_uint) -> c_int = opening(path, flags);
    __open_2, __open64_2: fn(path: Path, flags: c_int) -> c_int = opening(path, flags);
    openat, openat64:
        fn(dir: c_int, path: Path, flags: c_int, mode: c_uint) -> c_int = opening(path, flags);
    __openat_2, __openat64_2:
        fn(dir: c_int, path: Path, flags: c_int) -> c_int = opening(path, flags);

    fopen, fopen64: fn(path: Path, mode: Path) -> *mut c_void = at(path);
    opendir: fn(path: Path) -> *mut c_void = at(path);
    scandir, scandir64: fn(path: Path, list: usize, keep: usize, order: usize) -> c_int = at(path);
    chdir: fn(path: Path) -> c_int = at(path);
    access, eaccess, euidaccess: fn(path: Path, mode: c_int) -> c_int = at(path);
    faccessat: fn(dir: c_int, path: Path, mode: c_int, flags: c_int) -> c_int = at(path);
    readlink: fn(path: Path, out: *mut c_char, len: usize) -> isize = at(path);
    __readlink_chk: fn(path: Path, out: *mut c_char, len: usize, room: usize) -> isize = at(path);
    readlinkat: fn(dir: c_int, path: Path, out: *mut c_char, len: usize) -> isize = at(path);
    listxattr, llistxattr: fn(path: Path, out: *mut c_char, len: usize) -> isize = at(path);
    getxattr, lgetxattr:
        fn(path: Path, name: Path, out: *mut c_void, len: usize) -> isize = at(path);

    realpath: fn(path: Path, out: *mut c_char) -> *mut c_char = resolving(path);
    __realpath_chk: fn(path: Path, out: *mut c_char, room: usize) -> *mut c_char = resolving(path);
    canonicalize_file_name: fn(path: Path) -> *mut c_char = resolving(path);
}

/// `glob_t`, with the functions by which it reads folders under `GLOB_ALTDIRFUNC`.
#[repr(C)]
struct Glob {
    results: [usize; 3],
    flags: c_int,
    functions: [*const (); 5],
}

// Left to itself, it would call libc's own functions and not the hooks.
hooks!(glob, glob64: fn(pattern: Path, flags: c_int, on_error: usize, out: *mut Glob) -> c_int = |next| {
    let is_ours = !pattern.is_null() && !out.is_null() && flags & libc::GLOB_ALTDIRFUNC == 0
        && [b"/sys/", b"/dev/"].iter().any(|top| CStr::from_ptr(pattern).to_bytes().starts_with(*top));
    if !is_ours {
        return next(pattern, flags, on_error, out);
    }
    (*out).functions =
        [libc::closedir as _, libc::readdir as _, libc::opendir as _, libc::lstat as _, libc::stat as _];
    let result = next(pattern, flags | libc::GLOB_ALTDIRFUNC, on_error, out);
    (*out).flags &= !libc::GLOB_ALTDIRFUNC;
    result
});
