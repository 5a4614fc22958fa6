//! RDMA netlink, under iproute2's `rdma`.

use ferrule_harness::cm::{NETLINK_SCENARIOS, RPING};
use ferrule_harness::{Device, Provider, Run, Sim, paths};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::fabric::held::Held;

fn rdma(sim: &Sim, arguments: &str) -> Value {
    let line = format!("rdma -j {arguments}");
    serde_json::from_str(&sim.command("sh").args(["-c", &line]).succeeds().stdout).unwrap()
}

#[test]
fn requests_are_answered_as_by_the_kernel() {
    NETLINK_SCENARIOS.check(&Sim::new(Device::Hfi1).provider(Provider::System));
}

#[test]
fn an_ordinary_user_sees_every_device_and_the_state_of_its_link() {
    let sim = Sim::new(Device::Qib).option("--devices", 64).unprivileged();
    let links = rdma(&sim.option("--fault", "link down device=qib63"), "link");
    let states = links.as_array().unwrap().iter().map(|link| link["state"].as_str().unwrap());
    assert!(states.eq(["ACTIVE"; 63].into_iter().chain(["DOWN"])), "{links}");
    assert_eq!(rdma(&Sim::new(Device::Efa), "dev")[0]["node_type"], "unspecified");
    assert_eq!(rdma(&Sim::new(Device::Rxe), "link")[0]["netdev"], "lo");
}

#[test]
fn a_ports_counters_are_those_of_sysfs() {
    let sim = Sim::new(Device::Efa);
    let _fabric = Held::new(&sim);
    ferrule_harness::steps::run_steps(&sim, "srd+ex; recv 1 100; send 1 100; sent 1");
    let stat = sim.command(paths::ferrule()).args(["stat", "--json"]).succeeds().stdout;
    let stat: Value = serde_json::from_str(&stat).unwrap();
    let counters = stat["devices"][0]["ports"][0]["hw_counters"].as_object().unwrap();
    let shown = rdma(&sim, "statistic show");
    assert_eq!(shown[0]["send_bytes"], 100);
    counters.iter().for_each(|(name, value)| assert_eq!(&shown[0][name], value, "{name}"));
}

#[test]
fn librdmacm_works_without_it_too() {
    let sim = Sim::new(Device::Hfi1).set("netlink", "off");
    sim.command("sh").args(RPING.arguments("127.0.0.1", |it| it)).succeeds().says(RPING.says);
}

#[test]
fn its_sockets_are_freed_and_end_with_the_daemon() {
    const WAIT: &str = "import socket; rdma = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, 20)
print('ready', flush=True); rdma.recvmsg(100)";
    let sim = Sim::new(Device::Hfi1);
    let fabric = Held::new(&sim);
    let before = fabric.resources();
    assert_eq!(rdma(&sim, "res")[0]["ctx"], 0);
    fabric.wait_for_release(before);

    let mut waiter = sim.command("python3").args(["-c", WAIT]).start();
    waiter.wait_for_output("ready");
    kill_process(fabric.daemon, Signal::KILL).unwrap();
    waiter.wait().failure().says("OSError");
    sim.command("true").succeeds();
}
