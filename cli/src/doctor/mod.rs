//! `ferrule doctor`: whether RDMA will work here, and what to do about whatever is wrong.
//!
//! It predicts as little as it can. A child process loads the real libibverbs, opens each
//! device and sends it a message, and the other checks explain what that child found.

mod devices;
mod exchange;
mod finding;
mod host;
mod libraries;
mod peer;
mod probe;
mod verbs;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use ferrule_protocol::client::Connection;

use crate::Result;
use crate::fabric::{self, FabricArg};
use finding::{Finding, Level};

const FORMAT_VERSION: u32 = 1;

const DETAILS: &str = "\
The exit status is 0 if RDMA will work, and 1 if any finding is an error.

Examples:
  ferrule doctor                             Check the real devices
  ferrule run -- ferrule doctor              Check them with ferrule's providers
  ferrule run --sim efa -- ferrule doctor    Check a simulated device
  ferrule doctor --listen                    On one host, and then on another...
  ferrule doctor --peer 10.0.0.7             ...to send messages between the two";

/// Check that RDMA will work on this host
#[derive(clap::Args)]
#[command(after_help = DETAILS)]
pub struct DoctorArgs {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fabric: FabricArg,
    #[command(flatten)]
    peer: peer::PeerArgs,
    /// Be the child that loads libibverbs
    #[arg(long, hide = true)]
    probe: bool,
    /// Be the child that exchanges messages with the peer on standard input
    #[arg(long, hide = true, group = "meeting")]
    probe_peer: bool,
}

fn examine() -> Vec<Finding> {
    let survey = probe::ask(&[]);
    let mut findings = libraries::check(&survey);
    findings.extend(devices::check(survey.as_ref().ok()));
    findings.extend([host::locked_memory(), host::simulator()]);
    findings
}

fn print(findings: &[Finding], works: bool, out: &mut impl Write) -> io::Result<()> {
    for finding in findings {
        let level = match finding.level {
            Level::Ok => "ok",
            Level::Warning => "warning",
            Level::Error => "ERROR",
        };
        writeln!(out, "{level:8}{:15}{}", finding.check, finding.message)?;
        if let Some(remedy) = &finding.remedy {
            writeln!(out, "{:23}Remedy: {remedy}", "")?;
        }
    }
    writeln!(
        out,
        "\nRDMA will {}.",
        if works { "work" } else { "not work until the errors are fixed" }
    )
}

/// Starts again inside a run on `fabric`, since only a run can reach its devices.
fn restart_on(fabric: &Connection) -> Result<ExitCode> {
    let (ferrule, name) = (std::env::current_exe()?, fabric.name().to_string());
    let mut run = Command::new(&ferrule);
    run.args(["run", "--sim", &fabric.settings().kind, "--fabric", &name, "--"]);
    Err(run.arg(&ferrule).args(std::env::args_os().skip(1)).exec().into())
}

/// Prints the findings.
pub fn run(args: &DoctorArgs) -> Result<ExitCode> {
    let out = &mut io::stdout().lock();
    if args.probe {
        writeln!(out, "{}", serde_json::to_string(&probe::survey())?)?;
        return Ok(ExitCode::SUCCESS);
    }
    if args.probe_peer {
        writeln!(out, "{}", serde_json::to_string(&probe::meet(args.peer.device.as_deref()))?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = args.fabric.connect_if_chosen()?;
    if let Some(other) = chosen.filter(|it| Some(it.name().to_string()) != fabric::enclosing()) {
        return restart_on(&other);
    }
    let mut findings = examine();
    findings.extend(peer::check(&args.peer)?);
    let works = findings.iter().all(|finding| finding.level != Level::Error);
    if args.json {
        let report =
            serde_json::json!({ "version": FORMAT_VERSION, "works": works, "findings": findings });
        writeln!(out, "{report:#}")?;
    } else {
        print(&findings, works, out)?;
    }
    Ok(if works { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
