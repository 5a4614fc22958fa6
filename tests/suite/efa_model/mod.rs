//! EFA's rules and features on the simulator, with the C provider as the judge and ours after it.

use std::process::Command;

use ferrule_harness::efa_model::scenarios;
use ferrule_harness::{Device, Pair, Provider, Release, Run, Sim};

fn efa(provider: Provider) -> Sim {
    Sim::new(Device::Efa).provider(provider)
}

fn scenario(sim: &Sim, release: Release, name: &str) -> Command {
    let mut command = sim.command(scenarios(release));
    command.arg(name);
    command
}

#[test]
fn a_refusal_is_logged_with_its_cure() {
    let cures = [
        ("rc_qp", "UD and SRD"),
        ("read_by_post_send", "ibv_wr_"),
        ("unsignalled_send", "IBV_SEND_SIGNALED"),
        ("gid_index", "GID index"),
    ];
    for (name, cure) in cures {
        let mut command = scenario(&efa(Provider::Ferrule), Release::System, name);
        command.env("VERBS_LOG_LEVEL", "1").succeeds().says(cure);
    }
}

#[test]
fn a_trace_gives_the_reasons_that_completions_do_not() {
    let reasons = [
        ("datagram", "dropped: peer QP 1 has no receive posted"),
        ("rnr_waits_for_a_receive", "waiting: peer QP 1 has no receive posted"),
        ("read_needs_peer_ah", "has no address handle for fe80::2ef:a0ff:fe00:1"),
    ];
    for (name, reason) in reasons {
        let mut trace = efa(Provider::System).launcher("trace");
        trace.arg("--").arg(scenarios(Release::System)).arg(name).succeeds().says(reason);
    }
}

#[test]
fn srd_reorders_the_same_way_for_the_same_seed() {
    let order = |sim: Sim| scenario(&sim, Release::System, "arrival_order").succeeds().stdout;
    // The long wait keeps the order the same even if the sender is descheduled in mid-list.
    let shuffled = |provider, seed| {
        order(efa(provider).set("reorder", 8).set("reorder_wait_us", 500_000).set("seed", seed))
    };
    let posted = order(efa(Provider::System));
    assert_eq!(posted, (0..16).map(|index| format!("{index} ")).collect::<String>());
    let first = shuffled(Provider::System, 5);
    assert_ne!(first, posted);
    assert_eq!(first, shuffled(Provider::Ferrule, 5));
    assert_ne!(first, shuffled(Provider::System, 6));
}

#[test]
fn each_generation_and_kernel_shows_the_newest_release_its_own_features() {
    let shown = [
        ("generation", "efa0", "id efa0 caps 0x24 inline 32 speed 1000 (0) counters 0 (0)"),
        ("generation", "efa1", "id efa1 caps 0x27 inline 32 speed 1000 (0) counters 0 (0)"),
        ("generation", "efa2", "id efa2 caps 0x3f inline 32 speed 2000 (0) counters 0 (0)"),
        ("generation", "efa3", "id efa3 caps 0x7f inline 80 speed 4000 (0) counters 1024 (0)"),
        ("rdma_write", "off", "id efa1 caps 0x77 inline 80 speed 8000 (0) counters 1024 (0)"),
        ("kernel", "6.12", "id efa1 caps 0x1f inline 32 speed 0"),
    ];
    for (key, value, description) in shown {
        for provider in Provider::BOTH {
            let sim = efa(provider).set(key, value);
            scenario(&sim, Release::NEWEST, "describe").succeeds().says(description);
        }
    }
}

#[test]
fn the_systems_libefa_polls_sub_cqs_and_binds_the_first_and_the_last_generation() {
    for generation in ["efa0", "efa4"] {
        let sim = efa(Provider::System).set("generation", generation).set("qp_numbers", "rotate");
        Pair::of(|| sim.line("ibv_ud_pingpong -g 0 -c -n 600"));
    }
}
