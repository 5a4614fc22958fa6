//! Examines providers from C, with the program playing the device.
//!
//! The simulator answers commands and supplies mappings, but its engine is off, so the queues
//! belong to the program alone. The library in `c/rig` finds them and states their layouts on its
//! own. The benchmark, the differential tests and the robustness tests are all built on it.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::path::PathBuf;
use std::process::Command;

use crate::{CProgram, Device, Provider, Release, Sim, paths};

/// A provider, and the libibverbs that loads it.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub struct Subject {
    /// Whose library serves the device.
    pub provider: Provider,
    /// The release of libibverbs, and of the C provider.
    pub release: Release,
}

impl Subject {
    /// The distribution's C provider.
    pub const C_SYSTEM: Self = Self { provider: Provider::System, release: Release::System };
    /// The newest C provider, which is the reference.
    pub const C_NEWEST: Self = Self { provider: Provider::System, release: Release::NEWEST };
    /// Ours, on the distribution's libibverbs.
    pub const OURS_SYSTEM: Self = Self { provider: Provider::Ferrule, release: Release::System };
    /// Ours, on the newest libibverbs.
    pub const OURS_NEWEST: Self = Self { provider: Provider::Ferrule, release: Release::NEWEST };

    /// A fabric of its own whose daemon leaves the queues alone. `settings` are `KEY=VALUE`.
    pub fn sim(self, device: Device, settings: &[&str]) -> Sim {
        let sim = Sim::new(device).provider(self.provider).set("engine", "off").set("yield", "off");
        settings.iter().fold(sim, |sim, setting| sim.option("--set", setting))
    }

    /// Runs `program` on a new [fabric](Self::sim).
    pub fn command(self, device: Device, settings: &[&str], program: impl AsRef<OsStr>) -> Command {
        self.prepare(self.sim(device, settings).command(program))
    }

    /// Chooses the release for a `ferrule` command, and tells the program which library to expect.
    pub fn prepare(self, mut command: Command) -> Command {
        let libraries = self.release.prefix().join("lib");
        if self.release != Release::System {
            command.env("LD_LIBRARY_PATH", &libraries);
        }
        let expected = match self.provider {
            Provider::System => libraries,
            Provider::Ferrule => paths::built("lib"),
        };
        command.env("RIG_PROVIDER", expected.canonicalize().expect("find the providers' folder"));
        command
    }
}

impl Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.provider {
            Provider::System => write!(f, "C {}", self.release.number()),
            Provider::Ferrule => write!(f, "ferrule"),
        }
    }
}

/// Compiles every C file in `folder` with the kit and the rig.
///
/// The result has the newest release's headers and the system's libraries, so one program serves
/// every [`Subject`].
pub fn program(folder: &str) -> PathBuf {
    let program = CProgram::folder(folder).sources_in("tests/harness/c/rig").flag("-rdynamic");
    program.flag("-isystem").flag(Release::NEWEST.prefix().join("include")).build()
}
