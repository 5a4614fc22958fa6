//! The distribution's programs and rdma-core's test suite on the real kernel modules, with both
//! providers. Each test is one boot.

use std::process::Command;

use ferrule_guest::{Guest, Job, Kernel, command};
use ferrule_harness::pyverbs::{self, Results, Suite};
use ferrule_harness::{Device, Output, Provider, cm, tests, traffic, witness};

fn witnessed(provider: Provider, line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = command(provider, words.next().expect("a program"));
    command.args(words).env("LD_PRELOAD", witness::library());
    command
}

/// The programs that `provider` can run on `device`.
fn programs(device: Device, provider: Provider) -> impl Iterator<Item = traffic::Traffic> {
    traffic::all(device).into_iter().filter(move |program| program.works_with(provider))
}

/// One provider's jobs, in the order in which [`check`] reads their outputs.
fn jobs(device: Device, provider: Provider, suite: Suite) -> Vec<Job> {
    let mut jobs = vec![Job::new(&witnessed(provider, "ibv_devinfo -v"))];
    for program in programs(device, provider) {
        jobs.extend(Job::pair(|| witnessed(provider, &program.line())));
    }
    if device == Device::Efa {
        jobs.push(Job::new(witnessed(provider, "sh").args(traffic::rc_on_efa())));
    }
    let mut shell = witnessed(provider, "sh");
    shell.args(suite.arguments(device));
    if device == Device::Rxe {
        // That test counts on its sends having completed when the post returns.
        shell.arg("test_resize_cq").env("SUITE_ADDRESS", cm::ADDRESS);
    }
    let suite = Job::new(&shell);
    jobs.push(suite.timeout(pyverbs::TIMEOUT));
    jobs
}

/// Checks one provider's outputs, and returns its description of the device and the suite's results.
fn check(
    device: Device,
    provider: Provider,
    outputs: &mut impl Iterator<Item = Output>,
) -> (String, Results) {
    let mut next = || outputs.next().expect("an output for each job");
    let description = next().success().says(device.name());
    witness::assert_served(&description, device, provider);
    for program in programs(device, provider) {
        program.check([&next(), &next()], device, provider);
    }
    if device == Device::Efa {
        traffic::assert_rc_is_refused(&next(), provider);
    }
    let suite = next();
    let results =
        Results::parse(format!("with {provider:?} on the real {device:?} driver"), &suite);
    witness::assert_served(&suite, device, provider);
    (description.stdout, results)
}

fn compare_providers(device: Device, kernel: Kernel, suite: Suite) {
    let jobs = Provider::BOTH.map(|provider| jobs(device, provider, suite)).concat();
    let mut outputs = Guest::new(device).kernel(kernel).run(&jobs).into_iter();
    let [(reference_description, reference), (our_description, ours)] =
        Provider::BOTH.map(|provider| check(device, provider, &mut outputs));

    assert_eq!(our_description, reference_description);
    pyverbs::compare(device, &reference, &ours);
    pyverbs::on_simulator(suite, device, Provider::System).assert_covers(&reference);
    pyverbs::on_simulator(suite, device, Provider::Ferrule).assert_covers(&ours);
}

tests! {
    efa_on_linux_6_12: compare_providers(Device::Efa, Kernel::Stable, Suite::System);
    efa_on_the_newest_linux: compare_providers(Device::Efa, Kernel::Newest, Suite::Newest);
    hfi1: compare_providers(Device::Hfi1, Kernel::Stable, Suite::System);
    qib: compare_providers(Device::Qib, Kernel::Stable, Suite::System);
    rxe: compare_providers(Device::Rxe, Kernel::Stable, Suite::System);
}
