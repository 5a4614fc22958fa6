//! The caller's work requests.
//!
//! A caller sets only the fields that its opcode uses, and may keep the list in read-only memory.
//! So a request is a pointer with one reader for each field, and is never written.

use core::ffi::c_int;
use core::marker::PhantomData;
use core::mem::offset_of;
use core::ptr::NonNull;

use ferrule_abi::verbs::{self, AtomicTarget, DataBuf, RdmaTarget, SendFlags, Sge, WrOpcode};

use super::{Binding, refused};
use crate::objects::{Ah, Datagrams, Object};
use crate::{Errno, Provider};

/// The first request of a list that was not posted, and why.
pub struct Rejected<W> {
    /// The error to return.
    pub errno: Errno,
    /// What becomes `bad_wr`.
    pub request: W,
}

/// The outcome of posting a list.
pub type Posted<W> = Result<(), Rejected<W>>;

/// The convention of posts: a positive errno, with `bad_wr` set.
///
/// # Safety
/// `bad_wr` is null or valid for writing.
#[inline]
pub(super) unsafe fn posted<H, T, W>(
    queue: &Object<H, T>,
    call: &'static str,
    bad_wr: *mut W,
    outcome: Posted<W>,
) -> c_int {
    let Err(Rejected { errno, request }) = outcome else { return 0 };
    if !bad_wr.is_null() {
        // SAFETY: by the caller's promise.
        unsafe { bad_wr.write(request) };
    }
    refused(queue.kernel(), call, errno)
}

/// A caller's array. `None` if it is null and yet said to have elements.
///
/// # Safety
/// `first` is null, or points to `len` elements that don't change during `'a`.
#[inline]
pub(super) unsafe fn list<'a, T>(first: *const T, len: usize) -> Option<&'a [T]> {
    if first.is_null() {
        crate::rare();
        return (len == 0).then_some(&[]);
    }
    // SAFETY: by the caller's promise.
    Some(unsafe { core::slice::from_raw_parts(first, len) })
}

/// Declares readers of a request's fields.
macro_rules! readers {
    ($($(#[$doc:meta])* $name:ident -> $type:ty = $($field:ident).+;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name(self) -> $type {
            // SAFETY: the request is valid for `'a`, and any bits are a value of this type.
            unsafe { (*self.0.as_ptr()).$($field).+ }
        }
    )*};
}

/// Declares what send and receive requests have in common.
macro_rules! request {
    () => {
        readers! {
            /// The caller's tag.
            wr_id -> u64 = wr_id;
            /// How many SGEs the caller says that there are. It may be negative.
            num_sge -> c_int = num_sge;
        }

        /// The next request of the list.
        #[inline]
        pub fn next(self) -> Option<Self> {
            // SAFETY: the whole list is valid for `'a`.
            NonNull::new(unsafe { (*self.0.as_ptr()).next }).map(|next| Self(next, PhantomData))
        }

        /// This request and those after it.
        #[inline]
        pub fn and_following(self) -> impl Iterator<Item = Self> + Clone {
            core::iter::successors(Some(self), |request| request.next())
        }

        /// The SGEs. `None` if their number is negative or over `limit`, or their list is null.
        #[inline]
        pub fn sges(self, limit: u32) -> Option<&'a [Sge]> {
            let count = self.num_sge() as u32;
            // SAFETY: a valid request has as many SGEs as it says.
            (count <= limit).then(|| unsafe { list((*self.0.as_ptr()).sg_list, count as usize) })?
        }

        /// The SGEs, if there are just `N`, which is not zero, and their list is not null.
        #[inline]
        pub fn exact_sges<const N: usize>(self) -> Option<&'a [Sge; N]> {
            if self.num_sge() != N as c_int {
                return None;
            }
            // SAFETY: a valid request has as many SGEs as it says.
            let sges = unsafe { (*self.0.as_ptr()).sg_list.cast::<[Sge; N]>().as_ref() };
            sges.or_else(|| {
                $crate::rare();
                None
            })
        }

        /// Makes this the `bad_wr`.
        #[inline]
        pub fn reject(self, errno: Errno) -> Rejected<Self> {
            Rejected { errno, request: self }
        }
    };
}

/// A receive request and the list that it starts.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct RecvWr<'a>(NonNull<verbs::RecvWr>, PhantomData<&'a verbs::RecvWr>);

impl<'a> RecvWr<'a> {
    request!();

    /// # Safety
    /// `first` starts a list that is valid, with its SGEs, for `'a`.
    pub unsafe fn from_raw(first: NonNull<verbs::RecvWr>) -> Self {
        Self(first, PhantomData)
    }
}

/// A send request for provider `P`, and the list that it starts.
#[repr(transparent)]
pub struct SendWr<'a, P>(NonNull<verbs::SendWr>, PhantomData<&'a P>);

impl<P> Clone for SendWr<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for SendWr<'_, P> {}

impl<'a, P: Provider> SendWr<'a, P> {
    request!();

    readers! {
        /// What to do.
        opcode -> WrOpcode = opcode;
        /// How to do it.
        flags -> SendFlags = send_flags;
        /// Big-endian immediate data, or the key to invalidate.
        imm_data -> u32 = imm_data;
        /// The target of an RDMA read or write.
        rdma -> RdmaTarget = wr.rdma;
        /// The target and operands of an atomic operation.
        atomic -> AtomicTarget = wr.atomic;
        /// The QP that a datagram is for.
        remote_qpn -> u32 = wr.ud.remote_qpn;
        /// That QP's key.
        remote_qkey -> u32 = wr.ud.remote_qkey;
    }

    /// # Safety
    /// `first` starts a list that is valid, with all that it points to, for `'a`.
    pub unsafe fn from_raw(first: NonNull<verbs::SendWr>) -> Self {
        Self(first, PhantomData)
    }

    /// Whether `num_sge` and `opcode` are these. They are neighbours, so it is one comparison.
    #[inline]
    pub fn shape_is(self, num_sge: u32, opcode: WrOpcode) -> bool {
        const COUNT: usize = offset_of!(verbs::SendWr, num_sge);
        const { assert!(offset_of!(verbs::SendWr, opcode) == COUNT + size_of::<c_int>()) };
        // SAFETY: the request is valid for `'a`, and every caller sets both fields.
        unsafe { self.0.byte_add(COUNT).cast::<[u32; 2]>().read() == [num_sge, opcode.0] }
    }

    /// The SGE of a request that has this opcode and just one, unless its list is null.
    #[inline]
    pub fn only_sge_of(self, opcode: WrOpcode) -> Option<&'a [Sge; 1]> {
        if !self.shape_is(1, opcode) {
            return None;
        }
        // SAFETY: a valid request has as many SGEs as it says.
        unsafe { (*self.0.as_ptr()).sg_list.cast::<[Sge; 1]>().as_ref() }.or_else(|| {
            crate::rare();
            None
        })
    }

    /// As [`only_sge_of`](Self::only_sge_of), for the data of an inline request.
    #[inline]
    pub fn only_inline_of(self, opcode: WrOpcode) -> Option<&'a [InlineSge; 1]> {
        let sge = self.flags().contains(SendFlags::INLINE).then(|| self.only_sge_of(opcode))??;
        // SAFETY: as in `inline_data`.
        Some(unsafe { &*core::ptr::from_ref(sge).cast() })
    }

    /// The address handle of a datagram, unless it is null.
    #[inline]
    pub fn ah(self, _: Datagrams) -> Option<&'a Ah<P>> {
        // SAFETY: a request on a datagram QP names an address handle of the same device.
        unsafe { (*self.0.as_ptr()).wr.ud.ah.cast::<Ah<P>>().as_ref() }
    }

    /// The operands of a `BIND_MW`, which no other request has.
    pub fn binding(self) -> Result<Binding, Errno> {
        if self.opcode() != WrOpcode::BIND_MW {
            return Err(Errno::EINVAL);
        }
        // SAFETY: a valid `BIND_MW` names a live window and region.
        unsafe { Binding::read((*self.0.as_ptr()).bind_mw) }
    }

    /// The data of an inline request. `None` if it is not one, or as for [`sges`](Self::sges).
    #[inline]
    pub fn inline_data(self, limit: u32) -> Option<&'a [InlineSge]> {
        let sges = self.flags().contains(SendFlags::INLINE).then(|| self.sges(limit))??;
        // SAFETY: `InlineSge` is a transparent `Sge`, and the flag says that these are pointers.
        Some(unsafe { &*(core::ptr::from_ref(sges) as *const [InlineSge]) })
    }
}

/// A piece of data that the provider copies into the request.
pub trait InlineData {
    /// How many bytes the caller says that there are.
    fn size(&self) -> usize;

    /// The bytes, unless they are more than `room` or their pointer is null.
    fn bytes(&self, room: usize) -> Option<&[u8]>;
}

/// Inline data as `ibv_post_send` describes it.
#[repr(transparent)]
pub struct InlineSge(Sge);

impl InlineData for InlineSge {
    #[inline]
    fn size(&self) -> usize {
        self.0.length as usize
    }

    #[inline]
    fn bytes(&self, room: usize) -> Option<&[u8]> {
        let first = core::ptr::with_exposed_provenance(self.0.addr as usize);
        // SAFETY: an inline SGE points to the caller's own readable memory.
        (self.size() <= room).then(|| unsafe { list(first, self.size()) })?
    }
}

/// Inline data as `ibv_wr_set_inline_data` describes it.
#[repr(transparent)]
pub struct InlineBuf(pub(super) DataBuf);

impl InlineData for InlineBuf {
    #[inline]
    fn size(&self) -> usize {
        self.0.length
    }

    #[inline]
    fn bytes(&self, room: usize) -> Option<&[u8]> {
        // SAFETY: the buffer is the caller's own readable memory.
        (self.size() <= room).then(|| unsafe { list(self.0.addr.cast(), self.size()) })?
    }
}
