//! What the rings hold: send WQEs, receive descriptors and completions.
//!
//! A send WQE is 64 or 128 bytes: a [`TxMeta`], then at [`PAYLOAD_OFFSET`] one of
//! - up to [`MAX_SEND_BUFFERS`] [`TxBuffer`]s, or inline data, for a send;
//! - a [`TxBuffer`] naming remote memory, then at [`RDMA_PAYLOAD_OFFSET`] one local [`TxBuffer`]
//!   or, in a 128-byte WQE, inline data, for RDMA.
//!
//! A CQ is several equal power-of-two rings, back to back, of 16- or 32-byte entries.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The size of an ordinary WQE.
pub const WQE_SIZE: usize = 64;
/// The size of a WQE with room for more inline data.
pub const WIDE_WQE_SIZE: usize = 128;
/// Where a send's buffers or inline data start, and an RDMA request's remote buffer.
pub const PAYLOAD_OFFSET: usize = 32;
/// Where an RDMA request's local buffer or inline data starts.
pub const RDMA_PAYLOAD_OFFSET: usize = 48;
/// The most buffers in a send.
pub const MAX_SEND_BUFFERS: usize = 2;
/// The most local buffers in an RDMA request.
pub const MAX_RDMA_BUFFERS: usize = 1;
/// The most inline bytes in an ordinary WQE.
pub const MAX_INLINE: usize = 32;
/// The most inline bytes in a wide WQE.
pub const WIDE_MAX_INLINE: usize = 80;
/// The bits of a local key that descriptors carry.
pub const LKEY_MASK: u32 = 0x00ff_ffff;
/// The bytes that a UD receive leaves free for a GRH.
pub const GRH_SIZE: usize = 40;

/// The operation in a WQE or a completion.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u8)]
pub enum Op {
    /// A message that consumes a receive.
    Send = 0,
    /// RDMA read.
    RdmaRead = 1,
    /// RDMA write.
    RdmaWrite = 2,
}

impl Op {
    /// Decodes an operation field that has been shifted down and masked.
    #[inline]
    pub const fn from_bits(bits: u8) -> Option<Self> {
        match bits {
            0 => Some(Self::Send),
            1 => Some(Self::RdmaRead),
            2 => Some(Self::RdmaWrite),
            _ => None,
        }
    }
}

/// The size of a completion without room for a GID.
pub const CQE_SIZE: usize = 16;
/// The size of a completion with room for one.
pub const WIDE_CQE_SIZE: usize = 32;

c_structs! {
    derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout);

    /// The start of every send WQE.
    struct TxMeta, 32 {
        /// Returned in the completion.
        req_id @ 0: u16,
        /// The [`Op`] and the `CTRL1_` bits.
        ctrl1 @ 2: u8,
        /// The `CTRL2_` bits.
        ctrl2 @ 3: u8,
        /// The destination QP.
        dest_qp_num @ 4: u16,
        /// The bytes of inline data, or else the number of local buffers.
        length @ 6: u16,
        /// Immediate data, byte-swapped from the verbs value.
        immediate @ 8: u32,
        /// The destination's address handle.
        ah @ 12: u16,
        /// The `CTRL3_` bits.
        ctrl3 @ 14: u8,
        /// Must be zero.
        reserved: u8,
        /// The destination's queue key.
        qkey @ 16: u32,
        /// Must be zero.
        reserved2: [u8; 6],
        /// Bits 63:16 of the request id, on a QP with 64-bit ids.
        req_id_high @ 26: [u16; 3],
    } impl {
        /// The bits that hold the [`Op`].
        pub const CTRL1_OP_MASK: u8 = 0x0f;
        /// `immediate` is valid.
        pub const CTRL1_HAS_IMM: u8 = 1 << 4;
        /// The payload is data, not buffers.
        pub const CTRL1_INLINE: u8 = 1 << 5;
        /// Must be clear.
        pub const CTRL1_META_EXTENSION: u8 = 1 << 6;
        /// Must be set.
        pub const CTRL1_META: u8 = 1 << 7;
        /// 0 on the ring's first lap; flips with each lap.
        pub const CTRL2_PHASE: u8 = 1 << 0;
        /// Must be set.
        pub const CTRL2_FIRST: u8 = 1 << 2;
        /// Must be set.
        pub const CTRL2_LAST: u8 = 1 << 3;
        /// Asks for a completion.
        pub const CTRL2_COMPLETION: u8 = 1 << 4;
        /// The bits that hold processing hints.
        pub const CTRL3_HINTS_MASK: u8 = 0b11;
        /// The hint to favour packet rate over latency.
        pub const CTRL3_HINT_BURST: u8 = 1 << 0;
    }

    /// A local or remote buffer in a send WQE.
    struct TxBuffer, 16 {
        /// Its length in bytes.
        length @ 0: u32,
        /// A local key within [`LKEY_MASK`], or a whole remote key.
        key @ 4: u32,
        /// Its address in the region.
        address @ 8: u64,
    }

    /// One buffer of a receive request.
    struct RxDescriptor, 16 {
        /// The buffer's address in the region.
        address @ 0: u64,
        /// Returned in the completion; only a request's first descriptor has it.
        req_id @ 8: u16,
        /// The buffer's length, clamped to 65,535.
        length @ 10: u16,
        /// The local key within [`LKEY_MASK`], with [`Self::FIRST`] and [`Self::LAST`].
        lkey_ctrl @ 12: u32,
    } impl {
        /// The first descriptor of a request.
        pub const FIRST: u32 = 1 << 30;
        /// The last descriptor of a request.
        pub const LAST: u32 = 1 << 31;
    }

    /// The start of every completion.
    struct CqeHeader, 6 {
        /// The request's id, or its low 16 bits.
        req_id @ 0: u16,
        /// A code from [`super::status`].
        status @ 2: u8,
        /// The constants below. The device writes this byte last.
        flags @ 3: u8,
        /// The local QP.
        qp_num @ 4: u16,
    } impl {
        /// 1 on the ring's first lap; flips with each lap.
        pub const PHASE: u8 = 1 << 0;
        /// The bits that name the queue.
        pub const QUEUE_MASK: u8 = 0b11 << 1;
        /// The completion of a send request.
        pub const SEND_QUEUE: u8 = 1 << 1;
        /// The completion of a receive.
        pub const RECV_QUEUE: u8 = 2 << 1;
        /// The immediate data is valid.
        pub const HAS_IMM: u8 = 1 << 3;
        /// The position of the [`Op`].
        pub const OP_SHIFT: u32 = 4;
        /// The bits that hold the [`Op`].
        pub const OP_MASK: u8 = 0b111 << Self::OP_SHIFT;
        /// An incoming RDMA write that consumed no receive; `req_id` means nothing.
        pub const UNSOLICITED: u8 = 1 << 7;
    }

    /// The completion of a send request.
    struct TxCqe, CQE_SIZE {
        /// What all completions share.
        header @ 0: CqeHeader,
        /// Bits 63:16 of the request id, on a QP with 64-bit ids.
        req_id_high @ 6: [u16; 3],
        /// Zero.
        reserved: [u8; 4],
    }

    /// The completion of a receive.
    struct RxCqe, CQE_SIZE {
        /// What all completions share.
        header @ 0: CqeHeader,
        /// Bits 15:0 of the bytes received.
        length @ 6: u16,
        /// The local address handle for the sender, or [`Self::UNKNOWN_AH`].
        ah @ 8: u16,
        /// The sender's QP.
        src_qp_num @ 10: u16,
        /// Immediate data, as in the sender's WQE.
        immediate @ 12: u32,
    } impl {
        /// The receiver has no address handle for the sender.
        pub const UNKNOWN_AH: u16 = 0xffff;
    }

    /// The completion of a receive in a CQ of 32-byte entries.
    struct WideRxCqe, WIDE_CQE_SIZE {
        /// The first 16 bytes.
        base @ 0: RxCqe,
        /// For an RDMA write, bits 31:16 of its length in the first two bytes. Otherwise the sender's
        /// GID, if the CQ asked for it and the address handle is unknown.
        extension @ 16: [u8; 16],
    }
}
