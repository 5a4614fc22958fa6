//! The `ibv_wr_*` calls of an extended QP.
//!
//! A lock is held from `ibv_wr_start` to `ibv_wr_complete` or `ibv_wr_abort`, across C calls.
//! These entries keep it, so that a provider sees only a `&mut` to what it guards. The calls in
//! between return nothing: a provider remembers the first error, and returns it on completion.

use core::ffi::{c_int, c_void};
use core::mem::{ManuallyDrop, forget};

use ferrule_abi::verbs::driver::VerbsQp;
use ferrule_abi::verbs::{
    self, AtomicTarget, BindMw, DataBuf, MwBindInfo, QpEx, QpExOps, RdmaTarget, Sge, WrOpcode,
};

use super::request::list;
use super::{Binding, InlineBuf, align_function, leave_short_cut, refused, required};
use crate::lock::{Guard, Lock};
use crate::objects::{Ah, New, Qp};
use crate::{Errno, Provider, Result, refuse};

/// One way of building a batch on a provider's QP. A provider may have several, and picks one at
/// creation. Opcodes are constants at every call, so a `match` on one costs nothing.
pub trait Batch {
    /// The provider whose QP it is.
    type Provider: Provider;
    /// What the send queue's lock guards.
    type Draft;

    /// Whether a batch ends in write-combined stores, and so needs [`Lock::lock_fenced`].
    const WRITE_COMBINED: bool = false;

    /// The send queue's lock.
    fn lock(qp: &Qp<Self::Provider>) -> &Lock<Self::Draft>;

    /// Begins a batch.
    fn start(_qp: &Qp<Self::Provider>, _draft: &mut Self::Draft) {}
    /// The short cut for [`complete`](Self::complete). Posts the whole batch, or nothing.
    fn try_complete(_qp: &Qp<Self::Provider>, _draft: &mut Self::Draft) -> bool {
        false
    }
    /// Posts the batch, or returns its first error.
    fn complete(qp: &Qp<Self::Provider>, draft: &mut Self::Draft) -> Result<()>;
    /// Discards the batch.
    fn abort(qp: &Qp<Self::Provider>, draft: &mut Self::Draft);
    /// Makes the batch fail with `errno`, unless it has already failed.
    fn fail(draft: &mut Self::Draft, errno: Errno);

    /// Adds a `SEND`, `SEND_WITH_IMM` or `SEND_WITH_INV`. `extra` is the immediate data or key.
    fn send(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, opcode: WrOpcode, extra: u32);
    /// Adds an `RDMA_READ`, `RDMA_WRITE` or `RDMA_WRITE_WITH_IMM`.
    fn rdma(
        qp: &Qp<Self::Provider>,
        draft: &mut Self::Draft,
        opcode: WrOpcode,
        target: RdmaTarget,
        imm_data: u32,
    );
    /// Adds an `ATOMIC_CMP_AND_SWP` or `ATOMIC_FETCH_AND_ADD`.
    fn atomic(
        _qp: &Qp<Self::Provider>,
        draft: &mut Self::Draft,
        opcode: WrOpcode,
        _target: AtomicTarget,
    ) {
        Self::fail(draft, refuse!(EOPNOTSUPP, "the device has no {opcode}"));
    }

    /// Gives the last request one buffer.
    fn set_sge(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, sge: Sge) {
        Self::set_sges(qp, draft, &[sge]);
    }
    /// Gives the last request its buffers.
    fn set_sges(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, sges: &[Sge]);
    /// Gives the last request data to carry itself.
    fn set_inline(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, pieces: &[InlineBuf]);
    /// Gives the last request its destination.
    fn set_destination(
        qp: &Qp<Self::Provider>,
        draft: &mut Self::Draft,
        ah: &Ah<Self::Provider>,
        qpn: u32,
        qkey: u32,
    );
}

/// The requests on memory windows and persistent memory, which few devices have.
pub trait MemoryBatch: Batch {
    /// Adds a `BIND_MW`.
    fn bind(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, binding: Binding);
    /// Adds a `LOCAL_INV`.
    fn invalidate(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, rkey: u32);
    /// Adds an `ATOMIC_WRITE`.
    fn atomic_write(
        qp: &Qp<Self::Provider>,
        draft: &mut Self::Draft,
        to: RdmaTarget,
        data: [u8; 8],
    );
    /// Adds a `FLUSH`.
    fn flush(qp: &Qp<Self::Provider>, draft: &mut Self::Draft, flush: Flush);
}

/// The arguments of `ibv_wr_flush`.
#[derive(Clone, Copy, Debug)]
pub struct Flush {
    /// Where the range starts.
    pub target: RdmaTarget,
    /// Its size in bytes.
    pub length: usize,
    /// Bits of `enum ibv_placement_type`.
    pub placement: u8,
    /// An `enum ibv_selectivity_level`.
    pub level: u8,
}

impl<T> New<VerbsQp, T> {
    /// As [`set_batch`](Self::set_batch), with the calls of [`MemoryBatch`] too.
    pub fn set_memory_batch<B>(&mut self)
    where
        B: MemoryBatch<Provider: Provider<Qp = T>>,
    {
        self.set_batch::<B>();
        let mask_word = self.kernel().library.layout.qp_mask_word;
        let head = self.head_mut();
        head.ex.ops.wr_bind_mw = Some(bind_mw::<B>);
        head.ex.ops.wr_local_inv = Some(local_inv::<B>);
        let added = [atomic_write::<B> as *const (), flush::<B> as *const ()];
        for (word, entry) in head.tail.iter_mut().take(mask_word).zip(added) {
            *word = entry.expose_provenance();
        }
    }

    /// Gives the QP the `ibv_wr_*` calls.
    ///
    /// All of them are set, so that one which the QP can't do fails the batch and not the process.
    pub fn set_batch<B>(&mut self)
    where
        B: Batch<Provider: Provider<Qp = T>>,
    {
        let mask_word = self.kernel().library.layout.qp_mask_word;
        let head = self.head_mut();
        head.ex.ops = QpExOps {
            wr_start: Some(start::<B>),
            wr_complete: Some(complete::<B>),
            wr_abort: Some(abort::<B>),
            wr_send: Some(send::<B>),
            wr_send_imm: Some(send_imm::<B>),
            wr_send_inv: Some(send_inv::<B>),
            wr_rdma_read: Some(rdma_read::<B>),
            wr_rdma_write: Some(rdma_write::<B>),
            wr_rdma_write_imm: Some(rdma_write_imm::<B>),
            wr_atomic_cmp_swp: Some(compare_and_swap::<B>),
            wr_atomic_fetch_add: Some(fetch_and_add::<B>),
            wr_set_sge: Some(set_sge::<B>),
            wr_set_sge_list: Some(set_sge_list::<B>),
            wr_set_inline_data: Some(set_inline_data::<B>),
            wr_set_inline_data_list: Some(set_inline_data_list::<B>),
            wr_set_ud_addr: Some(set_ud_addr::<B>),
            wr_bind_mw: Some(no_bind_mw::<B>),
            wr_local_inv: Some(no_local_inv::<B>),
            wr_send_tso: Some(unsupported::<B>),
            wr_set_xrc_srqn: Some(unsupported::<B>),
        };
        // The words before the mask are `wr_atomic_write` and `wr_flush`, where they exist.
        let added = (unsupported::<B> as *const ()).expose_provenance();
        for (index, word) in head.tail.iter_mut().enumerate().take(mask_word + 1) {
            *word = if index == mask_word { VerbsQp::EXTENDED } else { added };
        }
    }
}

type Building<'a, B> =
    (&'a Qp<<B as Batch>::Provider>, ManuallyDrop<Guard<'a, <B as Batch>::Draft>>);

/// # Safety
/// `qp` has the calls of `B`, and this thread is between the start and the end of a batch.
#[inline]
unsafe fn building<'a, B: Batch>(qp: *mut QpEx) -> Building<'a, B> {
    // SAFETY: by the caller's promise, `start` left the lock held.
    unsafe {
        let qp = Qp::<B::Provider>::from_raw(qp);
        (qp, ManuallyDrop::new(B::lock(qp).resume()))
    }
}

unsafe extern "C" fn start<B: Batch>(qp: *mut QpEx) {
    align_function();
    // SAFETY: by the verbs contract.
    let qp = unsafe { Qp::<B::Provider>::from_raw(qp) };
    let mut draft = if B::WRITE_COMBINED { B::lock(qp).lock_fenced() } else { B::lock(qp).lock() };
    B::start(qp, &mut draft);
    forget(draft);
}

unsafe extern "C" fn complete<B: Batch>(head: *mut QpEx) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    let (qp, mut draft) = unsafe { building::<B>(head) };
    if !B::try_complete(qp, &mut draft) {
        leave_short_cut();
        // SAFETY: the lock is still held, and `draft` is not used again.
        return unsafe { complete_general::<B>(head) };
    }
    drop(ManuallyDrop::into_inner(draft));
    0
}

#[inline(never)]
unsafe extern "C" fn complete_general<B: Batch>(qp: *mut QpEx) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    let (qp, draft) = unsafe { building::<B>(qp) };
    let outcome = B::complete(qp, &mut *ManuallyDrop::into_inner(draft));
    outcome.map_or_else(|errno| refused(qp.kernel(), "ibv_wr_complete", errno), |()| 0)
}

unsafe extern "C" fn abort<B: Batch>(qp: *mut QpEx) {
    // SAFETY: by the verbs contract.
    let (qp, draft) = unsafe { building::<B>(qp) };
    B::abort(qp, &mut *ManuallyDrop::into_inner(draft));
}

/// Declares entries that add to a batch, with `$qp` and `$draft` bound in their bodies.
macro_rules! steps {
    ($batch:ident, $qp:ident, $draft:ident; $(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        unsafe extern "C" fn $name<B: $batch>(qp: *mut QpEx, $($argument: $type),*) {
            align_function();
            // SAFETY: by the verbs contract, these calls come between a start and an end.
            let ($qp, mut guard) = unsafe { building::<B>(qp) };
            let $draft: &mut B::Draft = &mut guard;
            $body
        }
    )*};
}

steps! {
    Batch, qp, draft;

    fn send() {
        B::send(qp, draft, WrOpcode::SEND, 0)
    }
    fn send_imm(imm_data: u32) {
        B::send(qp, draft, WrOpcode::SEND_WITH_IMM, imm_data)
    }
    fn send_inv(rkey: u32) {
        B::send(qp, draft, WrOpcode::SEND_WITH_INV, rkey)
    }
    fn rdma_read(rkey: u32, remote_addr: u64) {
        B::rdma(qp, draft, WrOpcode::RDMA_READ, RdmaTarget { remote_addr, rkey }, 0)
    }
    fn rdma_write(rkey: u32, remote_addr: u64) {
        B::rdma(qp, draft, WrOpcode::RDMA_WRITE, RdmaTarget { remote_addr, rkey }, 0)
    }
    fn rdma_write_imm(rkey: u32, remote_addr: u64, imm_data: u32) {
        let target = RdmaTarget { remote_addr, rkey };
        B::rdma(qp, draft, WrOpcode::RDMA_WRITE_WITH_IMM, target, imm_data)
    }
    fn compare_and_swap(rkey: u32, remote_addr: u64, compare_add: u64, swap: u64) {
        let target = AtomicTarget { remote_addr, compare_add, swap, rkey };
        B::atomic(qp, draft, WrOpcode::ATOMIC_CMP_AND_SWP, target)
    }
    fn fetch_and_add(rkey: u32, remote_addr: u64, compare_add: u64) {
        let target = AtomicTarget { remote_addr, compare_add, swap: 0, rkey };
        B::atomic(qp, draft, WrOpcode::ATOMIC_FETCH_AND_ADD, target)
    }
    fn set_sge(lkey: u32, addr: u64, length: u32) {
        B::set_sge(qp, draft, Sge { addr, length, lkey })
    }
    fn set_sge_list(count: usize, first: *const Sge) {
        // SAFETY: by the verbs contract.
        match unsafe { list(first, count) } {
            Some(sges) => B::set_sges(qp, draft, sges),
            None => null::<B>(draft, "sg_list"),
        }
    }
    fn set_inline_data(addr: *const c_void, length: usize) {
        B::set_inline(qp, draft, &[InlineBuf(DataBuf { addr, length })])
    }
    fn set_inline_data_list(count: usize, first: *const DataBuf) {
        // SAFETY: by the verbs contract; `InlineBuf` is a transparent `DataBuf`.
        match unsafe { list(first.cast(), count) } {
            Some(pieces) => B::set_inline(qp, draft, pieces),
            None => null::<B>(draft, "buf_list"),
        }
    }
    fn set_ud_addr(ah: *mut verbs::Ah, qpn: u32, qkey: u32) {
        // SAFETY: by the verbs contract.
        match unsafe { ah.cast::<Ah<B::Provider>>().as_ref() } {
            Some(ah) => B::set_destination(qp, draft, ah, qpn, qkey),
            None => null::<B>(draft, "ah"),
        }
    }
    fn unsupported() {
        lacks::<B>(qp, draft)
    }
    fn no_bind_mw(_mw: *mut verbs::Mw, _rkey: u32, _info: *const MwBindInfo) {
        lacks::<B>(qp, draft)
    }
    fn no_local_inv(_rkey: u32) {
        lacks::<B>(qp, draft)
    }
}

steps! {
    MemoryBatch, qp, draft;

    fn bind_mw(mw: *mut verbs::Mw, rkey: u32, info: *const MwBindInfo) {
        // SAFETY: by the verbs contract.
        let binding = required("bind_info", info)
            .and_then(|info| unsafe { Binding::read(BindMw { mw, rkey, bind_info: info.read() }) });
        match binding {
            Ok(binding) => B::bind(qp, draft, binding),
            Err(errno) => B::fail(draft, errno),
        }
    }
    fn local_inv(rkey: u32) {
        B::invalidate(qp, draft, rkey)
    }
    fn atomic_write(rkey: u32, remote_addr: u64, data: *const [u8; 8]) {
        // SAFETY: by the verbs contract.
        match unsafe { data.as_ref() } {
            Some(data) => B::atomic_write(qp, draft, RdmaTarget { remote_addr, rkey }, *data),
            None => null::<B>(draft, "atomic_wr"),
        }
    }
    fn flush(rkey: u32, remote_addr: u64, length: usize, placement: u8, level: u8) {
        let target = RdmaTarget { remote_addr, rkey };
        B::flush(qp, draft, Flush { target, length, placement, level })
    }
}

#[cold]
fn lacks<B: Batch>(qp: &Qp<B::Provider>, draft: &mut B::Draft) {
    let number = qp.number();
    B::fail(draft, refuse!(EOPNOTSUPP, "QP {number} can't do an ibv_wr_* call of this batch"))
}

#[cold]
#[inline(never)]
fn null<B: Batch>(draft: &mut B::Draft, name: &'static str) {
    B::fail(draft, refuse!(EINVAL, "{name} is NULL"));
}
