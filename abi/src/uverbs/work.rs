//! Commands that post and poll through the kernel.
//!
//! A post's body is followed by `wr_count` requests of `wqe_size` bytes, then by all their
//! [`Sge`](crate::verbs::Sge)s.

use crate::verbs::{SendFlags, WrOpcode};

wire_structs! {
    /// Posts [`SendWr`]s.
    PostSend = "ib_uverbs_post_send", 24 {
        response: u64, qp_handle: u32, wr_count: u32, sge_count: u32, wqe_size: u32,
    }

    /// Posts [`RecvWr`]s to a QP.
    PostRecv = "ib_uverbs_post_recv", 24 {
        response: u64, qp_handle: u32, wr_count: u32, sge_count: u32, wqe_size: u32,
    }

    /// Posts [`RecvWr`]s to an SRQ.
    PostSrqRecv = "ib_uverbs_post_srq_recv", 24 {
        response: u64, srq_handle: u32, wr_count: u32, sge_count: u32, wqe_size: u32,
    }

    /// The reply to a post: the position, counted from 1, of the request that failed.
    PostResp = "ib_uverbs_post_send_resp", 4 { bad_wr: u32 }

    /// One receive request.
    RecvWr = "ib_uverbs_recv_wr", 16 { wr_id: u64, num_sge: u32, reserved: u32 }

    /// Takes up to `ne` completions from a CQ that is not mapped.
    PollCq = "ib_uverbs_poll_cq", 16 { response: u64, cq_handle: u32, ne: u32 }

    /// The reply to [`PollCq`], followed by `count` [`Wc`](crate::verbs::Wc)s.
    PollCqResp = "ib_uverbs_poll_cq_resp", 8 { count: u32, reserved: u32 }

    /// One send request.
    SendWr = "ib_uverbs_send_wr", 56 {
        wr_id: u64, num_sge: u32, opcode: WrOpcode, send_flags: SendFlags,
        /// Big-endian immediate data, or the key to invalidate.
        ex: u32,
        wr: SendTarget,
    }
}

/// The union in a [`SendWr`] that says where the request goes.
///
/// Its members overlap, and the kernel picks one by QP type and opcode. All supported machines
/// are little-endian, which the packing of two 32-bit members in a word relies on.
#[repr(transparent)]
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
    zerocopy::KnownLayout,
)]
pub struct SendTarget(pub [u64; 4]);

impl SendTarget {
    /// The target of an RDMA read or write.
    pub const fn rdma(remote_addr: u64, rkey: u32) -> Self {
        Self([remote_addr, rkey as u64, 0, 0])
    }

    /// The target and operands of an atomic operation.
    pub const fn atomic(remote_addr: u64, compare_add: u64, swap: u64, rkey: u32) -> Self {
        Self([remote_addr, compare_add, swap, rkey as u64])
    }

    /// The destination of a datagram.
    pub const fn ud(ah_handle: u32, remote_qpn: u32, remote_qkey: u32) -> Self {
        Self([ah_handle as u64 | (remote_qpn as u64) << 32, remote_qkey as u64, 0, 0])
    }

    /// The arguments of [`rdma`](Self::rdma).
    pub const fn as_rdma(self) -> (u64, u32) {
        (self.0[0], self.0[1] as u32)
    }

    /// The arguments of [`atomic`](Self::atomic).
    pub const fn as_atomic(self) -> (u64, u64, u64, u32) {
        (self.0[0], self.0[1], self.0[2], self.0[3] as u32)
    }

    /// The arguments of [`ud`](Self::ud).
    pub const fn as_ud(self) -> (u32, u32, u32) {
        (self.0[0] as u32, (self.0[0] >> 32) as u32, self.0[1] as u32)
    }
}
