//! The distribution's RC programs, unchanged.

use std::process::Command;

use ferrule_harness::pyverbs::{self, Results, Suite};
use ferrule_harness::traffic::{self, EFA_RC, EFA_RC_FURTHER, Traffic};
use ferrule_harness::{Device, Pair, Port, Provider, Run, Sim};

use super::{switched_on, unruly};

/// The server is on the first of two devices, and the client on `device`.
fn run(sim: Sim, device: &str, programs: &[Traffic]) {
    let sim = sim.option("--devices", 2).witnessed();
    // perftest 6.24 otherwise asks mlx5's library about any device on which it makes an RC QP.
    let has_ddp = Command::new("ib_send_bw").arg("--help").finishes().stdout.contains("--no_ddp");
    for program in programs {
        let line = program.line();
        let option = if has_ddp && line.starts_with("ib_") { " --no_ddp" } else { "" };
        let side = |device| switched_on(sim.line(&format!("{line}{option} -d {device}")));
        let pair = Pair::between(side("efa_0"), side(device));
        program.check(pair.sides(), Device::Efa, Provider::Ferrule);
    }
}

#[test]
fn the_pingpongs_and_perftest_run_within_a_device() {
    run(Sim::new(Device::Efa), "efa_0", &[EFA_RC, EFA_RC_FURTHER].concat());
}

#[test]
fn they_run_between_devices_under_reordering_and_loss() {
    run(unruly(), "efa_1", &[EFA_RC, EFA_RC_FURTHER].concat());
}

#[test]
fn they_run_on_the_older_generations_and_kernel() {
    for generation in ["efa0", "efa1", "efa2"] {
        run(
            Sim::new(Device::Efa).set("generation", generation).set("kernel", "6.12"),
            "efa_1",
            EFA_RC,
        );
    }
    run(Sim::new(Device::Efa).set("commands", "write"), "efa_1", &EFA_RC[1..2]);
}

#[test]
fn ud_and_srd_programs_run_with_the_switch_on() {
    run(Sim::new(Device::Efa), "efa_1", &traffic::all(Device::Efa));
}

#[test]
fn qperfs_rc_tests_run() {
    const TESTS: &str = "rc_bi_bw rc_bw rc_lat rc_rdma_read_bw rc_rdma_read_lat rc_rdma_write_bw \
        rc_rdma_write_lat rc_rdma_write_poll_lat rc_compare_swap_mr rc_fetch_add_mr \
        ver_rc_compare_swap ver_rc_fetch_add";
    for (sim, device) in [(Sim::new(Device::Efa), "efa_0"), (unruly(), "efa_1")] {
        let sim = sim.option("--devices", 2);
        let port = Port::reserve();
        let qperf = |rest| switched_on(sim.line(&format!("qperf -lp {} {rest}", port.number())));
        let mut server = qperf("").start();
        server.wait_until("qperf listens", |_| port.is_listening());
        let output = qperf(&format!("127.0.0.1 -t 1 -li efa_0 -ri {device} {TESTS}")).succeeds();
        assert_eq!(
            output.stdout.matches(" = ").count(),
            TESTS.split_whitespace().count(),
            "{output}"
        );
    }
}

#[test]
fn rdma_cores_rc_tests_pass() {
    /// One takes Ethernet for RoCE, and the other expects `max_sge` SGEs of a UD QP.
    const LEFT_OUT: [&str; 2] = ["test_create_ah_roce", "test_query_ud_qp"];
    const RC_TESTS: &[&str] = &[
        "test_atomic_cmp_and_swap",
        "test_cq_events_rc",
        "test_rc_traffic_cq_ex",
        "test_qp_ex_rc_send",
        "test_qp_ex_rc_rdma_",
        "test_qp_ex_rc_atomic_cmp_swp",
        "test_qp_ex_rc_atomic_fetch_add",
    ];
    // Tests of UD would wait for ever for a lost datagram, and those of SRD count on its order.
    for (sim, not_rc) in [(Sim::new(Device::Efa), &[][..]), (unruly(), &["_ud", "ud_", "test_efa"])]
    {
        let mut suite = switched_on(sim.command("sh"));
        let output = suite
            .args(Suite::System.arguments(Device::Efa))
            .args(LEFT_OUT)
            .args(not_rc)
            .start()
            .wait_for(pyverbs::TIMEOUT);
        let results = Results::parse("with RC on EFA", &output);
        println!("{results}");
        results.assert_no_failure();
        results.assert_passes(RC_TESTS);
    }
}
