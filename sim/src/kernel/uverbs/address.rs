//! Addresses: their two wire forms, address handles and multicast groups.

use ferrule_abi::uverbs::{self as wire, QpDest};

use super::command::Command;
use super::handles::{Handle, Object};
use crate::base::fault;
use crate::base::refusal::Result;
use crate::kernel::driver::{AhAttr, GlobalRoute};
use crate::transport::qp_state::QpType;
use crate::{refusal, require};

const MULTICAST_LIDS: std::ops::Range<u16> = 0xc000..0xffff;
const MULTICAST_GID_PREFIX: u8 = 0xff;

impl From<wire::AhAttr> for AhAttr {
    fn from(wire: wire::AhAttr) -> Self {
        let wire::AhAttr { grh, dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } =
            wire;
        let wire::GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = grh;
        let grh = GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class };
        Self {
            grh: (is_global != 0).then_some(grh),
            dlid,
            sl,
            src_path_bits,
            static_rate,
            port_num,
        }
    }
}

impl From<QpDest> for AhAttr {
    fn from(wire: QpDest) -> Self {
        let QpDest { dlid, sl, src_path_bits, static_rate, is_global, port_num, .. } = wire;
        let QpDest { dgid, flow_label, sgid_index, hop_limit, traffic_class, .. } = wire;
        let grh = GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class };
        Self {
            grh: (is_global != 0).then_some(grh),
            dlid,
            sl,
            src_path_bits,
            static_rate,
            port_num,
        }
    }
}

impl From<AhAttr> for QpDest {
    fn from(attr: AhAttr) -> Self {
        let AhAttr { grh, dlid, sl, src_path_bits, static_rate, port_num } = attr;
        let GlobalRoute { dgid, flow_label, sgid_index, hop_limit, traffic_class } =
            grh.unwrap_or_default();
        let is_global = grh.is_some().into();
        Self {
            dgid,
            flow_label,
            dlid,
            reserved: 0,
            sgid_index,
            hop_limit,
            traffic_class,
            sl,
            src_path_bits,
            static_rate,
            is_global,
            port_num,
        }
    }
}

impl Command<'_> {
    pub fn check_address(&self, address: &AhAttr) -> Result<()> {
        self.check_port(address.port_num.into())?;
        if let Some(grh) = address.grh {
            require!(
                self.gid(grh.sgid_index.into())?.is_some(),
                ENODATA,
                "GID {} of the port is empty",
                grh.sgid_index
            );
        }
        Ok(())
    }

    pub fn create_ah(&mut self, pd_handle: Handle, address: &AhAttr) -> Result<Handle> {
        self.check_port(address.port_num.into())?;
        let pd = self.file.handles.pd(pd_handle)?;
        self.check_address(address)?;
        self.admit(fault::Call::Ah)?;
        let ah = self.drive(|driver, call| driver.create_ah(call, pd, address))?;
        Ok(self.file.handles.insert(Object::Ah(pd, ah), &[pd_handle]))
    }

    pub fn attach_mcast(&mut self, qp_handle: Handle, gid: [u8; 16], lid: u16) -> Result<()> {
        let has_multicast = self.query_device().max_mcast_grp > 0;
        let qp = self.file.handles.qp(qp_handle)?;
        if qp.groups.contains(&(gid, lid)) {
            return Ok(());
        }
        require!(has_multicast, EOPNOTSUPP, "this device has no multicast");
        require!(qp.kind == QpType::Ud, EINVAL, "only UD QPs join multicast groups");
        require!(
            gid[0] == MULTICAST_GID_PREFIX,
            EINVAL,
            "a multicast GID starts with 0xff, not {:#x}",
            gid[0]
        );
        require!(
            MULTICAST_LIDS.contains(&lid),
            EINVAL,
            "LID {lid:#x} is outside the multicast range 0xc000 to 0xfffe"
        );
        let number = qp.number;
        self.drive(|driver, call| driver.attach_mcast(call, number, gid, lid))?;
        self.file.handles.qp(qp_handle)?.groups.push((gid, lid));
        Ok(())
    }

    pub fn detach_mcast(&mut self, qp_handle: Handle, gid: [u8; 16], lid: u16) -> Result<()> {
        let qp = self.file.handles.qp(qp_handle)?;
        let place = qp.groups.iter().position(|&group| group == (gid, lid));
        qp.groups.swap_remove(place.ok_or_else(|| {
            refusal!(EINVAL, "the QP is in no group with this GID and LID {lid:#x}")
        })?);
        let number = qp.number;
        self.drive(|driver, call| driver.detach_mcast(call, number, gid, lid))
    }
}
