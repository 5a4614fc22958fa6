//! The guest itself: the checks that every other test here relies on can fail.

use std::process::Command;
use std::time::Duration;

use ferrule_guest::{Guest, Job};
use ferrule_harness::{Device, paths};

#[test]
#[should_panic(expected = "rvtloop: asked to warn")]
fn a_kernel_warning_fails_the_run() {
    Guest::new(Device::Hfi1).run(&[Job::shell("echo 1 >/sys/module/rvtloop/parameters/warn")]);
}

#[test]
fn jobs_report_how_they_ended_and_leave_the_host_alone() {
    let awkward = r#"it's "$HOME" `id` \"#;
    let file = paths::repository().join("written-by-a-guest");
    let outputs = Guest::new(Device::Qib).run(&[
        Job::new(Command::new("printf").args(["%s", awkward])),
        Job::shell("echo why >&2; exit 3"),
        Job::shell("sleep 1000").timeout(Duration::from_secs(1)),
        Job::new(Command::new("touch").arg(&file)),
    ]);
    let codes: Vec<_> = outputs.iter().map(|output| output.status.code()).collect();
    assert_eq!(codes, [0, 3, 124, 0].map(Some));
    assert_eq!((&*outputs[0].stdout, &*outputs[1].stderr), (awkward, "why\n"));
    assert!(!file.exists());
}
