//! `ferrule trace`: what it records, in each format, and when things go wrong.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ferrule_harness::steps::{Lines, json_tracer, number, steps_program, trace_steps, with_steps};
use ferrule_harness::{CProgram, Device, Pair, Provider, Release, Run, Sim};
use rustix::process::Signal;
use serde_json::{Value, json};

fn tracer(sim: &Sim, options: &str) -> Command {
    let mut launcher = sim.launcher("trace");
    launcher.args(options.split(' '));
    launcher
}

fn totals(row: &Value) -> [u64; 3] {
    ["requests", "bytes", "outstanding"].map(|name| number(&row[name]))
}

#[test]
fn every_post_and_completion_is_recorded_through_each_api_and_provider() {
    for (device, provider, kind) in [
        (Device::Efa, Provider::System, "srd"),
        (Device::Efa, Provider::System, "srd+ex"),
        (Device::Efa, Provider::Ferrule, "srd"),
        (Device::Efa, Provider::Ferrule, "srd+ex"),
        (Device::Hfi1, Provider::System, "rc+srq"),
        (Device::Hfi1, Provider::Ferrule, "rc+ex"),
        (Device::Qib, Provider::Ferrule, "uc"),
    ] {
        let sim = Sim::new(device).provider(provider);
        let (_, trace) =
            trace_steps(&sim, &format!("{kind}; recv 9 500; send 7 300; sent 7; received 7"));
        let case = format!("{device:?} {provider:?} {kind}: {:#}", trace.summary());
        assert_eq!([&trace.0[0]["event"], &trace.0[0]["version"]], [&json!("header"), &json!(1)]);
        assert_eq!(totals(trace.row("SEND")), [7, 2100, 0], "{case}");
        assert_eq!(trace.summary()["events"]["cq_enter"], 14, "{case}");
        assert_eq!(trace.summary()["lost"], 0, "{case}");

        let rows = trace.summary()["qps"].as_array().unwrap();
        let receives = rows.iter().filter(|row| row["operation"] == "RECV");
        let sum = |sum: [u64; 3], row| std::array::from_fn(|index| sum[index] + totals(row)[index]);
        assert_eq!(receives.fold([0; 3], sum), [9, 2100, 2], "{case}");
        let completions = trace.events("completion");
        assert_eq!(completions.len(), 14, "{case}");
        assert!(completions.iter().all(|it| number(&it["latency_ns"]) > 0), "{case}");
        assert!(trace.numbers("time_ns", "time_ns").is_sorted(), "{case}");
    }
}

#[test]
fn the_tracer_stays_within_each_providers_objects() {
    for (device, provider, kind) in [
        (Device::Hfi1, Provider::System, "rc+srq"),
        (Device::Efa, Provider::System, "srd+ex"),
        (Device::Qib, Provider::Ferrule, "rc+ex"),
    ] {
        let sim = Sim::new(device).provider(provider);
        let mut tracer = json_tracer(&sim);
        // The C providers leave parts of their commands undefined.
        tracer.args(["--", "valgrind", "-q", "--error-exitcode=9", "--undef-value-errors=no"]);
        tracer.arg(steps_program()).args([kind, "recv 1 8", "send 1 8", "received 1"]).succeeds();
    }
}

#[test]
fn a_requests_way_through_the_driver_shows_in_order() {
    let (_, trace) = trace_steps(&Sim::new(Device::Qib), "rc; read 1 64; sent 1");
    let way = trace.with("wr_id");
    let names: Vec<_> = way.iter().map(|event| &event["event"]).collect();
    assert_eq!(names, ["post_send", "post", "send_completion", "cq_enter", "completion"]);
    let is_the_read = |event: &&Value| event["opcode"] == "RDMA_READ" && event["length"] == 64;
    assert!(way.iter().all(is_the_read), "{way:#?}");
}

#[test]
fn the_drivers_reserved_requests_show_by_name_and_are_not_the_programs() {
    let (_, trace) = trace_steps(&Sim::new(Device::Hfi1), "rc");
    let opcodes: Vec<_> = trace.events("post").iter().map(|post| &post["opcode"]).collect();
    assert_eq!(opcodes, ["RESERVED3"; 2]);
    assert_eq!(trace.summary()["qps"], json!([]));
}

#[test]
fn unsignalled_sends_count_once_a_later_one_completes() {
    let script = "rc; recv 9 64; send-unsignalled 5 10; send 1 10; sent 1; send-unsignalled 2 10";
    let (_, trace) = trace_steps(&Sim::new(Device::Hfi1), script);
    assert_eq!(totals(trace.row("SEND")), [8, 60, 2]);
}

#[test]
fn an_ordinary_user_traces_an_unmodified_pair_of_programs() {
    let sim = Sim::new(Device::Hfi1).unprivileged();
    let options = "--summary --format json -- ibv_rc_pingpong -n 50 -s 1000";
    let pair = Pair::of(|| tracer(&sim, options));
    for side in pair.sides() {
        let trace = Lines::parse(&side.stderr);
        assert_eq!(trace.0.len(), 2, "a header and a summary\n{side}");
        assert_eq!(totals(trace.row("SEND")), [50, 50_000, 0]);
        let latencies =
            ["p50", "p90", "p99", "max"].map(|name| number(&trace.row("SEND")["latency_ns"][name]));
        assert!(latencies[0] > 0 && latencies.is_sorted(), "{latencies:?}");
    }
}

#[test]
fn the_perfetto_timeline_has_a_span_for_each_request() {
    let (sim, file) = (Sim::new(Device::Efa), tempfile::NamedTempFile::new().unwrap());
    let mut launcher = tracer(&sim, "--format perfetto -o");
    launcher.arg(file.path());
    let script = "srd; recv 4 64; send 3 8; sent 3; received 3";
    with_steps(&sim, launcher, script).succeeds().says("REQUESTS");
    let timeline: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let events = timeline["traceEvents"].as_array().unwrap();
    let phase = |phase| events.iter().filter(move |it| it["ph"] == phase);
    let mut statuses = Vec::new();
    for begin in phase("b") {
        let ends: Vec<_> = phase("e").filter(|end| end["id2"] == begin["id2"]).collect();
        let [end] = ends[..] else { panic!("{begin} needs one end") };
        assert_eq!(end["name"], begin["name"]);
        assert!(end["ts"].as_f64() > begin["ts"].as_f64(), "{begin} {end}");
        statuses.push(begin["args"]["status"].as_str().unwrap());
    }
    assert_eq!(statuses, [["SUCCESS"; 6].as_slice(), &["outstanding"]].concat());
    assert_eq!(phase("i").filter(|mark| mark["name"] == "cq_enter").count(), 6);
    assert_eq!(timeline["metadata"]["version"], 1);
}

#[test]
fn a_program_that_crashes_leaves_its_trace_and_its_signal() {
    for signal in [Signal::SEGV, Signal::KILL].map(Signal::as_raw) {
        let sim = Sim::new(Device::Hfi1);
        let script = format!("rc; recv 3 64; send 3 8; sent 3; raise {signal}");
        let folder = tempfile::tempdir().unwrap();
        let output = with_steps(&sim, json_tracer(&sim), &script).current_dir(&folder).finishes();
        assert_eq!(output.status.signal(), Some(signal), "{output}");
        assert_eq!(totals(Lines::parse(&output.stderr).row("SEND")), [3, 24, 0]);
    }
}

#[test]
fn streams_exit_status_and_signals_pass_through() {
    let sim = Sim::new(Device::Efa);
    let output =
        tracer(&sim, "-- sh -c").arg("echo out; exit 7").finishes().says("No request was seen");
    assert_eq!((output.stdout.as_str(), output.status.code()), ("out\n", Some(7)));

    let script = "trap 'exit 9' INT; echo ready; for _ in $(seq 6000); do sleep 0.02; done";
    // Tests that a script runs in the background inherit SIGINT as ignored, and sh can't trap that.
    let running = Command::new("env")
        .arg("--default-signal=INT")
        .around(tracer(&sim, "-- sh -c").arg(script))
        .ready();
    running.signal(Signal::INT);
    assert_eq!(running.wait().says("Lost events: 0").status.code(), Some(9));
}

#[test]
fn a_signal_to_the_process_group_is_delivered_once() {
    // Real-time signals queue, so none is merged with its double. The second marks the end.
    let script = "import os, signal
first, last = signal.SIGRTMIN, signal.SIGRTMIN + 1
signal.pthread_sigmask(signal.SIG_BLOCK, [first, last])
os.killpg(os.getppid(), first); os.kill(os.getppid(), last); signal.sigwait([last])
print(len(list(iter(lambda: signal.sigtimedwait([first], 0), None))))";
    let mut command = tracer(&Sim::new(Device::Efa), "-- python3 -c");
    assert_eq!(command.arg(script).succeeds().stdout, "1\n");
}

#[test]
fn events_that_find_the_buffer_full_are_counted_to_the_last_one() {
    let sim = Sim::new(Device::Qib);
    // The program stops the tracer, its parent, so that nothing is read meanwhile.
    let script = "rc; sh kill -STOP $TRACER; recv 100 64; sh kill -CONT $TRACER";
    let mut launcher = tracer(&sim, "--format json --buffer 16");
    launcher.args(["--", "sh", "-c", r#"TRACER=$PPID exec "$@""#]);
    let trace = Lines::parse(&with_steps(&sim, launcher, script).succeeds().stderr);
    let (lost, kept) = (number(&trace.summary()["lost"]), trace.with("time_ns").len() as u64);
    assert!(lost >= 100 - 16, "{lost}");
    assert_eq!(lost + kept, 100 + 2 * 3, "100 posts, and three transitions of each QP");
}

#[test]
fn past_the_size_limit_events_are_left_out_but_the_summary_is_whole() {
    let (sim, file) = (Sim::new(Device::Hfi1), tempfile::NamedTempFile::new().unwrap());
    let mut launcher = tracer(&sim, "--format json --max-size 1 -o");
    launcher.arg(file.path());
    let script = "rc".to_owned() + &"; recv 100 8; send 100 8; sent 100; received 100".repeat(20);
    with_steps(&sim, launcher, &script).succeeds().says("raise --max-size");
    let text = fs::read_to_string(file).unwrap();
    assert!(((1 << 20) - 500..(1 << 20) + 2000).contains(&text.len()), "{}", text.len());
    let trace = Lines::parse(&text);
    assert_eq!(totals(trace.row("SEND")), [2000, 16_000, 0]);
    let seen: u64 = trace.summary()["events"].as_object().unwrap().values().map(number).sum();
    assert_eq!(number(&trace.summary()["omitted"]) + trace.with("time_ns").len() as u64, seen);
}

#[test]
fn an_unwritable_file_is_refused_before_the_program_starts_and_a_full_one_is_reported() {
    let sim = Sim::new(Device::Efa);
    let refused = tracer(&sim, "-o /nonexistent/trace -- echo started").fails();
    assert_eq!(refused.says("/nonexistent/trace").stdout, "");
    tracer(&sim, "-o /dev/full -- true").fails().says("the trace is incomplete");
}

#[test]
fn a_program_that_opens_libibverbs_itself_is_traced() {
    let program = CProgram::new("tests/suite/tools/c/opener.c").build();
    let output = json_tracer(&Sim::new(Device::Hfi1)).arg("--").arg(program).succeeds();
    let trace = Lines::parse(&output.stderr);
    assert_eq!(trace.events("post_recv")[0]["wr_id"], "0x77");
    assert_eq!(trace.events("destroy_qp").len(), 1);
}

#[test]
fn other_uses_of_dlsym_and_dlvsym_still_see_their_own_caller() {
    let library = CProgram::new("tests/suite/tools/c/scoped.c").flag("-shared").build();
    let script = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).finds_its_own_dependency())";
    let mut command = Sim::new(Device::Hfi1).provider(Provider::System).launcher("trace");
    assert_eq!(command.args(["--", "python3", "-c", script]).arg(library).succeeds().stdout, "1\n");
}

#[test]
fn the_extended_api_is_traced_on_the_newest_libibverbs() {
    let program = CProgram::new("tests/harness/programs/steps.c").kit();
    let program = program.release(Release::NEWEST).build();
    for provider in Provider::BOTH {
        let mut command = json_tracer(&Sim::new(Device::Efa).provider(provider));
        let output =
            command.arg("--").arg(&program).args(["srd+ex", "read 4 100", "sent 4"]).succeeds();
        assert_eq!(totals(Lines::parse(&output.stderr).row("RDMA_READ")), [4, 400, 0]);
    }
}
