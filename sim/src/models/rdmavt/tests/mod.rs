//! Tests of what the kernel's loopback cannot show: the wire, faults, time and hostile clients.
//! The rest is held to the real driver by the scenarios in `tests/suite/rdmavt`.

mod engine;
mod limits;
mod properties;
mod reserved;
mod rig;
mod wire;

use ferrule_abi::verbs::QpType;
use rig::{End, Rig};

/// A fabric of hfi1s, and two connected ends on it.
fn connected(kind: QpType) -> (Rig, End, End) {
    let mut rig = Rig::new("hfi1");
    let (a, b) = rig.pair(kind);
    (rig, a, b)
}
