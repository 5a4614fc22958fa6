//! Fault rules, from the command line to what a program sees.

use ferrule_harness::steps::{
    Lines, STAT, json_tracer, number, run_steps, trace_steps, with_steps,
};
use ferrule_harness::{Device, Pair, Provider, Run, Sim};

use super::{EINVAL, ENOMEM, RETRY_EXC_ERR, SUCCESS, WR_FLUSH_ERR};

const LIST: &str = "sh $FERRULE fault list --json";
const TIMEOUTS: &str = "/0/ports/0/hw_counters/RcTimeOut";

fn faulty(device: Device, rule: &str) -> Sim {
    Sim::new(device).option("--fault", rule)
}

fn tool(sim: &Sim, line: &str) -> std::process::Command {
    let mut command = sim.ferrule();
    command.args(line.split(' ')).args(["--fabric", sim.fabric()]);
    command
}

/// Keeps the fabric running, and a trace of it, until the result is stopped.
fn hold(sim: &Sim) -> ferrule_harness::Running {
    json_tracer(sim).words("-- sh -c").arg("echo ready; exec sleep 600").ready()
}

#[test]
fn a_pingpong_keeps_its_data_at_one_percent_loss_and_each_timeout_is_counted_and_traced() {
    for provider in Provider::BOTH {
        let sim = Sim::new(Device::Hfi1).provider(provider);
        let holder = hold(&sim);
        // The last acknowledgement is spared: a side that has exited can't repeat it.
        tool(&sim, "fault add drop rx probability=1% times=10").succeeds();
        Pair::of(|| sim.line("ibv_rc_pingpong -c -n 300")).assert_pingponged(300);
        let stat = Lines::parse(&tool(&sim, "stat --json").succeeds().stdout);
        let rules = Lines::parse(&tool(&sim, "fault list --json").succeeds().stdout);
        holder.signal(rustix::process::Signal::TERM);
        let trace = Lines::parse(&holder.wait().stderr);

        assert_eq!(rules.0[0]["rules"][0]["hits"], 10);
        assert_eq!(trace.events("fault").len(), 10);
        let timeouts = trace.events("rc_timeout").len() as u64;
        assert!(timeouts > 0);
        assert_eq!(stat.counter(TIMEOUTS), [timeouts]);
    }
}

#[test]
fn at_total_loss_the_first_request_spends_its_retries_and_the_rest_are_flushed() {
    for provider in Provider::BOTH {
        let sim = faulty(Device::Hfi1, "drop probability=100%").provider(provider);
        let (output, trace) =
            trace_steps(&sim, &format!("rc; recv 3 64; send 3 64; sent 3; {STAT}"));
        assert_eq!(output.numbers("sent", "status"), [RETRY_EXC_ERR, WR_FLUSH_ERR, WR_FLUSH_ERR]);
        // The first try and the three retries that the QP was given.
        assert_eq!(output.counter(TIMEOUTS), [4]);
        assert_eq!(trace.events("rc_timeout").len(), 4);
        assert_eq!(trace.events("cause")[0]["status"], "RETRY_EXC_ERR");
    }
}

#[test]
fn a_pingpong_at_total_loss_reports_that_its_retries_ran_out() {
    let sim = faulty(Device::Hfi1, "drop");
    let port = ferrule_harness::Port::reserve();
    let line = format!("ibv_rc_pingpong -c -p {}", port.number());
    let mut server = sim.line(&line).start();
    server.wait_until("the server listens", |_| port.is_listening());
    sim.line(&line).arg("127.0.0.1").fails().says("transport retry counter exceeded");
}

#[test]
fn a_stalled_engine_defers_times_out_leaves_the_wait_list_and_recovers() {
    let sim = faulty(Device::Hfi1, "stall");
    let script = "rc; recv 1 200000; send 1 200000; sh while [ ! -e $GO ]\n do sleep 0.02\n done && $FERRULE fault clear; sent 1";
    let folder = tempfile::tempdir().unwrap();
    let go = folder.path().join("go");
    let mut tracer = with_steps(&sim, json_tracer(&sim), script).env("GO", &go).start();
    tracer.wait_until("a wait times out", |it| it.stderr().contains("usdma_we"));
    std::fs::write(go, "").unwrap();
    let output = tracer.wait().success();
    assert_eq!(Lines::parse(&output.stdout).numbers("sent", "status"), [SUCCESS]);

    let trace = Lines::parse(&output.stderr);
    let story: Vec<_> = trace
        .with("queue")
        .into_iter()
        .map(|event| match event["event"].as_str().unwrap() {
            "usdma_defer" if event["joined"] == true => "joins",
            "usdma_we" if event["result"] == 0 => "times out",
            other => other,
        })
        .collect();
    assert!(story.starts_with(&["joins", "times out", "joins"]), "{story:?}");
    assert!(story.ends_with(&["usdma_activate", "usdma_we"]), "{story:?}");
}

#[test]
fn a_timed_stall_ends_by_itself() {
    for (device, kind) in [(Device::Efa, "srd"), (Device::Qib, "rc")] {
        let script = format!("{kind}; recv 1 64; send 1 8; sent 1");
        let (_, trace) = trace_steps(&faulty(device, "stall for=100ms"), &script);
        assert!(number(&trace.row("SEND")["latency_ns"]["max"]) >= 100_000_000, "{device:?}");
    }
}

#[test]
fn a_rule_drops_only_its_opcodes_and_the_hits_are_counted_by_opcode() {
    let sim = faulty(Device::Hfi1, "drop tx opcode=send_middle times=2");
    let output =
        run_steps(&sim, &format!("rc; recv 2 4096; send 1 8; send 1 3000; sent 2; {LIST}"));
    assert_eq!(output.numbers("sent", "status"), [SUCCESS; 2]);
    let expected =
        serde_json::json!([{ "device": "hfi1_0", "direction": "tx", "opcode": 1, "count": 2 }]);
    assert_eq!(output.with("drops")[0]["drops"], expected);
}

#[test]
fn unreliable_transports_lose_the_message() {
    for kind in ["uc", "ud"] {
        let sim = faulty(Device::Qib, "drop interval=2");
        let script = format!(
            "{kind}; recv 4 100; send 1 1; send 1 2; send 1 3; send 1 4; sent 4; received 2"
        );
        let (_, trace) = trace_steps(&sim, &script);
        let grh = if kind == "ud" { 40 } else { 0 };
        assert_eq!(trace.row("RECV")["bytes"], 1 + 3 + 2 * grh);
        assert_eq!(trace.row("RECV")["outstanding"], 2);
    }
}

#[test]
fn suppress_keeps_the_receiver_from_counting_spoiled_packets() {
    let script = format!(
        "ud; recv 2 100; send 1 8; sent 1; {STAT}; sh $FERRULE fault add suppress; send 1 8; sent 1; {STAT}; {LIST}"
    );
    let output = run_steps(&faulty(Device::Hfi1, "drop tx"), &script);
    assert_eq!(output.counter("/0/ports/0/hw_counters/PktDrop"), [1, 1]);
    assert_eq!(output.with("rules")[0]["rules"][0]["hits"], 2);
}

#[test]
fn the_same_seed_loses_the_same_messages_and_another_seed_others() {
    let lengths = |sim: &Sim| {
        let sends: String = (1..=60).map(|length| format!("send 1 {length};")).collect();
        let (_, trace) = trace_steps(sim, &format!("ud; recv 60 100; {sends} sent 60"));
        let arrivals =
            trace.events("cq_enter").into_iter().filter(|event| event["opcode"] == "RECV");
        arrivals.map(|event| number(&event["length"])).collect::<Vec<_>>()
    };
    let lossy = |seed| faulty(Device::Hfi1, "drop probability=50%").set("seed", seed);
    let sim = lossy(7);
    let first = lengths(&sim);
    assert!((10..50).contains(&first.len()), "{first:?}");
    assert_eq!(lengths(&sim), first, "on the same fabric");
    assert_eq!(lengths(&lossy(7)), first, "on a new fabric");
    assert_ne!(lengths(&lossy(8)), first);
}

#[test]
fn a_link_goes_down_and_up_with_its_events_and_its_state() {
    let script = format!(
        "rc; sh $FERRULE fault link down; async; {STAT}; sh $FERRULE fault link UP hfi1_0; async; {STAT}; recv 1 8; send 1 8; sent 1"
    );
    let output = run_steps(&Sim::new(Device::Hfi1), &script);
    let events: Vec<_> = output.with("async").iter().map(|line| &line["async"]).collect();
    assert_eq!(events, ["port error", "port active"]);
    assert_eq!(output.counter("/0/ports/0/state_id"), [1, 4]);
    assert_eq!(output.numbers("sent", "status"), [SUCCESS]);
}

#[test]
fn the_chosen_efa_status_reaches_the_chosen_request() {
    for provider in Provider::BOTH {
        let sim = faulty(Device::Efa, "status 15 nth=2").provider(provider);
        let output =
            run_steps(&sim, "srd; recv 3 64; send 1 8; sent 1; send 1 8; sent 1; send 1 8; sent 1");
        assert_eq!(output.numbers("sent", "vendor_err"), [0, 15, 0], "{provider:?}");
    }
}

#[test]
fn the_nth_create_or_mmap_fails_once_and_is_counted() {
    for (rule, errno, counter) in
        [("fail cq nth=2", ENOMEM, "create_cq_err"), ("fail mmap nth=2", EINVAL, "mmap_err")]
    {
        let script = format!(
            "ud; sh $FERRULE fault add {rule}; create-cq 8; create-cq 8; create-cq 8; {STAT}"
        );
        let output = run_steps(&Sim::new(Device::Efa), &script);
        assert_eq!(output.numbers("create-cq", "create-cq"), [0, errno, 0], "{rule}");
        assert_eq!(output.counter(&format!("/0/hw_counters/{counter}")), [1], "{rule}");
    }
}

#[test]
fn a_bad_rule_is_refused_by_name_and_changes_nothing() {
    let sim = Sim::new(Device::Hfi1);
    let _holder = hold(&sim);
    tool(&sim, "fault add suppress").succeeds();
    let before = tool(&sim, "fault list").succeeds().says("suppress").stdout;
    for (line, culprit) in [
        ("fault add drop probabilty=1%", "\"probabilty=1%\""),
        ("fault add drop device=hfi1_7", "\"hfi1_7\""),
        ("fault add status 15", "\"status\""),
        ("fault clear 1 99", "99"),
        ("fault link down qib0", "\"qib0\""),
    ] {
        tool(&sim, line).fails().says(culprit);
    }
    let two_rules = sim.clone().option("--fault", "stall").option("--fault", "drop device=efa_0");
    assert_eq!(two_rules.line("echo started").fails().says("\"efa_0\"").stdout, "");
    assert_eq!(tool(&sim, "fault list").succeeds().stdout, before);
}

#[test]
fn a_runs_rules_end_with_it_while_the_fabric_lives_on() {
    let sim = Sim::new(Device::Hfi1);
    let script = "trap 'exec ibv_devinfo' USR1; echo ready; while sleep 0.02; do :; done";
    let bystander = sim.line("sh -c").arg(script).ready();
    let faulty = sim.clone().option("--fault", "fail context").option("--fault", "link down");
    faulty.line("ibv_devinfo").fails();
    bystander.signal(rustix::process::Signal::USR1);
    bystander.wait().success().says("PORT_ACTIVE");
}

#[test]
fn without_a_fabric_the_message_says_so() {
    let sim = Sim::new(Device::Efa);
    tool(&sim, "fault list").fails().says(sim.fabric());
    sim.ferrule().args(["run", "--fault", "drop", "--", "true"]).fails().says("--sim");
}
