//! The `ferrule` command: run, watch and break RDMA programs.

/// Returns from the function with a message for the user.
macro_rules! bail {
    ($($message:tt)+) => { return Err(format!($($message)+).into()) };
}

mod doctor;
mod explain;
mod fabric;
mod fault;
mod generate;
mod run;
mod stat;
mod sysfs;
mod table;
mod trace;

use std::error::Error;
use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// An error here is a message for the user.
type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (for rdma-core 36 to 65)");

const EXAMPLES: &str = "\
Examples:
  ferrule run --sim efa -- ibv_devinfo       Run a program on a simulated EFA device
  ferrule run -- ib_send_bw                  Run it on the real devices, with ferrule's providers
  ferrule trace --sim hfi1 -- ./my_test      Record its requests, and why any failed
  ferrule stat --watch                       Watch the devices' counters
  ferrule fault add drop probability=1%      Lose packets on the running fabric
  ferrule explain 'PASTED LINE'              Look up an error that a program printed
  ferrule doctor                             Check that RDMA works on this host";

/// Run, watch and break RDMA programs
#[derive(Parser)]
#[command(name = "ferrule", version = VERSION, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::RunArgs),
    Stat(stat::StatArgs),
    /// Run a program, and record its posts and completions
    #[command(after_help = trace::EXAMPLES)]
    Trace(trace::TraceArgs),
    Fault(fault::FaultArgs),
    Explain(explain::ExplainArgs),
    Doctor(doctor::DoctorArgs),
    #[command(hide = true)]
    Generate(generate::GenerateArgs),
    #[command(hide = true)]
    Serve(run::ServeArgs),
}

fn dispatch(command: Command) -> Result<ExitCode> {
    match command {
        Command::Run(args) => return run::run(&args),
        Command::Serve(args) => run::serve(&args)?,
        Command::Stat(args) => stat::run(&args)?,
        Command::Trace(args) => return trace::run(&args),
        Command::Fault(args) => fault::run(args)?,
        Command::Explain(args) => explain::run(&args)?,
        Command::Doctor(args) => return doctor::run(&args),
        Command::Generate(args) => generate::run(&args, Cli::command())?,
    }
    Ok(ExitCode::SUCCESS)
}

fn main() -> ExitCode {
    dispatch(Cli::parse().command).unwrap_or_else(|error| {
        // The reader of a pipe, such as `head`, has seen enough.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("ferrule: {error}");
        ExitCode::FAILURE
    })
}
