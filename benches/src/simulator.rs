//! The simulator beside TCP on loopback, with the distribution's own programs on both.

use std::fs;
use std::mem::take;
use std::path::Path;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use ferrule_harness::cm::Programs;
use ferrule_harness::rig::Subject;
use ferrule_harness::{Device, Pair, Port, Run, Running, Sim, occupy_every_core};

use crate::case::{self, Adapter};
use crate::libfabric;
use crate::measure::median;
use crate::target::Limit::{AtLeast, AtMost};
use crate::target::Verdict;
use crate::worker::Worker;

/// Each ratio is the median of this many. A shared machine changes speed from one second to the
/// next, so the two runs that make a ratio are taken back to back.
const RUNS: usize = 7;
const IDLE_QPS: u32 = 1000;
const CROWD_PAIRS: usize = 16;
const RC_PINGPONG: &str = "ibv_rc_pingpong -s 64";
const WRITE_BANDWIDTH: &str = "ib_write_bw -s 1048576 -n 1000 -F --report_gbits";
const FI_PINGPONG: &str = "fi_pingpong -p efa -e rdm -S 64 -I 10000";
const EFA_PINGPONG: &str = "ibv_ud_pingpong -s 64 -g 0";

/// What else the machine does, and the limits of the ratios to TCP meanwhile.
struct Load {
    name: &'static str,
    /// Whether there is a busy process for each core.
    busy: bool,
    round_trip: f64,
    /// For a program that waits on its memory, and so never yields.
    spinning_round_trip: f64,
    bandwidth: f64,
}

const LOADS: [Load; 2] = [
    Load { name: "", busy: false, round_trip: 2.0, spinning_round_trip: 20.0, bandwidth: 0.8 },
    Load {
        name: " on a busy machine",
        busy: true,
        round_trip: 3.0,
        spinning_round_trip: 3.0,
        bandwidth: 0.5,
    },
];

/// `program` is the benchmark's own, which holds the idle QPs.
pub fn judge(program: &Path) -> Vec<Verdict> {
    let mut tcp = Tcp::start();
    let (mut verdicts, mut tcp_figures) = (Vec::new(), Vec::new());
    let mut add = |what: String, measured, limit| {
        verdicts.push(Verdict::new(format!("Simulated {what}"), measured, limit));
    };
    for Load { name, busy, round_trip: most, spinning_round_trip, bandwidth: least } in LOADS {
        let _busy = busy.then(occupy_every_core);
        let mut beside_tcp = |device: Device, line: &str, figure: &str, ratio, limit| {
            let program = line.split(' ').next().unwrap_or(line);
            add(format!("{}: {program}{figure} over TCP's", device.kind()), ratio, limit);
        };
        let trip = format!("{name}, round trip");
        for (device, line) in [
            (Device::Hfi1, RC_PINGPONG),
            (Device::Hfi1, "ibv_ud_pingpong -s 64"),
            (Device::Qib, RC_PINGPONG),
            (Device::Rxe, "ibv_rc_pingpong -s 64 -g 0"),
            (Device::Efa, EFA_PINGPONG),
        ] {
            let sim = Sim::new(device);
            let ratio = median_of(RUNS, || round_trip(&sim, line) / tcp.round_trip());
            beside_tcp(device, line, &trip, ratio, AtMost(most));
        }
        // perftest reports half of a round trip. Like qperf's, this column is the mean.
        let line = "ib_write_lat -s 64 -n 10000 -F";
        let ratio = median_of(RUNS, || 2.0 * perftest(Device::Hfi1, line, 5) / tcp.round_trip());
        beside_tcp(Device::Hfi1, line, &trip, ratio, AtMost(spinning_round_trip));
        for (is_direct, path) in [(false, "verbs"), (true, "its direct path")] {
            let ratio = median_of(RUNS, || fi_pingpong(is_direct) / tcp.round_trip());
            beside_tcp(Device::Efa, FI_PINGPONG, &format!(" on {path}{trip}"), ratio, AtMost(most));
        }
        for (device, line) in [
            (Device::Hfi1, WRITE_BANDWIDTH),
            (Device::Qib, WRITE_BANDWIDTH),
            (Device::Rxe, WRITE_BANDWIDTH),
            (Device::Efa, "ib_read_bw -s 1048576 -n 1000 -F --report_gbits -c SRD -x 0"),
        ] {
            let ratio = median_of(RUNS, || perftest(device, line, 3) / 8.0 / tcp.bandwidth());
            beside_tcp(device, line, &format!(" of 1 MiB{name}, bandwidth"), ratio, AtLeast(least));
        }
        tcp_figures.extend(tcp.medians(name));
    }
    for (adapter, line) in [(Adapter::Hfi1, RC_PINGPONG), (Adapter::Efa, EFA_PINGPONG)] {
        let (slowdown, load) = beside_idle_qps(adapter, line, program);
        let kind = adapter.device().kind();
        let what = format!("{kind}: round trip with 1,000 idle QPs over that without");
        add(what, slowdown, AtMost(2.0));
        add(format!("{kind}: percent of a core for 1,000 idle QPs"), load * 100.0, AtMost(2.0));
    }
    add("hfi1: processes of 32 that finish a pingpong at once".into(), crowd(), AtLeast(32.0));
    let ratio = median_of(RUNS, || connecting(1000) / connecting(100));
    add("hfi1: time of 1,000 connections over that of 100".into(), ratio, AtMost(15.0));
    add("efa: time of `ferrule run -- true` over ibv_devices".into(), start_up(), AtMost(20.0));
    verdicts.extend(tcp_figures);
    verdicts
}

fn median_of(runs: usize, mut run: impl FnMut() -> f64) -> f64 {
    median((0..runs).map(|_| run()).collect()).expect("at least one run")
}

/// The number in `column` of the last line that `is_result` picks.
fn figure(output: &str, is_result: impl Fn(&str) -> bool, column: usize) -> f64 {
    let line = output.lines().rfind(|line| is_result(line));
    let number = line.and_then(|line| line.split_whitespace().nth(column)?.parse().ok());
    number.unwrap_or_else(|| panic!("no figure in column {column} of\n{output}"))
}

/// A qperf server, and the figures that it has given.
struct Tcp {
    port: Port,
    _server: Running,
    round_trips: Vec<f64>,
    bandwidths: Vec<f64>,
}

fn qperf(port: &Port) -> Command {
    let mut command = Command::new("qperf");
    command.args(["--listen_port", &port.number().to_string()]);
    command
}

impl Tcp {
    fn start() -> Self {
        let port = Port::reserve();
        let mut server = qperf(&port).start();
        server.wait_until("qperf listens", |_| port.is_listening());
        Self { port, _server: server, round_trips: Vec::new(), bandwidths: Vec::new() }
    }

    fn test(&self, name: &str, size: &str) -> f64 {
        let options = ["127.0.0.1", "--time", "1", "--unify_units", "--msg_size", size, name];
        figure(&qperf(&self.port).args(options).succeeds().stdout, |line| line.contains('='), 2)
    }

    /// In microseconds.
    fn round_trip(&mut self) -> f64 {
        // qperf's latency is one way, in nanoseconds.
        let round_trip = self.test("tcp_lat", "64") * 2.0 / 1e3;
        self.round_trips.push(round_trip);
        round_trip
    }

    /// In GB/s.
    fn bandwidth(&mut self) -> f64 {
        let bandwidth = self.test("tcp_bw", "1048576") / 1e9;
        self.bandwidths.push(bandwidth);
        bandwidth
    }

    /// Of the figures since the last call.
    fn medians(&mut self, load: &str) -> impl Iterator<Item = Verdict> {
        let verdict = |what, figures| {
            Some(Verdict::reported(format!("TCP on loopback{load}: {what}"), median(figures)?))
        };
        let round_trip = verdict("round trip in µs", take(&mut self.round_trips));
        round_trip.into_iter().chain(verdict("GB/s in 1 MiB messages", take(&mut self.bandwidths)))
    }
}

/// In microseconds.
fn round_trip(sim: &Sim, pingpong: &str) -> f64 {
    let pair = Pair::of(|| sim.line(&format!("{pingpong} -n 10000")));
    figure(&pair.client.stdout, |line| line.ends_with("usec/iter"), 6)
}

/// In microseconds.
fn fi_pingpong(is_direct: bool) -> f64 {
    let sim = Sim::new(Device::Efa);
    let [server, client] = [(); 2].map(|()| {
        let mut side = sim.line(FI_PINGPONG);
        side.envs(libfabric::environment(is_direct));
        side
    });
    let report = Pair::of_fi_pingpong(server, client).client.stdout;
    2.0 * figure(&report, |line| line.starts_with("64 "), 6)
}

fn perftest(device: Device, line: &str, column: usize) -> f64 {
    let sim = Sim::new(device);
    let is_result =
        |line: &str| line.trim_start().starts_with(|first: char| first.is_ascii_digit());
    figure(&Pair::of(|| sim.line(line)).client.stdout, is_result, column)
}

/// How many times longer a round trip takes, and what part of a core the idle daemon uses.
fn beside_idle_qps(adapter: Adapter, pingpong: &str, program: &Path) -> (f64, f64) {
    let sim = Sim::new(adapter.device());
    let mut holder = Worker::from_command(Subject::OURS_SYSTEM, sim.command(program));
    holder.run(&case::idle_qps(adapter, IDLE_QPS), 1);
    let slowdown = median_of(RUNS, || {
        round_trip(&sim, pingpong) / round_trip(&Sim::new(adapter.device()), pingpong)
    });

    sleep(Duration::from_millis(500));
    let (start, used) = (Instant::now(), daemon_time(&sim));
    sleep(Duration::from_secs(2));
    (slowdown, (daemon_time(&sim) - used).div_duration_f64(start.elapsed()))
}

/// The processor time of every thread of the fabric's daemon.
fn daemon_time(sim: &Sim) -> Duration {
    let folders =
        |path: &Path| fs::read_dir(path).into_iter().flatten().flatten().map(|e| e.path());
    let is_daemon = |process: &std::path::PathBuf| {
        let line = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        let words: Vec<_> = line.split('\0').collect();
        words.get(1) == Some(&"serve")
            && words.get(2).is_some_and(|folder| folder.ends_with(sim.fabric()))
    };
    let daemon = folders(Path::new("/proc")).find(is_daemon).expect("find the fabric's daemon");
    let threads = folders(&daemon.join("task")).map(|thread| {
        let statistics = fs::read_to_string(thread.join("schedstat")).expect("read schedstat");
        Duration::from_nanos(figure(&statistics, |_| true, 0) as u64)
    });
    threads.sum()
}

/// How many processes finish when many pairs run on one fabric at once.
fn crowd() -> f64 {
    let sim = Sim::new(Device::Hfi1);
    let pair = || Pair::of(|| sim.line(&format!("{RC_PINGPONG} -c -n 5000")));
    let finished = scope(|scope| {
        let pairs: Vec<_> = (0..CROWD_PAIRS).map(|_| scope.spawn(pair)).collect();
        pairs.into_iter().filter_map(|pair| pair.join().ok()).count()
    });
    2.0 * finished as f64
}

/// Each run starts a fabric of its own.
fn start_up() -> f64 {
    let seconds = |mut command: Command| {
        let start = Instant::now();
        // Without a device, ibv_devices fails. It has done its work by then.
        command.output().expect("start a program");
        start.elapsed().as_secs_f64()
    };
    Sim::new(Device::Efa).command("true").succeeds();
    let ferrule = median_of(15, || seconds(Sim::new(Device::Efa).command("true")));
    ferrule / median_of(15, || seconds(Command::new("ibv_devices")))
}

/// The milliseconds in which cmtime makes and ends this many connections.
fn connecting(count: u32) -> f64 {
    let client = format!("cmtime -s @ -c {count}").leak();
    let cmtime = Programs { server: "cmtime -b @", client, says: "\ndestroy " };
    let mut shell = Sim::new(Device::Hfi1).command("sh");
    let output = shell.args(cmtime.arguments("127.0.0.1", |it| it)).succeeds().says(cmtime.says);
    let steps = output.stdout.lines().filter_map(|line| line.split_once(':'));
    steps.map(|(_, figures)| figure(figures, |_| true, 0)).sum()
}
