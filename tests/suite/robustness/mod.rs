//! The providers under failing calls, device removal and threads, driven from `scenarios/`.
//!
//! `FERRULE_REQUESTS=10000000` sets the length of the runs with threads.

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use ferrule_harness::rig::Subject;
use ferrule_harness::{Device, Run, tests};

const DEVICES: [Device; 3] = [Device::Efa, Device::Hfi1, Device::Rxe];
const OURS: Subject = Subject::OURS_NEWEST;

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| ferrule_harness::rig::program("tests/suite/robustness/scenarios"));

fn scenario(subject: Subject, device: Device, name: &str) -> Command {
    let mut command = subject.command(device, &[], &*PROGRAM);
    command.arg(name);
    command
}

/// The program reports a kind of object that the provider cannot create, and goes on.
fn assert_every_kind_ran(report: &str) {
    assert!(!report.contains("errno") && report.contains("QP: "), "{report}");
}

#[test]
fn create_survives_the_failure_of_each_command_mapping_and_allocation() {
    for device in Device::ALL {
        for settings in [&[][..], &["commands=ioctl"]] {
            let output = OURS.command(device, settings, &*PROGRAM).arg("failed_creates").succeeds();
            assert_every_kind_ran(&output.stdout);
        }
    }
}

#[test]
fn failed_destroy_can_be_retried() {
    for device in Device::ALL {
        assert_every_kind_ran(&scenario(OURS, device, "failed_destroys").succeeds().stdout);
    }
}

#[test]
fn teardown_after_removal_is_the_c_providers() {
    for (device, allowed) in
        DEVICES.into_iter().flat_map(|device| [(device, false), (device, true)])
    {
        let [c, ours] = [Subject::C_NEWEST, OURS].map(|subject| {
            let mut command = scenario(subject, device, "removal");
            command.envs(allowed.then_some(("RDMAV_ALLOW_DISASSOC_DESTROY", "1")));
            command.succeeds().stdout
        });
        assert!(c.contains(if allowed { "UD QP: 0" } else { "UD QP: 5" }), "{c}");
        assert_every_kind_ran(&ours);
        for (c, ours) in c.lines().zip(ours.lines()).filter(|(c, _)| !c.contains("errno")) {
            assert_eq!(ours, c, "on {device:?}, with destroying allowed: {allowed}");
        }
    }
}

#[test]
fn empty_poll_stores_nothing() {
    for device in DEVICES {
        scenario(OURS, device, "empty_poll").succeeds().says("polling both ways");
        let c = scenario(Subject::C_NEWEST, device, "empty_poll").finishes().says("polling");
        assert_eq!(c.status.code(), None, "the C provider's lock should crash it\n{c}");
    }
}

fn threads(device: Device, settings: &[&str]) {
    let requests = env::var("FERRULE_REQUESTS").unwrap_or_else(|_| "400000".to_owned());
    let mut command = OURS.command(device, settings, &*PROGRAM);
    let running = command.arg("threads").env("REQUESTS", requests).start();
    running.wait_for(Duration::from_secs(600)).success().says("completed once each");
}

tests! {
    eight_threads_lose_nothing_on_efa: threads(Device::Efa, &[]);
    eight_threads_lose_nothing_on_efa_with_sub_cqs:
        threads(Device::Efa, &["sub_cqs=2", "long_request_ids=off"]);
    eight_threads_lose_nothing_on_hfi1: threads(Device::Hfi1, &[]);
    eight_threads_lose_nothing_on_rxe: threads(Device::Rxe, &[]);
}

fn under_valgrind(device: Device) -> Command {
    let mut command = OURS.command(device, &[], "valgrind");
    command.args(["--quiet", "--error-exitcode=99", "--leak-check=full", "--vgdb=no"]);
    command.arg("--errors-for-leak-kinds=definite").arg("--show-leak-kinds=definite");
    // The program's own malloc, which makes allocations fail, has to stay in place.
    command.arg("--soname-synonyms=somalloc=nouserintercepts");
    command
}

#[test]
fn valgrind_finds_nothing_in_failing_creates() {
    for device in DEVICES {
        under_valgrind(device).arg(&*PROGRAM).arg("failed_creates").succeeds();
    }
}

#[test]
fn valgrind_finds_nothing_in_random_calls() {
    let program = ferrule_harness::rig::program("tests/suite/differential/c/transcript");
    for device in DEVICES {
        under_valgrind(device).arg(&program).args(["7", "2000"]).succeeds();
    }
}
