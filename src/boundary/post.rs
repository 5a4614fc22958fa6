//! Entries for `ibv_post_send` and `ibv_post_recv`.
//!
//! Each is a chain of three functions: two quick attempts, then the provider's general method.
//! One ends by jumping to the next, so none saves a register for another's sake.

use core::ffi::c_int;

use ferrule_abi::verbs;

use super::request::posted;
use super::{Posted, RecvWr, SendWr, align_function};
use crate::objects::Qp;
use crate::{Attempt, Provider};

/// A pointer to a list of requests, and the provider's methods that post it.
trait List<P: Provider>: Copy {
    const VERB: &'static str;

    fn attempt<const SECOND: bool>(self, qp: &Qp<P>) -> Attempt;

    fn post(self, qp: &Qp<P>) -> Posted<Self>;
}

impl<P: Provider> List<P> for SendWr<'_, P> {
    const VERB: &'static str = "ibv_post_send";

    #[inline(always)]
    fn attempt<const SECOND: bool>(self, qp: &Qp<P>) -> Attempt {
        P::try_post_send::<SECOND>(qp, self)
    }

    #[inline(always)]
    fn post(self, qp: &Qp<P>) -> Posted<Self> {
        P::post_send(qp, self)
    }
}

impl<P: Provider> List<P> for RecvWr<'_> {
    const VERB: &'static str = "ibv_post_recv";

    #[inline(always)]
    fn attempt<const SECOND: bool>(self, qp: &Qp<P>) -> Attempt {
        P::try_post_recv::<SECOND>(qp, self)
    }

    #[inline(always)]
    fn post(self, qp: &Qp<P>) -> Posted<Self> {
        P::post_recv(qp, self)
    }
}

pub(super) unsafe extern "C" fn post_send<'a, P: Provider>(
    qp: *mut verbs::Qp,
    first: Option<SendWr<'a, P>>,
    bad_wr: *mut SendWr<'a, P>,
) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe { post::<P, _>(qp, first, bad_wr) }
}

pub(super) unsafe extern "C" fn post_recv<'a, P: Provider>(
    qp: *mut verbs::Qp,
    first: Option<RecvWr<'a>>,
    bad_wr: *mut RecvWr<'a>,
) -> c_int {
    // SAFETY: by the verbs contract.
    unsafe { post::<P, _>(qp, first, bad_wr) }
}

#[inline(always)]
unsafe fn post<P: Provider, W: List<P>>(
    qp: *mut verbs::Qp,
    first: Option<W>,
    bad_wr: *mut W,
) -> c_int {
    align_function();
    let Some(first) = first else { return 0 };
    // SAFETY: by the verbs contract.
    unsafe {
        match first.attempt::<false>(Qp::<P>::from_raw(qp)) {
            Attempt::Done => 0,
            Attempt::Second => post_second::<P, W>(qp, first, bad_wr),
            Attempt::General => post_list::<P, W>(qp, first, bad_wr),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_second<P: Provider, W: List<P>>(
    qp: *mut verbs::Qp,
    first: W,
    bad_wr: *mut W,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        match first.attempt::<true>(Qp::<P>::from_raw(qp)) {
            Attempt::Done => 0,
            _ => post_list::<P, W>(qp, first, bad_wr),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_list<P: Provider, W: List<P>>(
    qp: *mut verbs::Qp,
    first: W,
    bad_wr: *mut W,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        let qp = Qp::<P>::from_raw(qp);
        posted(qp, W::VERB, bad_wr, first.post(qp))
    }
}
