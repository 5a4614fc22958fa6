//! The subnet's multicast groups. A group has a LID and a Q_Key for as long as it has members.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};

use ferrule_abi::rdma_cm::PortSpace;

use super::address::Address;
use super::id::Handle;
use crate::base::slots::Slots;
use crate::transport::packet::MULTICAST_LIDS;

const MAX_MEMBERSHIPS: u32 = 1 << 16;
/// What follows `ff12` in a group that was named by an IPv4 or IPv6 address, or by the subnet.
const IPV4_SIGNATURE: u16 = 0x401b;
const IPV6_SIGNATURE: u16 = 0x601b;
const SUBNET_SIGNATURE: u16 = 0xa01b;

type Mgid = [u8; 16];

/// One id's place in a group.
pub struct Membership {
    pub member: Handle,
    /// None if the join failed.
    pub group: Option<Mgid>,
    pub events_read: u32,
}

struct Group {
    slot: u32,
    qkey: u32,
    members: u32,
}

pub struct Groups {
    pub memberships: Slots<Membership>,
    by_mgid: HashMap<Mgid, Group>,
    lids: Slots<()>,
    last_assigned: u64,
}

impl Default for Groups {
    fn default() -> Self {
        Self {
            memberships: Slots::new("multicast membership", MAX_MEMBERSHIPS),
            by_mgid: HashMap::new(),
            lids: Slots::new("multicast LID", MULTICAST_LIDS.len() as u32),
            last_assigned: 0,
        }
    }
}

impl Groups {
    /// The group that an address stands for. A wildcard asks for a new one.
    pub fn mgid(&mut self, address: Address, space: PortSpace, pkey: u16) -> Mgid {
        let compose = |signature: u16, rest: u128| {
            let prefix = 0xff12 << 32 | u128::from(signature) << 16 | u128::from(pkey | 0x8000);
            (prefix << 80 | rest & !0 >> 48).to_be_bytes()
        };
        // The UDP port space keeps out of IPoIB's own groups.
        let own =
            |signature| if space == PortSpace::UDP { signature & 0xff00 | 1 } else { signature };
        let is_mgid = |it: Ipv6Addr| {
            matches!(it.segments(), [0xff10..=0xff1f, SUBNET_SIGNATURE, ..])
                || matches!(address, Address::Ib(_))
        };
        match address.host() {
            host if host.is_unspecified() || host.is_loopback() => {
                self.last_assigned += 1;
                compose(SUBNET_SIGNATURE, self.last_assigned.into())
            }
            IpAddr::V6(it) if is_mgid(it) => it.octets(),
            IpAddr::V6(it) => compose(own(IPV6_SIGNATURE), it.to_bits()),
            IpAddr::V4(it) => compose(own(IPV4_SIGNATURE), (it.to_bits() & !0 >> 4).into()),
        }
    }

    /// Puts a membership in a group, and returns its LID unless the subnet refuses.
    pub fn join(&mut self, membership: u32, mgid: Mgid, qkey: u32) -> Option<u16> {
        if Ipv6Addr::from(mgid).is_multicast() && !self.by_mgid.contains_key(&mgid) {
            self.by_mgid.insert(mgid, Group { slot: self.lids.insert(()).ok()?, qkey, members: 0 });
        }
        let group = self.by_mgid.get_mut(&mgid).filter(|group| group.qkey == qkey)?;
        group.members += 1;
        self.memberships[membership].group = Some(mgid);
        Some(MULTICAST_LIDS.start + group.slot as u16)
    }

    /// Ends a membership, and returns how many of its events were read.
    pub fn leave(&mut self, membership: u32) -> u32 {
        let left = self.memberships.remove(membership, |_| 0).expect("the membership exists");
        if let Some(mgid) = left.group {
            let group = self.by_mgid.get_mut(&mgid).expect("a group outlives its members");
            group.members -= 1;
            if group.members == 0 {
                self.lids.remove(group.slot, |()| 0).expect("a group has its LID");
                self.by_mgid.remove(&mgid);
            }
        }
        left.events_read
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.by_mgid.is_empty()
    }
}
