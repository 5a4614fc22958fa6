//! `ferrule doctor`: whether RDMA will work here, and what to do about whatever is wrong.
//!
//! It predicts as little as it can. A child process loads the real libibverbs and opens each
//! device, and the other checks explain what that child found.

mod devices;
mod host;
mod libraries;
mod probe;

use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use ferrule_protocol::client::Connection;
use serde::Serialize;

use crate::Result;
use crate::fabric::{self, FabricArg};

const FORMAT_VERSION: u32 = 1;

const DETAILS: &str = "\
The exit status is 0 if RDMA will work, and 1 if any finding is an error.

Examples:
  ferrule doctor                             Check the real devices
  ferrule run -- ferrule doctor              Check them with ferrule's providers
  ferrule run --sim efa -- ferrule doctor    Check a simulated device";

/// Check that RDMA will work on this host
#[derive(clap::Args)]
#[command(after_help = DETAILS)]
pub struct DoctorArgs {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    fabric: FabricArg,
    /// Be the child that loads libibverbs
    #[arg(long, hide = true)]
    probe: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Warning,
    Error,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    level: Level,
    message: String,
    remedy: Option<String>,
}

/// The name of a check, from which its findings are made.
#[derive(Clone, Copy)]
struct Check(&'static str);

impl Check {
    fn ok(self, message: impl Into<String>) -> Finding {
        Finding { check: self.0, level: Level::Ok, message: message.into(), remedy: None }
    }

    fn warning(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { level: Level::Warning, remedy: Some(remedy.into()), ..self.ok(message) }
    }

    fn error(self, message: impl Into<String>, remedy: impl Into<String>) -> Finding {
        Finding { level: Level::Error, ..self.warning(message, remedy) }
    }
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
fn restart_on(fabric: &Connection, json: bool) -> Result<ExitCode> {
    let (ferrule, name) = (std::env::current_exe()?, fabric.name().to_string());
    let mut run = Command::new(&ferrule);
    run.args(["run", "--sim", &fabric.settings().kind, "--fabric", &name, "--"]);
    Err(run.arg(&ferrule).arg("doctor").args(json.then_some("--json")).exec().into())
}

/// Prints the findings.
pub fn run(args: &DoctorArgs) -> Result<ExitCode> {
    let out = &mut io::stdout().lock();
    if args.probe {
        writeln!(out, "{}", serde_json::to_string(&probe::survey())?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let chosen = args.fabric.connect_if_chosen()?;
    if let Some(other) = chosen.filter(|it| Some(it.name().to_string()) != fabric::enclosing()) {
        return restart_on(&other, args.json);
    }
    let findings = examine();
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
