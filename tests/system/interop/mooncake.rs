//! Mooncake's transfer engine, from PyPI, between two processes that check what arrives.

use std::path::{Path, PathBuf};
use std::process::Command;

use ferrule_harness::{Device, Provider, Run, Sim, cached, paths};

use super::on_loopback_only;

pub fn packages() -> PathBuf {
    const PACKAGE: &str = "mooncake-transfer-engine-non-cuda==0.3.13.post1";
    cached(&paths::cache(), "mooncake", PACKAGE, |folder| {
        let mut pip = Command::new("python3");
        pip.args(["-m", "pip", "install", "--no-deps", "--no-compile", PACKAGE, "--target"]);
        pip.arg(folder).sets_up();
    })
}

pub fn transfer(sim: &Sim, packages: &Path, devices: [&str; 2], variables: &[(&str, &str)]) {
    let mut python = sim.command("python3");
    python.arg(paths::repository().join("tests/system/interop/python/mooncake_transfer.py"));
    python.args(devices).env("PYTHONPATH", packages).envs(variables.iter().copied());
    sim.assert_served(&python.succeeds().says("all data correct"));
}

#[test]
fn transfers_on_hfi1() {
    let packages = packages();
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            let sim = Sim::new(Device::Hfi1).provider(provider).witnessed();
            transfer(&sim, &packages, ["hfi1_0"; 2], &[]);
        }
    });
}
