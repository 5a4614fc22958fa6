//! Command headers, events, and the commands that open and describe a device.

use super::Cmd;
use crate::verbs::EventType;

/// In `device_cap_flags_ex`: a flush can make writes visible.
pub const DEVICE_FLUSH_GLOBAL: u64 = 1 << 38;
/// In `device_cap_flags_ex`: a flush can make writes persistent.
pub const DEVICE_FLUSH_PERSISTENT: u64 = 1 << 39;
/// In `device_cap_flags_ex`: the device has atomic writes.
pub const DEVICE_ATOMIC_WRITE: u64 = 1 << 40;
/// The `gid_type` of a [`GidEntry`] that is an IP address.
pub const GID_TYPE_ROCE_V2: u32 = 2;

wire_structs! {
    /// Starts every command. Lengths count 4-byte words and include this header; in an extended
    /// command they count 8-byte words and cover the core body and reply alone.
    CmdHeader = "ib_uverbs_cmd_hdr", 8 { command: Cmd, in_words: u16, out_words: u16 }

    /// Follows the header of an extended command. Lengths count 8-byte words.
    ExCmdHeader = "ib_uverbs_ex_cmd_hdr", 16 {
        response: u64, provider_in_words: u16, provider_out_words: u16, cmd_hdr_reserved: u32,
    }

    /// What a read of `async_fd` returns. `element` is a `user_handle` or a port number.
    AsyncEvent = "ib_uverbs_async_event_desc", 16 {
        element: u64, event_type: EventType, reserved: u32,
    }

    /// What a read of a completion channel returns: the CQ's `user_handle`.
    CompEvent = "ib_uverbs_comp_event_desc", 8 { cq_handle: u64 }

    /// Makes the descriptor a verbs context.
    GetContext = "ib_uverbs_get_context", 8 { response: u64 }

    /// The reply to [`GetContext`].
    GetContextResp = "ib_uverbs_get_context_resp", 8 { async_fd: u32, num_comp_vectors: u32 }

    /// Opens a completion channel.
    CreateCompChannel = "ib_uverbs_create_comp_channel", 8 { response: u64 }

    /// The reply to [`CreateCompChannel`].
    CreateCompChannelResp = "ib_uverbs_create_comp_channel_resp", 4 { fd: u32 }

    /// Asks for the device's identity and limits.
    QueryDevice = "ib_uverbs_query_device", 8 { response: u64 }

    /// The reply to [`QueryDevice`].
    QueryDeviceResp = "ib_uverbs_query_device_resp", 176 {
        fw_ver: u64,
        /// Big-endian.
        node_guid: u64,
        /// Big-endian.
        sys_image_guid: u64,
        max_mr_size: u64, page_size_cap: u64, vendor_id: u32, vendor_part_id: u32, hw_ver: u32,
        max_qp: u32, max_qp_wr: u32, device_cap_flags: u32, max_sge: u32, max_sge_rd: u32,
        max_cq: u32, max_cqe: u32, max_mr: u32, max_pd: u32, max_qp_rd_atom: u32,
        max_ee_rd_atom: u32, max_res_rd_atom: u32, max_qp_init_rd_atom: u32,
        max_ee_init_rd_atom: u32, atomic_cap: u32, max_ee: u32, max_rdd: u32, max_mw: u32,
        max_raw_ipv6_qp: u32, max_raw_ethy_qp: u32, max_mcast_grp: u32, max_mcast_qp_attach: u32,
        max_total_mcast_qp_attach: u32, max_ah: u32, max_fmr: u32, max_map_per_fmr: u32,
        max_srq: u32, max_srq_wr: u32, max_srq_sge: u32, max_pkeys: u16, local_ca_ack_delay: u8,
        phys_port_cnt: u8, reserved: [u8; 4],
    }

    /// As [`QueryDevice`], with later capabilities and the driver's own.
    ExQueryDevice = "ib_uverbs_ex_query_device", 8 { comp_mask: u32, reserved: u32 }

    /// What on-demand paging supports.
    OdpCaps = "ib_uverbs_odp_caps", 24 {
        general_caps: u64,
        /// RC, UC and UD.
        per_transport_caps: [u32; 3],
        reserved: u32,
    }

    /// Limits of receive-side scaling.
    RssCaps = "ib_uverbs_rss_caps", 16 {
        supported_qpts: u32, max_rwq_indirection_tables: u32, max_rwq_indirection_table_size: u32,
        reserved: u32,
    }

    /// Limits of tag matching.
    TmCaps = "ib_uverbs_tm_caps", 24 {
        max_rndv_hdr_size: u32, max_num_tags: u32, flags: u32, max_ops: u32, max_sge: u32,
        reserved: u32,
    }

    /// Limits of completion moderation.
    CqModerationCaps = "ib_uverbs_cq_moderation_caps", 8 {
        max_cq_moderation_count: u16, max_cq_moderation_period: u16, reserved: u32,
    }

    /// The reply to [`ExQueryDevice`], valid up to `response_length`.
    ExQueryDeviceResp = "ib_uverbs_ex_query_device_resp", 304 {
        base: QueryDeviceResp, comp_mask: u32, response_length: u32, odp_caps: OdpCaps,
        timestamp_mask: u64, hca_core_clock: u64, device_cap_flags_ex: u64, rss_caps: RssCaps,
        max_wq_type_rq: u32, raw_packet_caps: u32, tm_caps: TmCaps,
        cq_moderation_caps: CqModerationCaps, max_dm_size: u64, xrc_odp_caps: u32, reserved: u32,
    }

    /// Asks for a port's state.
    QueryPort = "ib_uverbs_query_port", 16 { response: u64, port_num: u8, reserved: [u8; 7] }

    /// The reply to [`QueryPort`].
    QueryPortResp = "ib_uverbs_query_port_resp", 40 {
        port_cap_flags: u32, max_msg_sz: u32, bad_pkey_cntr: u32, qkey_viol_cntr: u32,
        gid_tbl_len: u32, pkey_tbl_len: u16, lid: u16, sm_lid: u16, state: u8, max_mtu: u8,
        active_mtu: u8, lmc: u8, max_vl_num: u8, sm_sl: u8, subnet_timeout: u8, init_type_reply: u8,
        active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8, reserved: u8,
    }

    /// The reply to the ioctl form of [`QueryPort`].
    QueryPortRespEx = "ib_uverbs_query_port_resp_ex", 48 {
        legacy_resp: QueryPortResp, port_cap_flags2: u16, reserved: [u8; 2], active_speed_ex: u32,
    }

    /// One row of a port's GID table.
    GidEntry = "ib_uverbs_gid_entry", 32 {
        gid: [u64; 2], gid_index: u32, port_num: u32, gid_type: u32, netdev_ifindex: u32,
    }
}
