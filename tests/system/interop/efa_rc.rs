//! Libraries that know only RC, on EFA.

use ferrule_harness::{Device, Sim};

use super::{gloo, mooncake, on_loopback_only};

/// Fabrics of two devices, with the devices that two processes use on each.
fn fabrics() -> [(Sim, [&'static str; 2]); 2] {
    let sim = || Sim::new(Device::Efa).option("--devices", 2).witnessed();
    let unruly = sim().set("reorder", 16).option("--fault", "drop probability=2%");
    [(sim(), ["efa_0", "efa_0"]), (unruly, ["efa_0", "efa_1"])]
}

#[test]
fn gloo_reduces_over_rc_on_efa() {
    let program = gloo::program();
    on_loopback_only(|| {
        for (sim, devices) in fabrics() {
            gloo::all_reduce(&sim, &program, devices, &[("FERRULE_EFA_RC", "1")]);
        }
    });
}

#[test]
fn mooncake_transfers_over_rc_on_efa() {
    let packages = mooncake::packages();
    on_loopback_only(|| {
        for (sim, devices) in fabrics() {
            mooncake::transfer(&sim, &packages, devices, &[("FERRULE_EFA_RC", "1")]);
        }
    });
}
