//! The Elastic Fabric Adapter, in two layers.
//!
//! [`device`] is the firmware. [`driver`] is `efa.ko` above it, for the fabric daemon; in a guest
//! the real `efa.ko` takes that place. [`profile`] says which device and kernel they are.

pub mod device;
mod driver;
pub mod profile;
#[cfg(test)]
mod tests;

use crate::base::fault::Hooks;
use crate::base::settings::{ENGINE, Settings};
use crate::kernel::driver::Driver;

pub(super) fn build(settings: &Settings, hooks: Vec<Hooks>) -> Result<Box<dyn Driver>, String> {
    let profile = profile::Profile::new(settings)?;
    Ok(Box::new(driver::EfaDriver::new(profile, hooks, settings.is_on(&ENGINE))))
}
