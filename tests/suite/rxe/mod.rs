//! The simulator gives each provider what the real rdma_rxe gives it.

use ferrule_harness::{Device, Provider, Run, Sim, rdmavt, rxe};

#[test]
fn the_model_matches_the_kernel() {
    for provider in Provider::BOTH {
        let mut program = Sim::new(Device::Rxe).provider(provider).command(rdmavt::program());
        rxe::assert_transcript(&program.arg("--transcript").args(rxe::TRANSCRIBED).finishes());
    }
}
