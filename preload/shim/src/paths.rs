//! The paths under which the kernel shows RDMA devices, and their stand-ins in the fabric's folder,
//! where each has the same path.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use ferrule_protocol::{DeviceNumber, FOLDER_VARIABLE};
use rustix::fs::{Mode, OFlags, lstat};

const NODES: &str = "/dev/infiniband";
/// The fabric's take the place of the host's.
const REPLACED: [&str; 4] =
    ["/sys/class/infiniband", "/sys/class/infiniband_verbs", "/sys/class/misc/rdma_cm", NODES];
/// The fabric's lists the host's functions too.
const PCI_FUNCTIONS: &str = "/sys/bus/pci/devices";
/// The starts of paths that links lead to from there. The fabric adds what the host lacks.
const EXTENDED: [&[u8]; 3] =
    [b"/sys/devices/pci", b"/sys/devices/virtual/infiniband", b"/sys/bus/pci"];

/// The fabric's folder, if the process runs on one.
pub fn folder() -> Option<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    FOLDER.get_or_init(|| std::env::var_os(FOLDER_VARIABLE).map(PathBuf::from)).as_deref()
}

/// A path that belongs to the simulator.
pub struct Redirected {
    pub path: CString,
    /// The device whose node it is.
    pub node: Option<DeviceNumber>,
}

fn read_node(stand_in: &CStr) -> Option<DeviceNumber> {
    let file = rustix::fs::open(stand_in, OFlags::CLOEXEC, Mode::empty()).ok()?;
    let mut text = [0; 32];
    let len = rustix::io::read(file, &mut text).ok()?;
    DeviceNumber::parse(std::str::from_utf8(&text[..len]).ok()?)
}

/// Where a path really leads, if that is to the simulator. Others cost no allocation.
///
/// # Safety
///
/// `path` is null or a C string.
pub unsafe fn redirect(path: *const c_char) -> Option<Redirected> {
    // SAFETY: the caller vouches for a path that is not null.
    let bytes = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) })?.to_bytes();
    let given = Path::new(OsStr::from_bytes(bytes));
    let is_replaced =
        REPLACED.iter().any(|tree| given.starts_with(tree)) || given == Path::new(PCI_FUNCTIONS);
    if !is_replaced && !EXTENDED.iter().any(|start| bytes.starts_with(start)) {
        return None;
    }
    let path = CString::new([folder()?.as_os_str().as_bytes(), bytes].concat()).ok()?;
    let node = given.starts_with(NODES).then(|| read_node(&path)).flatten();
    (is_replaced || lstat(&path).is_ok() && lstat(given).is_err())
        .then_some(Redirected { path, node })
}

/// How much of a canonical path is the fabric's folder, which may itself be reached by a link.
pub fn folder_len(canonical: &[u8]) -> Option<usize> {
    let name = folder()?.file_name()?.as_bytes();
    Some(canonical.windows(name.len()).position(|part| part == name)? + name.len())
}
