//! The comparison itself, with simulated devices standing in for an operator's.

use ferrule_harness::{Device, Provider, Run, Sim};

const COMPARE: &str = env!("CARGO_BIN_EXE_compare");

fn sim(device: Device) -> Sim {
    Sim::new(device).provider(Provider::System)
}

#[test]
fn a_device_that_is_like_the_simulator_gives_no_news() {
    let output = sim(Device::Efa).command(COMPARE).succeeds();
    output
        .says("same    description")
        .says("same    datagram")
        .says("rc_lands_the_last_byte_of_a_write_last")
        .says("0 where the providers differ");
    let output = sim(Device::Qib).command(COMPARE).arg("CQ_").succeeds();
    output.says("same    cq_notification");
    sim(Device::Rxe).command(COMPARE).arg("rc_").succeeds().says("same    rc_atomics");
}

#[test]
fn a_device_that_lacks_a_feature_is_reported() {
    let oldest = sim(Device::Efa).set("generation", "efa0");
    let output = oldest.command(COMPARE).arg("read_needs").finishes();
    assert_eq!(output.status.code(), Some(1), "{output}");
    output.says("DEVICE  read_needs_peer_ah").says("ferrule on the simulator:");
}

#[test]
fn a_fault_that_strikes_one_provider_is_reported() {
    let faulty = sim(Device::Efa).option("--fault", "fail qp nth=1");
    let output = faulty.command(COMPARE).arg("datagram").finishes();
    assert_eq!(output.status.code(), Some(1), "{output}");
    output.says("DIFFERS datagram");
}

#[test]
fn a_comparison_of_nothing_is_an_error() {
    let output = sim(Device::Hfi1).command(COMPARE).arg("nothing").finishes();
    assert_eq!(output.says("no scenario starts with nothing").status.code(), Some(2));
}
