//! hfi1 and qib: the kernel's rdmavt, its two drivers, and the link between their ports.
//!
//! Commands ([`verbs`]) change the objects of one [`Device`]. Requests move when the [`network`]
//! gives a QP a turn: its [`requester`] makes packets, and the peer's [`responder`] answers each at
//! once. A QP is visited only while it has work or a timer expires, so an idle one costs nothing.
//!
//! Where rdmavt departs from the InfiniBand specification, the model follows rdmavt.

mod adapter;
mod address;
mod counters;
mod cq;
mod datagram;
mod delivery;
mod device;
mod engine;
mod multicast;
mod network;
mod packet;
mod qp;
mod qp_attributes;
mod recv_queue;
mod requester;
mod responder;
mod ring;
mod scope;
mod send_queue;
#[cfg(test)]
mod tests;
mod verbs;

use ferrule_abi::rdmavt;

use crate::base::fault::Hooks;
use crate::base::ids::NodeId;
use crate::base::settings::{ENGINE, Settings};
use crate::kernel::driver::Driver;
use device::Device;
use network::Network;

pub fn build(driver: rdmavt::Driver, settings: &Settings, hooks: Vec<Hooks>) -> Box<dyn Driver> {
    let devices = (0..).zip(hooks).map(|(node, hooks)| Device::new(driver, NodeId(node), hooks));
    Box::new(Network::new(devices.collect(), settings.is_on(&ENGINE)))
}
