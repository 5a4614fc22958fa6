//! The C plugin that ferrule's package has moved aside.
//!
//! libibverbs opens one file for each driver. Where that file is ours and we decline, it will look
//! no further, so we must load the original for it.

use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ferrule_abi::release::PRIVATE_ABIS;

/// Where debian/ferrule-providers.preinst puts the originals, under their own names.
const DIVERTED: &str = "/usr/lib/ferrule-diverted";

/// Loads the original of `driver`'s plugin, which registers itself, if this library displaced it.
///
/// It was built for the system's libibverbs, so a process that has another does not get it.
#[cold]
pub(super) fn load_original(driver: &str) {
    if let Some(original) = original(driver) {
        // SAFETY: libibverbs would have loaded this file in the same way. It is never closed.
        // `dlerror` keeps a failure from the application's next call of it.
        unsafe {
            libc::dlopen(original.as_ptr(), libc::RTLD_NOW);
            libc::dlerror();
        }
    }
}

fn original(driver: &str) -> Option<CString> {
    let ours = file_holding(DIVERTED.as_ptr().cast())?;
    let plugins = libibverbs()?.with_file_name("libibverbs");
    let mut names = PRIVATE_ABIS.into_iter().map(|abi| format!("lib{driver}-rdmav{abi}.so"));
    let original = names.find_map(|name| {
        fs::canonicalize(plugins.join(&name)).ok().filter(|plugin| *plugin == ours)?;
        let moved = Path::new(DIVERTED).join(name);
        // libefa's plugin is a relative link, which means what it meant where it came from.
        let file = fs::read_link(&moved).map_or(moved, |target| plugins.join(target));
        file.exists().then_some(file)
    })?;
    CString::new(original.into_os_string().into_vec()).ok()
}

/// The file of the libibverbs that is loaded, whatever preload libraries wrap its functions.
fn libibverbs() -> Option<PathBuf> {
    // SAFETY: this loads nothing, and the names are C strings. We link to the library, so it stays.
    let function = unsafe {
        let handle = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!handle.is_null()).then(|| libc::dlsym(handle, c"ibv_get_device_list".as_ptr()))?
    };
    file_holding(function)
}

/// The library that holds `address`, with links resolved.
fn file_holding(address: *const c_void) -> Option<PathBuf> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address. When it succeeds it fills `info`, with a C string.
    let name = unsafe {
        (libc::dladdr(address, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname))?
    };
    fs::canonicalize(OsStr::from_bytes(name.to_bytes())).ok()
}
