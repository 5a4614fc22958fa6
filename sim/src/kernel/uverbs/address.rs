//! Address vectors, address handles and multicast groups.

use ferrule_abi::uverbs::{AhAttr, AttachMcast, DetachMcast, GlobalRoute, QpDest};
use ferrule_abi::verbs::{LinkLayer, QpType};

use super::command::Command;
use super::handles::{Handle, Object};
use crate::base::fault;
use crate::base::refusal::Result;
use crate::kernel::roce;
use crate::transport::packet::MULTICAST_LIDS;
use crate::{refusal, require};

/// An address vector as the kernel keeps it: with a route only if it is global.
pub(super) fn normalise(path: QpDest) -> QpDest {
    let QpDest { dlid, sl, src_path_bits, static_rate, port_num, .. } = path;
    match path.is_global {
        0 => QpDest { dlid, sl, src_path_bits, static_rate, port_num, ..QpDest::default() },
        _ => QpDest { is_global: 1, reserved: 0, ..path },
    }
}

impl Command<'_> {
    fn check_address(&self, path: &QpDest) -> Result<()> {
        self.check_port(path.port_num.into())?;
        let index = path.sgid_index;
        let has_source = path.is_global == 0 || self.gid(index.into())?.is_some();
        require!(has_source, ENODATA, "GID {index} of the port is empty");
        Ok(())
    }

    /// Checks a path, and on Ethernet asks for a route and a neighbour as the kernel does.
    pub fn resolve_address(&self, path: QpDest) -> Result<QpDest> {
        self.check_address(&path)?;
        if self.link_layer() != LinkLayer::ETHERNET {
            return Ok(path);
        }
        require!(
            path.is_global != 0,
            EINVAL,
            "RoCE has no LIDs; set is_global, and give the peer's GID and an sgid_index"
        );
        let index = path.sgid_index;
        let [from, to] =
            [self.device.identity.gids[usize::from(index)], path.dgid].map(roce::address);
        if to.is_multicast() {
            return Ok(path);
        }
        require!(
            from.is_ipv4() == to.is_ipv4(),
            EINVAL,
            "GID {index} is {from}, of another family than the dgid {to}; change sgid_index"
        );
        let is_known = self.fabric.iter().any(|it| it.identity.gids.contains(&path.dgid));
        require!(is_known, ETIMEDOUT, "no device of the fabric has the dgid {to}");
        Ok(QpDest { hop_limit: roce::HOP_LIMIT, ..path })
    }

    pub fn create_ah(&mut self, pd_handle: Handle, attr: AhAttr) -> Result<Handle> {
        let AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } = attr;
        let GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = grh;
        let link = QpDest { dlid, sl, src_path_bits, static_rate, port_num, ..QpDest::default() };
        let path =
            QpDest { is_global, dgid, flow_label, sgid_index, hop_limit, traffic_class, ..link };
        self.check_port(port_num.into())?;
        let (pd, path) = (self.file.handles.pd(pd_handle)?, normalise(path));
        let path = self.resolve_address(path)?;
        self.admit(fault::Call::Ah)?;
        let ah = self.drive(|driver, call| driver.create_ah(call, pd, &path))?;
        Ok(self.file.handles.insert(Object::Ah(pd, ah), &[pd_handle]))
    }

    pub fn attach_mcast(&mut self, command: AttachMcast) -> Result<()> {
        let AttachMcast { qp_handle, gid, mlid: lid, .. } = command;
        let has_multicast = self.query_device().max_mcast_grp > 0;
        let is_ethernet = self.link_layer() == LinkLayer::ETHERNET;
        let qp = self.file.handles.qp(qp_handle)?;
        if qp.groups.contains(&(gid, lid)) {
            return Ok(());
        }
        require!(has_multicast, EOPNOTSUPP, "this device has no multicast");
        require!(qp.kind == QpType::UD, EINVAL, "only UD QPs join multicast groups");
        let group = roce::address(gid);
        require!(group.is_multicast(), EINVAL, "the GID {group} is not a multicast address");
        let is_multicast = is_ethernet || MULTICAST_LIDS.contains(&lid);
        require!(is_multicast, EINVAL, "a multicast LID is from 0xc000 to 0xfffe, not {lid:#x}");
        let number = qp.number;
        self.drive(|driver, call| driver.attach_mcast(call, number, gid, lid))?;
        self.file.handles.qp(qp_handle)?.groups.push((gid, lid));
        Ok(())
    }

    pub fn detach_mcast(&mut self, command: DetachMcast) -> Result<()> {
        let DetachMcast { qp_handle, gid, mlid: lid, .. } = command;
        let qp = self.file.handles.qp(qp_handle)?;
        let place = qp.groups.iter().position(|&group| group == (gid, lid));
        qp.groups.swap_remove(place.ok_or_else(|| {
            refusal!(EINVAL, "the QP is in no group with this GID and LID {lid:#x}")
        })?);
        let number = qp.number;
        self.drive(|driver, call| driver.detach_mcast(call, number, gid));
        Ok(())
    }
}
