//! The real rdma_rxe gives the transcript that the simulator is held to, passes the same scenarios,
//! and carries traffic between our provider and the C one.
//!
//! After changing a scenario, run this with `FERRULE_UPDATE=1` and review the difference.

use std::process::Command;
use std::time::Duration;
use std::{env, fs};

use ferrule_guest::{Guest, Job, command};
use ferrule_harness::{CProgram, Device, Provider, Release, rdmavt, rxe, witness};

#[test]
fn the_real_driver_gives_the_recorded_transcript_and_passes_the_scenarios() {
    let mut newest = rxe::scenarios(Release::NEWEST);
    newest.retain(|scenario| scenario.get("release").is_some());
    let releases = [(Release::System, rxe::scenarios(Release::System)), (Release::NEWEST, newest)];
    let mut runs = Vec::new();
    for (release, scenarios) in &releases {
        for scenario in scenarios {
            runs.extend(scenario.providers().into_iter().map(|it| (*release, scenario, it)));
        }
    }

    let transcribe = |provider| {
        let mut program = command(provider, rdmavt::program());
        Job::new(program.arg("--transcript").args(rxe::TRANSCRIBED))
            .timeout(Duration::from_secs(600))
    };
    let mut jobs = Vec::from(Provider::BOTH.map(transcribe));
    jobs.extend(runs.iter().map(|&(_, scenario, provider)| {
        Job::new(command(provider, &scenario.program).arg(&scenario.name))
    }));
    let outputs = Guest::new(Device::Rxe).run(&jobs);
    let (transcripts, verdicts) = outputs.split_at(Provider::BOTH.len());

    if env::var_os("FERRULE_UPDATE").is_some() {
        fs::write(rxe::transcript_file(), &transcripts[0].stdout).unwrap();
    }
    transcripts.iter().for_each(rxe::assert_transcript);
    for ((release, scenario, provider), output) in runs.into_iter().zip(verdicts) {
        scenario.judge(output.clone(), provider, release);
    }
}

/// Puts rxe1 and rxe2 on the ends of a veth pair. Each must take packets from an address of this host.
const CABLE: &str = "set -e
    ip link add veth1 type veth peer name veth2
    for end in 1 2; do
        echo 1 >/proc/sys/net/ipv4/conf/veth$end/accept_local
        ip address add 198.51.100.$end/24 dev veth$end
        ip link set veth$end up
        rdma link add rxe$end type rxe netdev veth$end
    done";

const PACKETS: &str = "cat /sys/class/net/veth1/statistics/rx_packets";

/// The least number of packets that reach the server of each program.
const ITERATIONS: usize = 100;

const PROGRAMS: [&str; 6] = [
    "ibv_rc_pingpong -g 1 -c -N",
    "ibv_uc_pingpong -g 1 -c",
    "ibv_ud_pingpong -g 1 -c -s 900",
    "ib_write_bw -x 1 -F -s 64 -I 64",
    "ib_read_bw -x 1 -F -s 4096",
    "ib_atomic_bw -x 1 -F",
];

fn side(line: &str, provider: Provider, device: &str, port: u16) -> Command {
    let (program, options) = line.split_once(' ').unwrap();
    let mut side = command(provider, program);
    side.args(options.split(' ')).args(["-d", device, "-n", &ITERATIONS.to_string()]);
    side.args(["-p", &port.to_string()]).env("LD_PRELOAD", witness::library());
    side
}

#[test]
fn traffic_crosses_a_veth_pair_between_our_provider_and_the_c_one() {
    let program = CProgram::new("tests/system/kernel/c/rxe.c").kit();
    let program = program.source("tests/harness/c/rig/tap.c").flag("-rdynamic").build();
    let [c, ours] = Provider::BOTH;
    let runs = Vec::from_iter(PROGRAMS.iter().flat_map(|line| [(line, c, ours), (line, ours, c)]));

    let mut jobs = vec![Job::shell(CABLE)];
    for (&(line, server, client), port) in runs.iter().zip(20_000..) {
        jobs.extend([
            Job::new(&side(line, server, "rxe1", port)).listening_on(port),
            Job::new(side(line, client, "rxe2", port).arg("127.0.0.1")),
            Job::shell(PACKETS),
        ]);
    }
    jobs.extend(Provider::BOTH.map(|it| Job::new(command(it, &program).arg("unnumbered_address"))));
    jobs.push(Job::new(command(ours, &program).arg("huge_receive")));
    let mut outputs = Guest::new(Device::Rxe).run(&jobs).into_iter().map(|it| it.success());

    let mut next = || outputs.next().unwrap();
    let (_cable, mut packets) = (next(), 0);
    for (line, server, client) in runs {
        for provider in [server, client] {
            let output = next();
            // The pingpongs exit with success even when their check fails.
            assert!(!output.stdout.contains("invalid data"), "{output}");
            witness::assert_served(&output, Device::Rxe, provider);
        }
        let before = std::mem::replace(&mut packets, next().stdout.trim().parse().unwrap());
        assert!(packets - before >= ITERATIONS, "{line} sent {} packets", packets - before);
    }
    outputs.for_each(drop);
}
