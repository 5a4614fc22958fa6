//! Runs the scenarios of `c/scenarios`, each of which asserts one right behaviour.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use ferrule_harness::rig::Subject;
use ferrule_harness::{Device, Output, Run, paths};

static PROGRAM: LazyLock<PathBuf> =
    LazyLock::new(|| ferrule_harness::rig::program("tests/suite/differential/c/scenarios"));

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
fn single_stepping_notices_a_library_without_fences() {
    const NOP: [u8; 3] = [0x0f, 0x1f, 0x00];
    for (fence, name, complaint) in [
        ([0x0f, 0xae, 0xf8], "wqes_are_flushed_before_their_doorbell", "unfenced_doorbell"),
        ([0x0f, 0xae, 0xe8], "entry_is_read_only_after_its_phase_and_a_barrier", "fenced[entry]"),
    ] {
        let mut library = fs::read(paths::built("lib/libefa.so.1")).expect("read libefa");
        for start in 0..library.len() {
            if library[start..].starts_with(&fence) {
                library[start..][..NOP.len()].copy_from_slice(&NOP);
            }
        }
        let scratch = tempfile::tempdir().expect("create a folder");
        let folder = scratch.path().canonicalize().expect("find the folder");
        fs::write(folder.join("libefa.so.1"), library).expect("write the copy");
        let libraries = [folder.clone(), Subject::C_NEWEST.release.prefix().join("lib")];
        let mut command = Subject::C_NEWEST.command(Device::Efa, &[], &*PROGRAM);
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries).expect("plain paths"));
        command.env("RIG_PROVIDER", &folder).arg(name).finishes().failure().says(complaint);
    }
}

#[test]
fn every_scenario_is_a_test() {
    let listing = Command::new(&*PROGRAM).env_remove("LD_LIBRARY_PATH").succeeds().stdout;
    let mut in_c: Vec<_> = listing.lines().collect();
    let mut in_rust = [super::fixes::NAMES, super::defects::NAMES].concat();
    in_c.sort_unstable();
    in_rust.sort_unstable();
    assert_eq!(in_c, in_rust);
}
