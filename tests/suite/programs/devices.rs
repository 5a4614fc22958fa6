//! `ibv_devices` and `ibv_devinfo` on the simulator.

use ferrule_harness::{Device, Provider, Run, Sim};

/// What `line` prints with each provider, the C one first.
fn listings(sim: &Sim, line: &str) -> [String; 2] {
    Provider::BOTH.map(|provider| {
        let sim = sim.clone().provider(provider).witnessed();
        let output = sim.line(line).succeeds();
        sim.assert_served(&output);
        output.stdout
    })
}

#[test]
fn both_providers_list_and_describe_each_device_alike() {
    for device in Device::ALL {
        for sim in [Sim::new(device), Sim::new(device).unprivileged()] {
            for line in ["ibv_devices", "ibv_devinfo -v"] {
                let [reference, ours] = listings(&sim, line);
                assert!(reference.contains(device.name()), "{reference}");
                assert_eq!(ours, reference, "{line} on {device:?}");
            }
        }
    }
}

#[test]
fn descriptions_agree_however_commands_reach_the_kernel() {
    for device in Device::ALL {
        for commands in ["write", "ioctl"] {
            let sim = Sim::new(device).set("commands", commands);
            let [reference, ours] = listings(&sim, "ibv_devinfo -v");
            assert!(reference.contains("PORT_ACTIVE"), "{reference}");
            assert_eq!(ours, reference, "{device:?} by {commands}");
        }
    }
}

#[test]
fn devices_of_every_kind_take_any_names() {
    for device in [Device::Efa, Device::Hfi1, Device::Qib, Device::Rxe] {
        // A rule ignores the case that the name keeps.
        let sim = Sim::new(device).set("names", " mlx5_0, roceP1s0");
        let sim = sim.option("--fault", "fail context device=ROCEP1S0");
        for provider in Provider::BOTH {
            let sim = sim.clone().provider(provider);
            sim.line("ibv_devinfo -l").succeeds().says("2 HCAs found:\n\tmlx5_0\n\troceP1s0\n");
            sim.line("ibv_devinfo -d mlx5_0").succeeds().says("PORT_ACTIVE");
            sim.line("ibv_devinfo -d roceP1s0").finishes().failure().says("Failed to open device");
        }
    }
}

#[test]
#[should_panic(expected = "which is not Ferrule's")]
fn the_check_of_who_served_a_device_can_fail() {
    let sim = Sim::new(Device::Efa).witnessed();
    sim.assert_served(&sim.clone().provider(Provider::System).command("ibv_devices").succeeds());
}
