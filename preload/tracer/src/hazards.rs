//! Records what the provider reports, and the dead ends that lie outside any provider.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use ferrule_abi::verbs::Context;
use ferrule_interpose::{hooks, keeping_errno, observe};
use ferrule_trace::{Event, Reason, now};

use crate::recorder::Recorder;

const NO_CONNECTION_MANAGER: &str = "librdmacm found no connection manager for this: EFA has \
    none, and other devices need rdma_ucm and /dev/infiniband/rdma_cm; leave out perftest's -R and -z";

/// # Safety
/// `context` is open.
unsafe fn listener(context: *mut Context) -> Option<impl Fn(c_int, &str)> {
    // SAFETY: as the caller says.
    let recorder = unsafe { Recorder::of(context) }?;
    Some(move |errno, text: &str| recorder.record(now(), Event::from_provider(errno, text)))
}

observe!(listener);

hooks!(verbs ibv_query_gid: fn(context: *mut Context, port: u8, index: c_int, gid: *mut c_void) -> c_int = |next| {
    let result = next(context, port, index, gid);
    if let Some(recorder) = Recorder::of(context).filter(|_| result != 0) {
        let reason = Reason::new(format_args!(
            "ibv_query_gid: port {port} has no GID index {index}; `ibv_devinfo -v` lists those that \
             -g (the pingpongs) and -x (perftest) can take"
        ));
        recorder.record(now(), Event::Warning { reason });
    }
    result
});

fn warn_of_no_connection_manager() {
    if let Some(recorder) = keeping_errno(|| Recorder::named("rdma_cm")) {
        recorder.record(now(), Event::Warning { reason: Reason::new(NO_CONNECTION_MANAGER) });
    }
}

hooks!(verbs rdma_create_event_channel: fn() -> *mut c_void = |next| {
    let channel = next();
    if channel.is_null() {
        warn_of_no_connection_manager();
    }
    channel
});
