//! The distribution's programs between two devices, and on a link that loses packets.

use std::process::Command;

use ferrule_harness::{Device, Pair, Port, Provider, Run, Sim};

/// One side of a program that takes `-d DEVICE` and `-p PORT`.
fn side(sim: &Sim, line: &str, device: &str, port: &Port) -> Command {
    sim.line(&format!("{line} -d {device} -p {}", port.number()))
}

/// Runs a server on the first device and its client on `client_device`.
fn pair(sim: &Sim, line: &str, client_device: &str) -> Pair {
    let port = Port::reserve();
    let mut client = side(sim, line, client_device, &port);
    Pair::run(&port, &mut side(sim, line, "hfi1_0", &port), client.arg("127.0.0.1"))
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
        let Pair { server, .. } = pair(&sim, line, "hfi1_1");
        assert!(!server.stdout.contains("invalid data"), "{server}");
        server.says("LID 0x0");
    }
}

/// Only requests are lost. If the last acknowledgement were, its sender would have exited before
/// the retry, and the program would fail as it does on hardware.
#[test]
fn rc_pingpong_completes_with_right_data_at_one_percent_loss() {
    let rule = "drop rx opcode=0 mask=0xf0 probability=1%";
    for (provider, client_device) in [(Provider::System, "hfi1_1"), (Provider::Ferrule, "hfi1_0")] {
        let sim = Sim::new(Device::Hfi1).provider(provider).option("--devices", 2);
        // Keeps the fabric, and so its counters, after the pair has ended.
        let mut holder = sim.clone().option("--fault", rule).command("sh");
        let mut holder = holder.args(["-c", "echo ready; exec sleep 600"]).start();
        holder.wait_for_output("ready");
        let Pair { server, .. } = pair(&sim, "ibv_rc_pingpong -c -n 500", client_device);
        assert!(!server.says("500 iters").stdout.contains("invalid data"));

        let script = "cat /sys/class/infiniband/*/ports/1/hw_counters/RcTimeOut";
        let counts = sim.command("sh").args(["-c", script]).succeeds().stdout;
        assert!(counts.lines().any(|count| count != "0"), "no timeout was counted: {counts}");
    }
}

#[test]
fn rc_pingpong_exhausts_its_retries_at_total_loss() {
    for provider in Provider::BOTH {
        let (sim, port) = (Sim::new(Device::Hfi1).provider(provider), Port::reserve());
        let lossy = sim.clone().option("--fault", "drop rx");
        let mut server = side(&lossy, "ibv_rc_pingpong -c", "hfi1_0", &port).start();
        server.wait_until("the server listens", |_| port.is_listening());
        let client = side(&sim, "ibv_rc_pingpong -c", "hfi1_0", &port).arg("127.0.0.1").finishes();
        client.failure().says("transport retry counter exceeded (12)");
    }
}
