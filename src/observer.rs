//! The preloaded library, if any, that wants to hear of a context's refusals and warnings.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::OnceLock;

use ferrule_abi::observer::{ObserveFn, SYMBOL};
use ferrule_abi::verbs::Context;

static FUNCTION: OnceLock<Option<ObserveFn>> = OnceLock::new();
static IS_ANY: AtomicBool = AtomicBool::new(false);

/// A listener, and the context that it listens to.
#[derive(Clone, Copy)]
pub(crate) struct Observer(ObserveFn, NonNull<Context>);

impl Observer {
    /// Looks for the library's function. For when we are loaded, which spoils `dlerror` anyway.
    pub fn find() {
        // SAFETY: whoever exports this name gives it this type, and null is a function's `None`.
        FUNCTION.get_or_init(|| unsafe {
            let function = libc::dlsym(libc::RTLD_DEFAULT, SYMBOL.as_ptr());
            libc::dlerror();
            core::mem::transmute::<*mut c_void, Option<ObserveFn>>(function)
        });
    }

    /// # Safety
    /// `context` has its device and descriptor, and outlives every use of the result.
    pub unsafe fn of(context: NonNull<Context>) -> Option<Self> {
        let function = (*FUNCTION.get()?)?;
        // SAFETY: by the caller's promise.
        let listens = unsafe { function(context.as_ptr(), 0, ptr::null(), 0) };
        IS_ANY.fetch_or(listens, Relaxed);
        listens.then_some(Self(function, context))
    }

    /// Whether any context has had one.
    pub fn is_any() -> bool {
        IS_ANY.load(Relaxed)
    }

    pub fn tell(self, errno: i32, text: &str) {
        // SAFETY: the context is open, as the caller of `of` promised.
        unsafe { self.0(self.1.as_ptr(), errno, text.as_ptr(), text.len()) };
    }
}
