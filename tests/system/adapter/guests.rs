//! The operator's command on the real kernel drivers.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use ferrule_guest::{Guest, Job};
use ferrule_harness::{Device, Output, Release, efa_model, rdmavt, witness};

const SCENARIOS: &str = "FERRULE_TEST_SCENARIOS";
const RC_SCENARIOS: &str = "FERRULE_TEST_RC_SCENARIOS";

/// Compares the providers with each of `programs` in its variable.
fn finds_no_news<const N: usize>(device: Device, programs: [(&str, PathBuf); N]) -> Output {
    // Compiling here saves doing so under emulation.
    witness::library();

    let mut compare = Command::new(env!("CARGO_BIN_EXE_compare"));
    let job = Job::new(compare.envs(programs)).timeout(Duration::from_secs(1200));
    let output = Guest::new(device).run(&[job]).remove(0).success();
    println!("{}", output.stdout);
    output
}

#[test]
fn efa() {
    let programs = [
        (SCENARIOS, efa_model::scenarios(Release::System)),
        (RC_SCENARIOS, efa_model::rc_scenarios(Release::System)),
    ];
    finds_no_news(Device::Efa, programs)
        .says("same    datagram")
        .says("known   rc_addresses_a_region_by_its_iova");
}

#[test]
fn hfi1() {
    finds_no_news(Device::Hfi1, [(SCENARIOS, rdmavt::program())]).says("same    cq_notification");
}

#[test]
fn rxe() {
    finds_no_news(Device::Rxe, [(SCENARIOS, rdmavt::program())]).says("same    rc_atomics");
}
