//! The Elastic Fabric Adapter, in two layers.
//!
//! [`device`] is the firmware. [`driver`] is `efa.ko` above it, for the fabric daemon; in a guest
//! the real `efa.ko` takes that place. [`profile`] says which device and kernel they are.

pub mod device;
mod driver;
pub mod profile;
#[cfg(test)]
mod tests;

pub use profile::SETTINGS;

use crate::base::fault::Faults;
use crate::base::settings::{ENGINE, Settings};
use crate::kernel::driver::Driver;

/// Builds the devices that `settings` describes. The error is a message for the user.
pub fn build(settings: &Settings, faults: &Faults) -> Result<Box<dyn Driver>, String> {
    let profile = profile::Profile::new(settings)?;
    let hooks =
        (0..settings.devices()).map(|index| faults.device(&settings.kind.device_name(index)));
    Ok(Box::new(driver::EfaDriver::new(&profile, hooks, settings.is_on(&ENGINE))))
}
