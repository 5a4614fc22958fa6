//! What every exported function does around its own work.

use std::ffi::c_int;
use std::ptr::null_mut;

use ferrule_core::Errno;
use ferrule_core::objects::Hold;

/// A result that C receives as `C`. Its type decides how an error is reported.
pub trait Returned<C> {
    /// The value for a success.
    fn success(self) -> C;
    /// The value for a failure, whose `errno` has been set.
    fn failure(errno: Errno) -> C;
}

/// 0, or a positive errno.
impl Returned<c_int> for () {
    fn success(self) -> c_int {
        0
    }

    fn failure(errno: Errno) -> c_int {
        errno.get()
    }
}

/// A number, or a negative errno.
impl Returned<c_int> for u32 {
    fn success(self) -> c_int {
        self as c_int
    }

    fn failure(errno: Errno) -> c_int {
        -errno.get()
    }
}

/// A new object, or null.
impl<O, C> Returned<*mut C> for Hold<O> {
    fn success(self) -> *mut C {
        self.into_raw()
    }

    fn failure(_: Errno) -> *mut C {
        null_mut()
    }
}

/// Part of an object, or null.
impl<C> Returned<*mut C> for *mut C {
    fn success(self) -> *mut C {
        self
    }

    fn failure(_: Errno) -> *mut C {
        null_mut()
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
                    work(context).map_or_else(
                        |errno| {
                            refused(context.kernel(), stringify!($call), errno);
                            <$result>::failure(errno)
                        },
                        Returned::success,
                    )
                }
                Err(owner) => apart(move || {
                    let name = std::ffi::CStr::from_bytes_with_nul_unchecked(NAME.as_bytes());
                    let mut theirs: unsafe extern "C" fn($(entry!(@any $argument)),*) -> _ = $call;
                    foreign::function::<Efa>(raw, owner, name).map_or_else(<$result>::failure, |function| {
                        (&raw mut theirs).cast::<std::ptr::NonNull<_>>().write(function);
                        theirs($($argument),*)
                    })
                }),
            }
        }
    };
    (@any $argument:ident) => { _ };
}
pub(super) use entry;
