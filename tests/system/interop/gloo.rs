//! gloo's ring all-reduce over its ibverbs transport, which checks its own data.

use std::path::{Path, PathBuf};

use ferrule_harness::{CProgram, Device, Provider, Run, Sim};

use super::on_loopback_only;

pub fn program() -> PathBuf {
    CProgram::new("tests/system/interop/c/allreduce.cc").flag("-lgloo").flag("-lstdc++").build()
}

/// Runs three ranks, which take turns at `devices`.
pub fn all_reduce(sim: &Sim, program: &Path, devices: [&str; 2], variables: &[(&str, &str)]) {
    let store = tempfile::tempdir().unwrap();
    let ranks = [0, 1, 2].map(|rank: usize| {
        let mut command = sim.command(program);
        command.args([devices[rank % 2], &rank.to_string(), "3"]).arg(store.path());
        command.envs(variables.iter().copied()).start()
    });
    for rank in ranks {
        sim.assert_served(&rank.wait().success().says("all data correct"));
    }
}

/// gloo sends before its peer is ready, and so depends on retries. One run would often be lucky.
#[test]
fn gloo_reduces_on_rxe_twenty_times_in_twenty() {
    let program = program();
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            let sim = Sim::new(Device::Rxe).provider(provider).witnessed();
            (0..20).for_each(|_| all_reduce(&sim, &program, ["rxe0"; 2], &[]));
        }
    });
}
