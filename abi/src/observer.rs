//! How a provider tells a preloaded library, such as the tracer, what it would write to its log.

use core::ffi::{CStr, c_int};

use crate::verbs::Context;

/// The function that such a library exports.
pub const SYMBOL: &CStr = c"ferrule_observe";

/// Takes `len` bytes of UTF-8 about a call on an open context, with the errno that the call
/// returns, or 0 for a warning. Returns whether anybody listens, which is all that no text asks.
pub type ObserveFn =
    unsafe extern "C" fn(context: *mut Context, errno: c_int, text: *const u8, len: usize) -> bool;

/// The one warning that both a provider and the simulator give.
pub const CQ_OVERFLOW: &str = "a CQ overflowed, and completions are lost; make its cqe as large as \
    the depths of all its queues together";
