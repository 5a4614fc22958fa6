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

use crate::base::fault::Faults;
use crate::base::ids::NodeId;
use crate::base::settings::{DeviceKind, ENGINE, Setting, Settings};
use crate::kernel::driver::Driver;
use device::Device;
use network::Network;

/// The keys that this model adds to `--set`.
pub const SETTINGS: &[Setting] = &[];

/// Builds the devices that `settings` describes. The error is a message for the user.
pub fn build(settings: &Settings, faults: &Faults) -> Result<Box<dyn Driver>, String> {
    let driver = match settings.kind {
        DeviceKind::Hfi1 => rdmavt::Driver::Hfi1,
        DeviceKind::Qib => rdmavt::Driver::Qib,
        DeviceKind::Efa => return Err("EFA is not an rdmavt device".into()),
    };
    let devices = (0..settings.devices()).map(|index| {
        Device::new(driver, NodeId(index), faults.device(&settings.kind.device_name(index)))
    });
    Ok(Box::new(Network::new(devices.collect(), settings.is_on(&ENGINE))))
}
