//! RC on EFA, judged by other people's programs and by the real kernel's RC.

mod programs;
mod transcripts;

use std::path::PathBuf;
use std::process::Command;

use ferrule_harness::scenario::Scenario;
use ferrule_harness::steps::run_steps;
use ferrule_harness::{CProgram, Device, Provider, Release, Run, Sim, efa_model};
use rustix::process::{Signal, kill_process};

use crate::fabric::held::Held;

/// Devices that reorder, and lose 2% of their packets.
fn unruly() -> Sim {
    Sim::new(Device::Efa).set("reorder", 16).option("--fault", "drop probability=2%")
}

fn switched_on(mut command: Command) -> Command {
    command.env("FERRULE_EFA_RC", "1");
    command
}

fn program() -> PathBuf {
    efa_model::rc_scenarios(Release::System)
}

fn scenarios() -> Vec<Scenario> {
    Scenario::list(&program())
}

/// Runs the scenarios again on `sim`, but for those whose names have one of `left_out`.
fn scenarios_pass(sim: impl Fn() -> Sim, left_out: &[&str]) {
    for scenario in scenarios() {
        if !left_out.iter().any(|word| scenario.name.contains(word)) {
            scenario.command(&sim()).succeeds();
        }
    }
}

#[test]
fn the_scenarios_pass_under_reordering_and_loss() {
    scenarios_pass(unruly, &[]);
}

#[test]
fn the_scenarios_pass_on_a_device_with_no_rdma_write() {
    scenarios_pass(|| Sim::new(Device::Efa).set("generation", "efa1"), &["to_the_device"]);
}

#[test]
fn the_scenarios_pass_on_a_device_with_no_rdma_and_no_events() {
    scenarios_pass(|| Sim::new(Device::Efa).set("generation", "efa0"), &["to_the_device"]);
}

#[test]
fn with_the_switch_off_there_is_no_thread() {
    let count = r#"sh printf '{"threads": %d}\n' $(ls /proc/$PPID/task | wc -l)"#;
    let script = format!("srd; recv 1 8; send 1 8; received 1; {count}");
    assert_eq!(run_steps(&Sim::new(Device::Efa), &script).numbers("threads", "threads"), [1]);
}

fn named(word: &str) -> Scenario {
    scenarios().into_iter().find(|scenario| scenario.name.contains(word)).unwrap()
}

#[test]
fn the_log_says_what_a_silent_peer_may_lack() {
    let mut command = named("without_the_switch").command(&Sim::new(Device::Efa));
    command
        .env("VERBS_LOG_LEVEL", "1")
        .succeeds()
        .says("has never answered; it needs FERRULE_EFA_RC=1");
}

#[test]
fn the_refusal_of_an_rc_qp_names_the_switch() {
    let mut pingpong = Sim::new(Device::Efa).line("ibv_rc_pingpong -g 0");
    let output = pingpong.env("VERBS_LOG_LEVEL", "1").env("FERRULE_EFA_RC", "0").finishes();
    output.failure().says("EOPNOTSUPP").says("set FERRULE_EFA_RC=1");
    let mut run = Sim::new(Device::Efa).provider(Provider::System).launcher("run");
    run.args(["--efa-rc", "true"]).finishes().failure().says("needs ferrule's provider");
}

#[test]
fn a_trace_shows_the_programs_requests_and_none_of_the_layers() {
    let Scenario { program, name, .. } = named("fences_a_send");
    let mut trace = Sim::new(Device::Efa).launcher("trace");
    let output = trace.args(["--efa-rc", "--"]).arg(program).arg(name).succeeds();
    output.says("opcode=RDMA_READ").says("opcode=RECV length=100").says("1 post_recv, 2 post_send");
}

#[test]
fn the_loss_of_the_device_ends_every_request_and_every_wait() {
    for generation in ["efa0", "efa3"] {
        let sim = Sim::new(Device::Efa).set("generation", generation);
        let fabric = Held::new(&sim);
        let mut program = switched_on(sim.command(program())).arg("orphaned").start();
        program.wait_for_output("ready");
        kill_process(fabric.daemon, Signal::KILL).unwrap();
        program.wait().success();
    }
}

#[test]
fn a_programs_thread_sanitizer_sees_no_race_with_the_thread() {
    let source = CProgram::new("tests/suite/fabric/c/sanitized.c").kit().compiler("gcc");
    let program = source.flag("-O0").flag("-fsanitize=thread").build();
    // Older runtimes can't cope with all the randomness of newer kernels' addresses.
    let mut command = switched_on(Sim::new(Device::Efa).line("setarch -R"));
    let output = command.arg(program).succeeds();
    assert!(!output.stderr.contains("Sanitizer"), "{output}");
}

#[test]
fn libibverbs_can_be_unloaded_under_the_thread() {
    let program = CProgram::new("tests/suite/efa_rc/c/unload.c").flag("-Itests/harness/c").build();
    switched_on(Sim::new(Device::Efa).command(program)).succeeds();
}
