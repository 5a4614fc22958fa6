//! Leaving the devices to the system's plugins: when asked to, on a libibverbs that we don't know,
//! and where the plugin is the vendor's.

use core::ffi::{CStr, c_int, c_void};
use std::ffi::{CString, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ferrule_abi::release::{PRIVATE_ABIS, SUPPORTED};

use crate::foreign::library_of;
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
    system_plugins(driver).any(|plugin| plugin.file == ours && load(&plugin.original()))
}

/// Loads the system's plugin for `driver` if it has `symbol`. A plugin registers as it is loaded,
/// so the file is searched first.
pub(super) fn load_vendors(driver: &str, symbol: &CStr) -> bool {
    let symbol = symbol.to_bytes_with_nul();
    let has_symbol = |bytes: Vec<u8>| bytes.windows(symbol.len()).any(|window| window == symbol);
    system_plugins(driver).any(|plugin| {
        let name = plugin.file.file_name().unwrap_or_default().as_bytes();
        let file = if name.starts_with(b"libferrule") { plugin.original() } else { plugin.file };
        fs::read(&file).is_ok_and(has_symbol) && load(&file)
    })
}

fn load(plugin: &Path) -> bool {
    // SAFETY: libibverbs would have loaded this file in the same way. It is never closed.
    // `dlerror` keeps a failure from the application's next call of it.
    CString::new(plugin.as_os_str().as_bytes()).is_ok_and(|plugin| unsafe {
        let is_loaded = !libc::dlopen(plugin.as_ptr(), libc::RTLD_NOW).is_null();
        libc::dlerror();
        is_loaded
    })
}

/// Whether no provider from the same folder was loaded earlier. They all decline alike.
fn is_first_provider(ours: &Path) -> bool {
    let is_provider = |file: &PathBuf| {
        let name = file.as_os_str().as_bytes();
        file.parent() == ours.parent()
            && [&b"/libefa.so.1"[..], b"verbs.so", b"-rxe.so"].iter().any(|end| name.ends_with(end))
    };
    loaded_files().into_iter().find(is_provider).is_none_or(|first| first == ours)
}

/// A name in the folder of plugins.
struct Plugin {
    path: PathBuf,
    /// What it leads to.
    file: PathBuf,
}

impl Plugin {
    /// The C plugin that had this name before ferrule's package took it.
    fn original(&self) -> PathBuf {
        let moved = Path::new(DIVERTED).join(self.path.file_name().unwrap_or_default());
        // libefa's plugin is a relative link, which means what it meant where it came from.
        fs::read_link(&moved).map_or(moved, |target| self.path.with_file_name("").join(target))
    }
}

/// The plugins for `driver` beside the libibverbs that is loaded. No others were built for it.
fn system_plugins(driver: &str) -> impl Iterator<Item = Plugin> {
    let folder = libibverbs().map(|library| library.with_file_name("libibverbs"));
    PRIVATE_ABIS.into_iter().filter_map(move |abi| {
        let path = folder.as_ref()?.join(format!("lib{driver}-rdmav{abi}.so"));
        let file = path.exists().then(|| fs::canonicalize(&path).ok())??;
        Some(Plugin { path, file })
    })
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
    // SAFETY: the loader names a library with a C string.
    resolve(unsafe { CStr::from_ptr(library_of(address)?.dli_fname) })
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
