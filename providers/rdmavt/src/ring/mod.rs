//! The rings that are shared with the kernel, and the only code that touches their memory.
//!
//! A queue's ring is two indexes and then its slots. One slot always stays empty, so equal indexes mean an
//! empty ring. We keep our own index privately and only ever store it; the kernel's is checked
//! each time that it is loaded. So nothing in the mapping can make us go out of bounds.

#![allow(unsafe_code)]

mod bounce;
mod completions;
mod indexes;
mod memory;
mod receives;
mod resizable;
#[cfg(test)]
mod tests;

use core::sync::atomic;

pub use bounce::BounceRing;
pub use completions::CompletionRing;
pub use memory::MmapInfo;
pub use receives::{ReceiveRing, bad_sges};
pub use resizable::{CqRing, LockedCqRing};
