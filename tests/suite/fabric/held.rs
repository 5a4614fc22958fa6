//! What the tests of the simulator's frame share.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;

use ferrule_harness::{CProgram, Release, Run, Running, Sim, wait_until};
use ferrule_protocol::{FOLDER_VARIABLE, SOCKET};
use rustix::process::Pid;

/// Builds `c/NAME.c`.
pub fn program(name: &str) -> PathBuf {
    CProgram::new(format!("tests/suite/fabric/c/{name}.c")).build()
}

/// The program of `scenarios/`.
pub fn scenarios() -> PathBuf {
    ferrule_harness::scenario::program("tests/suite/fabric/scenarios", Release::System)
}

/// One of them on a simulated device.
pub fn scenario(sim: &Sim, scenario: &str) -> Command {
    let mut command = sim.command(sim.readable(&scenarios()));
    command.arg(scenario);
    command
}

/// A fabric that a sleeping program keeps alive.
pub struct Held {
    /// That program.
    pub holder: Running,
    /// The fabric's folder.
    pub folder: PathBuf,
    /// The daemon that the holder started.
    pub daemon: Pid,
}

impl Held {
    /// Starts the fabric.
    pub fn new(sim: &Sim) -> Self {
        let script = format!("printenv {FOLDER_VARIABLE}; exec sleep 600");
        let mut holder = sim.line("sh -c").arg(script).start();
        holder.wait_for_output("\n");
        let folder = PathBuf::from(holder.stdout().trim_end());
        let socket = UnixStream::connect(folder.join(SOCKET)).expect("connect to the daemon");
        let daemon = rustix::net::sockopt::socket_peercred(&socket).expect("ask who listens").pid;
        Self { holder, folder, daemon }
    }

    /// A file in the daemon's folder of `/proc`.
    pub fn proc(&self, file: &str) -> PathBuf {
        format!("/proc/{}/{file}", self.daemon.as_raw_pid()).into()
    }

    /// How many descriptors and shared mappings the daemon has.
    pub fn resources(&self) -> (usize, usize) {
        let maps = fs::read_to_string(self.proc("maps")).expect("the daemon is alive");
        let descriptors = fs::read_dir(self.proc("fd")).expect("the daemon is alive").count();
        (descriptors, maps.matches("/memfd:").count())
    }

    /// Waits until the daemon has no more than it had.
    #[track_caller]
    pub fn wait_for_release(&self, (descriptors, mappings): (usize, usize)) {
        wait_until("the daemon has freed what its clients left", || {
            let now = self.resources();
            now.0 <= descriptors && now.1 <= mappings
        });
    }

    /// Whether the daemon has exited. Nobody may have reaped it.
    pub fn has_ended(&self) -> bool {
        fs::read_to_string(self.proc("status")).map_or(true, |status| status.contains("State:\tZ"))
    }
}
