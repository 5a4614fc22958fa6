//! The operator's command on the real kernel drivers.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use ferrule_guest::{Guest, Job};
use ferrule_harness::{Device, Release, efa_model, rdmavt, tests, witness};

fn finds_no_news(device: Device, program: &Path, scenario: &str) {
    // Compiling here saves doing so under emulation.
    witness::library();

    let mut compare = Command::new(env!("CARGO_BIN_EXE_compare"));
    let job =
        Job::new(compare.env("FERRULE_TEST_SCENARIOS", program)).timeout(Duration::from_secs(1200));
    let output = Guest::new(device).run(&[job]).remove(0).success();
    println!("{}", output.says(&format!("same    {scenario}")).stdout);
}

tests! {
    efa: finds_no_news(Device::Efa, &efa_model::scenarios(Release::System), "datagram");
    hfi1: finds_no_news(Device::Hfi1, &rdmavt::program(), "cq_notification");
    rxe: finds_no_news(Device::Rxe, &rdmavt::program(), "rc_atomics");
}
