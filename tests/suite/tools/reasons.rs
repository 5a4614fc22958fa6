//! A refused call says why in the log, and an error completion says why in the trace.

use std::process::Command;

use ferrule_harness::steps::{Lines, trace_steps, with_steps};
use ferrule_harness::{Device, Run, Sim};

use super::{ENOMEM, SUCCESS};

fn scripted(sim: &Sim, script: &str) -> Command {
    with_steps(sim, sim.launcher("run"), script)
}

#[test]
fn a_refused_call_logs_one_line_with_the_call_and_the_reason_and_only_when_asked() {
    for (device, script, words) in [
        (Device::Efa, "rc", ["create_qp", "UD", "SRD"]),
        (Device::Efa, "ud; send-unsignalled 1 8", ["post_send", "EINVAL", "IBV_SEND_SIGNALED"]),
        (Device::Efa, "srd; read 1 8", ["post_send", "EINVAL", "ibv_wr_"]),
        (Device::Efa, "ud; send-inline 1 999", ["post_send", "999", "inline"]),
        (Device::Efa, "ud; create-cq 0x1000000", ["create_cq", "16777216", "max_cqe"]),
        (Device::Hfi1, "ud; read 1 8", ["post_send", "RDMA_READ", "SEND"]),
        (Device::Hfi1, "rc; recv 1000 8", ["post_recv", "ENOMEM", "128"]),
        (Device::Rxe, "ud; read 1 8", ["post_send", "RDMA_READ", "SEND"]),
        (Device::Rxe, "rc; send-inline 1 999", ["post_send", "999", "max_inline_data"]),
        (Device::Rxe, "rc+ex; send 1000 8", ["wr_complete", "ENOSPC", "max_send_wr"]),
        (Device::Qib, "rc; create-cq 0x1000000", ["create_cq", "16777216", "max_cqe"]),
    ] {
        let sim = Sim::new(device);
        let log = |level| {
            let stderr = scripted(&sim, script).env("VERBS_LOG_LEVEL", level).finishes().stderr;
            Vec::from_iter(stderr.lines().filter(|it| it.starts_with("ferrule:")).map(String::from))
        };
        let [line] = &log("1")[..] else { panic!("{script}: {:?}", log("1")) };
        let has_words = words.iter().all(|word| line.contains(word));
        assert!(has_words && line.contains(device.name()), "{script}: {line}");
        assert_eq!(log("0"), [""; 0]);
    }
}

#[test]
fn a_run_without_errors_logs_nothing() {
    for (device, kind) in [(Device::Efa, "srd+ex"), (Device::Hfi1, "rc+ex")] {
        let mut command =
            scripted(&Sim::new(device), &format!("{kind}; recv 1 8; send 1 8; sent 1; received 1"));
        assert_eq!(command.env("VERBS_LOG_LEVEL", "4").succeeds().stderr, "");
    }
}

#[test]
fn an_error_completion_is_traced_to_its_key_or_range() {
    for (device, kind) in [(Device::Efa, "srd+ex"), (Device::Hfi1, "rc")] {
        for (script, reason) in [
            ("spoil-rkey; read 1 8; sent 1", "names no region"),
            ("spoil-lkey; recv 1 64; send 1 8; received 1", "names no region"),
            ("on-demand 65536; read 1 65537; sent 1", "65537 bytes at"),
        ] {
            let sim = Sim::new(device).set("odp", "on");
            let (_, trace) = trace_steps(&sim, &format!("{kind}; {script}"));
            let [failed] = trace.events("completion")[..] else { panic!("{trace:?}") };
            let explains = |cause: &&serde_json::Value| {
                ["qpn", "status"].iter().all(|field| cause[field] == failed[field])
                    && cause["reason"].as_str().unwrap().contains(reason)
            };
            let is_explained = trace.events("cause").iter().any(explains);
            assert!(is_explained, "{device:?} {script}: {:#?}", trace.with("status"));
        }
    }
}

#[test]
fn a_datagram_that_finds_no_receive_is_traced_though_its_send_succeeds() {
    for device in Device::ALL {
        let (output, trace) = trace_steps(&Sim::new(device), "ud; send 2 8; sent 2");
        assert_eq!(output.numbers("sent", "status"), [SUCCESS; 2]);
        let dropped = trace.events("undelivered");
        assert_eq!(dropped.len(), 2, "{device:?}");
        assert!(dropped.iter().all(|event| event["qpn"] == trace.row("SEND")["qpn"]));
        let [cause] = &trace.summary()["causes"].as_array().unwrap()[..] else {
            panic!("{trace:?}")
        };
        assert!(cause.as_str().unwrap().contains("receive"), "{cause}");
    }
}

#[test]
fn the_fabric_remembers_the_causes_of_errors_that_nobody_traced() {
    let script = "srd+ex; spoil-rkey; read 1 8; sent 1; map 0x70000000; sh $FERRULE explain recent";
    let output = scripted(&Sim::new(Device::Efa), script).succeeds();
    output
        .says("REM_ACCESS_ERR (vendor_err 7)")
        .says("names no region")
        .says("a call failed with EINVAL");
}

#[test]
fn under_a_64_kib_limit_registration_fails_and_the_log_and_doctor_name_the_limit() {
    let sim = Sim::new(Device::Hfi1).unprivileged();
    let limited = || {
        let mut launcher = sim.launcher("run");
        launcher.env("VERBS_LOG_LEVEL", "1").args(["--", "sh", "-c", r#"ulimit -l 64; exec "$@""#]);
        launcher
    };
    let message = std::io::Error::from_raw_os_error(ENOMEM as i32).to_string();
    let output = with_steps(&sim, limited(), "rc").fails();
    output
        .says(message.split(" (").next().unwrap())
        .says("limit of 64 KiB")
        .says("ulimit -l unlimited");

    let ferrule = sim.ferrule().get_program().to_owned();
    let output = limited().arg("sh").arg(ferrule).args(["doctor", "--json"]).fails();
    assert_eq!(Lines::parse(&output.stdout).0[0]["works"], false);
    output.says("the limit is 64 KiB").says("ulimit -l unlimited");
}
