//! rdma-core's own test suite, from Debian's python3-pyverbs, compared by test name.

mod results;
mod suite;

use std::time::Duration;

use crate::{Device, Provider, Run, Sim};

pub use results::Results;
pub use suite::Suite;

/// How long one run may take.
pub const TIMEOUT: Duration = Duration::from_secs(900);

/// Tests that any provider must pass on EFA. They keep a run that skips everything from passing.
const EFA_TESTS: &[&str] = &["test_efa_srd.", "test_efadv."];

/// The same for hfi1 and qib.
const RDMAVT_TESTS: &[&str] = &["test_cq_events.", "test_atomic_cmp_and_swap", "test_resize_cq"];

/// The same for rxe.
const RXE_TESTS: &[&str] = &["test_cq_events.", "test_atomic_cmp_and_swap", "test_mr.MWTest."];

/// Tests that the C providers of hfi1 and qib skip, and that need nothing from the kernel.
const EXTENDED_TESTS: &[&str] = &[
    "test_create_cq_ex",
    "test_rc_traffic_cq_ex",
    "test_ud_traffic_cq_ex",
    "test_qp_ex_rc_send",
    "test_qp_ex_rc_rdma_read",
    "test_qp_ex_rc_rdma_write",
    "test_qp_ex_rc_atomic_cmp_swp",
    "test_qp_ex_rc_atomic_fetch_add",
    "test_qp_ex_ud_",
];

/// Runs the suite on the simulator.
pub fn on_simulator(suite: Suite, device: Device, provider: Provider) -> Results {
    let sim = Sim::new(device).provider(provider).witnessed();
    let mut shell = sim.command("sh");
    shell.envs((device != Device::Efa).then_some(("SUITE_ADDRESS", "127.0.0.1")));
    let output = shell.args(suite.arguments(device)).start().wait_for(TIMEOUT);
    sim.assert_served(&output);
    Results::parse(format!("with {provider:?} on the simulated {device:?}"), &output)
}

/// Asserts what must hold between the two providers' results on one device.
#[track_caller]
pub fn compare(device: Device, reference: &Results, ours: &Results) {
    println!("{reference}\n{ours}");
    reference.assert_no_failure();
    reference.assert_passes(match device {
        Device::Efa => EFA_TESTS,
        Device::Hfi1 | Device::Qib => RDMAVT_TESTS,
        Device::Rxe => RXE_TESTS,
    });
    ours.assert_no_failure();
    ours.assert_covers(reference);
    if device != Device::Efa {
        ours.assert_passes(EXTENDED_TESTS);
    }
}
