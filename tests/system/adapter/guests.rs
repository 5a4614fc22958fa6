//! The operator's command on the real kernel drivers.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use ferrule_guest::{Guest, Job};
use ferrule_harness::{Device, Release, efa_model, rdmavt, tests, witness};

/// Each set of scenarios is a program, and a line that its results must have.
fn finds_no_news(device: Device, sets: &[(PathBuf, &str)]) {
    // Compiling here saves doing so under emulation.
    witness::library();

    let mut compare = Command::new(env!("CARGO_BIN_EXE_compare"));
    let variables = ["FERRULE_TEST_SCENARIOS", "FERRULE_TEST_RC_SCENARIOS"];
    compare.envs(variables.into_iter().zip(sets.iter().map(|(program, _)| program)));
    let job = Job::new(&compare).timeout(Duration::from_secs(1200));
    let output = Guest::new(device).run(&[job]).remove(0).success();
    println!("{}", sets.iter().fold(output, |output, (_, line)| output.says(line)).stdout);
}

tests! {
    efa: finds_no_news(Device::Efa, &[
        (efa_model::scenarios(Release::System), "same    datagram"),
        (efa_model::rc_scenarios(Release::System), "known   rc_addresses_a_region_by_its_iova"),
    ]);
    hfi1: finds_no_news(Device::Hfi1, &[(rdmavt::program(), "same    cq_notification")]);
    rxe: finds_no_news(Device::Rxe, &[(rdmavt::program(), "same    rc_atomics")]);
}
