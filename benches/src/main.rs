//! `make bench`: what a post or a poll costs, beside the C providers. See docs/performance.md.

mod baseline;
mod callgrind;
mod case;
mod chart;
mod libfabric;
mod measure;
mod page;
mod probes;
mod rc;
mod simulator;
mod strace;
mod table;
mod target;
mod worker;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

use crate::case::{Case, Group};
use crate::measure::Bench;
use crate::target::Verdict;

/// Measures the providers in build/ beside rdma-core's, and judges the targets.
#[derive(Parser)]
struct Options {
    /// Run only these groups of cases
    #[arg(value_name = "GROUP")]
    groups: Vec<Group>,
    /// Run only cases whose name contains TEXT
    #[arg(long, value_name = "TEXT")]
    case: Option<String>,
    /// Count instructions, but take no times
    #[arg(long)]
    instructions: bool,
    /// Take times, but count no instructions
    #[arg(long, conflicts_with = "instructions")]
    times: bool,
    /// How many processes of each provider to time
    #[arg(long, value_name = "N", default_value_t = measure::PROCESSES)]
    processes: usize,
    /// Measure only our providers' posts and polls
    #[arg(long)]
    ours: bool,
    /// Keep callgrind's dumps, one for each case in order, in FOLDER
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
    /// Fail if a case takes more instructions than benches/instructions.tsv says, or a new object
    /// too many system calls or too much memory
    #[arg(long)]
    check: bool,
    /// Count our instructions, and rewrite benches/instructions.tsv
    #[arg(long, exclusive = true)]
    record: bool,
    /// Run everything, and rewrite the figures in docs/ and benches/
    #[arg(long, exclusive = true)]
    write: bool,
}

impl Options {
    fn wants(&self, group: Group) -> bool {
        let unrecorded = (self.check || self.record)
            && matches!(group, Group::Traced | Group::Libfabric | Group::Rc);
        !unrecorded && (self.groups.is_empty() || self.groups.contains(&group))
    }

    fn cases(&self) -> Vec<Case> {
        let named = |case: &Case| self.case.as_ref().is_none_or(|text| case.name.contains(text));
        case::all().into_iter().filter(|case| self.wants(case.group) && named(case)).collect()
    }
}

fn main() -> ExitCode {
    let mut options = Options::parse();
    if options.check || options.record {
        (options.ours, options.instructions) = (true, true);
    }
    let scratch = tempfile::tempdir().expect("create a temporary folder");
    let folder = options.keep.as_deref().unwrap_or(scratch.path());
    fs::create_dir_all(folder).expect("create the folder for dumps");

    let mut bench = Bench::new(options.cases(), options.ours);
    if !options.times {
        bench.count(folder);
        bench.create(folder);
    }
    if !options.instructions {
        bench.time(options.processes);
    }
    let mut verdicts = target::judge(&bench.rows);
    if options.wants(Group::Libfabric) && options.case.is_none() {
        if !options.times {
            verdicts.extend(libfabric::count(folder));
        }
        if !options.instructions {
            verdicts.extend(libfabric::time(options.processes));
        }
    }
    if options.wants(Group::Rc) && options.case.is_none() {
        if !options.times {
            verdicts.extend(rc::count(folder));
        }
        if !options.instructions {
            verdicts.extend(rc::time());
        }
    }
    if options.wants(Group::Simulator) && !options.instructions && options.case.is_none() {
        verdicts.extend(simulator::judge(bench.program()));
    }

    let tables =
        [table::calls(&bench.rows, true), table::creates(&bench.rows), table::verdicts(&verdicts)];
    for table in tables.iter().filter(|table| !table.is_empty()) {
        println!("{table}");
    }
    if options.write {
        page::write(&bench.rows, &verdicts);
    }
    if options.write || options.record {
        baseline::record(&bench.rows);
    }
    if options.check { check(&bench, &verdicts) } else { ExitCode::SUCCESS }
}

fn check(bench: &Bench, verdicts: &[Verdict]) -> ExitCode {
    let regressions = baseline::regressions(&bench.rows);
    for regression in &regressions {
        eprintln!("{regression}");
    }
    if !regressions.is_empty() {
        eprintln!("If that is the price of a change, accept it with `make bench BENCH=--record`.");
    }
    let passed = regressions.is_empty() && verdicts.iter().all(Verdict::is_met);
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
