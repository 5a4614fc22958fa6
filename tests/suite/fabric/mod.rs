//! The simulator's frame, judged by the distribution's C providers.

pub mod held;
mod life_cycle;
mod limits;
mod loading;
mod run;
mod shim;
mod starting;
mod survival;

use ferrule_harness::{Device, Provider, Sim};

/// A fabric of one device that the C provider serves.
fn sim(device: Device) -> Sim {
    Sim::new(device).provider(Provider::System)
}
