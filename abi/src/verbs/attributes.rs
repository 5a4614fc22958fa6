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
use crate::assert_layout;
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

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct GlobalRoute {
    pub dgid: Gid,
    pub flow_label: u32,
    pub sgid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
}
assert_layout!(GlobalRoute, 24, flow_label: 16, sgid_index: 20, hop_limit: 21, traffic_class: 22);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct AhAttr {
    pub grh: GlobalRoute,
    pub dlid: u16,
    pub sl: u8,
    pub src_path_bits: u8,
    pub static_rate: u8,
    pub is_global: u8,
    pub port_num: u8,
}
assert_layout!(AhAttr, 32, dlid: 24, sl: 26, src_path_bits: 27, static_rate: 28, is_global: 29, port_num: 30);

#[repr(C)]
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct CqInitAttrEx {
    pub cqe: u32,
    pub cq_context: *mut c_void,
    pub channel: *mut CompChannel,
    pub comp_vector: u32,
    pub wc_flags: WcFields,
    pub comp_mask: CqInitMask,
    pub flags: CqFlags,
    pub parent_domain: *mut Pd,
}
assert_layout!(CqInitAttrEx, 56, cq_context: 8, channel: 16, comp_vector: 24, wc_flags: 32, comp_mask: 40,
    flags: 44, parent_domain: 48);

#[repr(C)]
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct QpInitAttr {
    pub qp_context: *mut c_void,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub cap: QpCap,
    pub qp_type: QpType,
    pub sq_sig_all: c_int,
}
assert_layout!(QpInitAttr, 64, send_cq: 8, recv_cq: 16, srq: 24, cap: 32, qp_type: 52, sq_sig_all: 56);

/// Begins with the fields of a [`QpInitAttr`].
#[repr(C)]
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct QpInitAttrEx {
    pub qp_context: *mut c_void,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub cap: QpCap,
    pub qp_type: QpType,
    pub sq_sig_all: c_int,
    pub comp_mask: QpInitMask,
    pub pd: *mut Pd,
    pub xrcd: *mut c_void,
    pub create_flags: u32,
    pub max_tso_header: u16,
    pub rwq_ind_tbl: *mut c_void,
    pub rx_hash_conf: [u64; 3],
    pub source_qpn: u32,
    pub send_ops_flags: SendOps,
}
assert_layout!(QpInitAttrEx, 136, cap: 32, qp_type: 52, sq_sig_all: 56, comp_mask: 60, pd: 64, create_flags: 80,
    source_qpn: 120, send_ops_flags: 128);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromZeros)]
pub struct QpAttr {
    pub qp_state: QpState,
    pub cur_qp_state: QpState,
    pub path_mtu: u32,
    pub path_mig_state: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub qp_access_flags: Access,
    pub cap: QpCap,
    pub ah_attr: AhAttr,
    pub alt_ah_attr: AhAttr,
    pub pkey_index: u16,
    pub alt_pkey_index: u16,
    pub en_sqd_async_notify: u8,
    pub sq_draining: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub port_num: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
    pub alt_port_num: u8,
    pub alt_timeout: u8,
    pub rate_limit: u32,
}
assert_layout!(QpAttr, 144, qkey: 16, cap: 36, ah_attr: 56, alt_ah_attr: 88, pkey_index: 120, port_num: 129,
    alt_timeout: 134, rate_limit: 136);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromZeros)]
pub struct SrqAttr {
    pub max_wr: u32,
    pub max_sge: u32,
    pub srq_limit: u32,
}
assert_layout!(SrqAttr, 12, max_sge: 4, srq_limit: 8);

#[repr(C)]
#[derive(Clone, Copy, Debug, FromZeros)]
pub struct SrqInitAttr {
    pub srq_context: *mut c_void,
    pub attr: SrqAttr,
}
assert_layout!(SrqInitAttr, 24, attr: 8);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct TdInitAttr {
    pub comp_mask: u32,
}

/// Without the allocator fields that follow `comp_mask`, which no provider here supports.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct ParentDomainInitAttr {
    pub pd: *mut Pd,
    pub td: *mut Td,
    pub comp_mask: u32,
}
assert_layout!(ParentDomainInitAttr, 24, td: 8, comp_mask: 16);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct CompCntrInitAttr {
    pub comp_mask: u32,
    pub r#type: CompCntrType,
    pub flags: u32,
}
assert_layout!(CompCntrInitAttr, 12, r#type: 4, flags: 8);

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct AttachCompCntrAttr {
    pub comp_mask: u32,
    pub op_mask: CountedOps,
}
assert_layout!(AttachCompCntrAttr, 8, op_mask: 4);
