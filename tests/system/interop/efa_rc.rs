//! Libraries that know only RC, on EFA.

use std::process::Command;

use ferrule_harness::{Device, Run, Sim, cached, paths};

use super::{gloo, on_loopback_only};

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
    const PACKAGE: &str = "mooncake-transfer-engine-non-cuda==0.3.13.post1";
    let packages = cached(&paths::cache(), "mooncake", PACKAGE, |folder| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--no-deps", "--no-compile", PACKAGE, "--target"]);
        pip.arg(folder).sets_up();
    });
    on_loopback_only(|| {
        for (sim, devices) in fabrics() {
            let mut python = sim.command("python3");
            python
                .arg(paths::repository().join("tests/system/interop/python/mooncake_transfer.py"));
            python.args(devices).env("PYTHONPATH", &packages).env("FERRULE_EFA_RC", "1");
            sim.assert_served(&python.succeeds().says("all data correct"));
        }
    });
}
