//! One request in flight, and the device and port that it names.

use ferrule_abi::netlink::{Attr, Attributes, Body};
use rustix::io::{Errno, Result};

use crate::base::ids::NodeId;
use crate::kernel::driver::{Devices, Identity, PORT};
use crate::kernel::resource::Resource;

pub struct Query<'q, 'a> {
    pub devices: &'q mut Devices<'a>,
    pub resources: &'q dyn Fn(NodeId) -> Vec<Resource<'a>>,
    pub arguments: Attributes<'q>,
}

impl Query<'_, '_> {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.devices.settings.devices()).map(NodeId)
    }

    pub fn identity(&self, node: NodeId) -> &Identity {
        &self.devices.list[usize::from(node.0)].identity
    }

    /// An argument that may be left out, but not cut short.
    pub fn optional(&self, attr: Attr) -> Result<Option<u32>> {
        self.arguments.find(attr).map(|_| self.required(attr)).transpose()
    }

    pub fn required(&self, attr: Attr) -> Result<u32> {
        self.arguments.get(attr).ok_or(Errno::INVAL)
    }

    pub fn node(&self) -> Result<NodeId> {
        let index = self.required(Attr::DEV_INDEX)?;
        self.nodes().find(|node| u32::from(node.0) == index).ok_or(Errno::INVAL)
    }

    /// Whether the request names the device's port. It may name no other.
    pub fn has_port(&self) -> Result<bool> {
        match self.optional(Attr::PORT_INDEX)? {
            Some(port) if port != u32::from(PORT) => Err(Errno::INVAL),
            port => Ok(port.is_some()),
        }
    }

    pub fn node_with_port(&self) -> Result<NodeId> {
        if self.has_port()? { self.node() } else { Err(Errno::INVAL) }
    }

    /// The start of each reply about a device.
    pub fn about(&self, node: NodeId) -> Body {
        let name = &self.devices.list[usize::from(node.0)].name;
        Body::default().with(Attr::DEV_INDEX, u32::from(node.0)).with_text(Attr::DEV_NAME, name)
    }

    pub fn about_port(&self, node: NodeId) -> Body {
        self.about(node).with(Attr::PORT_INDEX, u32::from(PORT))
    }
}
