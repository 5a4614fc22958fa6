//! A simulated fabric of a test's own, and the `ferrule` commands that use it.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::{Output, Release, Run, paths, witness};

/// The user and group `nobody`.
const NOBODY: u32 = 65534;

/// A kind of device.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Device {
    /// AWS Elastic Fabric Adapter.
    Efa,
    /// Omni-Path.
    Hfi1,
    /// TrueScale.
    Qib,
    /// Soft-RoCE.
    Rxe,
}

impl Device {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Efa, Self::Hfi1, Self::Qib, Self::Rxe];
    /// The kinds that the kernel's rdmavt drives.
    pub const RDMAVT: [Self; 2] = [Self::Hfi1, Self::Qib];

    /// The argument of `--sim`.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Efa => "efa",
            Self::Hfi1 => "hfi1",
            Self::Qib => "qib",
            Self::Rxe => "rxe",
        }
    }

    /// The name of the first device.
    pub fn name(self) -> &'static str {
        match self {
            Self::Efa => "efa_0",
            Self::Hfi1 => "hfi1_0",
            Self::Qib => "qib0",
            Self::Rxe => "rxe0",
        }
    }

    /// The provider's name, which its plugins have after `lib`.
    pub fn plugin(self) -> &'static str {
        match self {
            Self::Efa => "efa",
            Self::Hfi1 => "hfi1verbs",
            Self::Qib => "ipathverbs",
            Self::Rxe => "rxe",
        }
    }

    /// Our provider's file in `build/lib`.
    pub fn library(self) -> &'static str {
        match self {
            Self::Efa => "libefa.so.1",
            Self::Hfi1 => "libferrule-hfi1verbs.so",
            Self::Qib => "libipathverbs.so",
            Self::Rxe => "libferrule-rxe.so",
        }
    }
}

/// Whose library serves the device.
#[derive(Clone, Copy, Debug, Hash, PartialEq, Eq)]
pub enum Provider {
    /// rdma-core's C provider.
    System,
    /// Ours.
    Ferrule,
}

impl Provider {
    /// The reference first, so that a fault in the simulator is not blamed on our provider.
    pub const BOTH: [Self; 2] = [Self::System, Self::Ferrule];

    /// The argument of `--provider`.
    pub fn name(self) -> &'static str {
        match self {
            Self::System => "system",
            Self::Ferrule => "ferrule",
        }
    }
}

/// The options of `ferrule run`. Commands made from one value, or its clones, share a fabric.
#[derive(Clone, Debug)]
pub struct Sim {
    device: Device,
    provider: Provider,
    fabric: String,
    options: Vec<String>,
    release: Release,
    witnessed: bool,
    /// A copy of the build that `nobody` can read, if commands run as that user.
    public: Option<Arc<TempDir>>,
}

impl Sim {
    /// One device on a new fabric, served by our provider on the system's libibverbs.
    pub fn new(device: Device) -> Self {
        static FABRICS: AtomicU32 = AtomicU32::new(0);
        Self {
            device,
            provider: Provider::Ferrule,
            fabric: format!("test-{}-{}", process::id(), FABRICS.fetch_add(1, Ordering::Relaxed)),
            options: Vec::new(),
            release: Release::System,
            witnessed: false,
            public: None,
        }
    }

    /// Chooses the provider.
    pub fn provider(mut self, provider: Provider) -> Self {
        self.provider = provider;
        self
    }

    /// Adds `--set KEY=VALUE`.
    pub fn set(self, key: &str, value: impl Display) -> Self {
        self.option("--set", format!("{key}={value}"))
    }

    /// Adds any other option, such as `--devices` or `--fault`.
    pub fn option(mut self, name: &str, value: impl Display) -> Self {
        self.options.extend([name.to_owned(), value.to_string()]);
        self
    }

    /// Puts the programs of `release` first on `PATH`. A [`CProgram`](crate::CProgram) uses the
    /// release that it was built for.
    pub fn release(mut self, release: Release) -> Self {
        self.release = release;
        self
    }

    /// Has programs report which library served them, for [`Self::assert_served`].
    pub fn witnessed(mut self) -> Self {
        self.witnessed = true;
        self
    }

    /// Runs commands as an ordinary user: as `nobody` if the tests run as root.
    pub fn unprivileged(mut self) -> Self {
        if rustix::process::geteuid().is_root() {
            let public = TempDir::with_prefix("ferrule-build-").expect("create a folder");
            self.public = Some(Arc::new(public));
            self.readable(&paths::built("bin"));
            self.readable(&paths::built("lib"));
        }
        self
    }

    /// The fabric's name.
    pub fn fabric(&self) -> &str {
        &self.fabric
    }

    /// `path`, or a copy of it where the commands' user may be unable to reach the checkout.
    pub fn readable(&self, path: &Path) -> PathBuf {
        let Some(public) = &self.public else { return path.to_owned() };
        let copy = public.path().join(path.file_name().expect("a file name"));
        if !copy.exists() {
            // By a child: a program that this process held open for writing during another
            // thread's fork could not be executed.
            Command::new("cp").arg("-RP").arg(path).arg(&copy).succeeds();
            Command::new("chmod").args(["-R", "a+rX"]).arg(public.path()).succeeds();
        }
        copy
    }

    /// `ferrule run OPTIONS -- PROGRAM`, to which the caller adds the program's arguments.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.launcher("run");
        command.arg("--").arg(program);
        command
    }

    /// As [`Self::command`], from a line whose words are separated by spaces.
    pub fn line(&self, line: &str) -> Command {
        let mut command = self.launcher("run");
        command.arg("--").words(line);
        command
    }

    /// `ferrule SUBCOMMAND OPTIONS`, for `run` and `trace`.
    pub fn launcher(&self, subcommand: &str) -> Command {
        let mut command = self.ferrule();
        command.args([subcommand, "--sim", self.device.kind(), "--fabric", &self.fabric]);
        command.args(["--provider", self.provider.name()]).args(&self.options);
        if self.witnessed {
            command.env("LD_PRELOAD", self.readable(witness::library()));
        }
        command
    }

    /// `ferrule` with no arguments, as the user and with the `PATH` of the other commands.
    pub fn ferrule(&self) -> Command {
        let mut command = Command::new(self.readable(&paths::built("bin")).join("ferrule"));
        // cargo points this at its own output, which holds libraries with our providers' names.
        command.env_remove("LD_LIBRARY_PATH");
        if self.release != Release::System {
            let mut path = self.release.prefix().join("bin").into_os_string();
            path.push(":");
            path.push(env::var_os("PATH").unwrap_or_default());
            command.env("PATH", path);
        }
        if let Some(public) = &self.public {
            command.uid(NOBODY).gid(NOBODY).current_dir(public.path());
            command.env("HOME", "/nonexistent").env_remove("XDG_RUNTIME_DIR");
        }
        command
    }

    /// Asserts that the chosen provider served a [witnessed](Self::witnessed) program.
    #[track_caller]
    pub fn assert_served(&self, output: &Output) {
        witness::assert_served(output, self.device, self.provider);
    }
}

/// `ferrule` with the words of `line`.
pub fn ferrule(line: &str) -> Command {
    let mut command = Command::new(paths::ferrule());
    command.env_remove("LD_LIBRARY_PATH").args(line.split(' '));
    command
}
