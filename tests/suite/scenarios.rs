//! Makes a test of each scenario in each folder named `scenarios`, for each of its devices.
//!
//! A folder's C files are one program. It runs on the system's rdma-core, and again on the newest
//! if one of its files needs that. A program that plays the device needs the newest throughout.

use std::fs;
use std::path::{Path, PathBuf};

use ferrule_harness::rig::{self, Subject};
use ferrule_harness::scenario::{self, NEEDS_NEWEST, Scenario, mentions};
use ferrule_harness::{Device, Provider, Release, Run, Sim};
use libtest_mimic::{Arguments, Trial};

/// In the name of every test that `make test` leaves to `make test-newest`.
const NEWEST: &str = "newest";

fn folders(root: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let search =
        |path: PathBuf| if path.ends_with("scenarios") { vec![path] } else { folders(&path) };
    entries.filter(|path| path.is_dir()).flat_map(search).collect()
}

fn on_the_simulator(scenario: &Scenario, device: Device, release: Release) {
    for provider in scenario.providers() {
        let output = scenario.command(&Sim::new(device).provider(provider)).finishes();
        scenario.judge(output, provider, release);
    }
}

fn on_the_rig(scenario: &Scenario, device: Device, release: Release) {
    let subjects = scenario.providers().into_iter().map(|provider| Subject { provider, release });
    // A release from before the fix shows that the scenario can fail.
    let has_fault = scenario.get("c_fixed").and(scenario.c_failure(Release::System));
    let older = has_fault.map(|_| Subject { provider: Provider::System, release: Release::System });
    for subject in subjects.chain(older) {
        let output = subject.prepare(scenario.command(&subject.sim(device, &[]))).finishes();
        scenario.judge(output, subject.provider, subject.release);
    }
}

fn main() {
    let arguments = Arguments::from_args();
    // Even to list these tests, their release has to be downloaded.
    let wants_newest = !arguments.skip.iter().any(|word| word == NEWEST);
    let suite = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut trials = Vec::new();
    for folder in folders(suite) {
        let subject = folder.strip_prefix(suite).unwrap().iter().next().unwrap().to_str().unwrap();
        let mut add = |program: PathBuf, release, run: fn(&Scenario, Device, Release)| {
            let group = if release == Release::System { "" } else { &format!("{NEWEST}::") };
            for scenario in Scenario::list(&program) {
                for device in scenario.devices() {
                    let name = format!("{group}{subject}::{}::{}", scenario.name, device.kind());
                    let scenario = scenario.clone();
                    trials.push(Trial::test(name, move || {
                        run(&scenario, device, release);
                        Ok(())
                    }));
                }
            }
        };
        let plays_the_device = mentions(&folder, "#include \"rig/");
        if !plays_the_device {
            add(scenario::program(&folder, Release::System), Release::System, on_the_simulator);
        }
        if wants_newest && plays_the_device {
            add(rig::program(folder.to_str().unwrap()), Release::NEWEST, on_the_rig);
        } else if wants_newest && mentions(&folder, NEEDS_NEWEST) {
            add(scenario::program(&folder, Release::NEWEST), Release::NEWEST, on_the_simulator);
        }
    }
    libtest_mimic::run(&arguments, trials).exit();
}
