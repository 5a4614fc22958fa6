//! What rings that are shared with a kernel driver have in common, as rdmavt's and rxe's are.

#![allow(unsafe_code)]

mod entries;
mod indexes;
mod resizable;
mod srq;

use core::sync::atomic;

pub use entries::{copy_out, is_plain, translate_flags};
pub use indexes::Indexes;
pub use resizable::{CqRing, LockedCqRing, Replaceable, Rings};
pub use srq::SrqRing;
