//! Past a limit refusal is quick and cheap; below it, cost grows in step with use.

use std::fs;
use std::process::Command;

use super::held::{Held, scenario};
use ferrule_harness::{Device, Run};

use super::sim;

#[test]
fn past_the_devices_limits_calls_fail_under_a_cap_on_memory_and_time() {
    for device in [Device::Efa, Device::Qib] {
        let run = scenario(&sim(device), "limits");
        Command::new("prlimit").words("--as=300000000 --cpu=20").around(&run).succeeds();
    }
}

/// The daemon's memory in KiB with `count` objects of each kind.
fn cost(device: Device, count: u32) -> u64 {
    let sim = sim(device).set("memlock", "off");
    let fabric = Held::new(&sim);
    let _client = scenario(&sim, "many").env("COUNT", count.to_string()).ready();
    let status = fs::read_to_string(fabric.proc("status")).unwrap();
    let figure = |name| -> u64 {
        let rest = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        rest.split_whitespace().next().unwrap().parse().unwrap()
    };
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
    let _client = scenario(&sim, "channels").ready();
    fabric.wait_for_release((descriptors + 10, usize::MAX));
}

#[test]
fn regions_count_against_the_locked_memory_limit_unless_that_is_off() {
    for device in [Device::Efa, Device::Hfi1] {
        scenario(&sim(device).unprivileged(), "memlock").succeeds();
        scenario(&sim(device).unprivileged().set("memlock", "off"), "no_memlock").succeeds();
    }
}
