//! Four ranks of MPICH, which finds its devices through hwloc, with no shared memory between them.

use std::path::PathBuf;
use std::process::Command;

use ferrule_harness::{Device, Provider, Run, Sim, conda, tests};

use super::mpi::{RANKS, program};
use super::{EFA_ONLY, on_loopback_only};

type Variables<'a> = &'a [(&'a str, &'a str)];

fn stack() -> PathBuf {
    conda::environment("mpich", &["rdma-core=65", "libfabric>=2.3", "mpich=5"])
}

/// Each rank forks once it has registered memory. The port's counters follow the ranks' output.
fn mpiexec(sim: &Sim, netmod: &str, variables: Variables) -> Command {
    let mut command = sim.command("sh");
    command.args(["-c", r#""$0" "$@" && rdma statistic"#]).arg(stack().join("bin/mpiexec"));
    command.args(["-n", &RANKS.to_string()]).arg(program(&stack())).arg("fork");
    command.envs([("MPIR_CVAR_CH4_NETMOD", netmod), ("MPIR_CVAR_NOLOCAL", "1")]);
    // Ranks leave the process group, so only mpiexec can end them if they hang.
    command.env("MPIEXEC_TIMEOUT", "100").envs(variables.iter().copied());
    command
}

fn collectives(device: Device, netmod: &str, variables: Variables) {
    program(&stack());
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            let sim = Sim::new(device).provider(provider).witnessed();
            let output = mpiexec(&sim, netmod, variables).succeeds();
            assert_eq!(output.stdout.matches("all data correct").count(), RANKS, "{output}");
            sim.assert_served(&output);
            let counter = if device == Device::Efa { "send_wrs" } else { "LoopPkts" };
            let mut words = output.stdout.split(' ').skip_while(|&word| word != counter);
            let sent: u32 = words.nth(1).unwrap().parse().unwrap();
            assert!(sent > 100, "the messages went another way\n{output}");
        }
    });
}

tests! {
    runs_over_libfabric_on_efa: collectives(Device::Efa, "ofi", &EFA_ONLY);
    runs_over_libfabric_on_hfi1: collectives(Device::Hfi1, "ofi", &[("FI_PROVIDER", "verbs")]);
    runs_over_ucx_on_hfi1: collectives(Device::Hfi1, "ucx", &[("UCX_TLS", "self,rc_v")]);
}

#[test]
fn without_netlink_libfabric_aborts_the_fork() {
    program(&stack());
    on_loopback_only(|| {
        let sim = Sim::new(Device::Efa).set("netlink", "off");
        mpiexec(&sim, "ofi", &EFA_ONLY).fails().says("fork()");
    });
}

#[test]
fn hwloc_finds_each_device_on_its_function() {
    let sim = Sim::new(Device::Hfi1).option("--devices", 2);
    let tree = sim.command(stack().join("bin/lstopo-no-graphics")).arg("-v").succeeds().stdout;
    let lines: Vec<_> = tree.lines().collect();
    for name in ["\"hfi1_0\"", "\"hfi1_1\""] {
        let place = lines.iter().position(|line| line.contains(name)).expect(&tree);
        assert!(lines[place - 1].contains("id=8086:24f0 class=0208"), "{tree}");
    }
}
