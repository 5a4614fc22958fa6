//! The pingpongs and perftest on the simulator, as two processes.

use ferrule_harness::traffic::{self, Traffic};
use ferrule_harness::{Device, Pair, Provider, Run, Sim, tests};

fn run(sim: Sim, device: Device, provider: Provider, programs: &[Traffic]) {
    let sim = sim.provider(provider).witnessed();
    for program in programs.iter().filter(|program| program.works_with(provider)) {
        let pair = Pair::of(|| sim.line(&program.line()));
        program.check(pair.sides(), device, provider);
    }
}

/// The same tests for each device, named after it.
macro_rules! on_each_device {
    ($($module:ident: $device:expr),*) => {$(
        mod $module {
            use super::*;

            fn with_ours(key: &str, value: &str) {
                let sim = Sim::new($device).set(key, value);
                run(sim, $device, Provider::Ferrule, traffic::basic($device));
            }

            fn everything_with(provider: Provider) {
                let programs = traffic::all($device);
                run(Sim::new($device).unprivileged(), $device, provider, &programs);
            }

            tests! {
                the_c_provider_serves_an_ordinary_user: everything_with(Provider::System);
                ours_serves_an_ordinary_user: everything_with(Provider::Ferrule);
                ours_works_where_the_kernel_has_only_write: with_ours("commands", "write");
                ours_works_where_the_kernel_has_only_the_ioctl: with_ours("commands", "ioctl");
                ours_works_where_only_the_ioctl_creates_cqs: with_ours("ioctl_only_cq", "on");
            }
        }
    )*};
}

on_each_device!(efa: Device::Efa, hfi1: Device::Hfi1, qib: Device::Qib, rxe: Device::Rxe);

#[test]
fn a_server_and_a_client_may_use_different_providers_and_devices() {
    let second_names = [(Device::Efa, "efa_1"), (Device::Hfi1, "hfi1_1"), (Device::Qib, "qib1")];
    for (device, second) in second_names {
        let sim = Sim::new(device).option("--devices", 2);
        let line = traffic::basic(device)[0].line();
        let server = sim.clone().provider(Provider::System);
        let server = server.line(&format!("{line} -d {}", device.name()));
        Pair::between(server, sim.line(&format!("{line} -d {second}"))).assert_pingponged(200);
    }
}

#[test]
fn efa_refuses_an_rc_queue_pair_as_unsupported() {
    for provider in Provider::BOTH {
        let sim = Sim::new(Device::Efa).provider(provider).witnessed();
        let output = sim.command("sh").args(traffic::rc_on_efa()).finishes();
        traffic::assert_rc_is_refused(&output, provider);
    }
}
