//! Leaving the devices to rdma-core's providers, when asked to, or on a libibverbs that we don't know.

use core::ffi::{CStr, c_int, c_void};
use core::mem::MaybeUninit;
use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use ferrule_abi::release::{PRIVATE_ABIS, SUPPORTED};

use crate::library::Unsupported;
use crate::log;

/// Where debian/ferrule-providers.preinst puts the originals, under their own names.
const DIVERTED: &str = "/usr/lib/ferrule-diverted";

/// Says why `driver` does not register, and makes sure that the C provider can.
#[cold]
pub(super) fn decline(driver: &str, what: Unsupported) {
    let ours = file_holding(DIVERTED.as_ptr().cast()).unwrap_or_default();
    if is_first_provider(&ours) {
        log::announce(format_args!(
            "leaving devices to the C providers: this libibverbs has an unknown {what} \
             (releases {} to {} are supported)",
            SUPPORTED.start(),
            SUPPORTED.end(),
        ));
    }
    // libibverbs opens one file for each driver, and will look no further than ours.
    load_displaced(&ours, driver);
}

/// Whether `ferrule run --provider system` wants the C provider that this file has displaced on the
/// host. If so it has been loaded.
pub(super) fn stands_aside(driver: &str) -> bool {
    std::env::var_os("FERRULE_PROVIDER").is_some_and(|choice| choice == "system")
        && file_holding(DIVERTED.as_ptr().cast()).is_some_and(|ours| load_displaced(&ours, driver))
}

fn load_displaced(ours: &Path, driver: &str) -> bool {
    // SAFETY: libibverbs would have loaded this file in the same way. It is never closed.
    // `dlerror` keeps a failure from the application's next call of it.
    displaced_by(ours, driver).is_some_and(|original| unsafe {
        let handle = libc::dlopen(original.as_ptr(), libc::RTLD_NOW);
        libc::dlerror();
        !handle.is_null()
    })
}

/// Whether no provider from the same folder was loaded earlier. They all decline alike.
fn is_first_provider(ours: &Path) -> bool {
    let is_provider = |file: &PathBuf| {
        let name = file.as_os_str().as_bytes();
        file.parent() == ours.parent()
            && (name.ends_with(b"/libefa.so.1") || name.ends_with(b"verbs.so"))
    };
    loaded_files().into_iter().find(is_provider).is_none_or(|first| first == ours)
}

/// The C plugin whose place the file `ours` has taken.
///
/// It was built for the system's libibverbs, so a process that has another gets none.
fn displaced_by(ours: &Path, driver: &str) -> Option<CString> {
    let plugins = libibverbs()?.with_file_name("libibverbs");
    let mut names = PRIVATE_ABIS.into_iter().map(|abi| format!("lib{driver}-rdmav{abi}.so"));
    let original = names.find_map(|name| {
        fs::canonicalize(plugins.join(&name)).ok().filter(|plugin| plugin == ours)?;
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
        (!handle.is_null()).then(|| libc::dlsym(handle, c"ibv_get_device_name".as_ptr()))?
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
    resolve(name)
}

/// The process's libraries in the order of their loading, with links resolved.
fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, files: *mut c_void) -> c_int {
        // SAFETY: the loader passes a record with a C string, and the vector below.
        unsafe {
            (*files.cast::<Vec<PathBuf>>()).extend(resolve(CStr::from_ptr((*info).dlpi_name)))
        };
        0
    }
    let mut files = Vec::<PathBuf>::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut files).cast()) };
    files
}

fn resolve(name: &CStr) -> Option<PathBuf> {
    fs::canonicalize(OsStr::from_bytes(name.to_bytes())).ok()
}
