//! The scenarios of `c/` print on the simulator what they print on the kernel.

use ferrule_harness::cm::CM_SCENARIOS;
use ferrule_harness::{Device, Provider, Sim};

#[test]
fn hfi1_with_our_provider() {
    CM_SCENARIOS.check(&Sim::new(Device::Hfi1));
}

#[test]
fn qib_with_the_c_provider() {
    CM_SCENARIOS.check(&Sim::new(Device::Qib).provider(Provider::System));
}
