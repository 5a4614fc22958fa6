//! The ABI of rdma_rxe, the kernel's RoCE in software (Soft-RoCE).
//!
//! Send, receive and completion queues are rings in mapped memory, each behind a [`QueueHeader`].
//! The number of slots and their size are powers of two. One slot stays free, so equal indexes
//! mean empty. A `post_send` command with no requests tells the kernel of new send WQEs.

#![allow(missing_docs, reason = "fields are named as in C")]

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::assert_layout;
use crate::verbs::{Access, QpType, SendFlags, SendOps, WrOpcode};

/// The driver ABI version. On 64-bit machines version 1 is the same.
pub const ABI_VERSION: u32 = 2;

wire_structs! {
    /// Where to `mmap` a ring. An offset is good for one mapping.
    MmapInfo = "mminfo", 16 { offset: u64, size: u32, pad: u32 }

    /// The driver's reply to `create_ah`. Kernels before 5.16 leave it zero.
    CreateAhResp = "rxe_create_ah_resp", 8 { ah_num: u32, reserved: u32 }

    /// The driver's reply to `create_cq` and `resize_cq`. The slots are [`Wc`](crate::verbs::Wc)s.
    CqResp = "rxe_create_cq_resp", 16 { mi: MmapInfo }

    /// The driver's reply to `create_qp`. `rq_mi` is zero for a QP that has an SRQ.
    CreateQpResp = "rxe_create_qp_resp", 32 { rq_mi: MmapInfo, sq_mi: MmapInfo }

    /// The driver's reply to `create_srq`.
    CreateSrqResp = "rxe_create_srq_resp", 24 { mi: MmapInfo, srq_num: u32, reserved: u32 }

    /// The driver's part of `modify_srq`, which has no reply.
    ModifySrq = "rxe_modify_srq_cmd", 8 {
        /// The address to which a resize writes the new ring's [`MmapInfo`].
        mmap_info_addr: u64,
    }

    /// The start of a ring, which its slots follow. Indexes never exceed `index_mask`.
    QueueHeader = "rxe_queue_buf", 384 {
        log2_elem_size: u32, index_mask: u32, pad_1: [u32; 30],
        producer_index: u32, pad_2: [u32; 31],
        consumer_index: u32, pad_3: [u32; 31],
    }

    /// The size of a WQE's payload, and the kernel's progress through it. What follows is
    /// `num_sge` [`Sge`](crate::verbs::Sge)s, or inline data, or an atomic write's operand.
    DmaInfo = "rxe_dma_info", 24 {
        length: u32,
        /// Bytes still to move; `length` at first.
        resid: u32,
        cur_sge: u32, num_sge: u32, sge_offset: u32, reserved: u32,
    }

    /// The fixed part of a receive ring's slot.
    RecvWqe = "rxe_recv_wqe", 40 { wr_id: u64, reserved: u32, padding: u32, dma: DmaInfo }

    /// A send request.
    SendWr = "rxe_send_wr", 144 {
        wr_id: u64, reserved: u32, opcode: WrOpcode, send_flags: SendFlags,
        /// Big-endian immediate data, or the key to invalidate.
        ex: u32,
        wr: Target,
    }

    /// The fixed part of a send ring's slot. The kernel keeps its progress in it; user space
    /// gives `wr`, `iova` (the remote address) and `dma`, and a `state` of zero.
    SendWqe = "rxe_send_wqe", 208 {
        wr: SendWr, status: u32, state: u32, iova: u64, mask: u32, first_psn: u32, last_psn: u32,
        ack_length: u32, ssn: u32, has_rd_atomic: u32, dma: DmaInfo,
    }

    /// An address in full, for kernels that don't number address handles.
    AddressVector = "rxe_av", 88 {
        port_num: u8, network_type: NetworkType, dmac: [u8; 6], grh: crate::uverbs::GlobalRoute,
        /// A `sockaddr_in` or a `sockaddr_in6`.
        sgid_addr: [u8; 28],
        dgid_addr: [u8; 28],
    }
}

/// The layout of every struct in this module that has a name in C.
pub const C_LAYOUTS: &[crate::CLayout] = LAYOUTS;

c_enum! {
    /// The kind of IP header that an address needs.
    NetworkType: u8 { IPV4 = 1, IPV6 = 2 }
}

/// The union in a [`SendWr`]. Its member follows from the QP's type and the opcode.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)] //
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
pub struct Target(pub [u64; 15]);

impl Target {
    /// The union with `member` at its start, and zeros after it.
    #[inline]
    pub fn new<M: IntoBytes + Immutable>(member: &M) -> Self {
        let mut target = Self::default();
        target.as_mut_bytes()[..size_of::<M>()].copy_from_slice(member.as_bytes());
        target
    }

    /// The union read as one of its members.
    pub fn member<M: FromBytes>(&self) -> M {
        const { assert!(size_of::<M>() <= size_of::<Self>()) };
        M::read_from_prefix(self.as_bytes()).map_or_else(|_| M::new_zeroed(), |(member, _)| member)
    }
}

/// The target of an RDMA read, an RDMA write or an atomic write.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
    pub reserved: u32,
}
assert_layout!(RdmaTarget, 16, rkey: 8);

/// The target and operands of an atomic operation.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
    pub reserved: u32,
}
assert_layout!(AtomicTarget, 32, compare_add: 8, swap: 16, rkey: 24);

/// The target of a flush. The kernel takes its length from the WQE's [`DmaInfo`].
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct FlushTarget {
    pub remote_addr: u64,
    pub length: u32,
    pub rkey: u32,
    /// Bits of `enum ibv_placement_type`.
    pub placement: u8,
    /// An `enum ibv_selectivity_level`.
    pub level: u8,
    pub padding: [u8; 6],
}
assert_layout!(FlushTarget, 24, length: 8, rkey: 12, placement: 16, level: 17);

/// The destination of a datagram. If `ah_num` is zero, an [`AddressVector`] follows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct UdTarget {
    pub remote_qpn: u32,
    pub remote_qkey: u32,
    pub pkey_index: u16,
    pub reserved: u16,
    pub ah_num: u32,
    pub pad: [u32; 4],
}
assert_layout!(UdTarget, 32, remote_qkey: 4, pkey_index: 8, ah_num: 12);

/// What a memory window is bound to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
pub struct BindTarget {
    pub addr: u64,
    pub length: u64,
    pub mr_lkey: u32,
    /// The window's key now.
    pub mw_rkey: u32,
    /// Its key once bound, of which the kernel takes the low byte.
    pub rkey: u32,
    pub access: Access,
}
assert_layout!(BindTarget, 32, length: 8, mr_lkey: 16, mw_rkey: 20, rkey: 24, access: 28);

/// The requests that a QP of this type carries, or `None` if the driver has no such type.
pub const fn send_ops(qp_type: QpType) -> Option<SendOps> {
    const UD: SendOps = SendOps::SEND.union(SendOps::SEND_WITH_IMM);
    const UC: SendOps = UD
        .union(SendOps::RDMA_WRITE)
        .union(SendOps::RDMA_WRITE_WITH_IMM)
        .union(SendOps::BIND_MW)
        .union(SendOps::SEND_WITH_INV);
    match qp_type {
        QpType::RC => Some(SendOps::all().difference(SendOps::TSO)),
        QpType::UC => Some(UC),
        QpType::UD => Some(UD),
        _ => None,
    }
}
