//! What queries of a device and its ports return.
//!
//! Padding is spelled out, so that a prefix of one of these can be copied to a caller whose
//! struct is shorter.

#![allow(missing_docs, reason = "fields are named as in C")]

use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::{CountedOps, PortState};
use crate::assert_layout;
use crate::uverbs::OdpCaps;

#[repr(C)]
#[derive(Clone, Copy, Debug, FromZeros, IntoBytes, Immutable)]
pub struct DeviceAttr {
    pub fw_ver: [u8; 64],
    pub node_guid: u64,
    pub sys_image_guid: u64,
    pub max_mr_size: u64,
    pub page_size_cap: u64,
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    pub hw_ver: u32,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub device_cap_flags: u32,
    pub max_sge: u32,
    pub max_sge_rd: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_pd: u32,
    pub max_qp_rd_atom: u32,
    pub max_ee_rd_atom: u32,
    pub max_res_rd_atom: u32,
    pub max_qp_init_rd_atom: u32,
    pub max_ee_init_rd_atom: u32,
    pub atomic_cap: u32,
    pub max_ee: u32,
    pub max_rdd: u32,
    pub max_mw: u32,
    pub max_raw_ipv6_qp: u32,
    pub max_raw_ethy_qp: u32,
    pub max_mcast_grp: u32,
    pub max_mcast_qp_attach: u32,
    pub max_total_mcast_qp_attach: u32,
    pub max_ah: u32,
    pub max_fmr: u32,
    pub max_map_per_fmr: u32,
    pub max_srq: u32,
    pub max_srq_wr: u32,
    pub max_srq_sge: u32,
    pub max_pkeys: u16,
    pub local_ca_ack_delay: u8,
    pub phys_port_cnt: u8,
    pub padding: u32,
}
assert_layout!(DeviceAttr, 232, node_guid: 64, vendor_id: 96, max_qp: 108, atomic_cap: 164, max_pkeys: 224);

/// Capabilities that only other vendors' devices have are kept as plain words.
#[repr(C)]
#[derive(Clone, Copy, Debug, FromZeros, IntoBytes, Immutable)]
pub struct DeviceAttrEx {
    pub orig_attr: DeviceAttr,
    pub comp_mask: u32,
    pub padding: u32,
    pub odp_caps: OdpCaps,
    pub completion_timestamp_mask: u64,
    pub hca_core_clock: u64,
    pub device_cap_flags_ex: u64,
    pub tso_caps: [u32; 2],
    pub rss_caps: [u64; 4],
    pub max_wq_type_rq: u32,
    pub packet_pacing_caps: [u32; 3],
    pub raw_packet_caps: u32,
    pub tm_caps: [u32; 5],
    pub cq_mod_caps: [u16; 4],
    pub max_dm_size: u64,
    pub pci_atomic_caps: [u16; 4],
    pub xrc_odp_caps: u32,
    pub phys_port_cnt_ex: u32,
}
assert_layout!(DeviceAttrEx, 400, comp_mask: 232, odp_caps: 240, device_cap_flags_ex: 280, max_dm_size: 376,
    phys_port_cnt_ex: 396);

/// Before release 49 this ends at `active_speed_ex`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromZeros, IntoBytes, Immutable)]
pub struct PortAttr {
    pub state: PortState,
    pub max_mtu: u32,
    pub active_mtu: u32,
    pub gid_tbl_len: u32,
    pub port_cap_flags: u32,
    pub max_msg_sz: u32,
    pub bad_pkey_cntr: u32,
    pub qkey_viol_cntr: u32,
    pub pkey_tbl_len: u16,
    pub lid: u16,
    pub sm_lid: u16,
    pub lmc: u8,
    pub max_vl_num: u8,
    pub sm_sl: u8,
    pub subnet_timeout: u8,
    pub init_type_reply: u8,
    pub active_width: u8,
    pub active_speed: u8,
    pub phys_state: u8,
    pub link_layer: u8,
    pub flags: u8,
    pub port_cap_flags2: u16,
    pub padding: u16,
    pub active_speed_ex: u32,
}
assert_layout!(PortAttr, 56, pkey_tbl_len: 32, lid: 34, link_layer: 46, port_cap_flags2: 48, active_speed_ex: 52);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromZeros, IntoBytes, Immutable)]
pub struct CompCntrCaps {
    pub max_value: u64,
    pub max_counters: u32,
    pub supported_qp_attach_ops: CountedOps,
}
assert_layout!(CompCntrCaps, 16, max_counters: 8, supported_qp_attach_ops: 12);
