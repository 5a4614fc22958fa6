//! Entries for `ibv_post_send` and `ibv_post_recv`.
//!
//! Each tries the provider's short cut, and then jumps to a function that holds its general path.

use core::ffi::c_int;

use ferrule_abi::verbs;

use super::request::posted;
use super::{RecvWr, SendWr, align_function};
use crate::Provider;
use crate::objects::Qp;

macro_rules! entry {
    ($post:ident, $short_cut:ident, $request:ty) => {
        pub(super) unsafe extern "C" fn $post<'a, P: Provider>(
            qp: *mut verbs::Qp,
            first: Option<$request>,
            bad_wr: *mut $request,
        ) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn general<'a, P: Provider>(
                qp: &Qp<P>,
                first: $request,
                bad_wr: *mut $request,
            ) -> c_int {
                align_function();
                let outcome = P::$post(qp, first);
                // SAFETY: by the verbs contract.
                unsafe { posted(qp, concat!("ibv_", stringify!($post)), bad_wr, outcome) }
            }

            align_function();
            // SAFETY: by the verbs contract.
            unsafe {
                let qp = Qp::<P>::from_raw(qp);
                match first {
                    Some(first) if !P::$short_cut(qp, first) => general::<P>(qp, first, bad_wr),
                    _ => 0,
                }
            }
        }
    };
}

entry!(post_send, try_post_send, SendWr<'a, P>);
entry!(post_recv, try_post_recv, RecvWr<'a>);
