//! The simulator's model of `efa.ko` beside the real one, above the same model of the device.

use std::path::Path;
use std::process::Command;

use ferrule_guest::{Guest, Job, Kernel, command};
use ferrule_harness::efa_model::{commands, scenarios};
use ferrule_harness::scenario::Scenario;
use ferrule_harness::{Device, Provider, Release, Run, Sim, tests};

/// The programs whose output the driver decides.
fn transcripts(command: impl Fn(&Path) -> Command) -> [Command; 2] {
    let mut describe = command(&scenarios(Release::NEWEST));
    describe.arg("describe");
    [describe, command(&commands())]
}

/// Runs each scenario that Linux `release` can, and has the real driver and its model answer the
/// same unusual commands.
fn agrees_with_model(kernel: Kernel, release: &str, providers: &[Provider]) {
    let program = scenarios(Release::NEWEST);
    let mut scenarios = Scenario::list(&program);
    let is_in_kernel = |oldest: &str| kernel == Kernel::Newest || oldest == release;
    scenarios
        .retain(|it| it.needs_only(&["max_ah=8"]) && it.get("kernel").is_none_or(is_in_kernel));
    let with = |&provider| scenarios.iter().map(move |scenario| (scenario, provider));
    let mut runs: Vec<_> = providers.iter().flat_map(with).collect();
    runs.retain(|(scenario, provider)| scenario.providers().contains(provider));

    let job = |name: &str, provider| Job::new(command(provider, &program).arg(name));
    let mut jobs: Vec<_> = runs.iter().map(|&(it, provider)| job(&it.name, provider)).collect();
    jobs.extend(transcripts(|path| command(Provider::System, path)).iter().map(Job::new));
    jobs.extend((kernel == Kernel::Newest).then(|| job("huge_region", Provider::System)));
    let guest = Guest::new(Device::Efa).kernel(kernel).set("max_ah", 8);
    let mut outputs = guest.run(&jobs).into_iter();
    for ((scenario, provider), output) in runs.into_iter().zip(&mut outputs) {
        scenario.judge(output, provider, Release::NEWEST);
    }
    let real: Vec<_> = outputs.map(|output| output.success().stdout).collect();

    let sim = Sim::new(Device::Efa).provider(Provider::System).set("kernel", release);
    for (mut command, real) in transcripts(|path| sim.command(path)).into_iter().zip(real) {
        let modelled = command.succeeds().stdout;
        let differences: Vec<_> =
            real.lines().zip(modelled.lines()).filter(|(a, b)| a != b).collect();
        assert!(real == modelled, "the kernel's answers, then the model's: {differences:#?}");
    }
}

tests! {
    linux_6_12_agrees_with_the_model:
        agrees_with_model(Kernel::Stable, "6.12", &[Provider::Ferrule]);
    the_newest_linux_agrees_with_the_model:
        agrees_with_model(Kernel::Newest, "7.3", &Provider::BOTH);
}
