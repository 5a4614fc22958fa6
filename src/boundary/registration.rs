//! How a provider makes itself known to libibverbs.

mod other_plugins;

use core::ffi::{c_int, c_void};
use core::marker::PhantomData;
use core::ptr;

use ferrule_abi::verbs::driver::{DeviceOps, VerbsDevice};
use ferrule_abi::verbs::{self, Device};
use zerocopy::FromZeros;

use super::Ops;
use crate::library::Library;
use crate::objects::Context;
use crate::{Errno, Provider, heap, log};

/// Defines `REGISTRATION` for a provider, and registers it when the library is loaded.
#[macro_export]
macro_rules! register {
    ($provider:ty) => {
        static REGISTRATION: $crate::boundary::Registration<$provider> =
            $crate::boundary::Registration::new();

        #[allow(unsafe_code, reason = "the loader calls what is in this section")]
        #[unsafe(link_section = ".init_array")]
        #[used]
        static REGISTER_ON_LOAD: extern "C" fn() = {
            extern "C" fn on_load() {
                REGISTRATION.register();
            }
            on_load
        };
    };
}

/// A provider's entry in libibverbs' list of drivers. Its address marks the provider's devices.
#[repr(transparent)]
pub struct Registration<P>(DeviceOps, PhantomData<P>);

// SAFETY: the table is never written, and points only to constants.
unsafe impl<P> Sync for Registration<P> {}

impl<P: Provider> Registration<P> {
    #[doc(hidden)]
    #[allow(clippy::new_without_default, reason = "only `register!` makes one")]
    pub const fn new() -> Self {
        let ops = DeviceOps {
            name: P::NAME.as_ptr(),
            match_min_abi_version: P::ABI_VERSION,
            match_max_abi_version: P::ABI_VERSION,
            match_table: P::MATCHES.as_ptr(),
            static_providers: ptr::null(),
            match_device: None,
            alloc_context: Some(alloc_context::<P>),
            import_context: None,
            alloc_device: Some(alloc_device),
            uninit_device: Some(uninit_device),
        };
        Self(ops, PhantomData)
    }

    /// Registers the provider, or says in one line why not, which leaves its devices to others.
    #[doc(hidden)]
    pub fn register(&'static self) {
        let driver = P::NAME.to_str().unwrap_or_default();
        // SAFETY: no preconditions. A set-id program must not write where its caller says.
        if unsafe { libc::getauxval(libc::AT_SECURE) } == 0 {
            log::configure();
            if other_plugins::stands_aside(driver) {
                return;
            }
        }
        let load_vendors = |symbol| other_plugins::load_vendors(driver, symbol);
        match Library::get() {
            Ok(_) if P::VENDOR_SYMBOL.is_some_and(load_vendors) => {}
            // SAFETY: the table is static, and the library is linked never to be unloaded.
            Ok(library) => unsafe { (library.functions.register_driver)(&self.0) },
            Err(what) => other_plugins::decline(driver, what),
        }
    }

    /// The context behind `context` if this provider serves its device, else the table of the
    /// provider that does.
    ///
    /// # Safety
    /// `context` is an open context of any provider.
    pub unsafe fn claim(
        &self,
        context: *mut verbs::Context,
    ) -> Result<&'static Context<P>, *const DeviceOps> {
        // SAFETY: every provider's device is a `verbs_device`, with `ops` at this offset.
        let owner = unsafe { (*(*context).device.cast::<VerbsDevice>()).ops };
        // SAFETY: the device is ours, so the context is.
        if ptr::eq(owner, &self.0) { Ok(unsafe { Context::from_raw(context) }) } else { Err(owner) }
    }
}

extern "C" fn alloc_device(_sysfs: *mut c_void) -> *mut VerbsDevice {
    heap::boxed(VerbsDevice::new_zeroed()).map_or(ptr::null_mut(), Box::into_raw)
}

unsafe extern "C" fn uninit_device(device: *mut VerbsDevice) {
    // SAFETY: libibverbs returns each device from `alloc_device` once.
    drop(unsafe { Box::from_raw(device) });
}

unsafe extern "C" fn alloc_context<P: Provider>(
    device: *mut Device,
    fd: c_int,
    _private_data: *mut c_void,
) -> *mut c_void {
    let opened = Library::get().map_err(|_| Errno::EOPNOTSUPP).and_then(|library| {
        // SAFETY: the arguments are libibverbs' own, and the table is for `P`.
        unsafe { Context::<P>::open(library, device, fd, Ops::<P>::new(library).slots()) }
    });
    opened.map(<*mut u8>::cast).unwrap_or_else(|errno| {
        // SAFETY: the caller's list holds the device, whose name is a C string.
        let name = unsafe { core::ffi::CStr::from_ptr((&raw const (*device).name).cast()) };
        log::report(name.to_str().unwrap_or("?"), None, "ibv_open_device", errno);
        errno.set();
        ptr::null_mut()
    })
}
