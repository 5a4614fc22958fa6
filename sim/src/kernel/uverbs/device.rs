//! Verbs on the device itself: its context, its attributes and its GIDs.

use ferrule_abi::uverbs::{
    ExQueryDeviceResp, GID_TYPE_ROCE_V2, GidEntry, OdpCaps, QueryDeviceResp,
};
use ferrule_abi::verbs::LinkLayer;

use super::command::Command;
use crate::base::fault;
use crate::base::refusal::Result;
use crate::base::settings::ODP;
use crate::kernel::driver::{Identity, PORT};
use crate::require;

/// `IB_DEVICE_ON_DEMAND_PAGING`.
const DEVICE_ON_DEMAND_PAGING: u64 = 1 << 31;
/// `IB_ODP_SUPPORT`.
const ODP_SUPPORT: u64 = 1;
/// `IB_ODP_SUPPORT_SEND` and `_RECV`.
const ODP_MESSAGES: u32 = 0b11;
/// Those and `_WRITE`.
const ODP_WRITES: u32 = 0b111;
/// Those and `_READ`, `_ATOMIC` and `_SRQ_RECV`.
const ODP_EVERYTHING: u32 = 0b11_1111;

impl Command<'_> {
    pub fn alloc_context(&mut self) -> Result<()> {
        require!(!self.file.has_context, EINVAL, "the descriptor already has a verbs context");
        self.admit(fault::Call::Context)?;
        self.drive(|driver, call| driver.alloc_context(call))?;
        self.file.has_context = true;
        Ok(())
    }

    pub fn query_device(&self) -> QueryDeviceResp {
        self.driver.device_attr(self.node())
    }

    pub fn query_device_ex(&mut self, room: usize) -> Result<ExQueryDeviceResp> {
        self.drive(|driver, call| driver.query_device(call))?;
        let base = self.query_device();
        let mut reply = ExQueryDeviceResp {
            base,
            response_length: room.min(size_of::<ExQueryDeviceResp>()) as u32,
            device_cap_flags_ex: u64::from(base.device_cap_flags)
                | self.device.identity.extended_caps,
            ..Default::default()
        };
        if self.settings.is_on(&ODP) {
            let per_transport_caps = if self.link_layer() == LinkLayer::UNSPECIFIED {
                [0, 0, ODP_MESSAGES]
            } else {
                [ODP_EVERYTHING, ODP_WRITES, ODP_MESSAGES]
            };
            reply.odp_caps = OdpCaps { general_caps: ODP_SUPPORT, per_transport_caps, reserved: 0 };
            reply.device_cap_flags_ex |= DEVICE_ON_DEMAND_PAGING;
        }
        Ok(reply)
    }

    /// One entry of the GID table, or `None` if it is empty.
    pub fn gid(&self, index: u64) -> Result<Option<GidEntry>> {
        let len = self.driver.port_attr(self.node()).gid_tbl_len;
        require!(index < len.into(), EINVAL, "GID index {index} is past the port's {len} entries");
        let Identity { gids, netdev, .. } = &self.device.identity;
        Ok(gids.get(index as usize).map(|&gid| GidEntry {
            gid: zerocopy::transmute!(gid),
            gid_index: index as u32,
            port_num: PORT.into(),
            gid_type: netdev.as_ref().map_or(0, |_| GID_TYPE_ROCE_V2),
            netdev_ifindex: netdev.as_ref().map_or(0, |netdev| netdev.index),
        }))
    }
}
