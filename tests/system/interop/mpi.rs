//! Four ranks of Open MPI, with every way between them but the simulated device taken away.

use std::path::{Path, PathBuf};

use super::{EFA_ONLY, on_loopback_only, stack};
use ferrule_harness::{CProgram, Device, Provider, Run, Sim, tests};

pub const RANKS: usize = 4;

/// Leaves no byte-transfer layer, one-sided layer or collective that could use shared memory or TCP.
const NO_FALLBACK: &str = "--mca btl self --mca osc ^sm --mca coll basic,tuned,libnbc,self";

/// Lets Open MPI use UCX on any device, and not only on the vendor's that it knows.
const OVER_UCX: &str = "--mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any";

/// Builds the program for the MPI in this prefix.
pub fn program(stack: &Path) -> PathBuf {
    CProgram::new("tests/system/interop/c/collectives.c")
        .flag(format!("-isystem{}/include", stack.display()))
        .flag(format!("-L{}/lib", stack.display()))
        .flag(format!("-Wl,-rpath,{}/lib", stack.display()))
        .flag("-lmpi")
        .build()
}

fn collectives(device: Device, options: &str, variables: &[(&str, &str)]) {
    let stack = stack();
    let program = program(&stack);
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            let sim = Sim::new(device).provider(provider).witnessed();
            let output = sim
                .command(stack.join("bin/mpirun"))
                .args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"])
                // Ranks leave the process group, so only mpirun can end them if they hang.
                .args(["--timeout", "100", "-n", &RANKS.to_string()])
                .args(NO_FALLBACK.split(' ').chain(options.split(' ')))
                .arg(&program)
                .envs(variables.iter().copied())
                .succeeds();
            assert_eq!(output.stdout.matches("all data correct").count(), RANKS, "{output}");
            sim.assert_served(&output);
        }
    });
}

#[test]
fn mpi_runs_over_libfabric_on_efa() {
    let options = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include efa";
    for is_direct in ["true", "false"] {
        let variables = [&EFA_ONLY[..], &[("FI_EFA_USE_DATA_PATH_DIRECT", is_direct)]].concat();
        collectives(Device::Efa, options, &variables);
    }
}

tests! {
    mpi_runs_over_ucx_on_srd: collectives(Device::Efa, OVER_UCX, &[("UCX_TLS", "self,srd")]);
    mpi_runs_over_ucx_on_rc_verbs: collectives(Device::Hfi1, OVER_UCX, &[("UCX_TLS", "self,rc_v")]);
    mpi_runs_over_ucx_on_ud_verbs:
        collectives(Device::Hfi1, OVER_UCX, &[("UCX_TLS", "self,ud_verbs")]);
}
