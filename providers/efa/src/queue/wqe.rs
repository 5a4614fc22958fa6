//! Building a send WQE.
//!
//! There is one type for both sizes. A 64-byte WQE is the first half of it, and the limits in
//! [`super::send::Limits`] keep its payload there. Built in a local variable, it lives in registers.

use std::mem::offset_of;

use ferrule_abi::efa::io::{
    LKEY_MASK, MAX_SEND_BUFFERS, Op, TxBuffer, TxMeta, WIDE_MAX_INLINE, WIDE_WQE_SIZE,
};
use ferrule_abi::verbs::Sge;
use ferrule_core::mmio::Block;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute};

/// See the module's description.
#[derive(Clone, Copy, Debug, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Wqe {
    /// The request id, and the flags that every WQE has, are left for the send queue.
    pub meta: TxMeta,
    /// Buffers, or their bytes as inline data.
    pub payload: [TxBuffer; 6],
}
ferrule_abi::assert_layout!(Wqe, WIDE_WQE_SIZE);

impl Wqe {
    /// A request with no destination or payload yet.
    #[inline(always)]
    pub fn new(op: Op) -> Self {
        let mut words = [0u64; 16];
        words[0] = u64::from(op as u8) << (8 * offset_of!(TxMeta, ctrl1));
        transmute!(words)
    }

    /// The operation's code.
    #[inline(always)]
    pub fn op(&self) -> u8 {
        self.meta.ctrl1 & TxMeta::CTRL1_OP_MASK
    }

    /// Whether the payload starts with a remote buffer.
    #[inline(always)]
    pub fn is_rdma(&self) -> bool {
        self.op() != Op::Send as u8
    }

    /// Names the destination.
    #[inline(always)]
    pub fn set_destination(&mut self, ah: u16, qp_num: u32, qkey: u32) {
        self.meta.dest_qp_num = qp_num as u16;
        self.meta.ah = ah;
        self.meta.qkey = qkey;
    }

    /// Adds immediate data, given in network order.
    #[inline(always)]
    pub fn set_immediate(&mut self, immediate: u32) {
        self.meta.ctrl1 |= TxMeta::CTRL1_HAS_IMM;
        self.meta.immediate = u32::from_be(immediate);
    }

    /// Names the remote memory of an RDMA request.
    #[inline(always)]
    pub fn set_remote(&mut self, rkey: u32, address: u64) {
        self.payload[0].key = rkey;
        self.payload[0].address = address;
    }

    /// Sets the local buffers. The caller has checked their number against the operation's limit.
    #[inline(always)]
    pub fn set_buffers(&mut self, sges: &[Sge]) {
        let local = |sge: &Sge| -> TxBuffer {
            // In this form it compiles to one load, one shuffle and one mask.
            let [low, high, length, lkey]: [u32; 4] = transmute!(*sge);
            transmute!([length, lkey & LKEY_MASK, low, high])
        };
        self.meta.length = sges.len() as u16;
        if self.is_rdma() {
            if let Some(sge) = sges.first() {
                self.payload[1] = local(sge);
            }
            self.payload[0].length = sges.first().map_or(0, |sge| sge.length);
        } else {
            for index in 0..MAX_SEND_BUFFERS {
                if let Some(sge) = sges.get(index) {
                    self.payload[index] = local(sge);
                }
            }
        }
    }

    /// Where inline data goes.
    #[inline(always)]
    pub fn inline_room(&mut self) -> &mut [u8] {
        let start = if self.is_rdma() { size_of::<TxBuffer>() } else { 0 };
        &mut self.payload.as_mut_bytes()[start..start + WIDE_MAX_INLINE]
    }

    /// Says that [`Self::inline_room`] holds `length` bytes.
    #[inline(always)]
    pub fn set_inline_length(&mut self, length: usize) {
        self.meta.ctrl1 |= TxMeta::CTRL1_INLINE;
        self.meta.length = length as u16;
        if self.is_rdma() {
            self.payload[0].length = length as u32;
        }
    }

    /// The bytes that the request moves.
    pub fn data_length(&self) -> u32 {
        if self.is_rdma() {
            self.payload[0].length
        } else if self.meta.ctrl1 & TxMeta::CTRL1_INLINE != 0 {
            self.meta.length.into()
        } else {
            let buffers = self.payload.iter().take(self.meta.length.into());
            buffers.fold(0, |total, buffer| total.wrapping_add(buffer.length))
        }
    }

    /// The two halves.
    #[inline(always)]
    pub fn blocks(&self) -> [Block; 2] {
        transmute!(*self)
    }
}

/// Copies `pieces` one after another into `room`, which is at most 128 bytes. Returns how many bytes
/// that was, not counting any piece that does not fit.
#[inline(always)]
pub fn gather<'a>(room: &mut [u8], pieces: impl Iterator<Item = &'a [u8]>) -> usize {
    let mut length = 0;
    for piece in pieces {
        if let Some(target) = room.get_mut(length..length + piece.len()) {
            copy_short(target, piece);
            length += piece.len();
        }
    }
    length
}

/// Copies up to 128 bytes as two fixed-size pieces that overlap, which is quicker than `memcpy`.
#[inline(always)]
fn copy_short(target: &mut [u8], source: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(target: &mut [u8], source: &[u8]) {
        if let (Some(to), Some(from)) = (target.first_chunk_mut::<N>(), source.first_chunk()) {
            *to = *from;
        }
        if let (Some(to), Some(from)) = (target.last_chunk_mut::<N>(), source.last_chunk()) {
            *to = *from;
        }
    }
    match source.len() {
        65.. => ends::<64>(target, source),
        33.. => ends::<32>(target, source),
        16.. => ends::<16>(target, source),
        8.. => ends::<8>(target, source),
        4.. => ends::<4>(target, source),
        2.. => ends::<2>(target, source),
        _ => ends::<1>(target, source),
    }
}
