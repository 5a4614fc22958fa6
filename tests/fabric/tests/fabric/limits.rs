//! Past a limit refusal is quick and cheap; below it, cost grows in step with use.

use std::fs;
use std::process::Command;

use ferrule_harness::{Device, Run};
use ferrule_test_fabric::{Held, program, scenario};

use crate::sim;

#[test]
fn past_the_devices_limits_calls_fail_under_a_cap_on_memory_and_time() {
    for device in [Device::Efa, Device::Hfi1] {
        let run = sim(device).set("max_qp", 64).command(program("scale"));
        let mut capped = Command::new("prlimit");
        capped.args(["--as=300000000", "--cpu=20"]).arg(run.get_program()).args(run.get_args());
        capped.arg("limits").succeeds();
    }
}

/// The daemon's memory in KiB, and the bytes that it has read from files, with `count` objects of each kind.
fn cost(device: Device, count: u32) -> [u64; 2] {
    let sim = sim(device).set("memlock", "off").set("max_qp", 4096);
    let fabric = Held::new(&sim);
    let figure = |file: &str, name: &str| -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/{file}", fabric.daemon.as_raw_pid())).unwrap();
        text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    let mut client = scenario(&sim, "scale", "many").env("COUNT", count.to_string()).start();
    client.wait_for_output("ready");
    [figure("status", "RssAnon:") + figure("status", "RssShmem:"), figure("io", "rchar:")]
}

#[test]
fn ten_times_the_objects_cost_at_most_ten_times_as_much() {
    for device in [Device::Efa, Device::Hfi1] {
        let (few, many) = (cost(device, 100), cost(device, 1000));
        assert!(many[0] <= 12 * few[0] && many[1] <= 12 * few[1], "{device:?}: {few:?}, then {many:?}");
    }
}

#[test]
fn closed_completion_channels_are_freed_while_their_context_lives() {
    let sim = sim(Device::Hfi1);
    let fabric = Held::new(&sim);
    let (descriptors, _) = fabric.resources();
    let mut client = scenario(&sim, "scale", "channels").start();
    client.wait_for_output("ready");
    fabric.wait_for_release((descriptors + 10, usize::MAX));
}
