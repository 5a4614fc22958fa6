//! Building a send WQE.
//!
//! A [`Wqe`] is the first 64 bytes, and built in a local variable it lives in registers. The second
//! half of a 128-byte WQE holds nothing but the rest of any inline data, its *overflow*.

use std::mem::offset_of;

use ferrule_abi::efa::io::{LKEY_MASK, MAX_INLINE, Op, TxBuffer, TxMeta, WQE_SIZE};
use ferrule_abi::verbs::Sge;
use ferrule_core::boundary::InlineData;
use ferrule_core::mmio::{Block, load};
use ferrule_core::rare;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute, transmute_mut};

use super::refusal::Refusal;

/// See the module's description.
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Wqe {
    /// The request id, and the flags that every WQE has, are left for the send queue.
    pub meta: TxMeta,
    /// Buffers, or their bytes as inline data.
    pub payload: [TxBuffer; 2],
}
ferrule_abi::assert_layout!(Wqe, WQE_SIZE);

impl Wqe {
    /// A request with no destination or payload yet.
    pub fn new(op: Op) -> Self {
        transmute!([u64::from(op as u8) << (8 * offset_of!(TxMeta, ctrl1)), 0, 0, 0, 0, 0, 0, 0])
    }

    /// The operation's code.
    pub fn op(&self) -> u8 {
        self.meta.ctrl1 & TxMeta::CTRL1_OP_MASK
    }

    /// Whether the payload starts with a remote buffer.
    pub fn is_rdma(&self) -> bool {
        self.op() != Op::Send as u8
    }

    /// Whether the payload has data in place of local buffers.
    pub fn is_inline(&self) -> bool {
        self.meta.ctrl1 & TxMeta::CTRL1_INLINE != 0
    }

    /// Names the destination.
    pub fn set_destination(&mut self, ah: u16, qp_num: u32, qkey: u32) {
        (self.meta.ah, self.meta.dest_qp_num, self.meta.qkey) = (ah, qp_num as u16, qkey);
    }

    /// Adds immediate data, given in network order.
    pub fn set_immediate(&mut self, immediate: u32) {
        self.meta.ctrl1 |= TxMeta::CTRL1_HAS_IMM;
        self.meta.immediate = u32::from_be(immediate);
    }

    /// Names the remote memory of an RDMA request.
    pub fn set_remote(&mut self, rkey: u32, address: u64) {
        (self.payload[0].key, self.payload[0].address) = (rkey, address);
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
        if let [sge] = sges {
            self.set_only(local(sge));
        } else if let [first, second, ..] = sges {
            rare();
            self.payload = [local(first), local(second)];
        }
    }

    /// The same for one buffer whose fields come in registers.
    #[inline(always)]
    pub fn set_buffer(&mut self, sge: Sge) {
        self.meta.length = 1;
        self.set_only(transmute!([length_and_key(sge.length, sge.lkey & LKEY_MASK), sge.addr]));
    }

    #[inline(always)]
    fn set_only(&mut self, local: TxBuffer) {
        if self.is_rdma() {
            rare();
            // The remote buffer comes first, and is as long.
            let remote = length_and_key(local.length, load(&self.payload[0].key));
            let words: &mut [u64; 4] = transmute_mut!(&mut self.payload);
            (words[0], self.payload[1]) = (remote, local);
        } else {
            self.payload[0] = local;
        }
    }

    /// Copies in up to `limit` bytes of inline data. A 128-byte WQE comes with its `overflow`.
    #[inline(always)]
    pub fn set_inline(
        &mut self,
        overflow: Option<&mut Block>,
        pieces: &[impl InlineData],
        limit: u32,
    ) -> Result<(), Refusal> {
        let length;
        if let Some(overflow) = overflow {
            let mut room = [TxBuffer::default(); 6];
            length = gather(room[usize::from(self.is_rdma())..].as_mut_bytes(), pieces, limit)?;
            if self.is_rdma() {
                room[0] = TxBuffer { length: length.into(), ..self.payload[0] };
            }
            let [first, second, rest @ ..] = room;
            (self.payload, *overflow) = ([first, second], transmute!(rest));
        } else {
            let mut room = [0; MAX_INLINE];
            length = gather(&mut room, pieces, limit)?;
            self.payload = transmute!(room);
        }
        self.meta.ctrl1 |= TxMeta::CTRL1_INLINE;
        self.meta.length = length;
        Ok(())
    }

    /// The bytes that the request moves.
    pub fn data_length(&self) -> u32 {
        if self.is_rdma() {
            self.payload[0].length
        } else if self.is_inline() {
            self.meta.length.into()
        } else {
            let buffers = self.payload.iter().take(self.meta.length.into());
            buffers.fold(0, |total, buffer| total.wrapping_add(buffer.length))
        }
    }
}

/// The first word of a [`TxBuffer`]. A payload is stored in whole words, as it will soon be loaded.
fn length_and_key(length: u32, key: u32) -> u64 {
    u64::from(length) | u64::from(key) << u32::BITS
}

/// Copies up to `limit` bytes of `pieces` into `room`, and returns how many there were.
#[inline(always)]
fn gather(room: &mut [u8], pieces: &[impl InlineData], limit: u32) -> Result<u16, Refusal> {
    let mut length = 0;
    for piece in pieces {
        let bytes = piece.bytes(limit as usize - length);
        let place = bytes.and_then(|bytes| room.get_mut(length..)?.get_mut(..bytes.len()));
        let Some((place, bytes)) = place.zip(bytes) else {
            rare();
            return Err(match pieces.iter().map(InlineData::size).fold(0, usize::saturating_add) {
                length if length > room.len().min(limit as usize) => {
                    Refusal::InlineLength { length, limit }
                }
                _ => Refusal::NullPointer,
            });
        };
        copy_short(place, bytes);
        length += bytes.len();
    }
    Ok(length as u16)
}

/// Copies up to 128 bytes to a `target` of their length. Two fixed-size pieces that overlap
/// are quicker than `memcpy`.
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
