//! From a program that fails or hangs to the message that names its mistake.

use std::path::PathBuf;
use std::process::Command;

use ferrule_harness::{CProgram, Device, Output, Port, Provider, Run, Running, Sim, wait_until};

fn mistakes() -> PathBuf {
    CProgram::new("tests/suite/tools/c/mistakes.c").kit().build()
}

/// `ferrule trace --summary`, to which the caller adds a program.
fn summarised(sim: &Sim) -> Command {
    let mut command = sim.launcher("trace");
    command.args(["--summary", "--"]);
    command
}

fn causes(output: &Output) -> Vec<&str> {
    output.stderr.lines().filter_map(|line| line.strip_prefix("Cause: ")).collect()
}

fn recent(sim: &Sim) -> String {
    sim.ferrule().args(["explain", "recent", "--fabric", sim.fabric()]).finishes().stdout
}

/// Keeps a fabric, and its memory of errors, until it is dropped.
fn hold(sim: &Sim) -> Running {
    let mut holder = sim.command("sh").args(["-c", "echo ready; exec sleep 600"]).start();
    holder.wait_for_output("ready");
    holder
}

#[test]
fn the_provider_alone_names_the_field_at_fault_and_its_limit() {
    use Device::{Efa, Hfi1, Qib};
    for (device, mistake, message) in [
        (Hfi1, "port_num", "ah_attr.port_num is 0, and must be 1 (phys_port_cnt)"),
        (Hfi1, "sgid_index", "ah_attr.grh.sgid_index is 200, and must be 0"),
        (Hfi1, "missing_bit", "attr_mask lacks MIN_RNR_TIMER"),
        (Hfi1, "surplus_bit", "attr_mask has SQ_PSN"),
        (Hfi1, "skipped_state", "from INIT to RTS: qp_state can't skip a step"),
        (Hfi1, "path_mtu", "path_mtu is 0, and must be from 1 to 5 (max_mtu"),
        (Qib, "max_dest_rd_atomic", "max_dest_rd_atomic is 128, and must be from 0 to 16"),
        (Qib, "max_recv_sge", "cap.max_recv_sge is 999, and must be from 0 to"),
        (Qib, "comp_vector", "comp_vector is 999, and must be 0 (num_comp_vectors)"),
        (Qib, "srq_max_sge", "attr.max_sge is 999, and must be from 1 to"),
        (Qib, "write_only_region", "REMOTE_WRITE needs LOCAL_WRITE too"),
        (Efa, "surplus_bit", "attr_mask has SQ_PSN"),
        (Efa, "pkey_index", "pkey_index is 99, and must be 0 (pkey_tbl_len)"),
        (Efa, "max_recv_sge", "max_recv_sge is 999, and the limit is"),
        (Efa, "atomic_region", "the device lacks REMOTE_ATOMIC;"),
        (Efa, "gid_index", "sgid_index is 200, and must be 0 (gid_tbl_len; the pingpongs"),
    ] {
        let mut command = Sim::new(device).command(mistakes());
        command.arg(mistake).env("VERBS_LOG_LEVEL", "1").fails().says(message);
    }
}

#[test]
fn a_providers_refusal_is_the_first_cause_in_a_trace_and_is_remembered_by_the_fabric() {
    let (sim, port) = (Sim::new(Device::Efa), Port::reserve());
    let _holder = hold(&sim);
    let traced =
        summarised(&sim).args(["ibv_rc_pingpong", "-p", &port.number().to_string()]).fails();
    for said in [causes(&traced)[0], &recent(&sim)] {
        assert!(
            said.contains("efa_0: ibv_create_qp: EOPNOTSUPP: ") && said.contains("SRD"),
            "{said}"
        );
    }
}

/// The shim then takes no part, as on a real device.
#[test]
fn a_trace_hears_the_provider_without_the_simulators_help() {
    let sim = Sim::new(Device::Hfi1).set("engine", "off");
    let traced = summarised(&sim).arg(mistakes()).arg("path_mtu").fails();
    assert!(causes(&traced)[0].contains("ibv_modify_qp: EINVAL: RC QP"), "{traced}");
}

#[test]
fn causes_are_counted_and_ranked_and_a_program_that_succeeds_shows_none() {
    let sim = Sim::new(Device::Hfi1);
    let healthy = summarised(&sim).arg(mistakes()).arg("probes_then_fails").succeeds();
    assert_eq!(causes(&healthy), [""; 0]);

    let failed =
        summarised(&sim).arg(mistakes()).arg("probes_then_fails").env("FAIL", "1").finishes();
    let causes = causes(&failed);
    let place =
        |text| causes.iter().position(|it| it.contains(text)).unwrap_or_else(|| panic!("{failed}"));
    assert!(
        causes[0].contains("REM_ACCESS_ERR") && causes[0].ends_with("(2 like this)"),
        "{failed}"
    );
    assert!(place("ibv_create_cq") < place("not delivered"), "{failed}");
}

#[test]
fn a_destroy_that_waits_for_an_acknowledgement_says_so() {
    for device in [Device::Efa, Device::Hfi1] {
        let mut command = Sim::new(device).command(mistakes());
        let mut hung = command.arg("unacknowledged_event").env("VERBS_LOG_LEVEL", "1").start();
        hung.wait_until("it explains", |it| {
            it.stderr().contains("ibv_destroy_cq waits for events")
        });
        assert!(!hung.has_ended());
    }
}

#[test]
fn a_cq_that_overflowed_is_named_and_one_that_was_only_full_is_not() {
    for device in [Device::Efa, Device::Hfi1] {
        for provider in Provider::BOTH {
            let sim = Sim::new(device).provider(provider).set("memlock", "off");
            let _hung = sim.command(mistakes()).arg("cq_overflow").start();
            wait_until("the overflow is named", || recent(&sim).contains("a CQ overflowed"));
            assert_eq!(recent(&sim).matches("a CQ overflowed").count(), 1, "{}", recent(&sim));
        }
        let sim = Sim::new(device).set("memlock", "off");
        let _holder = hold(&sim);
        sim.command(mistakes()).arg("cq_exactly_full").succeeds();
        assert!(!recent(&sim).contains("overflowed"), "{}", recent(&sim));
    }
}

#[test]
fn a_pingpong_with_no_gid_or_a_wrong_one_is_told_the_option() {
    let (sim, port) = (Sim::new(Device::Efa), Port::reserve());
    let line = format!("ibv_ud_pingpong -p {}", port.number());
    let mut server = sim.line(&line).env("VERBS_LOG_LEVEL", "1").start();
    server.wait_until("it listens", |_| port.is_listening());
    let _client = sim.line(&line).arg("127.0.0.1").start();
    server.wait_until("it explains", |it| {
        it.stderr().contains("a GID of zeros") && it.stderr().contains("-g 0")
    });

    let traced = summarised(&sim).args(line.split(' ')).args(["-g", "3"]).fails();
    assert!(causes(&traced)[0].contains("port 1 has no GID index 3"), "{traced}");
}

#[test]
fn a_program_that_needs_the_connection_manager_is_told_that_efa_has_none() {
    let port = Port::reserve();
    let mut command = summarised(&Sim::new(Device::Efa));
    command.args(["rping", "-c", "-a", "127.0.0.1", "-p", &port.number().to_string()]);
    let traced = command.fails();
    assert!(
        causes(&traced)[0].contains("no connection manager for this: EFA has none"),
        "{traced}"
    );
}
