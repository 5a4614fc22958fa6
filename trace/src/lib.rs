//! Trace records, and the shared ring that carries them to `ferrule trace`.
//!
//! Three sources make records: the tracer library inside the program, the simulator, and the
//! kernel's tracepoints. The simulator's events have the fields of the kernel's.

mod event;
mod ring;
mod shared;
mod text;

pub use event::{Event, Queue, Record, Value};
pub use ring::{Reader, Ring};
pub use shared::{RING_VARIABLE, RingFile, SharedRing, now};
pub use text::{DeviceName, Reason, Text};
