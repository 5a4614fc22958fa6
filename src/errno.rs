//! Error numbers.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::fmt;
use core::num::NonZero;

/// A positive `errno` value.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Errno(NonZero<c_int>);

/// What a verb returns before the boundary puts it in C's terms.
pub type Result<T, E = Errno> = core::result::Result<T, E>;

macro_rules! names {
    ($($name:ident)*) => {
        #[allow(missing_docs, reason = "named as in C")]
        impl Errno {
            $(pub const $name: Self = Self::new(libc::$name);)*
        }

        impl fmt::Display for Errno {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match *self {
                    $(Self::$name => f.write_str(stringify!($name)),)*
                    Self(number) => write!(f, "errno {number}"),
                }
            }
        }
    };
}

names! {
    EACCES EAGAIN EBADF EBUSY EFAULT EINVAL EIO ENODEV ENOENT ENOMEM ENOSPC ENOSYS ENOTTY
    EOPNOTSUPP EPERM EPROTO EPROTONOSUPPORT
}

impl Errno {
    /// Zero is no error, so it stands for `EIO`: a failure must never read as success.
    pub const fn new(number: c_int) -> Self {
        match NonZero::new(number) {
            Some(number) => Self(number),
            None => Self::new(libc::EIO),
        }
    }

    /// The number.
    #[inline(always)]
    pub const fn get(self) -> c_int {
        self.0.get()
    }

    /// The error of the calling thread's last failed system call.
    pub fn last() -> Self {
        Self::new(std::io::Error::last_os_error().raw_os_error().unwrap_or(0))
    }

    /// Stores this in the calling thread's `errno`.
    pub fn set(self) {
        // SAFETY: libc gives each thread a location that lasts as long as the thread.
        unsafe { *libc::__errno_location() = self.get() };
    }
}

impl fmt::Debug for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
