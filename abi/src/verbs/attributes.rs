//! What callers pass to create and modify objects.
//!
//! A caller's struct may end at the last field that its mask names, and leave others unset.

#![allow(missing_docs, reason = "fields are named as in C")]

use core::ffi::{c_int, c_void};

use zerocopy::FromZeros;

use super::{
    Access, CompChannel, CompCntrType, CountedOps, Cq, CqFlags, CqInitMask, Pd, QpInitMask,
    QpState, QpType, SendOps, Srq, Td, WcFields,
};
pub use crate::uverbs::QpCap;

/// A port's global address.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromZeros)]
pub struct Gid(pub [u8; 16]);

impl core::fmt::Display for Gid {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        core::net::Ipv6Addr::from(self.0).fmt(formatter)
    }
}

c_structs! {
    derive(Clone, Copy, Debug);

    #[derive(Default, FromZeros)]
    struct GlobalRoute, 24 {
        dgid: Gid,
        flow_label @ 16: u32,
        sgid_index @ 20: u8,
        hop_limit @ 21: u8,
        traffic_class @ 22: u8,
    }

    #[derive(Default, FromZeros)]
    struct AhAttr, 32 {
        grh: GlobalRoute,
        dlid @ 24: u16,
        sl @ 26: u8,
        src_path_bits @ 27: u8,
        static_rate @ 28: u8,
        is_global @ 29: u8,
        port_num @ 30: u8,
    }

    #[derive(FromZeros)]
    struct CqInitAttrEx, 56 {
        cqe: u32,
        cq_context @ 8: *mut c_void,
        channel @ 16: *mut CompChannel,
        comp_vector @ 24: u32,
        wc_flags @ 32: WcFields,
        comp_mask @ 40: CqInitMask,
        flags @ 44: CqFlags,
        parent_domain @ 48: *mut Pd,
    }

    #[derive(FromZeros)]
    struct QpInitAttr, 64 {
        qp_context: *mut c_void,
        send_cq @ 8: *mut Cq,
        recv_cq @ 16: *mut Cq,
        srq @ 24: *mut Srq,
        cap @ 32: QpCap,
        qp_type @ 52: QpType,
        sq_sig_all @ 56: c_int,
    }

    /// Begins with the fields of a [`QpInitAttr`].
    #[derive(FromZeros)]
    struct QpInitAttrEx, 136 {
        qp_context: *mut c_void,
        send_cq: *mut Cq,
        recv_cq: *mut Cq,
        srq: *mut Srq,
        cap @ 32: QpCap,
        qp_type @ 52: QpType,
        sq_sig_all @ 56: c_int,
        comp_mask @ 60: QpInitMask,
        pd @ 64: *mut Pd,
        xrcd: *mut c_void,
        create_flags @ 80: u32,
        max_tso_header: u16,
        rwq_ind_tbl: *mut c_void,
        rx_hash_conf: [u64; 3],
        source_qpn @ 120: u32,
        send_ops_flags @ 128: SendOps,
    }

    #[derive(Default, FromZeros)]
    struct QpAttr, 144 {
        qp_state: QpState,
        cur_qp_state: QpState,
        path_mtu: u32,
        path_mig_state: u32,
        qkey @ 16: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        qp_access_flags: Access,
        cap @ 36: QpCap,
        ah_attr @ 56: AhAttr,
        alt_ah_attr @ 88: AhAttr,
        pkey_index @ 120: u16,
        alt_pkey_index: u16,
        en_sqd_async_notify: u8,
        sq_draining: u8,
        max_rd_atomic: u8,
        max_dest_rd_atomic: u8,
        min_rnr_timer: u8,
        port_num @ 129: u8,
        timeout: u8,
        retry_cnt: u8,
        rnr_retry: u8,
        alt_port_num: u8,
        alt_timeout @ 134: u8,
        rate_limit @ 136: u32,
    }

    #[derive(Default, PartialEq, Eq, FromZeros)]
    struct SrqAttr, 12 {
        max_wr: u32,
        max_sge @ 4: u32,
        srq_limit @ 8: u32,
    }

    #[derive(FromZeros)]
    struct SrqInitAttr, 24 {
        srq_context: *mut c_void,
        attr @ 8: SrqAttr,
    }

    /// As far as an SRQ that is neither XRC nor tag matching needs it.
    struct SrqInitAttrEx, 40 {
        srq_context: *mut c_void,
        attr @ 8: SrqAttr,
        comp_mask @ 20: super::SrqInitMask,
        srq_type @ 24: u32,
        pd @ 32: *mut Pd,
    }

    #[derive(Default)]
    struct TdInitAttr, 4 {
        comp_mask: u32,
    }

    /// Without the allocator fields that follow `comp_mask`, which no provider here supports.
    struct ParentDomainInitAttr, 24 {
        pd: *mut Pd,
        td @ 8: *mut Td,
        comp_mask @ 16: u32,
    }

    #[derive(Default)]
    struct CompCntrInitAttr, 12 {
        comp_mask: u32,
        r#type @ 4: CompCntrType,
        flags @ 8: u32,
    }

    #[derive(Default)]
    struct AttachCompCntrAttr, 8 {
        comp_mask: u32,
        op_mask @ 4: CountedOps,
    }
}
