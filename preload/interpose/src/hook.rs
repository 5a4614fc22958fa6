//! Exporting a function in place of another library's.
//!
//! Variadic functions are declared with their optional argument as a fixed one. On x86-64 and
//! aarch64 Linux both kinds travel in the same registers.

use std::ffi::c_int;

/// Exports a function under each name. In its body, `$next` calls the one that it replaces: libc's,
/// or after the word `verbs`, that of a library which the program may open and close.
#[macro_export]
macro_rules! hooks {
    (verbs $name:ident: fn $arguments:tt -> $result:ty = |$next:ident| $body:expr) => {
        $crate::hooks!(@one in_any_library $name $arguments $result, $next, $body);
    };
    ($($name:ident),+: fn $arguments:tt -> $result:ty = |$next:ident| $body:expr) => {
        $($crate::hooks!(@one in_libc $name $arguments $result, $next, $body);)+
    };
    (@one $find:ident $name:ident ($($argument:ident: $type:ty),*) $result:ty, $next:ident, $body:expr) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static NEXT: $crate::Symbol = $crate::Symbol::new(concat!(stringify!($name), "\0"));
            // SAFETY: the symbol has this signature, and the body passes on arguments for which the
            // hook's caller vouches as it would to the original.
            unsafe {
                match NEXT.$find::<unsafe extern "C" fn($($type),*) -> $result>() {
                    Some($next) => $body,
                    None => $crate::fail(libc::ENOSYS),
                }
            }
        }
    };
}

/// A C return type.
pub trait Failure {
    /// The value by which it reports failure.
    const FAILURE: Self;
}

impl Failure for c_int {
    const FAILURE: Self = -1;
}

impl Failure for isize {
    const FAILURE: Self = -1;
}

impl<T> Failure for *mut T {
    const FAILURE: Self = std::ptr::null_mut();
}

/// Sets this thread's `errno`.
pub fn set_errno(errno: c_int) {
    // SAFETY: every thread has its `errno`.
    unsafe { *libc::__errno_location() = errno };
}

/// Fails as a function of libc does.
pub fn fail<T: Failure>(errno: c_int) -> T {
    set_errno(errno);
    T::FAILURE
}

/// Runs `action`, and puts `errno` back as it was.
pub fn keeping_errno<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: every thread has its `errno`.
    let errno = unsafe { *libc::__errno_location() };
    let result = action();
    set_errno(errno);
    result
}

/// gcc's AddressSanitizer refuses to start behind a preload library, lest that replace `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> *const std::ffi::c_char {
    c"verify_asan_link_order=0".as_ptr()
}
