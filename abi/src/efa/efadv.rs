//! The structs and constants of `<infiniband/efadv.h>`, which is generated from this module and
//! the provider's `efadv`. Their comments are written for C programmers.

#![allow(non_camel_case_types, reason = "named as in C")]

use core::ffi::c_int;

use zerocopy::FromZeros;

use crate::verbs::Gid;

/// `device_caps`: SRD QPs can do RDMA reads.
pub const EFADV_DEVICE_ATTR_CAPS_RDMA_READ: u32 = 1 << 0;
/// `device_caps`: `ibv_modify_qp` can set an SRD QP's RNR retry count.
pub const EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: u32 = 1 << 1;
/// `device_caps`: a CQ can have `EFADV_WC_EX_WITH_SGID`.
pub const EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: u32 = 1 << 2;
/// `device_caps`: SRD QPs can do RDMA writes.
pub const EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: u32 = 1 << 3;
/// `device_caps`: a QP can have `EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV`.
pub const EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV: u32 = 1 << 4;
/// `device_caps`: a CQ can have `EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF`.
pub const EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF: u32 = 1 << 5;
/// `device_caps`: the device has completion counters.
pub const EFADV_DEVICE_ATTR_CAPS_COMP_CNTR: u32 = 1 << 6;

/// What `efadv_query_device` returns.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_device_attr {
    /// Zero.
    pub comp_mask: u64,
    /// The deepest send queue.
    pub max_sq_wr: u32,
    /// The most buffers in a receive queue, over all its requests.
    pub max_rq_wr: u32,
    /// The most buffers in a send.
    pub max_sq_sge: u16,
    /// The most buffers in a receive.
    pub max_rq_sge: u16,
    /// The most inline bytes in a 64-byte WQE.
    pub inline_buf_size: u16,
    /// The most inline bytes in any WQE.
    pub inline_buf_size_ex: u16,
    /// `EFADV_DEVICE_ATTR_CAPS_*`.
    pub device_caps: u32,
    /// The longest RDMA read or write, in bytes.
    pub max_rdma_size: u32,
}

/// What `efadv_query_ah` returns.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_ah_attr {
    /// Zero.
    pub comp_mask: u64,
    /// The handle's number, as in WQEs and in a receive completion's `slid`.
    pub ahn: u16,
    /// Zero.
    pub reserved: [u8; 6],
}

/// `efadv_sq_depth_attr.flags`: the QP will have `EFADV_QP_FLAGS_INLINE_WRITE`.
pub const EFADV_SQ_DEPTH_ATTR_INLINE_WRITE: u32 = 1 << 0;

/// The send queue that `efadv_get_max_sq_depth` is asked about.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_sq_depth_attr {
    /// Must be zero.
    pub comp_mask: u64,
    /// `EFADV_SQ_DEPTH_ATTR_*`.
    pub flags: u32,
    /// The most buffers in a send.
    pub max_send_sge: u32,
    /// The most local buffers in an RDMA request.
    pub max_rdma_sge: u32,
    /// The most inline bytes.
    pub max_inline_data: u32,
}

/// The receive queue that `efadv_get_max_rq_depth` is asked about.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_rq_depth_attr {
    /// Must be zero.
    pub comp_mask: u64,
    /// The most buffers in a receive.
    pub max_recv_sge: u32,
}

/// `driver_qp_type`: scalable reliable datagram, which is reliable and unordered.
pub const EFADV_QP_DRIVER_TYPE_SRD: u32 = 0;
/// `efadv_qp_init_attr.flags`: incoming RDMA writes with immediate data consume no receive.
pub const EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV: u16 = 1 << 0;
/// `efadv_qp_init_attr.flags`: RDMA writes may have inline data. WQEs become 128 bytes.
pub const EFADV_QP_FLAGS_INLINE_WRITE: u16 = 1 << 1;
/// `wr_flags`: `efadv_wr_set_processing_hints` will be used.
pub const EFADV_WR_EX_WITH_PROCESSING_HINTS: u64 = 1 << 0;

/// EFA's own attributes of a new QP.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_qp_init_attr {
    /// Must be zero.
    pub comp_mask: u64,
    /// `EFADV_QP_DRIVER_TYPE_SRD`.
    pub driver_qp_type: u32,
    /// `EFADV_QP_FLAGS_*`.
    pub flags: u16,
    /// The service level.
    pub sl: u8,
    /// Must be zero.
    pub reserved: u8,
    /// `EFADV_WR_EX_WITH_*`.
    pub wr_flags: u64,
}

/// `efadv_wq_attr.caps`: WQEs and their completions carry a 64-bit request id.
pub const EFADV_WQ_CAPS_64_BIT_REQ_ID: u16 = 1 << 0;

/// A work queue's ring, for a program that writes to it directly.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_wq_attr {
    /// Zero.
    pub comp_mask: u64,
    /// The ring. It may only be written.
    pub buffer: *mut u8,
    /// The bytes in an entry.
    pub entry_size: u32,
    /// The entries in the ring.
    pub num_entries: u32,
    /// Takes the count of entries written.
    pub doorbell: *mut u32,
    /// The most entries between doorbells.
    pub max_batch: u32,
    /// `EFADV_WQ_CAPS_*`.
    pub caps: u16,
    /// Zero.
    pub reserved: [u8; 2],
}

/// The flags of `efadv_wr_set_processing_hints`.
#[repr(C)]
pub enum efadv_wr_processing_hint {
    /// Favour packet rate over latency.
    EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE = 1 << 0,
}

/// EFA's own work request calls.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_qp {
    /// Zero.
    pub comp_mask: u64,
    /// Behind `efadv_wr_set_processing_hints`.
    pub wr_set_processing_hints: Option<unsafe extern "C" fn(qp: *mut efadv_qp, hints: u32)>,
}

/// `efadv_cq_init_attr.wc_flags`: `efadv_wc_read_sgid` will be used.
pub const EFADV_WC_EX_WITH_SGID: u64 = 1 << 0;
/// `efadv_cq_init_attr.wc_flags`: `efadv_wc_is_unsolicited` will be used.
pub const EFADV_WC_EX_WITH_IS_UNSOLICITED: u64 = 1 << 1;
/// `efadv_cq_init_attr.flags`: the ring is in `ext_mem_dmabuf`.
pub const EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF: u64 = 1 << 0;

/// A CQ ring in the caller's dmabuf.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_cq_dmabuf {
    /// Where this process has mapped the ring, or NULL if it won't poll through libibverbs.
    pub buffer: *mut u8,
    /// The ring's size in bytes.
    pub length: u64,
    /// Its offset in the dmabuf.
    pub offset: u64,
    /// The dmabuf.
    pub fd: i32,
    /// Unused.
    pub reserved: [u8; 4],
}

/// EFA's own attributes of a new CQ.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_cq_init_attr {
    /// Must be zero.
    pub comp_mask: u64,
    /// `EFADV_WC_EX_WITH_*`.
    pub wc_flags: u64,
    /// `EFADV_CQ_INIT_FLAGS_*`.
    pub flags: u64,
    /// Read with `EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF`.
    pub ext_mem_dmabuf: efadv_cq_dmabuf,
}

/// A CQ's ring, for a program that reads it directly.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_cq_attr {
    /// Zero.
    pub comp_mask: u64,
    /// The ring. It may only be read.
    pub buffer: *mut u8,
    /// The bytes in an entry.
    pub entry_size: u32,
    /// The entries in the ring.
    pub num_entries: u32,
    /// The doorbell, or NULL if the CQ has none.
    pub doorbell: *mut u32,
}

/// EFA's own readers of the current completion.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_cq {
    /// Zero.
    pub comp_mask: u64,
    /// Behind `efadv_wc_read_sgid`.
    pub wc_read_sgid: Option<unsafe extern "C" fn(cq: *mut efadv_cq, sgid: *mut Gid) -> c_int>,
    /// Behind `efadv_wc_is_unsolicited`.
    pub wc_is_unsolicited: Option<unsafe extern "C" fn(cq: *mut efadv_cq) -> bool>,
}

/// `efadv_memory_location.type`: the memory is at `ptr`.
pub const EFADV_MEMORY_LOCATION_VA: u8 = 0;
/// `efadv_memory_location.type`: the memory is in `dmabuf`.
pub const EFADV_MEMORY_LOCATION_DMABUF: u8 = 1;

/// A place in a dmabuf.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_dmabuf_location {
    /// The offset in the dmabuf.
    pub offset: u64,
    /// The dmabuf.
    pub fd: i32,
    /// Unused.
    pub reserved: u32,
}

/// Eight aligned bytes of the caller's, where the device keeps a count.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_memory_location {
    /// Their address. For a dmabuf it may be NULL, and libibverbs then can't read the count.
    pub ptr: *mut u8,
    /// Read with `EFADV_MEMORY_LOCATION_DMABUF`.
    pub dmabuf: efadv_dmabuf_location,
    /// `EFADV_MEMORY_LOCATION_*`.
    pub r#type: u8,
    /// Unused.
    pub reserved: [u8; 7],
}

/// `efadv_comp_cntr_init_attr.flags`: count successes in `comp_cntr_ext_mem`.
pub const EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM: u32 = 1 << 0;
/// `efadv_comp_cntr_init_attr.flags`: count errors in `err_cntr_ext_mem`.
pub const EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM: u32 = 1 << 1;

/// EFA's own attributes of a new completion counter.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_comp_cntr_init_attr {
    /// Must be zero.
    pub comp_mask: u64,
    /// `EFADV_COMP_CNTR_INIT_WITH_*`.
    pub flags: u32,
    /// Unused.
    pub reserved: u32,
    /// Where successes are counted.
    pub comp_cntr_ext_mem: efadv_memory_location,
    /// Where errors are counted.
    pub err_cntr_ext_mem: efadv_memory_location,
}

/// `ic_id_validity`: `recv_ic_id` is valid.
pub const EFADV_MR_ATTR_VALIDITY_RECV_IC_ID: u16 = 1 << 0;
/// `ic_id_validity`: `rdma_read_ic_id` is valid.
pub const EFADV_MR_ATTR_VALIDITY_RDMA_READ_IC_ID: u16 = 1 << 1;
/// `ic_id_validity`: `rdma_recv_ic_id` is valid.
pub const EFADV_MR_ATTR_VALIDITY_RDMA_RECV_IC_ID: u16 = 1 << 2;

/// The interconnects by which the device reaches a region.
#[derive(FromZeros)]
#[repr(C)]
pub struct efadv_mr_attr {
    /// Zero.
    pub comp_mask: u64,
    /// `EFADV_MR_ATTR_VALIDITY_*`.
    pub ic_id_validity: u16,
    /// For receives.
    pub recv_ic_id: u16,
    /// For the data that this side's RDMA reads bring.
    pub rdma_read_ic_id: u16,
    /// For incoming RDMA writes.
    pub rdma_recv_ic_id: u16,
}
