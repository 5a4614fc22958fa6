//! The recorded transcripts, which the simulator is held to, are what the real rdmavt gives.
//!
//! After changing a scenario, run this with `FERRULE_UPDATE=1` and review the difference.

use std::env;
use std::time::Duration;

use ferrule_guest::{Guest, Job, command};
use ferrule_harness::rdmavt::{Transcript, program};
use ferrule_harness::{Device, Provider};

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
