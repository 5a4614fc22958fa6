//! Past a limit refusal is quick and cheap; below it, cost grows in step with use.

use std::fs;
use std::process::Command;

use super::held::{Held, scenario, scenarios};
use ferrule_harness::{Device, Run};

use super::sim;

#[test]
fn past_the_devices_limits_calls_fail_under_a_cap_on_memory_and_time() {
    for device in [Device::Efa, Device::Qib] {
        let run = sim(device).command(scenarios());
        let mut capped = Command::new("prlimit");
        capped.args(["--as=300000000", "--cpu=20"]).arg(run.get_program()).args(run.get_args());
        capped.arg("limits").succeeds();
    }
}

/// The daemon's memory in KiB with `count` objects of each kind.
fn cost(device: Device, count: u32) -> u64 {
    let sim = sim(device).set("memlock", "off");
    let fabric = Held::new(&sim);
    let figure = |name: &str| -> u64 {
        let text =
            fs::read_to_string(format!("/proc/{}/status", fabric.daemon.as_raw_pid())).unwrap();
        text.lines()
            .find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
            .unwrap()
    };
    let mut client = scenario(&sim, "many").env("COUNT", count.to_string()).start();
    client.wait_for_output("ready");
    figure("RssAnon:") + figure("RssShmem:")
}

#[test]
fn ten_times_the_objects_cost_at_most_ten_times_the_memory() {
    for device in [Device::Efa, Device::Hfi1] {
        let (few, many) = (cost(device, 100), cost(device, 1000));
        assert!(many <= 10 * few, "{device:?}: {few} KiB, then {many}");
    }
}

#[test]
fn closed_completion_channels_are_freed_while_their_context_lives() {
    let sim = sim(Device::Hfi1);
    let fabric = Held::new(&sim);
    let (descriptors, _) = fabric.resources();
    let mut client = scenario(&sim, "channels").start();
    client.wait_for_output("ready");
    fabric.wait_for_release((descriptors + 10, usize::MAX));
}
