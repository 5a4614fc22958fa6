//! `ferrule explain`: what an error, an event or a counter means, what usually causes it, and what to do.

mod catalogue;
mod counter;
mod efa;
mod errno;
mod event;
mod line;
mod message;
mod recent;
mod wc;

use std::io::{self, Write};

use clap::{Args, Subcommand};

use crate::Result;
use crate::fabric::FabricArg;
use crate::table::Table;
use catalogue::{Catalogue, words};
pub use errno::name as errno_name;

const EXAMPLES: &str = "\
Examples:
  ferrule explain 'PASTED LINE'          An error from libfabric, NCCL, UCX, perftest or Open MPI
  ferrule explain rx_drops               A counter
  ferrule explain efa 15                 The vendor_err of an EFA completion
  ferrule explain wc retry_exc_err       The status of any completion
  ferrule explain errno EOPNOTSUPP       What a verbs call returned
  ferrule explain efa                    Every EFA status, in one line each
  ferrule explain recent                 Why the simulator has just failed something";

/// Give the meaning, likely causes and cure of an error
#[derive(Args)]
#[command(after_help = EXAMPLES, args_conflicts_with_subcommands = true, arg_required_else_help = true)]
pub struct ExplainArgs {
    #[command(subcommand)]
    topic: Option<Topic>,
    /// A line that a program printed, or a name or number of any kind
    #[arg(allow_hyphen_values = true)]
    text: Vec<String>,
}

#[derive(Subcommand)]
enum Topic {
    /// An EFA completion status, which programs see as vendor_err
    Efa(Query),
    /// A completion's ibv_wc_status
    Wc(Query),
    /// The errno of a verbs call
    Errno(Query),
    /// An asynchronous event
    Event(Query),
    /// A counter that `ferrule stat` shows
    Counter(Query),
    /// The latest errors on a simulated fabric, each with its exact cause
    Recent(FabricArg),
}

#[derive(Args)]
struct Query {
    /// A number, a name, or the text that a program printed; leave it out to list them all
    #[arg(allow_negative_numbers = true)]
    value: Vec<String>,
}

fn describe(found: &[line::Found<'_>], out: &mut impl Write) -> Result<()> {
    for (index, (kind, entry)) in found.iter().enumerate() {
        out.write_all(if index == 0 { b"" } else { b"\n" })?;
        kind.describe(entry, out)?;
    }
    Ok(())
}

/// Explains something of a known kind, or lists them all.
fn look_up(kind: Catalogue, query: &Query, out: &mut impl Write) -> Result<()> {
    let query = query.value.join(" ");
    let line = words(&query);
    if line.is_empty() {
        return Ok(write!(out, "{}", kind.list())?);
    }
    let Catalogue { topic, title, .. } = kind;
    match &kind.find(&line).map_or_else(|| kind.search(&line), |entry| vec![entry])[..] {
        [entry] => Ok(kind.describe(entry, out)?),
        [] => match &line::certain(std::slice::from_ref(&kind), &line)[..] {
            [] => bail!("{query:?} is no known {title}; `ferrule explain {topic}` lists them"),
            found => describe(found, out),
        },
        several => {
            let name = |it: &&catalogue::Entry| match it.code {
                Some(code) => format!("{} ({code})", it.name),
                None => it.name.into(),
            };
            let names: Vec<_> = several.iter().map(name).collect();
            bail!("{query:?} could be {}", names.join(" or "))
        }
    }
}

/// Explains whatever `text` mentions, the most exact kind first.
fn interpret(text: &str, out: &mut impl Write) -> Result<()> {
    let catalogues = [
        efa::catalogue(),
        wc::catalogue(),
        event::catalogue(),
        message::catalogue(),
        errno::catalogue(),
        counter::catalogue(),
    ];
    let line = words(text);
    let certain = line::certain(&catalogues, &line);
    if !certain.is_empty() {
        return describe(&certain, out);
    }
    let guesses = if line.is_empty() { Vec::new() } else { line::guesses(&catalogues, &line) };
    match guesses.len() {
        0 => bail!(
            "{text:?} names no status, event, errno or counter that ferrule knows; run the program \
             under `ferrule trace`, or with VERBS_LOG_LEVEL=1"
        ),
        1 => describe(&guesses, out),
        _ => {
            let mut table = Table::new(["FOR MORE", "NAME", "MEANING"]);
            for (kind, entry) in guesses {
                let command = match entry.code {
                    Some(code) => format!("ferrule explain {} {code}", kind.topic),
                    None => format!("ferrule explain {}", entry.name),
                };
                table.row([command, entry.name.into(), entry.meaning.into()]);
            }
            Ok(write!(out, "{text:?} has several meanings:\n\n{table}")?)
        }
    }
}

/// Prints the explanation.
pub fn run(args: &ExplainArgs) -> Result<()> {
    let out = &mut io::stdout().lock();
    match &args.topic {
        None => interpret(&args.text.join(" "), out),
        Some(Topic::Efa(query)) => look_up(efa::catalogue(), query, out),
        Some(Topic::Wc(query)) => look_up(wc::catalogue(), query, out),
        Some(Topic::Errno(query)) => look_up(errno::catalogue(), query, out),
        Some(Topic::Event(query)) => look_up(event::catalogue(), query, out),
        Some(Topic::Counter(query)) => look_up(counter::catalogue(), query, out),
        Some(Topic::Recent(fabric)) => recent::print(fabric, out),
    }
}
