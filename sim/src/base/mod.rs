//! What every layer stands on: numbers, the clock, memory, regions, faults, settings and refusals.

pub mod fault;
pub mod host;
pub mod ids;
pub mod memory;
pub mod page_table;
pub mod refusal;
pub mod region;
pub mod shared;
pub(crate) mod slots;

pub use ferrule_protocol::settings;
