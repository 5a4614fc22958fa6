//! The scenarios of `c/` print on the simulator what they print on the kernel.

use std::process::Command;

use ferrule_harness::{Device, Provider, Run, Sim, cm};

/// In a network of its own, which has nothing but the loopback interface.
fn check(device: Device, provider: Provider) {
    let mut run = Sim::new(device).provider(provider).command(cm::program());
    let script = format!(r#"{} && exec "$@""#, cm::addresses("lo"));
    let mut unshare = Command::new("unshare");
    unshare.args(["--map-current-user", "--keep-caps", "--net", "sh", "-c", &script, "sh"]);
    unshare.arg(run.get_program()).args(run.arg("--transcript").get_args());
    cm::assert_transcript(&unshare.env_remove("LD_LIBRARY_PATH").finishes());
}

#[test]
fn hfi1_with_our_provider() {
    check(Device::Hfi1, Provider::Ferrule);
}

#[test]
fn qib_with_the_c_provider() {
    check(Device::Qib, Provider::System);
}
