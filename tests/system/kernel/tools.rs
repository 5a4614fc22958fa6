//! `ferrule stat`, `trace` and `doctor`, and the USDT probes, on the real drivers.

use std::process::Command;

use ferrule_guest::{Guest, Job};
use ferrule_harness::steps::{Lines, STAT, assert_promtool_accepts, number, steps_program};
use ferrule_harness::{Device, paths};

/// `ferrule OPTIONS`, and then the test program with its `script` if there is one.
fn ferrule(options: &str, script: Option<&str>) -> Job {
    let mut command = Command::new(paths::ferrule());
    command.env("FERRULE", paths::ferrule()).args(options.split(' '));
    if let Some(script) = script {
        command.arg("--").arg(steps_program()).args(script.split(';').map(str::trim));
    }
    Job::new(&command)
}

/// Has perf place the USDT probes of `provider`, and prints their hits while the test program runs.
/// They are read from tracefs, because `perf record` takes long to start under emulation.
fn probe(library: &str, provider: &str, script: &str) -> Job {
    const SCRIPT: &str = r#"
        set -e
        library=$0 provider=$1
        shift
        perf probe --quiet --exec "$library" --add "%sdt_$provider:*"
        echo 1 > "/sys/kernel/tracing/events/sdt_$provider/enable"
        "$@" > /dev/null
        cat /sys/kernel/tracing/trace"#;
    let mut command = Command::new("sh");
    command.args(["-c", SCRIPT]).arg(paths::built("lib").join(library)).arg(provider);
    command.arg(paths::ferrule()).args(["run", "--"]).arg(steps_program());
    Job::new(command.args(script.split("; ")))
}

/// The numbered argument of each hit of a probe.
fn arguments(hits: &str, probe: &str, index: usize) -> Vec<u64> {
    let key = format!("arg{index}=");
    let argument =
        |hit: &str| hit.split(' ').find_map(|word| word.strip_prefix(&key)?.parse().ok());
    hits.lines().filter(|hit| hit.contains(&format!(" {probe}: "))).filter_map(argument).collect()
}

#[test]
fn on_rdmavt_the_trace_has_the_kernels_events_and_the_probes_fire() {
    let script = "rc; recv 3 64; send 3 40; sent 3; received 3";
    let jobs = [
        ferrule("trace --format json", Some(script)),
        Job::shell("ls /sys/kernel/tracing/instances"),
        ferrule("run", Some("rc; sh strace -e trace=sendto $FERRULE stat --json")),
        ferrule("doctor", None),
        probe("libferrule-hfi1verbs.so", "ferrule_rdmavt", "rc; recv 3 64; send 3 40; sent 3"),
    ];
    let outputs = Guest::new(Device::Hfi1).run(&jobs).into_iter().map(|output| output.success());
    let [traced, instances, stat, doctor, probed] = Vec::from_iter(outputs).try_into().unwrap();

    let trace = Lines::parse(&traced.stderr);
    assert_eq!(trace.summary()["lost"], 0, "{traced}");
    assert_eq!(trace.row("SEND")["bytes"], 120);
    let sender = &trace.row("SEND")["qpn"];
    for wr_id in ["0x0", "0x1", "0x2"] {
        let way = trace.0.iter().filter(|event| event["qpn"] == *sender && event["wr_id"] == wr_id);
        let mut names: Vec<_> = way.clone().map(|event| event["event"].as_str().unwrap()).collect();
        // The kernel traces a completion after it has made it visible, so the poll may come first.
        names[2..].sort_unstable();
        let expected = ["post_send", "post", "completion", "cq_enter", "send_completion"];
        assert_eq!(names, expected, "{traced}");
        assert!(way.clone().all(|event| event["device"] == "hfi1_0" && event["opcode"] == "SEND"));
    }
    let posts = trace.events("post");
    let pid = &trace.row("SEND")["pid"];
    assert!(posts.iter().all(|post| post["length"] == 40 && post["owner"] == *pid));
    assert_eq!(number(&posts[2]["psn"]), 2);
    assert_eq!(instances.stdout, "", "the trace removes its tracefs instance");

    assert_eq!(Lines::parse(&stat.stdout).counter("/0/ports/0/state_id"), [4]);
    // The list of devices, and then this one's statistics and regions: the kernel takes all three.
    assert_eq!(stat.stderr.matches("sendto(").count(), 3, "{stat}");
    assert!(!stat.stderr.contains("refused"), "{stat}");
    doctor.says("hfi1_0 opens, and is served by the C provider");
    assert_eq!(arguments(&probed.stdout, "post_send", 2), [0, 1, 2], "{probed}");
}

#[test]
fn on_efa_stat_counts_exactly_and_the_probes_have_rdma_cores_arguments() {
    let script = format!(
        "srd+ex; {STAT}; recv 5 900; send 5 700; sent 5; received 5; map 0x70000000; sh sleep 0.2; {STAT}"
    );
    let jobs = [
        ferrule("trace --summary --format json", Some(&script)),
        ferrule("stat --prometheus", None),
        ferrule("run", Some("ud; sh $FERRULE doctor")),
        probe("libefa.so.1", "rdma_core_efa", "srd+ex; recv 2 64; send 2 40; sent 2; received 2"),
    ];
    let outputs = Guest::new(Device::Efa).run(&jobs).into_iter().map(|output| output.success());
    let [counted, metrics, doctor, probed] = Vec::from_iter(outputs).try_into().unwrap();

    let readings = Lines::parse(&counted.stdout);
    assert_eq!(readings.counter("/0/ports/0/hw_counters/send_wrs"), [0, 5]);
    assert_eq!(readings.counter("/0/ports/0/hw_counters/recv_bytes"), [0, 3500]);
    assert_eq!(readings.counter("/0/hw_counters/mmap_err"), [0, 1]);
    assert_eq!(Lines::parse(&counted.stderr).row("RECV")["bytes"], 3500);
    assert_promtool_accepts(&metrics.stdout);
    metrics.says("node_amazonefa_send_bytes{device=\"efa_0\",port=\"1\"} 3500\n");
    doctor.says("efa_0 opens, and is served by ferrule's provider");

    // post_recv(dev, wr_id, qp_num, num_sge) and post_send(dev, wr_id, op, src, dst, ah, length).
    assert_eq!(arguments(&probed.stdout, "post_recv", 2), [0, 1], "{probed}");
    assert_eq!(arguments(&probed.stdout, "post_recv", 4), [1, 1], "{probed}");
    assert_eq!(arguments(&probed.stdout, "post_send", 7), [40, 40], "{probed}");
    assert_eq!(arguments(&probed.stdout, "process_completion", 3), [0; 4], "{probed}");
}
