//! The rings that are shared with the kernel, and the only code that touches their memory.
//!
//! A queue's ring is two indexes and then its slots. One slot always stays empty, so equal indexes mean an
//! empty ring. We keep our own index privately and only ever store it; the kernel's is checked
//! each time that it is loaded. So nothing in the mapping can make us go out of bounds.

#![allow(unsafe_code)]

mod bounce;
mod completions;
mod memory;
mod receives;
#[cfg(test)]
mod tests;

pub use bounce::BounceRing;
pub use completions::CompletionRing;
pub use memory::MmapInfo;
pub use receives::{ReceiveRing, bad_sges};

/// The two indexes are neighbours.
type Indexes = ferrule_core::ring::Indexes<0>;
pub type CqRing = ferrule_core::ring::CqRing<CompletionRing, 0>;
pub type LockedCqRing<'a> = ferrule_core::ring::LockedCqRing<'a, CompletionRing, 0>;
