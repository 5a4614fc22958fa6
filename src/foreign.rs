//! A provider's exported calls, made on a device that another library serves.
//!
//! A process can hold both rdma-core's provider and ours, with its calls bound to the one that lost
//! the device. Such a call is passed to the winner.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_void};
use core::mem::MaybeUninit;
use core::ptr::NonNull;

use ferrule_abi::verbs::Context;
use ferrule_abi::verbs::driver::DeviceOps;

use crate::{Provider, Result, log, refuse};

/// The owner's function of this name, if the device is of `P`'s kind and its library has one.
/// Otherwise logs why not, and sets `errno`.
///
/// # Safety
/// `owner` is the table of the provider that serves the open `context`.
pub unsafe fn function<P: Provider>(
    context: *mut Context,
    owner: *const DeviceOps,
    name: &'static CStr,
) -> Result<NonNull<c_void>> {
    // SAFETY: by the caller's promise. The names of providers and devices are C strings.
    let (driver, device) = unsafe {
        (
            CStr::from_ptr((*owner).name),
            CStr::from_ptr((&raw const (*(*context).device).name).cast()),
        )
    };
    let errno = if driver != P::NAME {
        refuse!(
            EOPNOTSUPP,
            "the device's driver is {driver:?}; make this call only on {:?}",
            P::NAME
        )
    } else if let Some(function) = symbol_beside(owner.cast(), name) {
        return Ok(function);
    } else {
        refuse!(
            EOPNOTSUPP,
            "an older library that lacks this call serves the device; preload this one"
        )
    };
    log::report(device.to_str().unwrap_or("?"), None, name.to_str().unwrap_or("?"), errno);
    errno.set();
    Err(errno)
}

/// The library that holds `address`.
pub(crate) fn library_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills `info` when it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

/// Looks `name` up in the library that holds `address`. A preloaded library may answer with its
/// wrapper of that function, so any answer will do but our own.
fn symbol_beside(address: *const c_void, name: &CStr) -> Option<NonNull<c_void>> {
    let library = library_of(address)?;
    // SAFETY: both names are C strings. A provider is never unloaded, so the symbol outlives the
    // handle.
    let symbol = unsafe {
        let handle =
            NonNull::new(libc::dlopen(library.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD))?;
        let symbol = libc::dlsym(handle.as_ptr(), name.as_ptr());
        libc::dlclose(handle.as_ptr());
        NonNull::new(symbol)?
    };
    let ours = library_of(symbol_beside as *const c_void)?;
    (library_of(symbol.as_ptr())?.dli_fbase != ours.dli_fbase).then_some(symbol)
}
