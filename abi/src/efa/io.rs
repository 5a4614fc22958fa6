//! What the rings hold: send WQEs, receive descriptors and completions.
//!
//! A send WQE is 64 or 128 bytes: a [`TxMeta`], then at [`PAYLOAD_OFFSET`] one of
//! - up to [`MAX_SEND_BUFFERS`] [`TxBuffer`]s, or inline data, for a send;
//! - a [`TxBuffer`] naming remote memory, then at [`RDMA_PAYLOAD_OFFSET`] one local [`TxBuffer`]
//!   or, in a 128-byte WQE, inline data, for RDMA.
//!
//! A CQ is several equal power-of-two rings, back to back, of 16- or 32-byte entries.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::assert_layout;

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

/// The start of every send WQE.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct TxMeta {
    /// Returned in the completion.
    pub req_id: u16,
    /// The [`Op`] and the `CTRL1_` bits.
    pub ctrl1: u8,
    /// The `CTRL2_` bits.
    pub ctrl2: u8,
    /// The destination QP.
    pub dest_qp_num: u16,
    /// The bytes of inline data, or else the number of local buffers.
    pub length: u16,
    /// Immediate data, byte-swapped from the verbs value.
    pub immediate: u32,
    /// The destination's address handle.
    pub ah: u16,
    /// The `CTRL3_` bits.
    pub ctrl3: u8,
    /// Must be zero.
    pub reserved: u8,
    /// The destination's queue key.
    pub qkey: u32,
    /// Must be zero.
    pub reserved2: [u8; 6],
    /// Bits 63:16 of the request id, on a QP with 64-bit ids.
    pub req_id_high: [u16; 3],
}
assert_layout!(TxMeta, 32, req_id: 0, ctrl1: 2, ctrl2: 3, dest_qp_num: 4, length: 6, immediate: 8,
    ah: 12, ctrl3: 14, qkey: 16, req_id_high: 26);

impl TxMeta {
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
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct TxBuffer {
    /// Its length in bytes.
    pub length: u32,
    /// A local key within [`LKEY_MASK`], or a whole remote key.
    pub key: u32,
    /// Its address in the region.
    pub address: u64,
}
assert_layout!(TxBuffer, 16, length: 0, key: 4, address: 8);

/// One buffer of a receive request.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct RxDescriptor {
    /// The buffer's address in the region.
    pub address: u64,
    /// Returned in the completion; only a request's first descriptor has it.
    pub req_id: u16,
    /// The buffer's length, clamped to 65,535.
    pub length: u16,
    /// The local key within [`LKEY_MASK`], with [`Self::FIRST`] and [`Self::LAST`].
    pub lkey_ctrl: u32,
}
assert_layout!(RxDescriptor, 16, address: 0, req_id: 8, length: 10, lkey_ctrl: 12);

impl RxDescriptor {
    /// The first descriptor of a request.
    pub const FIRST: u32 = 1 << 30;
    /// The last descriptor of a request.
    pub const LAST: u32 = 1 << 31;
}

/// The size of a completion without room for a GID.
pub const CQE_SIZE: usize = 16;
/// The size of a completion with room for one.
pub const WIDE_CQE_SIZE: usize = 32;

/// The start of every completion.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct CqeHeader {
    /// The request's id, or its low 16 bits.
    pub req_id: u16,
    /// A code from [`super::status`].
    pub status: u8,
    /// The constants below. The device writes this byte last.
    pub flags: u8,
    /// The local QP.
    pub qp_num: u16,
}
assert_layout!(CqeHeader, 6, req_id: 0, status: 2, flags: 3, qp_num: 4);

impl CqeHeader {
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
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct TxCqe {
    /// What all completions share.
    pub header: CqeHeader,
    /// Bits 63:16 of the request id, on a QP with 64-bit ids.
    pub req_id_high: [u16; 3],
    /// Zero.
    pub reserved: [u8; 4],
}
assert_layout!(TxCqe, CQE_SIZE, header: 0, req_id_high: 6);

/// The completion of a receive.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct RxCqe {
    /// What all completions share.
    pub header: CqeHeader,
    /// Bits 15:0 of the bytes received.
    pub length: u16,
    /// The local address handle for the sender, or [`Self::UNKNOWN_AH`].
    pub ah: u16,
    /// The sender's QP.
    pub src_qp_num: u16,
    /// Immediate data, as in the sender's WQE.
    pub immediate: u32,
}
assert_layout!(RxCqe, CQE_SIZE, header: 0, length: 6, ah: 8, src_qp_num: 10, immediate: 12);

impl RxCqe {
    /// The receiver has no address handle for the sender.
    pub const UNKNOWN_AH: u16 = 0xffff;
}

/// The completion of a receive in a CQ of 32-byte entries.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct WideRxCqe {
    /// The first 16 bytes.
    pub base: RxCqe,
    /// For an RDMA write, bits 31:16 of its length in the first two bytes. Otherwise the sender's
    /// GID, if the CQ asked for it and the address handle is unknown.
    pub extension: [u8; 16],
}
assert_layout!(WideRxCqe, WIDE_CQE_SIZE, base: 0, extension: 16);
