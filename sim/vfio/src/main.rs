//! The EFA model as a PCI device, served to QEMU over vfio-user for the real `efa.ko` to drive.
//!
//! One thread speaks the protocol ([`server`]). The other owns the device ([`function`]), which
//! also has timers to run.

mod admin;
mod event_ring;
mod function;
mod guest_memory;
mod pci;
mod server;
#[cfg(test)]
mod tests;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use ferrule_sim::models;
use ferrule_sim::models::efa::profile::Profile;

/// Serves one simulated EFA to one QEMU, and exits when QEMU disconnects.
///
/// Prints "listening" once QEMU can start. QEMU needs guest RAM from a shared
/// memory-backend-memfd, and -device '{"driver":"vfio-user-pci","x-no-posted-writes":true,
/// "socket":{"type":"unix","path":"SOCKET"}}'.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// The Unix socket to create
    #[arg(long)]
    socket: PathBuf,
    /// A device setting, as for `ferrule run --sim efa`
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

fn run(arguments: &Arguments) -> Result<(), Box<dyn Error>> {
    let profile = Profile::new(&models::settings("efa", None, &arguments.set)?)?;
    server::serve(&arguments.socket, function::Function::new(profile)?)
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ferrule-vfio: {error}");
            ExitCode::FAILURE
        }
    }
}
