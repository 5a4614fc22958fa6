//! `fi_pingpong` over libfabric's EFA provider, between two devices, and over its verbs
//! provider, with its data check on.

use std::process::Command;

use super::{EFA_ONLY, on_loopback_only, stack};
use ferrule_harness::{CProgram, Device, Output, Pair, Provider, Run, Sim, tests};

/// An endpoint type, and the start of the report's row for the largest size that it must reach.
type Mode = (&'static str, &'static str);

const DATAGRAMS: Mode = ("-e dgram", "\n4k ");
const RELIABLE: Mode = ("-e rdm", "\n1m ");
/// In libfabric 2, untagged messages get the `efa-direct` fabric, which does not segment. The
/// MPI tests cover its full protocol.
const RELIABLE_UNSEGMENTED: Mode = ("-e rdm", "\n4k ");

fn fabric(provider: Provider) -> Sim {
    Sim::new(Device::Efa).option("--devices", 2).provider(provider).witnessed()
}

/// Runs a server and a client, each by a `launcher` of `sim`, and returns the client's output.
fn pingpong(sim: &Sim, (options, largest): Mode, launcher: impl Fn() -> Command) -> Output {
    let side = |device| {
        let mut command = launcher();
        command.args(["--", "fi_pingpong", "-p", "efa", "-c", "-I", "20"]).args(options.split(' '));
        command.envs(EFA_ONLY).env("FI_EFA_IFACE", device);
        command
    };
    let pair = Pair::of_fi_pingpong(side("efa_0"), side("efa_1"));
    pair.sides().into_iter().for_each(|side| sim.assert_served(side));
    pair.client.says(largest)
}

fn on_the_systems_libfabric(mode: Mode) {
    on_loopback_only(|| {
        for sim in Provider::BOTH.map(fabric) {
            pingpong(&sim, mode, || sim.launcher("run"));
        }
    });
}

#[test]
fn the_systems_libfabric_keeps_to_srd_with_rc_switched_on() {
    on_loopback_only(|| {
        let sim = fabric(Provider::Ferrule);
        for mode in [DATAGRAMS, RELIABLE] {
            pingpong(&sim, mode, || {
                let mut run = sim.launcher("run");
                run.arg("--efa-rc");
                run
            });
        }
    });
}

#[test]
fn the_verbs_provider_connects_on_hfi1_qib_and_rxe() {
    on_loopback_only(|| {
        for (device, provider) in [Device::Hfi1, Device::Qib, Device::Rxe]
            .into_iter()
            .flat_map(|it| Provider::BOTH.map(|by| (it, by)))
        {
            let sim = Sim::new(device).provider(provider).witnessed();
            for endpoint in ["msg", "rdm"] {
                // For its usual 1,024 peers, RxM would ask for a larger CQ than qib has.
                let line = format!(
                    "env FI_UNIVERSE_SIZE=16 fi_pingpong -p verbs -e {endpoint} -c -I 10 -S 65536"
                );
                let pair = Pair::of_fi_pingpong(sim.line(&line), sim.line(&line));
                sim.assert_served(&pair.client.says("\n64k "));
            }
        }
    });
}

fn on_libfabric_2(is_direct: bool) {
    let libraries = stack().join("lib");
    let launcher = |sim: &Sim, subcommand| {
        let mut command = sim.launcher(subcommand);
        command.env("LD_LIBRARY_PATH", &libraries);
        command.env("FI_EFA_USE_DATA_PATH_DIRECT", is_direct.to_string());
        command
    };
    on_loopback_only(|| {
        for sim in Provider::BOTH.map(fabric) {
            for mode in [DATAGRAMS, RELIABLE_UNSEGMENTED] {
                pingpong(&sim, mode, || launcher(&sim, "run"));
            }
            // libfabric leaves the direct path silently if the provider cannot support it.
            let traced = pingpong(&sim, RELIABLE_UNSEGMENTED, || launcher(&sim, "trace"));
            assert_eq!(traced.stderr.contains(" post_send "), !is_direct, "{traced}");
        }
    });
}

fn when_orphaned(way: &str) {
    let program = CProgram::new("tests/system/interop/c/orphaned.c");
    let program = program.flag("-D_GNU_SOURCE").flag("-lfabric").build();
    let libraries = stack().join("lib");
    on_loopback_only(|| {
        for provider in Provider::BOTH {
            for (name, is_direct) in
                ["efa", "efa-direct"].into_iter().flat_map(|it| [(it, "0"), (it, "1")])
            {
                let mut command = Sim::new(Device::Efa).provider(provider).command(&program);
                command.args([name, way]).envs(EFA_ONLY).env("LD_LIBRARY_PATH", &libraries);
                command.env("FI_EFA_USE_DATA_PATH_DIRECT", is_direct).succeeds();
            }
        }
    });
}

tests! {
    the_systems_libfabric_exchanges_datagrams: on_the_systems_libfabric(DATAGRAMS);
    the_systems_libfabric_exchanges_reliable_messages: on_the_systems_libfabric(RELIABLE);
    libfabric_2_posts_through_the_provider_with_its_direct_path_off: on_libfabric_2(false);
    libfabric_2_drives_the_providers_raw_queues_with_its_direct_path_on: on_libfabric_2(true);
    a_cq_fails_once_the_daemon_has_died: when_orphaned("cq");
    a_cq_beside_a_counter_fails_once_the_daemon_has_died: when_orphaned("cq-beside-counter");
    a_counter_has_an_error_once_the_daemon_has_died: when_orphaned("counter");
    a_wait_on_a_counter_fails_once_the_daemon_has_died: when_orphaned("counter-wait");
}
