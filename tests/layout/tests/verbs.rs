//! The public verbs structs and constants against rdma-sys, which states them independently from
//! the installed headers.

use std::mem::offset_of;

use ferrule_abi::verbs::*;
use rdma_sys::*;

/// Compares the offsets of fields that both name alike, and of pairs `ours = theirs`.
macro_rules! offsets {
    ($ours:ty, $theirs:ty: $($field:ident)* $(; $($($mine:ident).+ = $($other:ident).+),*)?) => {
        $(assert_eq!(offset_of!($ours, $field), offset_of!($theirs, $field), stringify!($field));)*
        $($(assert_eq!(offset_of!($ours, $($mine).+), offset_of!($theirs, $($other).+));)*)?
    };
}

/// As `offsets`, for structs that are the same size in every release.
macro_rules! same {
    ($ours:ty, $theirs:ty: $($rest:tt)*) => {
        assert_eq!(size_of::<$ours>(), size_of::<$theirs>(), stringify!($theirs));
        offsets!($ours, $theirs: $($rest)*);
    };
}

#[test]
fn objects_have_the_public_layout() {
    same!(Device, ibv_device: node_type transport_type name dev_name dev_path ibdev_path);
    same!(Context, ibv_context: device ops cmd_fd async_fd num_comp_vectors mutex abi_compat);
    same!(ContextOps, ibv_context_ops: poll_cq req_notify_cq post_srq_recv post_send post_recv);
    same!(Pd, ibv_pd: context handle);
    same!(Td, ibv_td: context);
    same!(Mr, ibv_mr: context pd addr length handle lkey rkey);
    same!(Ah, ibv_ah: context pd handle);
    same!(CompChannel, ibv_comp_channel: context fd refcnt);
    same!(Cq, ibv_cq: context channel cq_context handle cqe mutex cond comp_events_completed
        async_events_completed);
    same!(Srq, ibv_srq: context srq_context pd handle mutex cond events_completed);
    same!(Qp, ibv_qp: context qp_context pd send_cq recv_cq srq handle qp_num state qp_type mutex
        cond events_completed);
}

#[test]
fn extended_objects_have_their_functions_in_order() {
    macro_rules! functions {
        ($ours:ty, $theirs:ty: $($name:ident)*) => {
            offsets!($ours, $theirs: ; $(ops.$name = $name),*)
        };
    }
    same!(CqEx, ibv_cq_ex: comp_mask status wr_id);
    functions!(CqEx, ibv_cq_ex: start_poll next_poll end_poll read_opcode read_vendor_err
        read_byte_len read_imm_data read_qp_num read_src_qp read_wc_flags read_slid read_sl
        read_dlid_path_bits);
    offsets!(QpEx, ibv_qp_ex: qp_base comp_mask wr_id wr_flags);
    functions!(QpEx, ibv_qp_ex: wr_atomic_cmp_swp wr_atomic_fetch_add wr_bind_mw wr_local_inv
        wr_rdma_read wr_rdma_write wr_rdma_write_imm wr_send wr_send_imm wr_send_inv wr_send_tso
        wr_set_ud_addr wr_set_xrc_srqn wr_set_inline_data wr_set_inline_data_list wr_set_sge
        wr_set_sge_list wr_start wr_complete wr_abort);
    assert!(size_of::<ibv_qp_ex>() + 16 <= size_of::<driver::VerbsQp>());
}

#[test]
fn requests_and_completions_have_the_public_layout() {
    same!(Sge, ibv_sge: addr length lkey);
    same!(DataBuf, ibv_data_buf: addr length);
    same!(RecvWr, ibv_recv_wr: wr_id next sg_list num_sge);
    same!(SendWr, ibv_send_wr: wr_id next sg_list num_sge opcode send_flags wr;
        imm_data = imm_data_invalidated_rkey_union);
    same!(RdmaTarget, rdma_t: remote_addr rkey);
    same!(AtomicTarget, atomic_t: remote_addr compare_add swap rkey);
    same!(UdTarget, ud_t: ah remote_qpn remote_qkey);
    same!(Wc, ibv_wc: wr_id status opcode vendor_err byte_len qp_num src_qp wc_flags pkey_index
        slid sl dlid_path_bits; imm_data = imm_data_invalidated_rkey_union);
    same!(AsyncEvent, ibv_async_event: element event_type);
}

#[test]
fn attributes_have_the_public_layout() {
    same!(GlobalRoute, ibv_global_route: dgid flow_label sgid_index hop_limit traffic_class);
    same!(AhAttr, ibv_ah_attr: grh dlid sl src_path_bits static_rate is_global port_num);
    same!(CqInitAttrEx, ibv_cq_init_attr_ex: cqe cq_context channel comp_vector wc_flags comp_mask
        flags parent_domain);
    same!(QpCap, ibv_qp_cap: max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data);
    same!(QpInitAttr, ibv_qp_init_attr: qp_context send_cq recv_cq srq cap qp_type sq_sig_all);
    same!(QpInitAttrEx, ibv_qp_init_attr_ex: qp_context send_cq recv_cq srq cap qp_type sq_sig_all
        comp_mask pd xrcd create_flags max_tso_header rwq_ind_tbl rx_hash_conf source_qpn
        send_ops_flags);
    same!(QpAttr, ibv_qp_attr: qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn
        dest_qp_num qp_access_flags cap ah_attr alt_ah_attr pkey_index alt_pkey_index
        en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num
        timeout retry_cnt rnr_retry alt_port_num alt_timeout rate_limit);
    same!(SrqAttr, ibv_srq_attr: max_wr max_sge srq_limit);
    same!(SrqInitAttr, ibv_srq_init_attr: srq_context attr);
    offsets!(ParentDomainInitAttr, ibv_parent_domain_init_attr: pd td comp_mask);
}

#[test]
fn query_results_have_the_public_layout() {
    same!(DeviceAttr, ibv_device_attr: fw_ver node_guid sys_image_guid max_mr_size page_size_cap
        vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq
        max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom
        max_ee_init_rd_atom atomic_cap max_ee max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp
        max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr
        max_srq max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt);
    same!(DeviceAttrEx, ibv_device_attr_ex: orig_attr comp_mask odp_caps completion_timestamp_mask
        hca_core_clock device_cap_flags_ex tso_caps rss_caps max_wq_type_rq packet_pacing_caps
        raw_packet_caps tm_caps cq_mod_caps max_dm_size pci_atomic_caps xrc_odp_caps
        phys_port_cnt_ex);
    offsets!(PortAttr, ibv_port_attr: state max_mtu active_mtu gid_tbl_len port_cap_flags
        max_msg_sz bad_pkey_cntr qkey_viol_cntr pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl
        subnet_timeout init_type_reply active_width active_speed phys_state link_layer flags
        port_cap_flags2);
}
