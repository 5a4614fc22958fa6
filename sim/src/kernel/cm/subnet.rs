//! The devices as one subnet, of InfiniBand or of Ethernet: which has an address, and the paths between them.

use std::net::IpAddr;
use std::ops::Index;
use std::time::Duration;

use ferrule_abi::rdma_cm::{PathRecord, UserPathRec};
use ferrule_abi::uverbs::{AhAttr, GlobalRoute};

use super::address::{Address, ServiceId};
use crate::base::fault::Hooks;
use crate::base::ids::NodeId;
use crate::base::refusal::Result;
use crate::kernel::driver::PORT;
use crate::kernel::roce;
use crate::refusal;

/// The `ibv_rate` of every InfiniBand path and group: 100 Gb/s.
pub const RATE: u8 = 16;
/// OpenSM's default, about a second, as a power of two times 4.096 µs.
const PACKET_LIFETIME: u8 = 18;
/// Linux's choice on Ethernet, where there is nobody to ask.
const ROCE_PACKET_LIFETIME: u8 = 16;
const EXACTLY: u8 = 2 << 6;
const REVERSIBLE: u8 = 1 << 7;

/// A device's only port.
pub struct Port {
    pub node_guid: u64,
    pub gids: Vec<[u8; 16]>,
    pub is_ethernet: bool,
    pub can_flush: bool,
    pub lid: u16,
    pub mtu: u8,
    pub pkeys: Vec<u16>,
    pub hooks: Hooks,
}

impl Port {
    /// Which GID stands for an address: its own, or else the first of its family.
    pub fn gid_index(&self, address: Address) -> u8 {
        let (host, gids) = (address.host().to_canonical(), || self.gids.iter());
        let own = gids().position(|&gid| roce::address(gid) == host);
        let alike = gids().position(|&gid| roce::address(gid).is_ipv4() == host.is_ipv4());
        own.or(alike).unwrap_or(0) as u8
    }

    pub fn gid_for(&self, address: Address) -> [u8; 16] {
        self.gids[usize::from(self.gid_index(address))]
    }

    /// Whether `path` ends here.
    pub fn ends(&self, Path(path): Path) -> bool {
        if self.is_ethernet { self.gids.contains(&path.dgid) } else { self.lid == path.dlid.get() }
    }

    pub fn pkey_index(&self, pkey: u16) -> Result<u16> {
        let index = self.pkeys.iter().position(|entry| (entry ^ pkey) & 0x7fff == 0);
        let index = index.ok_or_else(|| refusal!(ENOENT, "the port has no P_Key {pkey:#x}"))?;
        Ok(index as u16)
    }
}

/// The ports, of which there is at least one.
pub struct Subnet(pub Vec<Port>);

impl Index<NodeId> for Subnet {
    type Output = Port;

    fn index(&self, node: NodeId) -> &Port {
        &self.0[usize::from(node.0)]
    }
}

impl Subnet {
    pub fn find(&self, is_wanted: impl Fn(&Port) -> bool) -> Option<NodeId> {
        self.0.iter().position(is_wanted).map(|index| NodeId(index as u16))
    }

    /// The device that has one of the host's addresses: the Nth for 127.N.x.x, or else the first.
    pub fn owner(&self, address: IpAddr) -> NodeId {
        match address.to_canonical() {
            IpAddr::V4(it) if it.is_loopback() && usize::from(it.octets()[1]) < self.0.len() => {
                NodeId(it.octets()[1].into())
            }
            _ => NodeId(0),
        }
    }

    /// The path between two ports, each given with one of its GIDs.
    pub fn path(
        &self,
        ends: [(NodeId, [u8; 16]); 2],
        pkey: u16,
        service: ServiceId,
        tos: u8,
    ) -> Path {
        let [(from, sgid), (to, dgid)] = ends.map(|(node, gid)| (&self[node], gid));
        let record = PathRecord {
            service_id: service.into(),
            dgid,
            sgid,
            dlid: to.lid.into(),
            slid: from.lid.into(),
            reversible_numpath: REVERSIBLE,
            pkey: pkey.into(),
            mtu: EXACTLY | from.mtu.min(to.mtu),
            rate: EXACTLY | RATE,
            packetlifetime: EXACTLY | PACKET_LIFETIME,
            ..Default::default()
        };
        // On InfiniBand `tos` only asks the subnet for a class of service, and this subnet has one.
        if !from.is_ethernet {
            return Path(record);
        }
        Path(PathRecord {
            flowlabel_hoplimit: u32::from(roce::HOP_LIMIT).into(),
            tclass: tos,
            rate: EXACTLY,
            packetlifetime: EXACTLY | ROCE_PACKET_LIFETIME,
            ..record
        })
    }
}

/// One of InfiniBand's times, which the kernel rounds to a power of two of milliseconds.
pub fn time(exponent: u8) -> Duration {
    Duration::from_millis(1 << exponent.clamp(8, 31) >> 8)
}

/// A path from the subnet administrator, or one that a program has made up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Path(pub PathRecord);

impl Path {
    /// As the receiver of a request for `service` sees it.
    pub fn reversed(self, service: ServiceId) -> Self {
        let Self(it @ PathRecord { dgid, sgid, dlid, slid, .. }) = self;
        let service_id = service.into();
        Self(PathRecord { service_id, dgid: sgid, sgid: dgid, dlid: slid, slid: dlid, ..it })
    }

    pub fn mtu(&self) -> u8 {
        self.0.mtu & 0x3f
    }

    pub fn packet_lifetime(&self) -> u8 {
        self.0.packetlifetime & 0x3f
    }

    /// A packet's time there and back, as a QP's `timeout`.
    pub fn round_trip(&self) -> u8 {
        (self.packet_lifetime() + 1).min(31)
    }

    pub fn ah_attr(&self, sgid_index: u8) -> AhAttr {
        let it = self.user_record();
        let is_global = it.hop_limit > 0;
        let grh = GlobalRoute {
            dgid: it.dgid,
            flow_label: it.flow_label.get(),
            sgid_index,
            hop_limit: it.hop_limit,
            traffic_class: it.traffic_class,
            ..Default::default()
        };
        AhAttr {
            grh: if is_global { grh } else { GlobalRoute::default() },
            dlid: it.dlid.get(),
            sl: it.sl,
            static_rate: it.rate,
            is_global: is_global.into(),
            port_num: PORT,
            ..Default::default()
        }
    }

    pub fn user_record(&self) -> UserPathRec {
        let Self(it) = self;
        let flow = it.flowlabel_hoplimit.get();
        UserPathRec {
            dgid: it.dgid,
            sgid: it.sgid,
            dlid: it.dlid,
            slid: it.slid,
            raw_traffic: flow >> 31,
            flow_label: (flow >> 8 & 0xf_ffff).into(),
            reversible: (it.reversible_numpath >> 7).into(),
            mtu: self.mtu().into(),
            pkey: it.pkey,
            hop_limit: flow as u8,
            traffic_class: it.tclass,
            numb_path: it.reversible_numpath & !REVERSIBLE,
            sl: it.qosclass_sl.get() as u8 & 0xf,
            mtu_selector: it.mtu >> 6,
            rate_selector: it.rate >> 6,
            rate: it.rate & 0x3f,
            packet_life_time_selector: it.packetlifetime >> 6,
            packet_life_time: self.packet_lifetime(),
            preference: it.preference,
        }
    }
}
