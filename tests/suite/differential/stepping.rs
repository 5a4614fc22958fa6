//! The scenarios that single-step a provider can fail.

use std::{env, fs};

use ferrule_harness::rig::{Subject, program};
use ferrule_harness::{Device, Run, paths};

#[test]
fn single_stepping_notices_a_library_without_fences() {
    const NOP: [u8; 3] = [0x0f, 0x1f, 0x00];
    for (fence, name, complaint) in [
        ([0x0f, 0xae, 0xf8], "wqes_and_doorbells_reach_the_device_in_order", "unfenced_doorbell"),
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
        let program = program("tests/suite/differential/scenarios");
        let mut command = Subject::C_NEWEST.command(Device::Efa, &[], program);
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries).expect("plain paths"));
        command.env("RIG_PROVIDER", &folder).arg(name).fails().says(complaint);
    }
}
