//! The driver's own part of each uverbs command and response, and its ioctl ids.
//!
//! Older kernels know only a prefix of each struct. They accept a longer command if its tail is
//! zero and leave the tail of a longer response alone, so both start out zeroed.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::uverbs::ioctl::DRIVER_NAMESPACE;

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

c_structs! {
    derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout);

    /// Input to `GET_CONTEXT`.
    struct AllocContext, 8 {
        /// The device limits that the provider obeys. The kernel refuses one that would break a limit.
        supported_caps @ 0: u32,
        /// Ignored.
        reserved @ 4: [u8; 4],
    } impl {
        /// The provider obeys [`AllocContextResponse::max_tx_batch`].
        pub const TX_BATCH: u32 = 1 << 0;
        /// The provider obeys [`AllocContextResponse::min_sq_wr`].
        pub const MIN_SQ_WR: u32 = 1 << 1;
    }

    /// Reply to `GET_CONTEXT`.
    struct AllocContextResponse, 24 {
        /// Zero.
        comp_mask @ 0: u32,
        /// The commands whose replies carry driver data.
        cmds_supp_udata_mask @ 4: u32,
        /// How many rings make up each CQ.
        sub_cqs_per_cq @ 8: u16,
        /// The most inline bytes in a 64-byte WQE.
        inline_buf_size @ 10: u16,
        /// The largest send ring, in bytes.
        max_llq_size @ 12: u32,
        /// The most 64-byte units that may be written between doorbells, or 0 for no limit.
        max_tx_batch @ 16: u16,
        /// The shallowest send ring, or 0 for no limit.
        min_sq_wr @ 18: u16,
        /// The most inline bytes in a 128-byte WQE, or 0 from a kernel that has none.
        inline_buf_size_ex @ 20: u16,
        /// Zero.
        reserved: [u8; 2],
    } impl {
        /// The extended device query returns a [`QueryDeviceResponse`].
        pub const UDATA_QUERY_DEVICE: u32 = 1 << 0;
        /// `CREATE_AH` returns a [`CreateAhResponse`].
        pub const UDATA_CREATE_AH: u32 = 1 << 1;
    }

    /// Reply to the extended `QUERY_DEVICE`.
    struct QueryDeviceResponse, 24 {
        /// Zero.
        comp_mask @ 0: u32,
        /// The deepest send queue.
        max_sq_wr @ 4: u32,
        /// The most descriptors in a receive ring.
        max_rq_wr @ 8: u32,
        /// The most buffers in a send.
        max_sq_sge @ 12: u16,
        /// The most buffers in a receive.
        max_rq_sge @ 14: u16,
        /// The longest RDMA read or write, in bytes.
        max_rdma_size @ 16: u32,
        /// The bits of [`DeviceCaps`].
        device_caps @ 20: u32,
    }

    /// Reply to `ALLOC_PD`.
    struct AllocPdResponse, 8 {
        /// Zero.
        comp_mask @ 0: u32,
        /// The device's number for the PD.
        pdn @ 4: u16,
        /// Zero.
        reserved: [u8; 2],
    }

    /// Input to `CREATE_CQ`.
    struct CreateCq, 16 {
        /// Must be zero.
        comp_mask @ 0: u32,
        /// 16 or 32 bytes.
        cq_entry_size @ 4: u32,
        /// Must equal [`AllocContextResponse::sub_cqs_per_cq`].
        num_sub_cqs @ 8: u16,
        /// The `WITH_` constants.
        flags @ 10: u8,
        /// Must be zero.
        reserved @ 11: [u8; 5],
    } impl {
        /// The CQ raises events, and has a doorbell.
        pub const WITH_COMPLETION_CHANNEL: u8 = 1 << 0;
        /// Receives from a peer that has no address handle carry its GID.
        pub const WITH_SGID: u8 = 1 << 1;
        /// Send completions may carry 64-bit request ids.
        pub const WITH_SQ_COMP_64_BIT_REQ_ID: u8 = 1 << 2;
    }

    /// Reply to `CREATE_CQ`.
    struct CreateCqResponse, 40 {
        /// [`Self::HAS_DOORBELL`] or zero.
        comp_mask @ 0: u32,
        /// Zero.
        reserved: [u8; 4],
        /// The mmap cookie of the rings.
        q_mmap_key @ 8: u64,
        /// The length of that mapping.
        q_mmap_size @ 16: u64,
        /// The device's number for the CQ.
        cq_idx @ 24: u16,
        /// Zero.
        reserved2: [u8; 2],
        /// The doorbell's offset in its page.
        db_off @ 28: u32,
        /// The mmap cookie of the doorbell's page.
        db_mmap_key @ 32: u64,
    } impl {
        /// `db_off` and `db_mmap_key` are valid.
        pub const HAS_DOORBELL: u32 = 1 << 0;
    }

    /// Input to `CREATE_QP`.
    struct CreateQp, 24 {
        /// Must be zero.
        comp_mask @ 0: u32,
        /// The receive ring's size in bytes.
        rq_ring_size @ 4: u32,
        /// The send ring's size in bytes.
        sq_ring_size @ 8: u32,
        /// [`Self::DRIVER_TYPE_SRD`]; read only when the verbs type is "driver".
        driver_qp_type @ 12: u32,
        /// The `WITH_` constants.
        flags @ 16: u16,
        /// The service level.
        sl @ 18: u8,
        /// Must be zero.
        reserved @ 19: [u8; 5],
    } impl {
        /// Scalable reliable datagram.
        pub const DRIVER_TYPE_SRD: u32 = 0;
        /// Incoming RDMA writes with immediate data consume no receive.
        pub const WITH_UNSOLICITED_WRITE_RECV: u16 = 1 << 0;
        /// WQEs carry 64-bit request ids.
        pub const WITH_SQ_64_BIT_REQ_ID: u16 = 1 << 1;
    }

    /// Reply to `CREATE_QP`.
    struct CreateQpResponse, 64 {
        /// Zero.
        comp_mask @ 0: u32,
        /// The receive doorbell's offset in its page.
        rq_db_offset @ 4: u32,
        /// The send doorbell's offset in its page.
        sq_db_offset @ 8: u32,
        /// The send ring's offset in its first page.
        llq_desc_offset @ 12: u32,
        /// The mmap cookie of the receive ring.
        rq_mmap_key @ 16: u64,
        /// The length of that mapping.
        rq_mmap_size @ 24: u64,
        /// The mmap cookie of the receive doorbell's page.
        rq_db_mmap_key @ 32: u64,
        /// The mmap cookie of the send doorbell's page.
        sq_db_mmap_key @ 40: u64,
        /// The mmap cookie of the send ring.
        llq_desc_mmap_key @ 48: u64,
        /// The sub-CQ that gets this QP's send completions.
        send_sub_cq_idx @ 56: u16,
        /// The sub-CQ that gets its receive completions.
        recv_sub_cq_idx @ 58: u16,
        /// Zero.
        reserved: [u8; 4],
    }

    /// Reply to `CREATE_AH`.
    struct CreateAhResponse, 8 {
        /// Zero.
        comp_mask @ 0: u32,
        /// The number that names the handle in WQEs and CQEs.
        efa_address_handle @ 4: u16,
        /// Zero.
        reserved: [u8; 2],
    }
}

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
