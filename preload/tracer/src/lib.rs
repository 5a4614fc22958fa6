//! The preload library of `ferrule trace`: records posts and completions on any device.
//!
//! Each wrapper calls the provider's entry and then writes a record to the ring, so what the
//! program sees doesn't change. The library does nothing in a process that can't open the ring.

mod context;
mod hazards;
mod queue_pairs;
mod recorder;
