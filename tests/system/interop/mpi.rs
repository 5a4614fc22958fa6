//! Four ranks of Open MPI, with every way between them but the simulated device taken away.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{EFA_ONLY, on_loopback_only, stack};
use ferrule_harness::{CProgram, Device, Provider, Run, Sim, tests};

pub const RANKS: usize = 4;

/// Leaves no byte-transfer layer, one-sided layer or collective that could use shared memory or TCP.
const NO_FALLBACK: &str = "--mca btl self --mca osc ^sm --mca coll basic,tuned,libnbc,self";

const OVER_OFI: &str = "--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include efa";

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

fn job<'a>(mpirun: &'a mut Command, options: &str, program: &Path) -> &'a mut Command {
    mpirun
        .args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"])
        // Ranks leave the process group, so only mpirun can end them if they hang.
        .args(["--timeout", "100", "-n", &RANKS.to_string()])
        .args(NO_FALLBACK.split(' ').chain(options.split(' ')))
        .arg(program)
}

fn collectives(device: Device, options: &str, variables: &[(&str, &str)]) {
    let stack = stack();
    let program = program(&stack);
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            let sim = Sim::new(device).provider(provider).witnessed();
            let mut mpirun = sim.command(stack.join("bin/mpirun"));
            let output =
                job(&mut mpirun, options, &program).envs(variables.iter().copied()).succeeds();
            assert_eq!(output.stdout.matches("all data correct").count(), RANKS, "{output}");
            sim.assert_served(&output);
        }
    });
}

#[test]
fn mpi_runs_over_libfabric_on_efa() {
    for is_direct in ["true", "false"] {
        let variables = [&EFA_ONLY[..], &[("FI_EFA_USE_DATA_PATH_DIRECT", is_direct)]].concat();
        collectives(Device::Efa, OVER_OFI, &variables);
    }
}

/// Nobody has chosen a data path here, so the trace turns libfabric's own off.
#[test]
fn a_healthy_jobs_trace_has_its_requests_and_nothing_alarming() {
    let stack = stack();
    let program = program(&stack);
    on_loopback_only(|| {
        for (device, options, tls) in
            [(Device::Efa, OVER_OFI, ""), (Device::Hfi1, OVER_UCX, "self,rc_v")]
        {
            let sim = Sim::new(device);
            let mut tracer = sim.launcher("trace");
            tracer.args(["--summary", "--"]).arg(stack.join("bin/mpirun"));
            let output =
                job(&mut tracer, options, &program).envs(EFA_ONLY).env("UCX_TLS", tls).succeeds();
            assert!(
                output.stderr.contains("post_send") && !output.stderr.contains("Cause:"),
                "{output}"
            );
            if device == Device::Efa {
                output.says("direct data path on EFA was turned off");
            }
        }
    });
}

tests! {
    mpi_runs_over_ucx_on_srd: collectives(Device::Efa, OVER_UCX, &[("UCX_TLS", "self,srd")]);
    mpi_runs_over_ucx_on_rc_verbs: collectives(Device::Hfi1, OVER_UCX, &[("UCX_TLS", "self,rc_v")]);
    mpi_runs_over_ucx_on_ud_verbs:
        collectives(Device::Hfi1, OVER_UCX, &[("UCX_TLS", "self,ud_verbs")]);
}
