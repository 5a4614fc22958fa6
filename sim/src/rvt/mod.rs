//! The rvt model.

use crate::driver::Driver;
use crate::fault::Faults;
use crate::settings::{Setting, Settings};

/// The keys that this model adds to `--set`.
pub const SETTINGS: &[Setting] = &[];

/// Builds the devices that `settings` describes. The error is a message for the user.
pub fn build(settings: &Settings, _faults: &Faults) -> Result<Box<dyn Driver>, String> {
    Err(format!("there is no model of {} yet", settings.kind))
}
