//! `ferrule fault`: changes the fault rules of a running fabric.

use std::io::{self, Write};

use clap::{Args, Subcommand, ValueEnum};
use ferrule_abi::wire::WireOpcode;
use ferrule_protocol::client::Connection;
use ferrule_protocol::control::{FaultReport, Request};
use ferrule_sim::models::parse_rule;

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
    for rule in &report.rules {
        let state = if rule.spent { "spent" } else { "active" };
        let [id, matches, hits] =
            [rule.id.into(), rule.matches, rule.hits].map(|it| it.to_string());
        rules.row([id, matches, hits, state.into(), rule.rule.clone()]);
    }
    if rules.is_empty() {
        writeln!(out, "There are no fault rules.")
    } else {
        write!(out, "{rules}")
    }?;
    let mut drops = Table::new(["DEVICE", "DIRECTION", "OPCODE", "NAME", "DROPPED"]);
    for hit in &report.drops {
        let (opcode, name) = (format!("{:#04x}", hit.opcode), WireOpcode(hit.opcode).to_string());
        drops.row([
            hit.device.clone(),
            hit.direction.to_string(),
            opcode,
            name,
            hit.count.to_string(),
        ]);
    }
    if drops.is_empty() { Ok(()) } else { write!(out, "\n{drops}") }
}

/// Carries out the command.
pub fn run(args: FaultArgs) -> Result<()> {
    let out = &mut io::stdout().lock();
    match args.verb {
        Verb::Add { rule } => {
            let rule = rule.join(" ");
            check(&rule)?;
            for id in add(&mut args.fabric.connect()?, vec![rule], None)? {
                writeln!(out, "{id}")?;
            }
            Ok(())
        }
        Verb::List { json } => {
            let report: FaultReport = ask(&mut args.fabric.connect()?, &Request::ListFaults)?;
            if !json {
                return Ok(print(&report, out)?);
            }
            let FaultReport { rules, drops } = report;
            let report =
                serde_json::json!({ "version": FORMAT_VERSION, "rules": rules, "drops": drops });
            Ok(writeln!(out, "{report:#}")?)
        }
        Verb::Clear { id } => ask(&mut args.fabric.connect()?, &Request::ClearRules(id)),
        Verb::Link { state, device } => ask(
            &mut args.fabric.connect()?,
            &Request::SetLink { device, up: state == LinkState::Up },
        ),
    }
}
