//! The multicast groups of one port. A group's GID has one LID while it has members.

use std::collections::HashMap;

use ferrule_abi::uverbs::QueryDeviceResp;

use crate::base::ids::Qpn;
use crate::base::refusal::Result;
use crate::require;

#[derive(Debug)]
struct Group {
    lid: u16,
    members: Vec<Qpn>,
}

/// Every group that a QP of the port is in.
#[derive(Debug, Default)]
pub struct Groups(HashMap<[u8; 16], Group>);

impl Groups {
    /// Adds a QP, unless it is a member.
    pub fn attach(
        &mut self,
        qp: Qpn,
        gid: [u8; 16],
        lid: u16,
        limits: &QueryDeviceResp,
    ) -> Result<()> {
        let (most_groups, most_members) = (limits.max_mcast_grp, limits.max_mcast_qp_attach);
        require!(
            self.0.len() < most_groups as usize || self.0.contains_key(&gid),
            ENOMEM,
            "the device is in {most_groups} multicast groups, which is its limit"
        );
        let group = self.0.entry(gid).or_insert(Group { lid, members: Vec::new() });
        require!(group.lid == lid, EINVAL, "the group has LID {:#x}, not {lid:#x}", group.lid);
        if group.members.contains(&qp) {
            return Ok(());
        }
        require!(
            group.members.len() < most_members as usize,
            ENOMEM,
            "the group has {most_members} QPs of this device, which is the limit"
        );
        group.members.push(qp);
        Ok(())
    }

    /// Removes a member.
    pub fn detach(&mut self, qp: Qpn, gid: [u8; 16]) {
        let Some(group) = self.0.get_mut(&gid) else { return };
        group.members.retain(|&member| member != qp);
        if group.members.is_empty() {
            self.0.remove(&gid);
        }
    }

    /// The QPs that get a datagram sent to this address, in the order in which they joined.
    pub fn members(&self, gid: [u8; 16], lid: u16) -> &[Qpn] {
        self.0.get(&gid).filter(|group| group.lid == lid).map_or(&[], |group| &group.members)
    }
}
