//! `ferrule explain`: what an error code means, what usually causes it, and what to do.

mod efa;
mod errno;
mod recent;
mod wc;

use std::io::{self, Write};

use clap::{Args, Subcommand};

use crate::Result;
use crate::fabric::FabricArg;
use crate::table::Table;
pub use errno::name as errno_name;

const EXAMPLES: &str = "\
Examples:
  ferrule explain efa 15                 The vendor_err of an EFA completion
  ferrule explain wc retry_exc_err       The status of any completion
  ferrule explain errno EOPNOTSUPP       What a verbs call returned
  ferrule explain efa                    Every EFA status, in one line each
  ferrule explain recent                 Why the simulator has just failed something";

/// Give the meaning, likely causes and cure of an error
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ExplainArgs {
    #[command(subcommand)]
    topic: Topic,
}

#[derive(Subcommand)]
enum Topic {
    /// An EFA completion status, which programs see as vendor_err
    Efa(Query),
    /// A completion's ibv_wc_status
    Wc(Query),
    /// The errno of a verbs call
    Errno(Query),
    /// The latest errors on a simulated fabric, each with its exact cause
    Recent(FabricArg),
}

#[derive(Args)]
struct Query {
    /// A number, a name, or the text that a program printed; leave it out to list them all
    #[arg(allow_negative_numbers = true)]
    value: Vec<String>,
}

/// Why an error happens, and how to stop it.
#[derive(Clone, Copy)]
struct Advice {
    causes: &'static [&'static str],
    cure: &'static str,
}

/// One error code.
struct Entry {
    code: u32,
    name: &'static str,
    /// What C's library prints for it, and any other name that it has.
    aliases: Vec<String>,
    meaning: &'static str,
    advice: Advice,
    /// The same error in another numbering.
    related: Option<String>,
}

/// The codes of one kind.
struct Catalogue {
    /// The word after `ferrule explain`.
    topic: &'static str,
    title: &'static str,
    /// What C puts before each name.
    prefix: &'static str,
    entries: Vec<Entry>,
}

/// Makes `Remote access error` and `remote-access-error` comparable.
fn normalise(text: &str) -> String {
    let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_uppercase()
}

impl Catalogue {
    /// The entry with this number or name, or else every entry whose name contains it.
    fn find(&self, query: &str) -> Vec<&Entry> {
        let query = normalise(query);
        let query = query.strip_prefix(self.prefix).unwrap_or(&query);
        let code =
            query.strip_prefix("0X").map_or(query.parse(), |hex| u32::from_str_radix(hex, 16));
        let is_exact = |entry: &&Entry| {
            code == Ok(entry.code)
                || entry.name == query
                || entry.aliases.iter().any(|alias| normalise(alias) == query)
        };
        match self.entries.iter().find(is_exact) {
            Some(entry) => vec![entry],
            None => self.entries.iter().filter(|entry| entry.name.contains(query)).collect(),
        }
    }

    fn list(&self) -> Table {
        let mut table = Table::new(["CODE", "NAME", "MEANING"]);
        for entry in &self.entries {
            table.row([entry.code.to_string(), entry.name.into(), entry.meaning.into()]);
        }
        table
    }

    fn describe(&self, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
        writeln!(out, "{} {} ({:#x}): {}", self.title, entry.code, entry.code, entry.name)?;
        writeln!(out, "{}", entry.meaning)?;
        if let Some(related) = &entry.related {
            writeln!(out, "{related}")?;
        }
        writeln!(out, "\nLikely causes:")?;
        for cause in entry.advice.causes {
            writeln!(out, "  - {cause}")?;
        }
        writeln!(out, "\nCure: {}", entry.advice.cure)
    }

    fn answer(&self, query: &Query, out: &mut impl Write) -> Result<()> {
        let query = query.value.join(" ");
        if normalise(&query).is_empty() {
            return Ok(write!(out, "{}", self.list())?);
        }
        let Self { topic, title, .. } = self;
        match self.find(&query).as_slice() {
            [entry] => Ok(self.describe(entry, out)?),
            [] => {
                Err(format!("{query:?} is no known {title}; `ferrule explain {topic}` lists them")
                    .into())
            }
            several => {
                let names: Vec<_> =
                    several.iter().map(|it| format!("{} ({})", it.name, it.code)).collect();
                Err(format!("{query:?} could be {}", names.join(" or ")).into())
            }
        }
    }
}

/// Prints the explanation.
pub fn run(args: &ExplainArgs) -> Result<()> {
    let out = &mut io::stdout().lock();
    match &args.topic {
        Topic::Efa(query) => efa::catalogue().answer(query, out),
        Topic::Wc(query) => wc::catalogue().answer(query, out),
        Topic::Errno(query) => errno::catalogue().answer(query, out),
        Topic::Recent(fabric) => recent::print(fabric, out),
    }
}
