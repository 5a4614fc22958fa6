//! What netlink says of devices, their ports, their nodes and their ports' counters.

use ferrule_abi::netlink::{Attr, Body};
use ferrule_abi::rdma_cm;
use ferrule_abi::verbs::LinkLayer;
use ferrule_protocol::DeviceNumber;
use rustix::io::{Errno, Result};

use super::query::Query;
use crate::base::ids::NodeId;

const COUNTERS: (Attr, Attr) = (Attr::STAT_HWCOUNTERS, Attr::STAT_HWCOUNTER_ENTRY);

/// Every network namespace has the devices. They reach a region through its owner's address space,
/// so a child that is forked takes nothing from its parent.
pub fn system() -> Body {
    Body::default().with(Attr::SYS_NETNS_MODE, 1u8).with(Attr::SYS_COPY_ON_FORK, 1u8)
}

fn counter(name: &str) -> Body {
    Body::default().with_text(Attr::STAT_HWCOUNTER_ENTRY_NAME, name)
}

pub fn with_counters<'a>(body: Body, counters: impl IntoIterator<Item = (&'a str, u64)>) -> Body {
    let row = |(name, value)| counter(name).with(Attr::STAT_HWCOUNTER_ENTRY_VALUE, value);
    body.with_table(COUNTERS, counters.into_iter().map(row))
}

impl Query<'_, '_> {
    pub fn describe_device(&self, node: NodeId) -> Body {
        let (identity, attr) = (self.identity(node), self.devices.driver.device_attr(node));
        // Here the port's index is the last one's.
        self.about_port(node)
            .with(Attr::CAP_FLAGS, u64::from(attr.device_cap_flags) | identity.extended_caps)
            .with_text(Attr::FW_VERSION, identity.firmware)
            .with(Attr::NODE_GUID, u64::from_be(attr.node_guid))
            .with(Attr::SYS_IMAGE_GUID, u64::from_be(attr.sys_image_guid))
            .with(Attr::DEV_NODE_TYPE, identity.node_type)
            .with(Attr::DEV_DIM, 0u8)
            .with_text(Attr::DEV_PROTOCOL, identity.protocol)
    }

    pub fn describe_port(&self, node: NodeId) -> Body {
        let (identity, port) = (self.identity(node), self.devices.driver.port_attr(node));
        let mut body = self.about_port(node);
        if LinkLayer(port.link_layer) == LinkLayer::INFINIBAND {
            body = body
                .with(Attr::CAP_FLAGS, u64::from(port.port_cap_flags))
                .with(Attr::SUBNET_PREFIX, (u128::from_be_bytes(identity.gids[0]) >> 64) as u64)
                .with(Attr::LID, u32::from(port.lid))
                .with(Attr::SM_LID, u32::from(port.sm_lid))
                .with(Attr::LMC, port.lmc);
        }
        if let Some(netdev) = &identity.netdev {
            body =
                body.with(Attr::NDEV_INDEX, netdev.index).with_text(Attr::NDEV_NAME, &netdev.name);
        }
        body.with(Attr::PORT_STATE, port.state).with(Attr::PORT_PHYS_STATE, port.phys_state)
    }

    pub fn character_device(&self) -> Result<Body> {
        let kind = self.arguments.text(Attr::CHARDEV_TYPE).ok_or(Errno::INVAL)?;
        let node = self.optional(Attr::DEV_INDEX)?.map(|_| self.node()).transpose()?;
        let describe = |name: &str, number: DeviceNumber, abi_version: u32| {
            Body::default()
                .with(Attr::CHARDEV, u64::from(number))
                .with(Attr::CHARDEV_ABI, u64::from(abi_version))
                .with_text(Attr::CHARDEV_NAME, name)
        };
        match (kind, node, self.has_port()?) {
            ("uverbs", Some(node @ NodeId(index)), false) => {
                let (identity, number) = (self.identity(node), DeviceNumber::uverbs(index));
                let body = describe(&format!("uverbs{index}"), number, identity.abi_version);
                Ok(body.with(Attr::UVERBS_DRIVER_ID, identity.driver_id))
            }
            ("rdma_cm", None, false) if self.identity(NodeId(0)).has_connection_manager() => {
                Ok(describe(kind, DeviceNumber::CM, rdma_cm::ABI_VERSION))
            }
            ("uverbs", _, true) | (_, None, true) => Err(Errno::INVAL),
            ("uverbs", None, _) => Err(Errno::OPNOTSUPP),
            ("rdma_cm", Some(_), _) => Err(Errno::OPNOTSUPP),
            _ => Err(Errno::NOENT),
        }
    }

    /// A reply's start and the port's `hw_counters`, if the driver has any.
    fn port_counters(&self) -> Result<(Body, Vec<(&'static str, u64)>)> {
        let node = self.node_with_port()?;
        let counters = self.devices.driver.counters(node, self.devices.host.now).port;
        if counters.is_empty() || self.identity(node).has_diag_counters {
            return Err(Errno::INVAL);
        }
        Ok((self.about_port(node), counters))
    }

    pub fn counter_values(&self) -> Result<Body> {
        self.port_counters().map(|(body, counters)| with_counters(body, counters))
    }

    pub fn counter_names(&self) -> Result<Body> {
        let (body, counters) = self.port_counters()?;
        let row = |(index, (name, _))| counter(name).with(Attr::STAT_HWCOUNTER_INDEX, index);
        Ok(body.with_table(COUNTERS, (0u32..).zip(counters).map(row)))
    }
}
