//! Runs the scenarios of `c/scenarios`, each of which asserts one right behaviour.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ferrule_harness::{Device, Output, Run};
use ferrule_test_rig::Subject;

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| ferrule_test_rig::program("tests/differential/c/scenarios"));

/// How a scenario ends on a provider that has the fault.
#[derive(Clone, Copy, Debug)]
pub enum Symptom {
    Segfault,
    DivisionByZero,
    /// An assertion fails, with this in its message.
    Says(&'static str),
}

fn run(subject: Subject, device: Device, name: &str) -> Output {
    subject.command(device, &[], &*PROGRAM).arg(name).finishes()
}

pub fn assert_right(subject: Subject, device: Device, name: &str) {
    let output = run(subject, device, name);
    assert!(output.status.success(), "{subject} fails\n{output}");
}

pub fn assert_wrong(subject: Subject, device: Device, name: &str, symptom: Symptom) {
    let output = run(subject, device, name);
    let shown = match symptom {
        Symptom::Segfault => output.status.signal() == Some(11),
        Symptom::DivisionByZero => output.status.signal() == Some(8),
        Symptom::Says(text) => output.status.code() == Some(1) && output.stderr.contains(text),
    };
    assert!(shown, "{subject} should show {symptom:?}\n{output}");
}

#[test]
fn every_scenario_is_a_test() {
    let listing = Command::new(&*PROGRAM).env_remove("LD_LIBRARY_PATH").succeeds().stdout;
    let mut in_c: Vec<_> = listing.lines().collect();
    let mut in_rust = [crate::fixes::NAMES, crate::defects::NAMES].concat();
    in_c.sort_unstable();
    in_rust.sort_unstable();
    assert_eq!(in_c, in_rust);
}
