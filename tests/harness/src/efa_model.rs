//! C programs that check the EFA model through a provider. They need no simulator, so the kernel
//! tests run them on the real `efa.ko` too.

use std::path::PathBuf;

use crate::{CProgram, Release};

/// Scenarios of `basics` that pass with any provider, on any default device.
pub const BASICS: &[&str] = &[
    "rc_qp",
    "read_by_post_send",
    "unsignalled_send",
    "gid_index",
    "read_needs_peer_ah",
    "peer_never_existed",
    "batch_fills_the_queue",
    "reset_on_the_second_lap",
    "rnr_retries_run_out",
    "rnr_waits_for_a_receive",
    "receive_of_64_kib",
    "cqs_leak_no_mapping",
    "reused_qp_number",
    "remote_errors",
    "local_error_stops_sends",
    "datagram",
    "one_event_for_each_arming",
    "exact_port_counters",
    "keep_alives",
];

/// The scenarios of [`BASICS`] that libefa 44 fails, by defects that later releases fixed.
pub const FAILED_BY_44: &[&str] = &["receive_of_64_kib", "cqs_leak_no_mapping", "reused_qp_number"];

/// Scenarios of `features` that Linux 6.12 can run.
pub const FEATURES: &[&str] = &[
    "write_with_immediate",
    "unsolicited_write",
    "peer_lacks_feature",
    "dmabuf_region",
    "source_gid",
];

/// Scenarios of `features` that need Linux 7.3.
pub const NEWEST_FEATURES: &[&str] =
    &["wide_inline", "long_request_id", "completion_counters", "cq_in_dmabuf"];

/// Builds `basics`, `features` or `commands`.
pub fn program(name: &str, release: Release) -> PathBuf {
    match name {
        "commands" => CProgram::folder("tests/suite/efa_model/c").release(release).build(),
        _ => crate::scenario::program("tests/suite/efa_model/scenarios", release),
    }
}
