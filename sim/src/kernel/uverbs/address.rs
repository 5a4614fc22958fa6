//! Address vectors, address handles and multicast groups.

use ferrule_abi::uverbs::{AhAttr, AttachMcast, DetachMcast, GlobalRoute, QpDest};
use ferrule_abi::verbs::QpType;

use super::command::Command;
use super::handles::{Handle, Object};
use crate::base::fault;
use crate::base::refusal::Result;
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
    pub fn check_address(&self, path: &QpDest) -> Result<()> {
        self.check_port(path.port_num.into())?;
        let index = path.sgid_index;
        let has_source = path.is_global == 0 || self.gid(index.into())?.is_some();
        require!(has_source, ENODATA, "GID {index} of the port is empty");
        Ok(())
    }

    pub fn create_ah(&mut self, pd_handle: Handle, attr: AhAttr) -> Result<Handle> {
        let AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } = attr;
        let GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = grh;
        let link = QpDest { dlid, sl, src_path_bits, static_rate, port_num, ..QpDest::default() };
        let path =
            QpDest { is_global, dgid, flow_label, sgid_index, hop_limit, traffic_class, ..link };
        self.check_port(port_num.into())?;
        let (pd, path) = (self.file.handles.pd(pd_handle)?, normalise(path));
        self.check_address(&path)?;
        self.admit(fault::Call::Ah)?;
        let ah = self.drive(|driver, call| driver.create_ah(call, pd, &path))?;
        Ok(self.file.handles.insert(Object::Ah(pd, ah), &[pd_handle]))
    }

    pub fn attach_mcast(&mut self, command: AttachMcast) -> Result<()> {
        let AttachMcast { qp_handle, gid, mlid: lid, .. } = command;
        let has_multicast = self.query_device().max_mcast_grp > 0;
        let qp = self.file.handles.qp(qp_handle)?;
        if qp.groups.contains(&(gid, lid)) {
            return Ok(());
        }
        require!(has_multicast, EOPNOTSUPP, "this device has no multicast");
        require!(qp.kind == QpType::UD, EINVAL, "only UD QPs join multicast groups");
        require!(gid[0] == 0xff, EINVAL, "a multicast GID starts with 0xff, not {:#x}", gid[0]);
        let is_multicast = MULTICAST_LIDS.contains(&lid);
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
