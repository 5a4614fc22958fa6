//! The distribution's programs between two devices, and on a link that loses packets.

use ferrule_harness::{Device, Pair, Provider, Run, Sim};

/// Runs a server on the first device and its client on the second.
fn pair(sim: &Sim, line: &str) -> Pair {
    Pair::between(sim.line(&format!("{line} -d hfi1_0")), sim.line(&format!("{line} -d hfi1_1")))
}

#[test]
fn every_transport_works_between_two_devices() {
    let sim = Sim::new(Device::Hfi1).provider(Provider::System).option("--devices", 2);
    let lines = [
        "ibv_rc_pingpong -c -n 50",
        "ibv_uc_pingpong -c -n 50",
        "ibv_ud_pingpong -c -n 50 -g 0",
        "ib_read_bw -F -n 5 -s 3000000",
        "ib_atomic_bw -F -n 50",
    ];
    for line in lines {
        let Pair { server, .. } = pair(&sim, line);
        assert!(!server.stdout.contains("invalid data"), "{server}");
        // perftest and the pingpongs pad a LID differently.
        let has_lid = ["LID 0x02", "LID 0x0002"].iter().any(|lid| server.stdout.contains(lid));
        assert!(has_lid, "{server}");
    }
}

/// Only requests are lost. If the last acknowledgement were, its sender would have exited before
/// the retry, and the program would fail as it does on hardware.
#[test]
fn rc_pingpong_between_two_devices_keeps_its_data_at_one_percent_loss() {
    let sim = Sim::new(Device::Hfi1).option("--devices", 2);
    // Keeps the fabric, and so its counters, after the pair has ended.
    let lossy = sim.clone().option("--fault", "drop rx opcode=0 mask=0xf0 probability=1%");
    let _holder = lossy.line("sh -c").arg("echo ready; exec sleep 600").ready();
    pair(&sim, "ibv_rc_pingpong -c -n 500").assert_pingponged(500);

    for counter in ["RcTimeOut", "SeqNak"] {
        let script = format!("cat /sys/class/infiniband/*/ports/1/hw_counters/{counter}");
        let counts = sim.command("sh").args(["-c", &script]).succeeds().stdout;
        assert!(counts.lines().any(|count| count != "0"), "{counter} stayed at 0");
    }
}
