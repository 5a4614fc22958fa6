//! Soft-RoCE: the kernel's rdma_rxe, on the shared [transport](crate::transport).
//!
//! The model follows Linux 6.12, except where that breaks the specification and adapters don't.

mod adapter;
mod checks;
mod queues;
#[cfg(test)]
mod tests;
mod verbs;
mod wqe;

use crate::base::fault::Hooks;
use crate::base::ids::NodeId;
use crate::base::settings::{ENGINE, Setting, Settings, Values};
use crate::kernel::driver::Driver;
use crate::transport::device::Device;
use crate::transport::network::Network;
use crate::transport::packet::MAX_MTU;

const MTU: Setting = Setting {
    name: "mtu",
    values: Values::Choice(&["256", "512", "1024", "2048", "4096"]),
    default: Some("4096"),
    help: "the port's active MTU; an Ethernet of 1500 bytes gives 1024",
};

pub const SETTINGS: &[Setting] = &[MTU];

pub fn build(settings: &Settings, hooks: Vec<Hooks>) -> Box<dyn Driver> {
    let devices = (0..).map(NodeId).zip(hooks).map(|(node, hooks)| {
        let limits = adapter::device_attr(node);
        Device::new(adapter::port(node, hooks), queues::Queues::new(&limits), limits)
    });
    let network = Network::new(devices.collect(), settings.is_on(&ENGINE));
    let mtu = settings.number(&MTU).map_or(MAX_MTU, |bytes| bytes as u32);
    Box::new(verbs::Rxe { network, mtu })
}
