//! The C programs that check EFA through a provider, on the simulator and on the real `efa.ko`.

use std::path::PathBuf;

use crate::{CProgram, Release, scenario};

/// The scenarios that `release` can run.
pub fn scenarios(release: Release) -> PathBuf {
    scenario::program("tests/suite/efa_model/scenarios", release)
}

/// The source of the scenarios for RC on EFA.
pub const RC_SCENARIOS: &str = "tests/suite/efa_rc/scenarios";

/// Their program.
pub fn rc_scenarios(release: Release) -> PathBuf {
    scenario::program(RC_SCENARIOS, release)
}

/// A program that prints the driver's answers to unusual commands.
pub fn commands() -> PathBuf {
    CProgram::folder("tests/suite/efa_model/c").build()
}
