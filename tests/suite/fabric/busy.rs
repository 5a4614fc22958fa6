//! Beside busy processes, where the daemon and its clients sleep and wake each other.

use std::process::Command;

use ferrule_harness::{Device, Pair, occupy_every_core};

use super::{sim, without};

const ITERATIONS: u32 = 1000;

fn pingpong(device: Device, around: impl Fn(Command) -> Command) {
    let (sim, _busy) = (sim(device), occupy_every_core());
    let line = format!("ibv_ud_pingpong -g 0 -c -s 64 -n {ITERATIONS}");
    Pair::of(|| around(sim.line(&line))).assert_pingponged(ITERATIONS);
}

#[test]
fn messages_arrive_whether_a_send_is_a_command_or_a_doorbell() {
    pingpong(Device::Hfi1, |run| run);
    pingpong(Device::Efa, |run| run);
}

#[test]
fn a_sandbox_may_refuse_the_calls_that_only_save_time() {
    for system_call in [libc::SYS_futex_waitv, libc::SYS_sched_setaffinity] {
        pingpong(Device::Efa, |run| without(system_call, &run));
    }
}
