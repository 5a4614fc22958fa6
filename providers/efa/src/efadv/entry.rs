//! What every exported function does around its own work.

use std::ffi::c_int;
use std::ptr::null_mut;

use ferrule_core::objects::Hold;
use ferrule_core::{Errno, Result};

/// A result that C receives as `C`. Its type decides how an error is reported.
pub trait Returned<C>: Sized {
    /// The value to return. For a failure, `errno` has been set.
    fn for_c(outcome: Result<Self>) -> C;
}

/// 0, or a positive errno.
impl Returned<c_int> for () {
    fn for_c(outcome: Result<Self>) -> c_int {
        outcome.map_or_else(Errno::get, |()| 0)
    }
}

/// A number, or a negative errno.
impl Returned<c_int> for u32 {
    fn for_c(outcome: Result<Self>) -> c_int {
        outcome.map_or_else(|errno| -errno.get(), |number| number as c_int)
    }
}

/// A new object, or null.
impl<O, C> Returned<*mut C> for Hold<O> {
    fn for_c(outcome: Result<Self>) -> *mut C {
        outcome.map_or(null_mut(), Hold::into_raw)
    }
}

/// Part of an object, or null.
impl<C> Returned<*mut C> for *mut C {
    fn for_c(outcome: Result<Self>) -> *mut C {
        outcome.unwrap_or(null_mut())
    }
}

/// The body of the export `$call`. If the device behind `$raw` is ours, it runs `$work` on our
/// context. If not, it passes the call to the library that serves the device.
macro_rules! entry {
    ($call:ident($($argument:ident),*) on $raw:expr => $result:ty, |$context:pat_param| $work:expr) => {
        // SAFETY: by the header's contract. The owner's function has this one's name and version,
        // and so its type.
        unsafe {
            use $crate::efadv::entry::Returned;
            const NAME: &str = concat!(stringify!($call), "\0");
            #[cold]
            #[inline(never)]
            fn apart<R>(work: impl FnOnce() -> R) -> R {
                work()
            }
            let raw = $raw;
            match $crate::REGISTRATION.claim(raw) {
                Ok(context) => {
                    let work = |$context: &'static objects::Context<Efa>| -> Result<$result> { $work };
                    let log = |&errno: &_| _ = refused(context.kernel(), stringify!($call), errno);
                    Returned::for_c(work(context).inspect_err(log))
                }
                Err(owner) => apart(move || {
                    let name = std::ffi::CStr::from_bytes_with_nul_unchecked(NAME.as_bytes());
                    let mut theirs: unsafe extern "C" fn($(entry!(@any $argument)),*) -> _ = $call;
                    match foreign::function::<Efa>(raw, owner, name) {
                        Ok(function) => (&raw mut theirs).cast::<std::ptr::NonNull<_>>().write(function),
                        Err(errno) => return <$result>::for_c(Err(errno)),
                    }
                    theirs($($argument),*)
                }),
            }
        }
    };
    (@any $argument:ident) => { _ };
}
pub(super) use entry;
