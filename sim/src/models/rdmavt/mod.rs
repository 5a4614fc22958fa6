//! hfi1 and qib: the kernel's rdmavt and its two drivers, on the shared [transport](crate::transport).
//!
//! Where rdmavt departs from the InfiniBand specification, the model follows rdmavt.

mod adapter;
mod checks;
mod queues;
#[cfg(test)]
mod tests;
mod verbs;

use ferrule_abi::rdmavt;

use crate::base::fault::Hooks;
use crate::base::ids::NodeId;
use crate::base::settings::{ENGINE, Settings};
use crate::kernel::driver::Driver;
use crate::transport::device::Device;
use crate::transport::network::Network;

pub fn build(driver: rdmavt::Driver, settings: &Settings, hooks: Vec<Hooks>) -> Box<dyn Driver> {
    let devices = (0..).map(NodeId).zip(hooks).map(|(node, hooks)| {
        let limits = adapter::device_attr(driver, node);
        Device::new(adapter::port(driver, node, hooks), queues::Queues::new(&limits), limits)
    });
    let network = Network::new(devices.collect(), settings.is_on(&ENGINE));
    Box::new(verbs::Rdmavt { driver, network })
}
