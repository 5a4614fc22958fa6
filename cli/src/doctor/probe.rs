//! Loads libibverbs as a program would, and reports what it finds.
//!
//! This happens in a child process, so that a provider that crashes becomes a finding.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io, mem, ptr};

use ferrule_abi::verbs::driver::VerbsDevice;
use serde::{Deserialize, Serialize};

/// What libibverbs does in this environment.
#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The library's file, with links resolved.
    pub libibverbs: PathBuf,
    /// The file that a program linked with `-lefa` gets.
    pub libefa: Option<PathBuf>,
    /// The devices that some provider took.
    pub devices: Vec<Served>,
}

/// A device that has a provider.
#[derive(Serialize, Deserialize)]
pub struct Served {
    /// Its name.
    pub name: String,
    /// The provider's file, with links resolved.
    pub provider: PathBuf,
    /// Why `ibv_open_device` failed, if it did.
    pub open_error: Option<String>,
}

/// Why there is no survey.
#[derive(Serialize, Deserialize)]
pub enum Failure {
    /// libibverbs does not load; this is the loader's message.
    NoLibrary(String),
    /// The child failed, with this message or status.
    Child(String),
}

/// Runs the survey in a child, which is started through `ferrule LAUNCHER...` if that is given.
pub fn ask(launcher: &[&str]) -> Result<Survey, Failure> {
    let failed = |error: io::Error| Failure::Child(error.to_string());
    let ferrule = env::current_exe().map_err(failed)?;
    let mut child = Command::new(&ferrule);
    if !launcher.is_empty() {
        child.args(launcher).arg("--").arg(&ferrule);
    }
    let output = child.args(["doctor", "--probe"]).output().map_err(failed)?;
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| {
        let complaints = String::from_utf8_lossy(&output.stderr);
        let last = complaints.lines().last().unwrap_or_default().trim_start_matches("ferrule: ");
        Err(Failure::Child(format!("{last} ({})", output.status).trim_start().into()))
    })
}

fn load(name: &CStr) -> Result<(), String> {
    // SAFETY: the name is a C string, and running the library's constructors is the purpose.
    // After a failure, `dlerror` gives a C string; this process has one thread.
    unsafe {
        match libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL).is_null() {
            true => Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into_owned()),
            false => Ok(()),
        }
    }
}

/// A symbol as a linked program would get it, preload libraries included.
fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the name is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) }).filter(|it| !it.is_null())
}

fn file_holding(address: *const c_void) -> PathBuf {
    // SAFETY: `Dl_info` is plain data. On success `dli_fname` is a C string of the loader's.
    let name = unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        if libc::dladdr(address, &mut info) == 0 { c"" } else { CStr::from_ptr(info.dli_fname) }
    };
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

fn devices() -> Option<Vec<Served>> {
    type List = unsafe extern "C" fn(*mut c_int) -> *const *mut VerbsDevice;
    type Open = unsafe extern "C" fn(*mut VerbsDevice) -> *mut c_void;
    let (list, open) = (symbol(c"ibv_get_device_list")?, symbol(c"ibv_open_device")?);
    let mut served = Vec::new();
    // SAFETY: the types are those of verbs.h. The list ends with a null pointer, and each device
    // is the head of a `verbs_device`. The process exits soon, which closes what it opened.
    unsafe {
        let mut next = mem::transmute::<*mut c_void, List>(list)(ptr::null_mut());
        while let Some(&device) = next.as_ref().filter(|device| !device.is_null()) {
            let failed = mem::transmute::<*mut c_void, Open>(open)(device).is_null();
            let open_error = failed.then(|| io::Error::last_os_error().to_string());
            let name = CStr::from_ptr((&raw const (*device).device.name).cast()).to_string_lossy();
            let provider = file_holding((*device).ops.cast());
            served.push(Served { name: name.into_owned(), provider, open_error });
            next = next.add(1);
        }
    }
    Some(served)
}

/// Runs the survey in this process.
pub fn survey() -> Result<Survey, Failure> {
    load(c"libibverbs.so.1").map_err(Failure::NoLibrary)?;
    let incomplete = || Failure::NoLibrary("libibverbs.so.1 lacks the verbs functions".into());
    let libibverbs = file_holding(symbol(c"ibv_wc_status_str").ok_or_else(incomplete)?);
    let devices = devices().ok_or_else(incomplete)?;
    // Last, because loading a provider registers it and so changes who serves a device.
    let libefa = load(c"libefa.so.1").ok().and_then(|()| symbol(c"efadv_query_device"));
    Ok(Survey { libibverbs, libefa: libefa.map(|address| file_holding(address)), devices })
}
