//! The driver's own part of each uverbs command and response, and its ioctl ids.
//!
//! Older kernels know only a prefix of each struct. They accept a longer command if its tail is
//! zero and leave the tail of a longer response alone, so both start out zeroed.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::assert_layout;

/// Input to `GET_CONTEXT`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct AllocContext {
    /// The device limits that the provider obeys. The kernel refuses one that would break a limit.
    pub supported_caps: u32,
    /// Ignored.
    pub reserved: [u8; 4],
}
assert_layout!(AllocContext, 8, supported_caps: 0, reserved: 4);

impl AllocContext {
    /// The provider obeys [`AllocContextResponse::max_tx_batch`].
    pub const TX_BATCH: u32 = 1 << 0;
    /// The provider obeys [`AllocContextResponse::min_sq_wr`].
    pub const MIN_SQ_WR: u32 = 1 << 1;
}

/// Reply to `GET_CONTEXT`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct AllocContextResponse {
    /// Zero.
    pub comp_mask: u32,
    /// The commands whose replies carry driver data.
    pub cmds_supp_udata_mask: u32,
    /// How many rings make up each CQ.
    pub sub_cqs_per_cq: u16,
    /// The most inline bytes in a 64-byte WQE.
    pub inline_buf_size: u16,
    /// The largest send ring, in bytes.
    pub max_llq_size: u32,
    /// The most 64-byte units that may be written between doorbells, or 0 for no limit.
    pub max_tx_batch: u16,
    /// The shallowest send ring, or 0 for no limit.
    pub min_sq_wr: u16,
    /// The most inline bytes in a 128-byte WQE, or 0 from a kernel that has none.
    pub inline_buf_size_ex: u16,
    /// Zero.
    pub reserved: [u8; 2],
}
assert_layout!(AllocContextResponse, 24, comp_mask: 0, cmds_supp_udata_mask: 4, sub_cqs_per_cq: 8,
    inline_buf_size: 10, max_llq_size: 12, max_tx_batch: 16, min_sq_wr: 18, inline_buf_size_ex: 20);

impl AllocContextResponse {
    /// The extended device query returns a [`QueryDeviceResponse`].
    pub const UDATA_QUERY_DEVICE: u32 = 1 << 0;
    /// `CREATE_AH` returns a [`CreateAhResponse`].
    pub const UDATA_CREATE_AH: u32 = 1 << 1;
}

/// Reply to the extended `QUERY_DEVICE`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct QueryDeviceResponse {
    /// Zero.
    pub comp_mask: u32,
    /// The deepest send queue.
    pub max_sq_wr: u32,
    /// The most descriptors in a receive ring.
    pub max_rq_wr: u32,
    /// The most buffers in a send.
    pub max_sq_sge: u16,
    /// The most buffers in a receive.
    pub max_rq_sge: u16,
    /// The longest RDMA read or write, in bytes.
    pub max_rdma_size: u32,
    /// The bits of [`DeviceCaps`].
    pub device_caps: u32,
}
assert_layout!(QueryDeviceResponse, 24, comp_mask: 0, max_sq_wr: 4, max_rq_wr: 8, max_sq_sge: 12,
    max_rq_sge: 14, max_rdma_size: 16, device_caps: 20);

bitflags::bitflags! {
    /// What the kernel and the device can do together.
    #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
    pub struct DeviceCaps: u32 {
        /// RDMA read on SRD.
        const RDMA_READ = 1 << 0;
        /// A settable RNR retry count.
        const RNR_RETRY = 1 << 1;
        /// Completion channels.
        const CQ_NOTIFICATIONS = 1 << 2;
        /// Receive completions can name an unknown sender's GID.
        const CQ_WITH_SGID = 1 << 3;
        /// Each aligned 128 bytes of a message arrive in order.
        const DATA_POLLING_128 = 1 << 4;
        /// RDMA write on SRD.
        const RDMA_WRITE = 1 << 5;
        /// RDMA write with immediate data that consumes no receive.
        const UNSOLICITED_WRITE_RECV = 1 << 6;
        /// A CQ's ring can be the caller's memory.
        const CQ_WITH_EXT_MEM = 1 << 7;
        /// Completion counters.
        const COMP_CNTR = 1 << 8;
        /// Sends carry a 64-bit request id through to their completions.
        const SQ_64_BIT_REQ_ID = 1 << 9;
    }
}

/// Reply to `ALLOC_PD`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct AllocPdResponse {
    /// Zero.
    pub comp_mask: u32,
    /// The device's number for the PD.
    pub pdn: u16,
    /// Zero.
    pub reserved: [u8; 2],
}
assert_layout!(AllocPdResponse, 8, comp_mask: 0, pdn: 4);

/// Input to `CREATE_CQ`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct CreateCq {
    /// Must be zero.
    pub comp_mask: u32,
    /// 16 or 32 bytes.
    pub cq_entry_size: u32,
    /// Must equal [`AllocContextResponse::sub_cqs_per_cq`].
    pub num_sub_cqs: u16,
    /// The `WITH_` constants.
    pub flags: u8,
    /// Must be zero.
    pub reserved: [u8; 5],
}
assert_layout!(CreateCq, 16, comp_mask: 0, cq_entry_size: 4, num_sub_cqs: 8, flags: 10, reserved: 11);

impl CreateCq {
    /// The CQ raises events, and has a doorbell.
    pub const WITH_COMPLETION_CHANNEL: u8 = 1 << 0;
    /// Receives from a peer that has no address handle carry its GID.
    pub const WITH_SGID: u8 = 1 << 1;
    /// Send completions may carry 64-bit request ids.
    pub const WITH_SQ_COMP_64_BIT_REQ_ID: u8 = 1 << 2;
}

/// Reply to `CREATE_CQ`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct CreateCqResponse {
    /// [`Self::HAS_DOORBELL`] or zero.
    pub comp_mask: u32,
    /// Zero.
    pub reserved: [u8; 4],
    /// The mmap cookie of the rings.
    pub q_mmap_key: u64,
    /// The length of that mapping.
    pub q_mmap_size: u64,
    /// The device's number for the CQ.
    pub cq_idx: u16,
    /// Zero.
    pub reserved2: [u8; 2],
    /// The doorbell's offset in its page.
    pub db_off: u32,
    /// The mmap cookie of the doorbell's page.
    pub db_mmap_key: u64,
}
assert_layout!(CreateCqResponse, 40, comp_mask: 0, q_mmap_key: 8, q_mmap_size: 16, cq_idx: 24,
    db_off: 28, db_mmap_key: 32);

impl CreateCqResponse {
    /// `db_off` and `db_mmap_key` are valid.
    pub const HAS_DOORBELL: u32 = 1 << 0;
}

/// Input to `CREATE_QP`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct CreateQp {
    /// Must be zero.
    pub comp_mask: u32,
    /// The receive ring's size in bytes.
    pub rq_ring_size: u32,
    /// The send ring's size in bytes.
    pub sq_ring_size: u32,
    /// [`Self::DRIVER_TYPE_SRD`]; read only when the verbs type is "driver".
    pub driver_qp_type: u32,
    /// The `WITH_` constants.
    pub flags: u16,
    /// The service level.
    pub sl: u8,
    /// Must be zero.
    pub reserved: [u8; 5],
}
assert_layout!(CreateQp, 24, comp_mask: 0, rq_ring_size: 4, sq_ring_size: 8, driver_qp_type: 12,
    flags: 16, sl: 18, reserved: 19);

impl CreateQp {
    /// Scalable reliable datagram.
    pub const DRIVER_TYPE_SRD: u32 = 0;
    /// Incoming RDMA writes with immediate data consume no receive.
    pub const WITH_UNSOLICITED_WRITE_RECV: u16 = 1 << 0;
    /// WQEs carry 64-bit request ids.
    pub const WITH_SQ_64_BIT_REQ_ID: u16 = 1 << 1;
}

/// Reply to `CREATE_QP`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct CreateQpResponse {
    /// Zero.
    pub comp_mask: u32,
    /// The receive doorbell's offset in its page.
    pub rq_db_offset: u32,
    /// The send doorbell's offset in its page.
    pub sq_db_offset: u32,
    /// The send ring's offset in its first page.
    pub llq_desc_offset: u32,
    /// The mmap cookie of the receive ring.
    pub rq_mmap_key: u64,
    /// The length of that mapping.
    pub rq_mmap_size: u64,
    /// The mmap cookie of the receive doorbell's page.
    pub rq_db_mmap_key: u64,
    /// The mmap cookie of the send doorbell's page.
    pub sq_db_mmap_key: u64,
    /// The mmap cookie of the send ring.
    pub llq_desc_mmap_key: u64,
    /// The sub-CQ that gets this QP's send completions.
    pub send_sub_cq_idx: u16,
    /// The sub-CQ that gets its receive completions.
    pub recv_sub_cq_idx: u16,
    /// Zero.
    pub reserved: [u8; 4],
}
assert_layout!(CreateQpResponse, 64, comp_mask: 0, rq_db_offset: 4, sq_db_offset: 8,
    llq_desc_offset: 12, rq_mmap_key: 16, rq_mmap_size: 24, rq_db_mmap_key: 32, sq_db_mmap_key: 40,
    llq_desc_mmap_key: 48, send_sub_cq_idx: 56, recv_sub_cq_idx: 58);

/// Reply to `CREATE_AH`.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct CreateAhResponse {
    /// Zero.
    pub comp_mask: u32,
    /// The number that names the handle in WQEs and CQEs.
    pub efa_address_handle: u16,
    /// Zero.
    pub reserved: [u8; 2],
}
assert_layout!(CreateAhResponse, 8, comp_mask: 0, efa_address_handle: 4);

/// The first method or attribute id in the driver's namespace.
const DRIVER_NAMESPACE: u16 = 1 << 12;

/// The driver's query method on the MR object. Its four outputs are mandatory and 16 bits wide.
pub mod query_mr {
    use super::DRIVER_NAMESPACE;

    /// The method's id.
    pub const METHOD: u16 = DRIVER_NAMESPACE;
    /// Input: the region.
    pub const HANDLE: u16 = DRIVER_NAMESPACE;
    /// Output: the `VALID_` bits.
    pub const IC_ID_VALIDITY: u16 = DRIVER_NAMESPACE + 1;
    /// Output: the interconnect that receives use to reach the region.
    pub const RECV_IC_ID: u16 = DRIVER_NAMESPACE + 2;
    /// Output: the interconnect that RDMA reads use.
    pub const RDMA_READ_IC_ID: u16 = DRIVER_NAMESPACE + 3;
    /// Output: the interconnect that incoming RDMA writes use.
    pub const RDMA_RECV_IC_ID: u16 = DRIVER_NAMESPACE + 4;

    /// [`RECV_IC_ID`] is valid.
    pub const VALID_RECV: u16 = 1 << 0;
    /// [`RDMA_READ_IC_ID`] is valid.
    pub const VALID_RDMA_READ: u16 = 1 << 1;
    /// [`RDMA_RECV_IC_ID`] is valid.
    pub const VALID_RDMA_RECV: u16 = 1 << 2;
}

/// The driver's attributes on the core method that creates a completion counter.
pub mod create_comp_cntr {
    use super::DRIVER_NAMESPACE;

    /// Input: a buffer descriptor for the count of successes.
    pub const COMP_BUFFER: u16 = DRIVER_NAMESPACE;
    /// Input: a buffer descriptor for the count of errors.
    pub const ERR_BUFFER: u16 = DRIVER_NAMESPACE + 1;
}
