//! Tests of what the kernel's loopback cannot show: the wire, faults, time and hostile clients.
//! The rest is held to the real driver by the scenarios in `tests/rdmavt`.

mod engine;
mod limits;
mod properties;
mod reserved;
mod rig;
mod wire;
