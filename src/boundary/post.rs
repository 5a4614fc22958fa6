//! Entries for `ibv_post_send`, `ibv_post_recv` and `ibv_post_srq_recv`.
//!
//! Each tries the provider's short cut, and then jumps to a function that holds its general path.

use core::ffi::c_int;

use ferrule_abi::verbs;

use super::request::posted;
use super::{RecvWr, SendWr, align_function, leave_short_cut};
use crate::objects::{Qp, Srq};
use crate::{Provider, SharedReceiveQueues};

macro_rules! entry {
    ($provider:ident, $queue:ident, $post:ident, $short_cut:ident, $request:ty) => {
        pub(super) unsafe extern "C" fn $post<'a, P: $provider>(
            queue: *mut verbs::$queue,
            first: Option<$request>,
            bad_wr: *mut $request,
        ) -> c_int {
            #[inline(never)]
            unsafe extern "C" fn general<'a, P: $provider>(
                queue: &$queue<P>,
                first: $request,
                bad_wr: *mut $request,
            ) -> c_int {
                align_function();
                let outcome = P::$post(queue, first);
                // SAFETY: by the verbs contract.
                unsafe { posted(queue, concat!("ibv_", stringify!($post)), bad_wr, outcome) }
            }

            align_function();
            // SAFETY: by the verbs contract.
            unsafe {
                let queue = $queue::<P>::from_raw(queue);
                match first {
                    Some(first) if !P::$short_cut(queue, first) => {
                        leave_short_cut();
                        general::<P>(queue, first, bad_wr)
                    }
                    _ => 0,
                }
            }
        }
    };
}

entry!(Provider, Qp, post_send, try_post_send, SendWr<'a, P>);
entry!(Provider, Qp, post_recv, try_post_recv, RecvWr<'a>);
entry!(SharedReceiveQueues, Srq, post_srq_recv, try_post_srq_recv, RecvWr<'a>);
