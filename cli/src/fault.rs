//! `ferrule fault`: changes the fault rules of a running fabric.

use std::io::{self, Write};

use clap::{Args, Subcommand, ValueEnum};
use ferrule_abi::wire::WireOpcode;
use ferrule_protocol::client::Connection;
use ferrule_protocol::control::{FaultReport, Hit, Request, RuleReport};
use ferrule_sim::models::parse_rule;
use serde_json::json;

use crate::Result;
use crate::fabric::{FabricArg, ask};
use crate::table::Table;

const FORMAT_VERSION: u32 = 1;

const LANGUAGE: &str = "\
Rules:
  drop [rx|tx] [opcode=OP [mask=M]]    Lose packets; OP is a number or a name such as rc_ack
  suppress                             Keep receivers quiet about packets spoiled on transmit
  stall [for=TIME]                     Stop the send engine
  status CODE [send|recv]              Complete EFA requests with this status
  fail WHAT [errno=E]                  Fail creating a context, pd, mr, cq, qp, srq or ah, or mmap
  link down                            Hold the link down
  connect reject [reason=N]            Reject rdma_cm connection requests
  connect lose                         Lose them; each is sent 16 times, 6 seconds apart

Every rule takes device=NAME, and drop and status take qp=NUMBER. For drop, status, fail and connect:
  after=N          Let the first N matches pass
  interval=N       Then take every Nth
  probability=P    Each with this chance, such as 1% or 0.01; `--set seed=N` decides which
  times=N          Stop after N hits
  nth=N            Hit only the Nth match

Examples:
  ferrule fault add drop rx probability=1%
  ferrule fault add drop tx opcode=rc_ack times=3
  ferrule fault add fail qp nth=2
  ferrule fault link down hfi1_0
  ferrule run --sim efa --fault 'status 15 nth=100' -- ./my_test";

/// Make a simulated fabric misbehave
#[derive(Args)]
#[command(after_help = LANGUAGE)]
pub struct FaultArgs {
    #[command(flatten)]
    fabric: FabricArg,
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Add a rule, and print its id
    #[command(after_help = LANGUAGE)]
    Add {
        /// The rule, quoted or not
        #[arg(required = true)]
        rule: Vec<String>,
    },
    /// Show the rules, and the dropped packets by opcode
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove rules
    Clear {
        /// The rules to remove; with none, every rule and the hit counts
        id: Vec<u32>,
    },
    /// Take a link down, or bring it back
    Link {
        /// The link's new state
        #[arg(ignore_case = true)]
        state: LinkState,
        /// The device; all of them if it is left out
        device: Option<String>,
    },
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LinkState {
    Down,
    Up,
}

/// Checks a rule's spelling, so that a bad one is refused before any fabric is involved.
pub fn check(rule: &str) -> Result<()> {
    parse_rule(rule).map(drop).map_err(|error| format!("bad fault rule: {error}").into())
}

fn add(fabric: &mut Connection, rules: Vec<String>, owner: Option<u32>) -> Result<Vec<u32>> {
    ask(fabric, &Request::AddRules { rules, owner })
        .map_err(|error| format!("bad fault rule: {error}").into())
}

/// Adds the rules of `run --fault`, which end with this process.
pub fn install(fabric: &mut Connection, rules: &[String]) -> Result<()> {
    add(fabric, rules.to_vec(), Some(std::process::id())).map(drop)
}

fn print(report: &FaultReport, out: &mut impl Write) -> io::Result<()> {
    let mut rules = Table::new(["ID", "MATCHES", "HITS", "STATE", "RULE"]);
    for RuleReport { id, rule, matches, hits, spent } in &report.rules {
        rules.show(&[id, matches, hits, &if *spent { "spent" } else { "active" }, rule]);
    }
    match rules.is_empty() {
        true => writeln!(out, "There are no fault rules.")?,
        false => write!(out, "{rules}")?,
    }
    let mut drops = Table::new(["DEVICE", "DIRECTION", "OPCODE", "NAME", "DROPPED"]);
    for Hit { device, direction, opcode, count } in &report.drops {
        drops.show(&[device, direction, &format!("{opcode:#04x}"), &WireOpcode(*opcode), count]);
    }
    if drops.is_empty() { Ok(()) } else { write!(out, "\n{drops}") }
}

/// Carries out the command.
pub fn run(args: FaultArgs) -> Result<()> {
    let out = &mut io::stdout().lock();
    if let Verb::Add { rule } = &args.verb {
        check(&rule.join(" "))?;
    }
    let fabric = &mut args.fabric.connect()?;
    match args.verb {
        Verb::Add { rule } => writeln!(out, "{}", add(fabric, vec![rule.join(" ")], None)?[0])?,
        Verb::List { json: false } => print(&ask(fabric, &Request::ListFaults)?, out)?,
        Verb::List { json: true } => {
            let FaultReport { rules, drops } = ask(fabric, &Request::ListFaults)?;
            let report = json!({ "version": FORMAT_VERSION, "rules": rules, "drops": drops });
            writeln!(out, "{report:#}")?;
        }
        Verb::Clear { id } => ask(fabric, &Request::ClearRules(id))?,
        Verb::Link { state, device } => {
            ask(fabric, &Request::SetLink { device, up: state == LinkState::Up })?
        }
    }
    Ok(())
}
