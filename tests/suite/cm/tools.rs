//! Connections in traces and in fault rules.

use ferrule_harness::cm::RPING;
use ferrule_harness::{Device, Run, Sim};
use serde_json::Value;

#[test]
fn a_trace_shows_each_end_of_a_connection() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("trace");
    let mut trace = Sim::new(Device::Hfi1).launcher("trace");
    trace.args(["--format", "json", "--output"]).arg(&file).args(["--", "sh"]);
    trace.args(RPING.arguments("127.0.0.1", |it| it)).succeeds();

    let text = std::fs::read_to_string(file).unwrap();
    let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let events: Vec<_> = lines.filter(|line| line["event"] == "connection").collect();
    let kinds = |end: &str| {
        let own = events.iter().filter(|event| event[end] == "127.0.0.1:7174");
        own.map(|event| event["kind"].as_str().unwrap()).take(3).collect::<Vec<_>>()
    };
    assert_eq!(kinds("remote"), ["ADDR_RESOLVED", "ROUTE_RESOLVED", "CONNECT_RESPONSE"], "{text}");
    assert_eq!(kinds("local"), ["CONNECT_REQUEST", "ESTABLISHED", "DISCONNECTED"], "{text}");
}

#[test]
fn explain_says_why_a_request_was_rejected() {
    let sim = Sim::new(Device::Qib);
    let mut shell = sim.command("sh");
    shell.args(["-c", r#"! rping -c -a 127.0.0.1 && "$0" explain recent"#]);
    let output = shell.arg(ferrule_harness::paths::ferrule()).succeeds();
    output.says("a request to connect to 127.0.0.1:7174 found no listener");
}

#[test]
fn efa_takes_no_rule_about_connections() {
    let sim = Sim::new(Device::Efa).option("--fault", "connect lose");
    sim.command("true").fails().says("efa devices, which take no \"connect\" rule");
}
