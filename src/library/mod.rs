//! The libibverbs that this process has loaded, and the four private functions that we need of it.
//!
//! They are looked up at load time, under each known private ABI, so that one binary serves every
//! supported release.

#![allow(unsafe_code)]

mod layout;
mod probe;

use core::ffi::{CStr, c_int, c_void};
use core::fmt::{self, Write};
use core::ptr::NonNull;
use std::sync::OnceLock;

use ferrule_abi::release::PRIVATE_ABIS;
use ferrule_abi::uverbs::DriverId;
use ferrule_abi::verbs::Device;
use ferrule_abi::verbs::driver::DeviceOps;
pub use layout::Op;
pub(crate) use layout::{Layout, MAX_SLOTS};

#[link(name = "ibverbs")]
unsafe extern "C" {
    /// The one function that is linked normally, which makes the loader bring libibverbs in.
    fn ibv_qp_to_qp_ex(qp: *mut c_void) -> *mut c_void;
}

/// Why we can't work with this libibverbs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unsupported {
    PrivateAbi,
    Context,
    OpTable,
    Qp,
}

impl fmt::Display for Unsupported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PrivateAbi => "private ABI",
            Self::Context => "context layout",
            Self::OpTable => "table of operations",
            Self::Qp => "QP layout",
        })
    }
}

/// Private functions whose signatures are the same in every supported release. A
/// `verbs_context` is an untyped pointer, since only [`Layout`] knows its shape.
#[derive(Clone, Copy)]
pub(crate) struct Functions {
    pub register_driver: unsafe extern "C" fn(*const DeviceOps),
    /// Allocates `size` zeroed bytes with a `verbs_context` at the given offset. Closes the
    /// descriptor if it fails.
    pub alloc_context: unsafe extern "C" fn(*mut Device, c_int, usize, usize, DriverId) -> *mut u8,
    pub set_ops: unsafe extern "C" fn(*mut u8, *const usize),
    pub uninit_context: unsafe extern "C" fn(*mut u8),
}

pub(crate) struct Library {
    pub functions: Functions,
    pub layout: Layout,
    /// `verbs_allow_disassociate_destroy`, which libibverbs sets from the environment.
    lenient_destroy: Option<NonNull<bool>>,
}

// SAFETY: the pointer is to a variable that is set once, before any device can be opened.
unsafe impl Sync for Library {}
// SAFETY: as above.
unsafe impl Send for Library {}

static LIBRARY: OnceLock<Result<Library, Unsupported>> = OnceLock::new();

impl Library {
    /// The loaded library, probed on first use.
    pub fn get() -> Result<&'static Self, Unsupported> {
        LIBRARY.get_or_init(Self::find).as_ref().map_err(|why| *why)
    }

    fn find() -> Result<Self, Unsupported> {
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
        // SAFETY: this loads nothing. The handle is never closed, which keeps the library in place.
        let handle = unsafe { libc::dlopen(c"libibverbs.so.1".as_ptr(), flags) };
        let handle = NonNull::new(handle).ok_or(Unsupported::PrivateAbi)?;
        let found = PRIVATE_ABIS.into_iter().find_map(|abi| {
            let symbols = Symbols { handle, abi };
            Some((symbols.functions()?, symbols))
        });
        let library = found.ok_or(Unsupported::PrivateAbi).and_then(|(functions, symbols)| {
            // Release 49 lengthened `ibv_port_attr`, and is also the first with this function.
            // SAFETY: a lookup in an open library.
            let marker = unsafe { libc::dlsym(handle.as_ptr(), c"ibv_wr_opcode_str".as_ptr()) };
            let long_port_attr = symbols.abi > PRIVATE_ABIS[0] || !marker.is_null();
            Ok(Self {
                functions,
                layout: probe::measure(&functions, ibv_qp_to_qp_ex, long_port_attr)?,
                lenient_destroy: symbols
                    .find(c"verbs_allow_disassociate_destroy")
                    .map(NonNull::cast),
            })
        });
        // SAFETY: no preconditions. Keeps our failed lookups from the application's next `dlerror`.
        unsafe { libc::dlerror() };
        library
    }

    /// Whether `EIO` from a destroy, which means that the device is gone, counts as success.
    pub fn forgives_removal(&self) -> bool {
        // SAFETY: the library stays loaded, and the variable is a C `bool`.
        self.lenient_destroy.is_some_and(|flag| unsafe { flag.read_volatile() })
    }
}

/// The symbols of one private ABI.
struct Symbols {
    handle: NonNull<c_void>,
    abi: u32,
}

impl Symbols {
    fn find(&self, name: &CStr) -> Option<NonNull<c_void>> {
        let version = Numbered::new("IBVERBS_PRIVATE_", self.abi);
        let version = version.as_c_str()?;
        // SAFETY: a lookup in an open library.
        NonNull::new(unsafe { libc::dlvsym(self.handle.as_ptr(), name.as_ptr(), version.as_ptr()) })
    }

    fn functions(&self) -> Option<Functions> {
        let register = Numbered::new("verbs_register_driver_", self.abi);
        let addresses = [
            self.find(register.as_c_str()?)?,
            self.find(c"_verbs_init_and_alloc_context")?,
            self.find(c"verbs_set_ops")?,
            self.find(c"verbs_uninit_context")?,
        ];
        // SAFETY: under the known ABIs each name has the signature of the field it is given to.
        #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
        Some(unsafe {
            Functions {
                register_driver: core::mem::transmute(addresses[0]),
                alloc_context: core::mem::transmute(addresses[1]),
                set_ops: core::mem::transmute(addresses[2]),
                uninit_context: core::mem::transmute(addresses[3]),
            }
        })
    }
}

/// A symbol or version name that ends in a number.
struct Numbered([u8; 40]);

impl Numbered {
    fn new(prefix: &str, number: u32) -> Self {
        let mut bytes = [0; 40];
        let _ = write!(crate::boundary::CText::new(&mut bytes), "{prefix}{number}");
        Self(bytes)
    }

    fn as_c_str(&self) -> Option<&CStr> {
        CStr::from_bytes_until_nul(&self.0).ok()
    }
}
