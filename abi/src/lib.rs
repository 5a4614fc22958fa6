//! Layouts and constants shared by the providers, the simulator and the tools.
//!
//! Nothing here performs I/O. Every struct that crosses a language or kernel boundary has its
//! size and offsets asserted at compile time.

#![no_std]

extern crate alloc;

#[macro_use]
mod declare;

pub mod efa;
pub mod netlink;
pub mod observer;
pub mod rdma_cm;
pub mod rdmavt;
pub mod release;
pub mod rxe;
pub mod uverbs;
pub mod verbs;
pub mod wire;

pub use declare::CLayout;
#[doc(hidden)]
pub use static_assertions::const_assert_eq;

/// Asserts a struct's size and the offsets of the named fields at compile time.
///
/// ```
/// #[repr(C)]
/// struct Pair { low: u32, high: u32 }
/// ferrule_abi::assert_layout!(Pair, 8, low: 0, high: 4);
/// ```
#[macro_export]
macro_rules! assert_layout {
    ($type:ty, $size:expr $(, $field:ident: $offset:expr)* $(,)?) => {
        $crate::const_assert_eq!(size_of::<$type>(), $size);
        $($crate::const_assert_eq!(core::mem::offset_of!($type, $field), $offset);)*
    };
}
