//! The recorded transcripts, which the simulator is held to, are what the real rdmavt gives.
//!
//! After changing a scenario, run this with `FERRULE_UPDATE=1` and review the difference.

use std::env;
use std::time::Duration;

use ferrule_guest::{Guest, Job, command};
use ferrule_harness::rdmavt::{Transcript, program};
use ferrule_harness::scenario::{self, Scenario};
use ferrule_harness::{Device, Provider, Release};

#[test]
fn the_real_rdmavt_gives_the_recorded_transcripts() {
    let program = program();
    let job = |provider| {
        Job::new(command(provider, &program).arg("--transcript")).timeout(Duration::from_secs(600))
    };
    for device in Device::RDMAVT {
        let outputs = Guest::new(device).run(&Provider::BOTH.map(job));
        for (provider, output) in Provider::BOTH.into_iter().zip(outputs) {
            let transcript = Transcript::parse(&output.success().stdout);
            if provider == Provider::System && env::var_os("FERRULE_UPDATE").is_some() {
                transcript.record(device);
            }
            transcript.assert_is_expected(device, provider);
        }
    }
}

#[test]
fn the_real_rdmavt_passes_the_scenarios() {
    let program = scenario::program("tests/suite/rdmavt/scenarios", Release::System);
    let scenarios = Scenario::list(&program);
    let runs: Vec<_> = scenarios
        .iter()
        .flat_map(|scenario| scenario.providers().into_iter().map(move |it| (scenario, it)))
        .collect();
    let job = |&(scenario, provider): &(&Scenario, _)| {
        Job::new(command(provider, &program).arg(&scenario.name))
    };
    let outputs = Guest::new(Device::Hfi1).run(&runs.iter().map(job).collect::<Vec<_>>());
    for ((scenario, provider), output) in runs.into_iter().zip(outputs) {
        scenario.judge(output, provider, Release::System);
    }
}
