//! The iterator of an extended CQ.
//!
//! A lock is held from a successful `ibv_start_poll` to `ibv_end_poll`, across C calls. These
//! entries keep it, so that a provider sees only a `&mut` to what it guards.

use core::ffi::c_int;
use core::mem::{ManuallyDrop, forget};
use core::ptr::{self, NonNull};

use ferrule_abi::verbs::{CqEx, CqExOps, PollCqAttr, WcFields, WcFlags, WcOpcode, WcStatus};

use super::{align_function, leave_short_cut, refused};
use crate::lock::{Guard, Lock};
use crate::objects::{Cq, New, Object};
use crate::{Provider, Result, refuse};

/// What came of a short cut in a walk.
pub enum Quick<T> {
    /// There is no completion.
    Empty,
    /// It has moved to a successful completion.
    Found(T),
    /// It has done nothing, and leaves the step to [`CqIterator::next`].
    Declined,
}

/// One way of walking a provider's CQ. A provider may have several, and picks one at creation.
pub trait CqIterator {
    /// The provider whose CQ it is.
    type Provider: Provider;
    /// What the CQ's lock guards.
    type Cursor;

    /// The CQ's lock.
    fn lock(cq: &Cq<Self::Provider>) -> &Lock<Self::Cursor>;

    /// Moves to the next completion and returns its id and status, or `None` if there is none. If
    /// the first step finds none, the walk has not begun, and no [`end`](Self::end) follows.
    fn next(cq: &Cq<Self::Provider>, cursor: &mut Self::Cursor) -> Result<Option<(u64, WcStatus)>>;

    /// Whether the CQ is surely empty, asked without the lock before a first [`next`](Self::next).
    fn is_empty(_cq: &Cq<Self::Provider>) -> bool {
        false
    }

    /// The short cut for the first step, which takes the lock only if it finds a completion.
    fn try_start(_cq: &Cq<Self::Provider>) -> Quick<(Guard<'_, Self::Cursor>, u64)> {
        Quick::Declined
    }

    /// The short cut for a later step.
    fn try_next(_cq: &Cq<Self::Provider>, _cursor: &mut Self::Cursor) -> Quick<u64> {
        Quick::Declined
    }

    /// Ends a walk, and lets the lock go.
    fn end(_cq: &Cq<Self::Provider>, _cursor: Guard<'_, Self::Cursor>) {}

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
    pub fn set_iterator<I>(&mut self, fields: WcFields)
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
            start_poll: Some(start::<I>),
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

impl<T> Object<CqEx, T> {
    /// The CQ behind a pointer, if one look shows that it has iterator `I`. Another library may have
    /// wrapped its entries, so `None` proves nothing.
    ///
    /// # Safety
    /// `cq` is null, or a live extended CQ of any provider.
    #[inline(always)]
    pub unsafe fn with_iterator<'a, I>(cq: *mut CqEx) -> Option<&'a Self>
    where
        I: CqIterator<Provider: Provider<Cq = T>>,
    {
        // SAFETY: by the caller's promise. Only `set_iterator` hands out that function.
        unsafe {
            let end_poll = NonNull::new(cq).and_then(|cq| (*cq.as_ptr()).ops.end_poll);
            let is_ours =
                end_poll.is_some_and(|it| ptr::fn_addr_eq(it, end::<I> as unsafe extern "C" fn(_)));
            is_ours.then(|| Self::from_raw(cq))
        }
    }
}

type Walk<'a, I> =
    (&'a Cq<<I as CqIterator>::Provider>, ManuallyDrop<Guard<'a, <I as CqIterator>::Cursor>>);

/// # Safety
/// `cq` has iterator `I`, and this thread is between a successful start and the end of a walk.
#[inline]
unsafe fn walking<'a, I: CqIterator>(cq: *mut CqEx) -> Walk<'a, I> {
    // SAFETY: by the caller's promise, `start` left the lock held.
    unsafe {
        let cq = Cq::<I::Provider>::from_raw(cq);
        (cq, ManuallyDrop::new(I::lock(cq).resume()))
    }
}

/// Shows the caller a step's outcome. An empty CQ is `ENOENT`, which is no refusal.
#[inline]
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

unsafe extern "C" fn start<I: CqIterator>(cq: *mut CqEx, attr: *mut PollCqAttr) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    let (cq, attr) = unsafe { (Cq::<I::Provider>::from_raw(cq), attr.as_ref()) };
    if let Some(attr) = attr.filter(|attr| attr.comp_mask != 0) {
        return bad_mask::<I>(cq, attr);
    }
    match I::try_start(cq) {
        Quick::Empty => libc::ENOENT,
        Quick::Found((cursor, wr_id)) => {
            forget(cursor);
            cq.set_current(wr_id, WcStatus::SUCCESS);
            0
        }
        Quick::Declined => {
            leave_short_cut();
            start_general::<I>(cq)
        }
    }
}

#[cold]
#[inline(never)]
extern "C" fn bad_mask<I: CqIterator>(cq: &Cq<I::Provider>, attr: &PollCqAttr) -> c_int {
    let errno = refuse!(EINVAL, "comp_mask is {:#x}; it must be 0", attr.comp_mask);
    refused(cq.kernel(), "ibv_start_poll", errno)
}

#[inline(never)]
extern "C" fn start_general<I: CqIterator>(cq: &Cq<I::Provider>) -> c_int {
    if I::is_empty(cq) {
        return libc::ENOENT;
    }
    let mut cursor = I::lock(cq).lock();
    let step = I::next(cq, &mut cursor);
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
        Quick::Empty => libc::ENOENT,
        Quick::Found(wr_id) => {
            cq.set_current(wr_id, WcStatus::SUCCESS);
            0
        }
        Quick::Declined => {
            leave_short_cut();
            // SAFETY: as above, and `cursor` is not used again.
            unsafe { next_general::<I>(head) }
        }
    }
}

#[inline(never)]
unsafe extern "C" fn next_general<I: CqIterator>(cq: *mut CqEx) -> c_int {
    // SAFETY: by the verbs contract.
    let (cq, mut cursor) = unsafe { walking::<I>(cq) };
    show::<I::Provider>(cq, "ibv_next_poll", I::next(cq, &mut cursor))
}

unsafe extern "C" fn end<I: CqIterator>(cq: *mut CqEx) {
    align_function();
    // SAFETY: by the verbs contract.
    let (cq, cursor) = unsafe { walking::<I>(cq) };
    I::end(cq, ManuallyDrop::into_inner(cursor));
}
