//! A client that dies or misbehaves harms only itself, and a dead daemon hangs nobody.

use std::io::Write;
use std::os::unix::net::UnixStream;

use super::held::{Held, scenario};
use ferrule_harness::{Device, Run, Sim, tests};
use ferrule_protocol::{Hello, SOCKET, VERSION, role};
use rustix::process::{Signal, kill_process};
use zerocopy::IntoBytes;

use super::sim;

/// Runs a scenario, and checks that the daemon is left with nothing of it.
fn leaves_nothing(device: Device, name: &str) {
    let sim = sim(device);
    let fabric = Held::new(&sim);
    let before = fabric.resources();
    scenario(&sim, name).succeeds();
    fabric.wait_for_release(before);
}

tests! {
    the_peers_of_two_hundred_killed_clients_run_out_of_retries:
        leaves_nothing(Device::Hfi1, "kill_peers");
    two_hundred_clients_killed_at_any_moment_go_unnoticed:
        leaves_nothing(Device::Efa, "kill_strangers");
    the_next_program_with_a_clients_pid_is_never_touched: leaves_nothing(Device::Hfi1, "same_pid");
}

#[test]
fn when_the_daemon_is_killed_clients_get_errors_and_the_next_run_starts_cleanly() {
    for device in [Device::Efa, Device::Hfi1] {
        let sim = sim(device);
        let fabric = Held::new(&sim);
        let clients = ["orphaned", "orphaned_in_a_command"].map(|it| scenario(&sim, it).ready());
        kill_process(fabric.daemon, Signal::KILL).unwrap();
        for client in clients {
            client.wait().success();
        }
        sim.command("ibv_devinfo").succeeds().says("PORT_ACTIVE");
    }
}

fn beside_a_bystander(device: Device, mischief: impl FnOnce(&Sim, &Held)) {
    let sim = sim(device);
    let fabric = Held::new(&sim);
    let before = fabric.resources();
    let bystander = scenario(&sim, "bystander").ready();
    mischief(&sim, &fabric);
    bystander.signal(Signal::TERM);
    bystander.wait().success();
    fabric.wait_for_release(before);
}

#[test]
fn a_client_that_scribbles_on_its_rings_and_mailbox_harms_only_itself() {
    for device in [Device::Efa, Device::Hfi1] {
        beside_a_bystander(device, |sim, _| drop(scenario(sim, "scribble").succeeds()));
    }
}

#[test]
fn connections_that_stall_talk_nonsense_or_stop_reading_delay_nobody() {
    beside_a_bystander(Device::Hfi1, |sim, fabric| {
        let hello = |version, role| {
            Hello { version, role, subject: u64::MAX, sentinel: 0 }.as_bytes().to_vec()
        };
        let visit = hello(VERSION, role::VISIT);
        let unread_requests = [visit.clone(), vec![0; 40_000]].concat();
        let endless_request = [visit.clone(), vec![0xff; 40_000]].concat();
        let openings = [
            vec![],
            visit[..5].to_vec(),
            hello(0, role::OPEN),
            hello(VERSION, 99),
            hello(VERSION, role::INHERIT),
            unread_requests,
            endless_request,
        ];
        let _connections = openings.map(|bytes| {
            let mut socket = UnixStream::connect(fabric.folder.join(SOCKET)).unwrap();
            socket.write_all(&bytes).unwrap();
            socket
        });
        sim.command("ibv_devinfo").succeeds().says("PORT_ACTIVE");
    });
}
