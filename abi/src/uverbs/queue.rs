//! Commands on completion queues, queue pairs and shared receive queues.
//!
//! A `user_handle` comes back in the object's events, and libibverbs takes it for a pointer.

use crate::verbs::{Access, QpAttrMask, SrqAttrMask};

wire_structs! {
    /// Makes a CQ. `comp_channel` is a descriptor, or -1.
    CreateCq = "ib_uverbs_create_cq", 32 {
        response: u64, user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32,
        reserved: u32,
    }

    /// The reply to [`CreateCq`].
    CreateCqResp = "ib_uverbs_create_cq_resp", 8 { cq_handle: u32, cqe: u32 }

    /// As [`CreateCq`], with flags.
    ExCreateCq = "ib_uverbs_ex_create_cq", 32 {
        user_handle: u64, cqe: u32, comp_vector: u32, comp_channel: i32, comp_mask: u32, flags: u32,
        reserved: u32,
    }

    /// The reply to [`ExCreateCq`].
    ExCreateCqResp = "ib_uverbs_ex_create_cq_resp", 16 {
        base: CreateCqResp, comp_mask: u32, response_length: u32,
    }

    /// Changes a CQ's depth.
    ResizeCq = "ib_uverbs_resize_cq", 16 { response: u64, cq_handle: u32, cqe: u32 }

    /// The reply to [`ResizeCq`].
    ResizeCqResp = "ib_uverbs_resize_cq_resp", 8 { cqe: u32, reserved: u32 }

    /// Asks for an event at the next completion.
    ReqNotifyCq = "ib_uverbs_req_notify_cq", 8 { cq_handle: u32, solicited_only: u32 }

    /// Frees a CQ.
    DestroyCq = "ib_uverbs_destroy_cq", 16 { response: u64, cq_handle: u32, reserved: u32 }

    /// The reply to [`DestroyCq`]: how many events user space has read.
    DestroyCqResp = "ib_uverbs_destroy_cq_resp", 8 {
        comp_events_reported: u32, async_events_reported: u32,
    }

    /// A QP's depths and sizes, as the ioctl carries them.
    QpCap = "ib_uverbs_qp_cap", 20 {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }

    /// Makes a QP.
    CreateQp = "ib_uverbs_create_qp", 56 {
        response: u64, user_handle: u64, pd_handle: u32, send_cq_handle: u32, recv_cq_handle: u32,
        srq_handle: u32, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32, sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8,
    }

    /// The reply to [`CreateQp`].
    CreateQpResp = "ib_uverbs_create_qp_resp", 32 {
        qp_handle: u32, qpn: u32, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32,
        max_recv_sge: u32, max_inline_data: u32, reserved: u32,
    }

    /// As [`CreateQp`], with flags.
    ExCreateQp = "ib_uverbs_ex_create_qp", 64 {
        user_handle: u64, pd_handle: u32, send_cq_handle: u32, recv_cq_handle: u32, srq_handle: u32,
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32, sq_sig_all: u8, qp_type: u8, is_srq: u8, reserved: u8, comp_mask: u32,
        create_flags: u32, rwq_ind_tbl_handle: u32, source_qpn: u32,
    }

    /// The reply to [`ExCreateQp`].
    ExCreateQpResp = "ib_uverbs_ex_create_qp_resp", 40 {
        base: CreateQpResp, comp_mask: u32, response_length: u32,
    }

    /// The address of a connected QP's peer.
    QpDest = "ib_uverbs_qp_dest", 32 {
        dgid: [u8; 16], flow_label: u32, dlid: u16, reserved: u16, sgid_index: u8, hop_limit: u8,
        traffic_class: u8, sl: u8, src_path_bits: u8, static_rate: u8, is_global: u8, port_num: u8,
    }

    /// Asks for a QP's attributes.
    QueryQp = "ib_uverbs_query_qp", 16 { response: u64, qp_handle: u32, attr_mask: QpAttrMask }

    /// The reply to [`QueryQp`].
    QueryQpResp = "ib_uverbs_query_qp_resp", 128 {
        dest: QpDest, alt_dest: QpDest, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32,
        max_recv_sge: u32, max_inline_data: u32, qkey: u32, rq_psn: u32, sq_psn: u32,
        dest_qp_num: u32, qp_access_flags: Access, pkey_index: u16, alt_pkey_index: u16,
        qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8, sq_draining: u8,
        max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8, port_num: u8, timeout: u8,
        retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8, sq_sig_all: u8,
        reserved: [u8; 5],
    }

    /// Sets the attributes that `attr_mask` names.
    ModifyQp = "ib_uverbs_modify_qp", 112 {
        dest: QpDest, alt_dest: QpDest, qp_handle: u32, attr_mask: QpAttrMask, qkey: u32,
        rq_psn: u32, sq_psn: u32, dest_qp_num: u32, qp_access_flags: Access, pkey_index: u16,
        alt_pkey_index: u16, qp_state: u8, cur_qp_state: u8, path_mtu: u8, path_mig_state: u8,
        en_sqd_async_notify: u8, max_rd_atomic: u8, max_dest_rd_atomic: u8, min_rnr_timer: u8,
        port_num: u8, timeout: u8, retry_cnt: u8, rnr_retry: u8, alt_port_num: u8, alt_timeout: u8,
        reserved: [u8; 2],
    }

    /// As [`ModifyQp`], with a rate limit.
    ExModifyQp = "ib_uverbs_ex_modify_qp", 120 { base: ModifyQp, rate_limit: u32, reserved: u32 }

    /// The reply to [`ExModifyQp`].
    ExModifyQpResp = "ib_uverbs_ex_modify_qp_resp", 8 { comp_mask: u32, response_length: u32 }

    /// Frees a QP.
    DestroyQp = "ib_uverbs_destroy_qp", 16 { response: u64, qp_handle: u32, reserved: u32 }

    /// The reply to [`DestroyQp`]: how many events user space has read.
    DestroyQpResp = "ib_uverbs_destroy_qp_resp", 4 { events_reported: u32 }

    /// Adds a QP to a multicast group.
    AttachMcast = "ib_uverbs_attach_mcast", 24 {
        gid: [u8; 16], qp_handle: u32, mlid: u16, reserved: u16,
    }

    /// Takes a QP out of a multicast group.
    DetachMcast = "ib_uverbs_detach_mcast", 24 {
        gid: [u8; 16], qp_handle: u32, mlid: u16, reserved: u16,
    }

    /// Makes an SRQ.
    CreateSrq = "ib_uverbs_create_srq", 32 {
        response: u64, user_handle: u64, pd_handle: u32, max_wr: u32, max_sge: u32, srq_limit: u32,
    }

    /// The reply to [`CreateSrq`].
    CreateSrqResp = "ib_uverbs_create_srq_resp", 16 {
        srq_handle: u32, max_wr: u32, max_sge: u32, srqn: u32,
    }

    /// Resizes an SRQ or arms its limit.
    ModifySrq = "ib_uverbs_modify_srq", 16 {
        srq_handle: u32, attr_mask: SrqAttrMask, max_wr: u32, srq_limit: u32,
    }

    /// Asks for an SRQ's attributes.
    QuerySrq = "ib_uverbs_query_srq", 16 { response: u64, srq_handle: u32, reserved: u32 }

    /// The reply to [`QuerySrq`].
    QuerySrqResp = "ib_uverbs_query_srq_resp", 16 {
        max_wr: u32, max_sge: u32, srq_limit: u32, reserved: u32,
    }

    /// Frees an SRQ.
    DestroySrq = "ib_uverbs_destroy_srq", 16 { response: u64, srq_handle: u32, reserved: u32 }

    /// The reply to [`DestroySrq`]: how many events user space has read.
    DestroySrqResp = "ib_uverbs_destroy_srq_resp", 4 { events_reported: u32 }
}
