//! The simulator's frame, judged by the distribution's C providers.

mod busy;
pub mod held;
mod life_cycle;
mod limits;
mod loading;
mod run;
mod shim;
mod starting;
mod survival;

use std::process::Command;

use ferrule_harness::{Device, Provider, Run, Sim};

/// A fabric of one device that the C provider serves.
fn sim(device: Device) -> Sim {
    Sim::new(device).provider(Provider::System)
}

/// `command` in a sandbox that refuses one system call.
fn without(system_call: libc::c_long, command: &Command) -> Command {
    let mut sandbox = Command::new(held::program("sandbox"));
    sandbox.arg(system_call.to_string()).around(command);
    sandbox
}
