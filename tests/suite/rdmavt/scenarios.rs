//! The simulator gives each provider what the real rdmavt gives it.

use ferrule_harness::rdmavt::{Transcript, program};
use ferrule_harness::{Device, Provider, Run, Sim};

fn matches_the_kernel(device: Device, provider: Provider) {
    let output =
        Sim::new(device).provider(provider).command(program()).arg("--transcript").finishes();
    Transcript::parse(&output.stdout).assert_is_recorded(device, provider);
    output.success();
}

#[test]
fn hfi1_matches_the_kernel_under_the_c_provider() {
    matches_the_kernel(Device::Hfi1, Provider::System);
}

#[test]
fn qib_matches_the_kernel_under_the_c_provider() {
    matches_the_kernel(Device::Qib, Provider::System);
}

#[test]
fn hfi1_matches_the_kernel_under_our_provider() {
    matches_the_kernel(Device::Hfi1, Provider::Ferrule);
}

#[test]
fn qib_matches_the_kernel_under_our_provider() {
    matches_the_kernel(Device::Qib, Provider::Ferrule);
}
