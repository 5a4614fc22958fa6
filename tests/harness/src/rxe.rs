//! What tests Soft-RoCE, on the simulator and on the kernel alike.

use std::fs;
use std::path::PathBuf;

use crate::rdmavt::Transcript;
use crate::scenario::{self, Scenario};
use crate::{Output, Release, paths};

/// The scenarios of [`rdmavt::program`](crate::rdmavt::program) whose output is certain on Soft-RoCE
/// too. The others count on a send being over when its post returns, or on what only rdmavt does.
pub const TRANSCRIBED: &[&str] = &[
    "create_qp",
    "create_queues",
    "create_regions",
    "ex_cq_with_timestamps",
    "ex_long_batches",
    "ex_long_batches_count_system_calls",
    "ex_send_ops_follow_the_driver",
    "post_list_in_read_only_memory",
    "post_list_of_64_counts_system_calls",
    "post_receive_then_reset",
    "rc_atomics",
    "rc_empty_messages_check_no_key",
    "rc_error_key_of_a_region_that_was_replaced",
    "rc_error_key_of_another_pd",
    "rc_error_outside_the_region",
    "rc_error_qp_lacks_the_right",
    "rc_error_region_lacks_the_right",
    "rc_messages_of_megabytes",
    "rc_read",
    "rc_scatter_and_gather",
    "rc_sends_and_writes",
    "rc_signal_all",
    "rc_to_itself_completes_the_receive_first",
    "rc_waits_for_a_receive",
    "srq_resize_keeps_order",
    "uc_sends_and_writes",
];

/// What they print on the kernel, with either provider.
pub fn transcript_file() -> PathBuf {
    paths::repository().join("tests/suite/rxe/transcript.txt")
}

/// That file, by scenario.
pub fn transcript() -> Transcript {
    Transcript::parse(&fs::read_to_string(transcript_file()).expect("read a transcript"))
}

/// Asserts that they have printed it.
#[track_caller]
pub fn assert_transcript(output: &Output) {
    let report = Transcript::parse(&output.stdout).differences(&transcript());
    assert!(report.is_empty() && output.status.success(), "{report}{}", output.stderr);
}

/// The scenarios that judge themselves, and that `release` can run.
pub fn scenarios(release: Release) -> Vec<Scenario> {
    Scenario::list(&scenario::program("tests/suite/rxe/scenarios", release))
}
