//! The simulator's model of `efa.ko` beside the real one, above the same model of the device.

use std::path::Path;
use std::process::Command;

use ferrule_guest::{Guest, Job, Kernel, command};
use ferrule_harness::efa_model::{BASICS, FEATURES, NEWEST_FEATURES, program};
use ferrule_harness::{Device, Provider, Release, Run, Sim};

/// The programs whose output the driver decides.
fn transcripts(command: impl Fn(&Path) -> Command) -> [Command; 2] {
    let mut describe = command(&program("features", Release::NEWEST));
    describe.arg("describe");
    [describe, command(&program("commands", Release::System))]
}

fn scenarios(program_name: &str, names: &[&str], providers: &[Provider]) -> Vec<Job> {
    let path = program(program_name, Release::NEWEST);
    let runs =
        names.iter().flat_map(|name| providers.iter().map(move |&provider| (name, provider)));
    runs.map(|(name, provider)| Job::new(command(provider, &path).arg(name))).collect()
}

/// Runs `scenarios` in one boot, and has the real driver and its model answer the same unusual
/// commands.
fn agrees_with_model(kernel: Kernel, release: &str, scenarios: impl IntoIterator<Item = Vec<Job>>) {
    let real = transcripts(|path| command(Provider::System, path));
    let jobs: Vec<_> = real.iter().map(Job::new).chain(scenarios.into_iter().flatten()).collect();
    let outputs = Guest::new(Device::Efa).kernel(kernel).set("max_ah", 8).run(&jobs);
    let real: Vec<_> = outputs.into_iter().map(|output| output.success().stdout).collect();

    let sim = Sim::new(Device::Efa).provider(Provider::System).set("kernel", release);
    for (mut command, real) in transcripts(|path| sim.command(path)).into_iter().zip(real) {
        let modelled = command.succeeds().stdout;
        let differences: Vec<_> =
            real.lines().zip(modelled.lines()).filter(|(a, b)| a != b).collect();
        assert!(real == modelled, "the kernel's answers, then the model's: {differences:#?}");
    }
}

#[test]
fn linux_6_12_agrees_with_the_model() {
    let ours = &[Provider::Ferrule];
    agrees_with_model(
        Kernel::Stable,
        "6.12",
        [scenarios("basics", BASICS, ours), scenarios("features", FEATURES, ours)],
    );
}

#[test]
fn the_newest_linux_agrees_with_the_model() {
    let jobs = [
        scenarios("basics", BASICS, &Provider::BOTH),
        scenarios("basics", &["address_handles_run_out", "huge_region"], &[Provider::System]),
        scenarios("features", &[FEATURES, NEWEST_FEATURES].concat(), &Provider::BOTH),
    ];
    agrees_with_model(Kernel::Newest, "7.3", jobs);
}
