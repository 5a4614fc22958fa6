//! Entries for `ibv_post_send` and `ibv_post_recv`.
//!
//! Each is a chain of three functions: two quick attempts, then the provider's general method.
//! One ends by jumping to the next, so none saves a register for another's sake.

use core::ffi::c_int;

use ferrule_abi::verbs;

use super::request::posted;
use super::{RecvWr, SendWr, align_function};
use crate::objects::Qp;
use crate::{Attempt, Provider};

pub(super) unsafe extern "C" fn post_send<P: Provider>(
    qp: *mut verbs::Qp,
    first: Option<SendWr<'_, P>>,
    bad_wr: *mut SendWr<'_, P>,
) -> c_int {
    align_function();
    let Some(first) = first else { return 0 };
    // SAFETY: by the verbs contract.
    unsafe {
        match P::try_post_send::<false>(Qp::<P>::from_raw(qp), first) {
            Attempt::Done => 0,
            Attempt::Second => post_send_second::<P>(qp, first, bad_wr),
            Attempt::General => post_send_list::<P>(qp, first, bad_wr),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_send_second<P: Provider>(
    qp: *mut verbs::Qp,
    first: SendWr<'_, P>,
    bad_wr: *mut SendWr<'_, P>,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        match P::try_post_send::<true>(Qp::<P>::from_raw(qp), first) {
            Attempt::Done => 0,
            _ => post_send_list::<P>(qp, first, bad_wr),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_send_list<P: Provider>(
    qp: *mut verbs::Qp,
    first: SendWr<'_, P>,
    bad_wr: *mut SendWr<'_, P>,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        let qp = Qp::<P>::from_raw(qp);
        posted(qp, "ibv_post_send", bad_wr.cast(), P::post_send(qp, first))
    }
}

pub(super) unsafe extern "C" fn post_recv<P: Provider>(
    qp: *mut verbs::Qp,
    first: Option<RecvWr<'_>>,
    bad_wr: *mut RecvWr<'_>,
) -> c_int {
    align_function();
    let Some(first) = first else { return 0 };
    // SAFETY: by the verbs contract.
    unsafe {
        match P::try_post_recv::<false>(Qp::<P>::from_raw(qp), first) {
            Attempt::Done => 0,
            Attempt::Second => post_recv_second::<P>(qp, first, bad_wr),
            Attempt::General => post_recv_list::<P>(qp, first, bad_wr),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_recv_second<P: Provider>(
    qp: *mut verbs::Qp,
    first: RecvWr<'_>,
    bad_wr: *mut RecvWr<'_>,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        match P::try_post_recv::<true>(Qp::<P>::from_raw(qp), first) {
            Attempt::Done => 0,
            _ => post_recv_list::<P>(qp, first, bad_wr),
        }
    }
}

#[inline(never)]
unsafe extern "C" fn post_recv_list<P: Provider>(
    qp: *mut verbs::Qp,
    first: RecvWr<'_>,
    bad_wr: *mut RecvWr<'_>,
) -> c_int {
    align_function();
    // SAFETY: by the verbs contract.
    unsafe {
        let qp = Qp::<P>::from_raw(qp);
        posted(qp, "ibv_post_recv", bad_wr.cast(), P::post_recv(qp, first))
    }
}
