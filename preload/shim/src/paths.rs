//! The paths under which the kernel shows RDMA devices, and their stand-ins in the fabric's folder.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ferrule_protocol::FOLDER_VARIABLE;

/// Each has the same path within the fabric's folder.
const REDIRECTED: [&[u8]; 3] =
    [b"/sys/class/infiniband", b"/sys/class/infiniband_verbs", b"/dev/infiniband"];
const NODE_PREFIX: &[u8] = b"/dev/infiniband/uverbs";

/// The fabric's folder, if the process runs on one.
pub fn folder() -> Option<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    FOLDER.get_or_init(|| std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from)).as_deref()
}

/// A path that belongs to the simulator.
pub struct Redirected {
    pub path: CString,
    /// The device whose node it is.
    pub node: Option<u16>,
}

/// Where a path really leads, if that is to the simulator.
///
/// # Safety
///
/// `path` is null or a C string.
#[inline]
pub unsafe fn redirect(path: *const c_char) -> Option<Redirected> {
    // SAFETY: the caller vouches for a path that is not null.
    let path = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?.to_bytes();
    let is_under = |prefix: &&[u8]| matches!(path.strip_prefix(*prefix), Some([] | [b'/', ..]));
    REDIRECTED.iter().find(|prefix| is_under(prefix))?;
    let node = path
        .strip_prefix(NODE_PREFIX)
        .and_then(|index| std::str::from_utf8(index).ok()?.parse().ok());
    Some(Redirected {
        path: CString::new([folder()?.as_os_str().as_bytes(), path].concat()).ok()?,
        node,
    })
}
