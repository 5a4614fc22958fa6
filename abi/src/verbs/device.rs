//! What queries of a device and its ports return.
//!
//! Padding is spelled out, so that a prefix of one of these can be copied to a caller whose
//! struct is shorter.

#![allow(missing_docs, reason = "fields are named as in C")]

use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::{CountedOps, PortState};
use crate::uverbs::OdpCaps;

c_structs! {
    derive(Clone, Copy, Debug, FromZeros, IntoBytes, Immutable);

    struct DeviceAttr, 232 {
        fw_ver: [u8; 64],
        node_guid @ 64: u64,
        sys_image_guid: u64,
        max_mr_size: u64,
        page_size_cap: u64,
        vendor_id @ 96: u32,
        vendor_part_id: u32,
        hw_ver: u32,
        max_qp @ 108: u32,
        max_qp_wr: u32,
        device_cap_flags: u32,
        max_sge: u32,
        max_sge_rd: u32,
        max_cq: u32,
        max_cqe: u32,
        max_mr: u32,
        max_pd: u32,
        max_qp_rd_atom: u32,
        max_ee_rd_atom: u32,
        max_res_rd_atom: u32,
        max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32,
        atomic_cap @ 164: u32,
        max_ee: u32,
        max_rdd: u32,
        max_mw: u32,
        max_raw_ipv6_qp: u32,
        max_raw_ethy_qp: u32,
        max_mcast_grp: u32,
        max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32,
        max_ah: u32,
        max_fmr: u32,
        max_map_per_fmr: u32,
        max_srq: u32,
        max_srq_wr: u32,
        max_srq_sge: u32,
        max_pkeys @ 224: u16,
        local_ca_ack_delay: u8,
        phys_port_cnt: u8,
        padding: u32,
    }

    /// Capabilities that only other vendors' devices have are kept as plain words.
    struct DeviceAttrEx, 400 {
        orig_attr: DeviceAttr,
        comp_mask @ 232: u32,
        padding: u32,
        odp_caps @ 240: OdpCaps,
        completion_timestamp_mask: u64,
        hca_core_clock: u64,
        device_cap_flags_ex @ 280: u64,
        tso_caps: [u32; 2],
        rss_caps: [u64; 4],
        max_wq_type_rq: u32,
        packet_pacing_caps: [u32; 3],
        raw_packet_caps: u32,
        tm_caps: [u32; 5],
        cq_mod_caps: [u16; 4],
        max_dm_size @ 376: u64,
        pci_atomic_caps: [u16; 4],
        xrc_odp_caps: u32,
        phys_port_cnt_ex @ 396: u32,
    }

    /// Before release 49 this ends at `active_speed_ex`.
    #[derive(Default)]
    struct PortAttr, 56 {
        state: PortState,
        max_mtu: u32,
        active_mtu: u32,
        gid_tbl_len: u32,
        port_cap_flags: u32,
        max_msg_sz: u32,
        bad_pkey_cntr: u32,
        qkey_viol_cntr: u32,
        pkey_tbl_len @ 32: u16,
        lid @ 34: u16,
        sm_lid: u16,
        lmc: u8,
        max_vl_num: u8,
        sm_sl: u8,
        subnet_timeout: u8,
        init_type_reply: u8,
        active_width: u8,
        active_speed: u8,
        phys_state: u8,
        link_layer @ 46: u8,
        flags: u8,
        port_cap_flags2 @ 48: u16,
        padding: u16,
        active_speed_ex @ 52: u32,
    }

    #[derive(Default)]
    struct CompCntrCaps, 16 {
        max_value: u64,
        max_counters @ 8: u32,
        supported_qp_attach_ops @ 12: CountedOps,
    }
}
