//! The iterator of an extended CQ.
//!
//! A lock is held from a successful `ibv_start_poll` to `ibv_end_poll`, across C calls. These
//! entries keep it, so that a provider sees only a `&mut` to what it guards.

use core::ffi::c_int;
use core::mem::{ManuallyDrop, forget};

use ferrule_abi::verbs::{CqEx, CqExOps, PollCqAttr, WcFields, WcFlags, WcOpcode, WcStatus};

use super::{align_function, refused};
use crate::lock::{Guard, Lock, Sharing};
use crate::objects::{Cq, New};
use crate::{Provider, Result, refuse};

/// One way of walking a provider's CQ. A provider may have several, and picks one at creation.
pub trait CqIterator {
    /// The provider whose CQ it is.
    type Provider: Provider;
    /// What the CQ's lock guards.
    type Cursor;

    /// The CQ's lock.
    fn lock(cq: &Cq<Self::Provider>) -> &Lock<Self::Cursor>;

    /// Moves to the next completion and returns its id and status, or `None` if there is none.
    fn next(cq: &Cq<Self::Provider>, cursor: &mut Self::Cursor) -> Result<Option<(u64, WcStatus)>>;

    /// As [`next`](Self::next), at the start of a walk. If it finds nothing, no `end` follows.
    #[inline(always)]
    fn first(
        cq: &Cq<Self::Provider>,
        cursor: &mut Self::Cursor,
    ) -> Result<Option<(u64, WcStatus)>> {
        Self::next(cq, cursor)
    }

    /// Finds the CQ empty, with no lock and no store, or takes the lock and moves to a success and
    /// returns its id. Otherwise does nothing, and leaves it to [`first`](Self::first).
    fn try_start(cq: &Cq<Self::Provider>) -> Option<Option<(Guard<'_, Self::Cursor>, u64)>>;

    /// Moves to the next completion if it is a success, and returns its id, or `Some(None)` if there
    /// is none. Otherwise does nothing, and leaves it to [`next`](Self::next).
    fn try_next(cq: &Cq<Self::Provider>, cursor: &mut Self::Cursor) -> Option<Option<u64>>;

    /// Ends a walk.
    fn end(cq: &Cq<Self::Provider>, cursor: &mut Self::Cursor);

    /// The current completion's opcode.
    fn opcode(cursor: &Self::Cursor) -> WcOpcode;
    /// Its status in the device's own terms.
    fn vendor_err(cursor: &Self::Cursor) -> u32;
    /// Its flags.
    fn wc_flags(cursor: &Self::Cursor) -> WcFlags;
    /// The bytes that it moved.
    fn byte_len(cursor: &Self::Cursor) -> u32;
    /// Its big-endian immediate data, or the key that was invalidated.
    fn imm_data(cursor: &Self::Cursor) -> u32;
    /// Its QP.
    fn qp_num(cursor: &Self::Cursor) -> u32;
    /// The QP that sent it.
    fn src_qp(cursor: &Self::Cursor) -> u32;
    /// The sender's local address.
    fn slid(cursor: &Self::Cursor) -> u32;
    /// Its service level.
    fn sl(cursor: &Self::Cursor) -> u8;
    /// The low bits of the address that it was sent to.
    fn dlid_path_bits(cursor: &Self::Cursor) -> u8;
}

impl<T> New<CqEx, T> {
    /// Gives the CQ an iterator. Readers of the optional `fields` are set only on request.
    pub fn set_iterator<I>(&mut self, fields: WcFields, sharing: Sharing)
    where
        I: CqIterator<Provider: Provider<Cq = T>>,
    {
        macro_rules! reader {
            ($field:ident -> $type:ty) => {{
                unsafe extern "C" fn read<I: CqIterator>(cq: *mut CqEx) -> $type {
                    // SAFETY: by the verbs contract, fields are read during a walk.
                    I::$field(&unsafe { walking::<I>(cq) }.1)
                }
                Some(read::<I> as unsafe extern "C" fn(*mut CqEx) -> $type)
            }};
        }
        let wanted = |field| fields.contains(field);
        self.head_mut().ops = CqExOps {
            start_poll: Some(if sharing.is_shared() {
                start::<I, true>
            } else {
                start::<I, false>
            }),
            next_poll: Some(next::<I>),
            end_poll: Some(end::<I>),
            read_opcode: reader!(opcode -> WcOpcode),
            read_vendor_err: reader!(vendor_err -> u32),
            read_wc_flags: reader!(wc_flags -> WcFlags),
            read_byte_len: reader!(byte_len -> u32).filter(|_| wanted(WcFields::BYTE_LEN)),
            read_imm_data: reader!(imm_data -> u32).filter(|_| wanted(WcFields::IMM)),
            read_qp_num: reader!(qp_num -> u32).filter(|_| wanted(WcFields::QP_NUM)),
            read_src_qp: reader!(src_qp -> u32).filter(|_| wanted(WcFields::SRC_QP)),
            read_slid: reader!(slid -> u32).filter(|_| wanted(WcFields::SLID)),
            read_sl: reader!(sl -> u8).filter(|_| wanted(WcFields::SL)),
            read_dlid_path_bits: reader!(dlid_path_bits -> u8)
                .filter(|_| wanted(WcFields::DLID_PATH_BITS)),
            unused: [None; 5],
        };
    }
}

type Walk<'a, I> =
    (&'a Cq<<I as CqIterator>::Provider>, ManuallyDrop<Guard<'a, <I as CqIterator>::Cursor>>);

/// # Safety
/// `cq` has iterator `I`, and this thread is between a successful start and the end of a walk.
#[inline(always)]
unsafe fn walking<'a, I: CqIterator>(cq: *mut CqEx) -> Walk<'a, I> {
    // SAFETY: by the caller's promise, `begin` left the lock held.
    unsafe {
        let cq = Cq::<I::Provider>::from_raw(cq);
        (cq, ManuallyDrop::new(I::lock(cq).resume()))
    }
}

/// Shows the caller a step's outcome. An empty CQ is `ENOENT`, which is no refusal.
#[inline(always)]
fn show<P: Provider>(
    cq: &Cq<P>,
    call: &'static str,
    step: Result<Option<(u64, WcStatus)>>,
) -> c_int {
    match step {
        Ok(Some((wr_id, status))) => {
            cq.set_current(wr_id, status);
            0
        }
        Ok(None) => libc::ENOENT,
        Err(errno) => refused(cq.kernel(), call, errno),
    }
}

/// The common cases have a function to themselves, so that they save no register.
unsafe extern "C" fn start<I: CqIterator, const SHARED: bool>(
    cq: *mut CqEx,
    attr: *mut PollCqAttr,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        if !attr.is_null() && (*attr).comp_mask != 0 {
            return bad_mask::<I>(cq, attr);
        }
        match I::try_start(Cq::<I::Provider>::from_raw(cq)) {
            Some(Some((cursor, wr_id))) => {
                forget(cursor);
                Cq::<I::Provider>::from_raw(cq).set_current(wr_id, WcStatus::SUCCESS);
                0
            }
            Some(None) => libc::ENOENT,
            None => begin::<I, SHARED>(cq),
        }
    }
}

#[cold]
#[inline(never)]
unsafe extern "C" fn bad_mask<I: CqIterator>(cq: *mut CqEx, attr: *mut PollCqAttr) -> c_int {
    // SAFETY: as in `start`. A volatile load stays here, and is not left for `start` to do.
    let (cq, mask) = unsafe { (Cq::<I::Provider>::from_raw(cq), attr.read_volatile().comp_mask) };
    refused(cq.kernel(), "ibv_start_poll", refuse!(EINVAL, "comp_mask is {mask:#x}; it must be 0"))
}

#[inline(never)]
unsafe extern "C" fn begin<I: CqIterator, const SHARED: bool>(cq: *mut CqEx) -> c_int {
    // SAFETY: as in `start`.
    let cq = unsafe { Cq::<I::Provider>::from_raw(cq) };
    let mut cursor = I::lock(cq).enter(if SHARED { Sharing::SHARED } else { Sharing::EXCLUSIVE });
    let step = I::first(cq, &mut cursor);
    if matches!(step, Ok(Some(_))) {
        forget(cursor);
    } else {
        drop(cursor);
    }
    show::<I::Provider>(cq, "ibv_start_poll", step)
}

unsafe extern "C" fn next<I: CqIterator>(head: *mut CqEx) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    let (cq, mut cursor) = unsafe { walking::<I>(head) };
    match I::try_next(cq, &mut cursor) {
        Some(Some(wr_id)) => {
            cq.set_current(wr_id, WcStatus::SUCCESS);
            0
        }
        Some(None) => libc::ENOENT,
        // SAFETY: as above, and `cursor` is not used again.
        None => unsafe { next_any::<I>(head) },
    }
}

#[inline(never)]
unsafe extern "C" fn next_any<I: CqIterator>(cq: *mut CqEx) -> c_int {
    // SAFETY: by the verbs contract.
    let (cq, mut cursor) = unsafe { walking::<I>(cq) };
    show::<I::Provider>(cq, "ibv_next_poll", I::next(cq, &mut cursor))
}

unsafe extern "C" fn end<I: CqIterator>(cq: *mut CqEx) {
    align_function();
    // SAFETY: by the verbs contract.
    let (cq, cursor) = unsafe { walking::<I>(cq) };
    I::end(cq, &mut *ManuallyDrop::into_inner(cursor));
}
