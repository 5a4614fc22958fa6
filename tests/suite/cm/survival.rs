//! An end that dies leaves nothing behind, and a dead daemon hangs nobody.

use std::process::Command;

use ferrule_harness::{Device, Release, Run, Sim};
use rustix::process::{Signal, kill_process};

use crate::fabric::held::Held;

fn scenario(sim: &Sim, name: &str) -> Command {
    let program = ferrule_harness::scenario::program("tests/suite/cm/scenarios", Release::System);
    let mut command = sim.command(program);
    command.arg(name);
    command
}

#[test]
fn two_hundred_ends_killed_at_any_moment_leave_nothing() {
    let sim = Sim::new(Device::Hfi1);
    let fabric = Held::new(&sim);
    let before = fabric.resources();
    scenario(&sim, "kill_either_end").succeeds();
    fabric.wait_for_release(before);
    scenario(&sim, "no_id_is_left").succeeds();
}

#[test]
fn a_wait_for_an_event_fails_when_the_daemon_is_killed() {
    let sim = Sim::new(Device::Hfi1);
    let fabric = Held::new(&sim);
    let mut waiter = scenario(&sim, "orphaned_while_waiting").start();
    waiter.wait_for_output("ready");
    kill_process(fabric.daemon, Signal::KILL).unwrap();
    waiter.wait().success();
    sim.command("true").succeeds();
}
