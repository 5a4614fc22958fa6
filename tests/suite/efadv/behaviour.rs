//! The scenarios that need more than their own checks.

use std::fs;
use std::process::Command;

use ferrule_harness::rig::{Subject, program};
use ferrule_harness::{Device, Release, Run, elf, paths};

fn scenario(subject: Subject, device: Device, name: &str) -> Command {
    let mut command = subject.command(device, &[], program("tests/suite/efadv/scenarios"));
    command.arg(name);
    command
}

fn ours(name: &str) -> Command {
    scenario(Subject::OURS_NEWEST, Device::Efa, name)
}

/// Our library is opened beside the C provider, which already has the device.
fn call_ours_on_the_c_providers_device(subject: Subject, device: Device, name: &str) -> Command {
    let mut command = scenario(subject, device, name);
    command.env("OTHER_LIBEFA", paths::built("lib/libefa.so.1")).env("VERBS_LOG_LEVEL", "1");
    command
}

#[test]
fn calls_on_a_device_that_the_c_provider_serves_are_passed_to_it() {
    call_ours_on_the_c_providers_device(Subject::C_NEWEST, Device::Efa, "forwarded").succeeds();
}

#[test]
fn a_call_that_the_serving_library_lacks_is_unsupported() {
    // Release 54 has the device but not the calls of EFA_1.5.
    let subject = Subject { release: Release::Conda("54"), ..Subject::C_NEWEST };
    call_ours_on_the_c_providers_device(subject, Device::Efa, "newer_than_the_owner")
        .succeeds()
        .says("efadv_get_max_rq_depth: EOPNOTSUPP: an older library");
}

#[test]
fn calls_on_another_kind_of_device_are_unsupported() {
    scenario(Subject::OURS_NEWEST, Device::Hfi1, "not_an_efa")
        // A run on hfi1 brings in only that provider, so the program would get the C libefa.
        .env("LD_PRELOAD", paths::built("lib/libefa.so.1"))
        .env("VERBS_LOG_LEVEL", "1")
        .succeeds()
        .says("hfi1_0: efadv_query_device: EOPNOTSUPP: the device's driver is \"hfi1verbs\"");
}

#[test]
fn each_refusal_logs_one_line_with_the_call_the_value_the_limit_and_the_cure() {
    let log = paths::artifacts().join(format!("efadv-refusals-{}.log", std::process::id()));
    let mut command = ours("refusals");
    let output = command.env("VERBS_LOG_LEVEL", "1").env("VERBS_LOG_FILE", &log).succeeds();
    let logged = fs::read_to_string(&log).unwrap();
    fs::remove_file(&log).unwrap();

    // The program prints, for each refusal, the words that its line must have.
    assert_eq!(logged.lines().count(), output.stdout.lines().count(), "{logged}");
    assert!(logged.lines().count() >= 15, "{logged}");
    for (line, expected) in logged.lines().zip(output.stdout.lines()) {
        assert!(expected.split('|').all(|words| line.contains(words)), "{line}\nlacks {expected}");
    }
}

#[test]
fn nothing_is_logged_unasked() {
    assert_eq!(ours("refusals").succeeds().stderr, "");
}

/// Each probe as `name location semaphore arguments...`, which is what a tracer needs.
fn probes() -> Vec<String> {
    let notes = elf::read("--notes", &paths::built("lib/libefa.so.1"));
    let probes = notes.split("Provider: rdma_core_efa").skip(1);
    let field = |note: &str, name: &str| {
        let value = note.split_once(name).unwrap().1;
        value.split([',', '\n']).next().unwrap().trim().to_owned()
    };
    let fields = ["Name:", "Location:", "Semaphore:", "Arguments:"];
    probes.map(|note| fields.map(|name| field(note, name)).join(" ")).collect()
}

#[test]
fn an_attached_tracer_sees_every_request_and_completion_with_rdma_cores_arguments() {
    let output = ours("traced").env("PROBES", probes().join("\n")).succeeds();
    // In the order of rdma-core's efa_trace.h. QP 0 is the first that a fabric makes.
    let expected = "\
        post_send efa_0 11 0 0 77 0 100\n\
        post_send efa_0 12 2 0 78 0 100\n\
        post_recv efa_0 13 0 1\n\
        process_completion efa_0 11 0 0 0 4294967295 65535 0\n\
        process_completion efa_0 12 0 1 0 4294967295 65535 0\n\
        process_completion efa_0 13 0 128 9 0 5 60\n";
    assert_eq!(output.stdout, expected);
}

#[test]
fn a_tracer_that_attaches_to_a_busy_cq_sees_every_later_completion() {
    let output = ours("traced_with_a_backlog").env("PROBES", probes().join("\n")).succeeds();
    let line = |wr_id| format!("process_completion efa_0 {wr_id} 0 0 0 4294967295 65535 0\n");
    assert_eq!(output.stdout, [1, 2, 3].map(line).concat());
}
