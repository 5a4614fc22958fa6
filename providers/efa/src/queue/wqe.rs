//! Building a send WQE.
//!
//! A [`Wqe`] becomes the first 64 bytes. Built in a local variable, it lives in registers. Built in
//! memory by several calls, each field is loaded just as it was stored, and so without a stall. The
//! second half of a 128-byte WQE holds nothing but the rest of any inline data, its *overflow*.

use std::mem::offset_of;

use ferrule_abi::efa::io::{LKEY_MASK, Op, TxBuffer, TxMeta, WIDE_MAX_INLINE, WQE_SIZE};
use ferrule_abi::verbs::Sge;
use ferrule_core::boundary::InlineData;
use ferrule_core::mmio::Block;
use ferrule_core::rare;
use ferrule_core::vector::{Vector, lane};
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use super::ids::Reserved;
use super::inline;
use super::refusal::Refusal;

const REQ_ID: i32 = lane(offset_of!(TxMeta, req_id));
const DEST_QP_NUM: i32 = lane(offset_of!(TxMeta, dest_qp_num));
const LENGTH: i32 = lane(offset_of!(TxMeta, length));
const AH: i32 = lane(offset_of!(TxMeta, ah));

/// A head with nothing but these flags.
pub fn control(ctrl1: u8, ctrl2: u8) -> Vector {
    let at = |offset: usize, flags: u8| u64::from(flags) << (8 * offset);
    Vector::of(at(offset_of!(TxMeta, ctrl1), ctrl1) | at(offset_of!(TxMeta, ctrl2), ctrl2), 0)
}

/// See the module's description. The ids, and the flags that every WQE has, are left for
/// [`Self::seal`].
#[derive(Clone, Copy, Debug, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct Wqe {
    /// The first half of a [`TxMeta`], but for its length.
    head: Vector,
    /// Only a staged request has one.
    id: Reserved,
    qkey: u32,
    /// Kept apart, since compilers turn a change to one lane of a vector into a narrow store.
    length: u16,
    unused: [u16; 3],
    /// Two [`TxBuffer`]s, or their bytes as inline data.
    payload: [Vector; 2],
}
ferrule_abi::assert_layout!(Wqe, WQE_SIZE);

impl Wqe {
    /// A request with no destination or payload yet.
    #[inline]
    pub fn new(op: Op) -> Self {
        Self { head: control(op as u8, 0), ..Self::default() }
    }

    /// What the device gets, given the two halves of a [`TxMeta`] that its queue's WQEs share.
    #[inline]
    pub fn seal(&self, id: u16, [head, tail]: &[Vector; 2]) -> Block {
        const { assert!(offset_of!(TxMeta, qkey) == size_of::<Vector>()) };
        let [own_head, own_tail]: [Vector; 2] = transmute!(self.meta());
        let [first, second] = self.payload;
        transmute!([(own_head | *head).with::<REQ_ID>(id), own_tail | *tail, first, second])
    }

    /// A new request, with the id that it will have.
    #[inline]
    pub fn with_id(self, id: Reserved) -> Self {
        let id: u32 = transmute!(id);
        transmute!([self.head, Vector::of(id.into(), 0), self.payload[0], self.payload[1]])
    }

    /// That id.
    pub fn id(&self) -> Reserved {
        self.id
    }

    /// The fields that have been set.
    #[inline]
    pub fn meta(&self) -> TxMeta {
        transmute!([self.head.with::<LENGTH>(self.length), Vector::of(self.qkey.into(), 0)])
    }

    fn ctrl1(&self) -> u8 {
        self.head.as_bytes()[offset_of!(TxMeta, ctrl1)]
    }

    fn buffers(&self) -> [TxBuffer; 2] {
        transmute!(self.payload)
    }

    /// The operation's code.
    #[inline]
    pub fn op(&self) -> u8 {
        self.ctrl1() & TxMeta::CTRL1_OP_MASK
    }

    /// Whether the payload starts with a remote buffer.
    #[inline]
    pub fn is_rdma(&self) -> bool {
        self.op() != Op::Send as u8
    }

    /// Whether the payload has data in place of local buffers.
    pub fn is_inline(&self) -> bool {
        self.ctrl1() & TxMeta::CTRL1_INLINE != 0
    }

    /// Names the destination.
    #[inline]
    pub fn set_destination(&mut self, ah: u16, qp_num: u32, qkey: u32) {
        self.head = self.head.with::<DEST_QP_NUM>(qp_num as u16).with::<AH>(ah);
        self.qkey = qkey;
    }

    /// Adds immediate data, given in network order, to a new request.
    #[inline]
    pub fn set_immediate(&mut self, immediate: u32) {
        const { assert!(offset_of!(TxMeta, immediate) == size_of::<u64>()) };
        let immediate = Vector::of(0, u32::from_be(immediate).into());
        self.head = self.head | control(TxMeta::CTRL1_HAS_IMM, 0) | immediate;
    }

    /// Sets the processing hints.
    #[inline]
    pub fn set_hints(&mut self, ctrl3: u8) {
        let at = |byte: u8| u64::from(byte) << (8 * (offset_of!(TxMeta, ctrl3) % size_of::<u64>()));
        self.head = self.head & Vector::of(!0, !at(!0)) | Vector::of(0, at(ctrl3));
    }

    /// Names the remote memory of an RDMA request.
    #[inline]
    pub fn set_remote(&mut self, rkey: u32, address: u64) {
        self.payload[0] = buffer(0, rkey, address);
    }

    /// Sets the local buffers. The caller has checked their number against the operation's limit.
    #[inline(always)]
    pub fn set_buffers(&mut self, sges: &[Sge]) {
        // The caller has most likely just stored them.
        let local = |sge: &Sge| {
            Vector::gather(&sge.length, &sge.lkey, &sge.addr) & buffer(!0, LKEY_MASK, !0)
        };
        self.length = sges.len() as u16;
        match sges {
            [sge] => self.set_only(local(sge)),
            [first, second, ..] => self.payload = [local(first), local(second)],
            [] => {}
        }
    }

    /// The same for one buffer whose fields come in registers.
    #[inline(always)]
    pub fn set_buffer(&mut self, Sge { addr, length, lkey }: Sge) {
        self.length = 1;
        self.set_only(buffer(length, lkey & LKEY_MASK, addr));
    }

    #[inline(always)]
    fn set_only(&mut self, local: Vector) {
        if self.is_rdma() {
            rare();
            self.payload = [self.remote(local), local];
        } else {
            self.payload[0] = local;
        }
    }

    /// An RDMA request's remote buffer, which comes first and is as long as the `local` one.
    #[inline(always)]
    fn remote(&self, local: Vector) -> Vector {
        self.payload[0] & buffer(0, !0, !0) | local & buffer(!0, 0, 0)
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
            let data: [Vector; WIDE_MAX_INLINE / size_of::<Vector>()];
            (data, length) = inline::gather(pieces, limit)?;
            let [a, b, c, d, e] = data;
            (self.payload, *overflow) = if self.is_rdma() {
                ([self.remote(buffer(length.into(), 0, 0)), a], transmute!([b, c, d, e]))
            } else {
                ([a, b], transmute!([c, d, e, Vector::ZERO]))
            };
        } else {
            (self.payload, length) = inline::gather(pieces, limit)?;
        }
        (self.head, self.length) = (self.head | control(TxMeta::CTRL1_INLINE, 0), length);
        Ok(())
    }

    /// The bytes that the request moves.
    pub fn data_length(&self) -> u32 {
        let (buffers, length) = (self.buffers(), self.length);
        if self.is_rdma() {
            buffers[0].length
        } else if self.is_inline() {
            length.into()
        } else {
            let buffers = buffers.iter().take(length.into());
            buffers.fold(0, |total, buffer| total.wrapping_add(buffer.length))
        }
    }
}

/// A [`TxBuffer`].
#[inline(always)]
fn buffer(length: u32, key: u32, address: u64) -> Vector {
    Vector::of(u64::from(length) | u64::from(key) << u32::BITS, address)
}
