//! `ucx_perftest` with one transport forced. It does not check data: the MPI tests do that over
//! the same transports.

use super::{on_loopback_only, stack};
use ferrule_harness::{Device, Pair, Provider, Sim};

const ITERATIONS: &str = "200";

/// Runs each of `tests` with nothing but `transports` to choose from.
fn perftest(device: Device, providers: &[Provider], transports: &str, tests: &[&str]) {
    let program = stack().join("bin/ucx_perftest");
    on_loopback_only(|| {
        for &provider in providers {
            let sim = Sim::new(device).provider(provider).witnessed();
            for test in tests {
                let pair = Pair::of(|| {
                    let mut command = sim.command(&program);
                    command.env("UCX_TLS", transports).args(test.split(' '));
                    command.args(["-n", ITERATIONS, "-w", "10"]);
                    command
                });
                pair.sides().into_iter().for_each(|side| sim.assert_served(side));
                let result = pair.client.stdout.lines().find_map(|row| row.strip_prefix("Final:"));
                let done = result.and_then(|row| row.split_whitespace().next());
                assert_eq!(done, Some(ITERATIONS), "{}", pair.client);
            }
        }
    });
}

#[test]
fn ucx_runs_over_srd() {
    let tests = [
        "-t am_lat -x srd -d efa_0:1",
        "-t get -x srd -d efa_0:1 -D zcopy -s 65536",
        "-t put_bw -x srd -d efa_0:1 -D zcopy -s 65536",
        "-t tag_lat",
        "-t tag_bw -s 262144",
    ];
    perftest(Device::Efa, &Provider::BOTH, "srd", &tests);
}

#[test]
fn ucx_runs_over_rc_verbs() {
    let tests = [
        "-t am_lat -x rc_verbs -d hfi1_0:1 -D bcopy",
        "-t get -x rc_verbs -d hfi1_0:1 -D zcopy -s 65536",
        "-t put_bw -x rc_verbs -d hfi1_0:1 -D zcopy -s 65536",
        "-t tag_lat",
        "-t tag_bw -s 262144",
    ];
    // This name adds ud_verbs for the handshake alone, which rc_verbs cannot do itself.
    perftest(Device::Hfi1, &Provider::BOTH, "rc_v", &tests);
}

#[test]
fn ucx_runs_over_rc_verbs_on_rxe() {
    let tests = [
        "-t am_lat -x rc_verbs -d rxe0:1",
        "-t get -x rc_verbs -d rxe0:1 -D zcopy -s 65536",
        "-t put_bw -x rc_verbs -d rxe0:1 -D zcopy -s 65536",
        "-t tag_lat",
        "-t tag_bw -s 262144",
    ];
    perftest(Device::Rxe, &Provider::BOTH, "rc_v", &tests);
}

#[test]
fn ucx_runs_over_ud_verbs() {
    let tests = ["-t tag_lat", "-t tag_bw -s 65536", "-t ucp_am_lat"];
    perftest(Device::Hfi1, &Provider::BOTH, "ud_verbs", &tests);
}

/// With the C provider, short messages are unsupported and `ud_verbs` never finishes its last flush.
#[test]
fn ucx_sends_inline_on_hfi1() {
    let tests = [
        "-t am_lat -x rc_verbs -d hfi1_0:1",
        "-t put_lat -x rc_verbs -d hfi1_0:1",
        "-t am_bw -x ud_verbs -d hfi1_0:1 -D bcopy",
    ];
    perftest(Device::Hfi1, &[Provider::Ferrule], "rc_v", &tests);
}
