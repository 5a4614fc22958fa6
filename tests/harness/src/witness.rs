//! Which library served a device, as libibverbs and the dynamic loader see it.
//!
//! Preload [`library`] (as [`Sim::witnessed`](crate::Sim::witnessed) does), and a program reports
//! the owner of each device on its standard error when it exits.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::{CProgram, Device, Output, Provider, paths};

/// The library to preload.
pub fn library() -> &'static Path {
    static LIBRARY: LazyLock<PathBuf> =
        LazyLock::new(|| CProgram::new("tests/harness/programs/witness.c").flag("-shared").build());
    &LIBRARY
}

/// The files that served the devices of a witnessed program and its children.
pub fn owners(output: &Output) -> Vec<PathBuf> {
    let reports = output.stderr.lines().filter_map(|line| line.strip_prefix("witness: "));
    reports.filter_map(|report| Some(report.split_once(' ')?.1.into())).collect()
}

/// Asserts that `provider`'s library for `device` served every device of a witnessed program.
#[track_caller]
pub fn assert_served(output: &Output, device: Device, provider: Provider) {
    let owners = owners(output);
    assert!(!owners.is_empty(), "the program saw no device\n{output}");
    // Contents, not paths: the build may have been copied, and libraries go by several names.
    let ours = fs::read(paths::built("lib").join(device.library())).expect("read our provider");
    let stem = device.plugin();
    for owner in owners {
        let named = owner.file_name().is_some_and(|name| name.to_string_lossy().contains(stem));
        let is_ours = fs::read(&owner).expect("read the serving library") == ours;
        assert!(
            named && is_ours == (provider == Provider::Ferrule),
            "{} served the device, which is not {provider:?}'s {stem}\n{output}",
            owner.display()
        );
    }
}
