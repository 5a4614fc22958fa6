//! Requests from the `ferrule` command to a running fabric.

use crate::driver::Driver;
use crate::fault::Faults;
use crate::host::Host;
use crate::settings::Settings;

/// What a request may act on.
pub struct Fabric<'a> {
    /// The fabric's description.
    pub settings: &'a Settings,
    /// Its devices.
    pub driver: &'a mut dyn Driver,
    /// Its clock and regions.
    pub host: &'a mut Host,
    /// Its faults and trace sink.
    pub faults: &'a Faults,
}

/// Answers a request. The daemon brings sysfs up to date before it sends the reply.
pub fn handle(_fabric: &mut Fabric, _request: &[u8]) -> Vec<u8> {
    Vec::new()
}
