//! Puts a run's tables in benches/results.md, and its headline figures in the manual.

use std::process::Command;
use std::{fs, thread};

use ferrule_harness::{Run, paths};

use crate::measure::Row;
use crate::target::Verdict;
use crate::{chart, table};

const START: &str = "<!-- Written by `make bench BENCH=--write`. -->\n";
const END: &str = "<!-- End of the figures. -->\n";

pub fn write(rows: &[Row], verdicts: &[Verdict]) {
    let (machine, docs) = (machine(), paths::repository().join("docs"));
    let results = format!(
        "# Benchmark results\n\n{START}\n{machine} [The manual](../docs/performance.md) has the \
         method.\n\n## Summary\n\n{}\n## Posting and polling\n\n{}\n## Creating objects\n\n{}",
        table::verdicts(verdicts),
        table::calls(rows, false),
        table::creates(rows),
    );
    fs::write(paths::repository().join("benches/results.md"), results).expect("write the tables");

    let page = fs::read_to_string(docs.join("performance.md")).expect("read the page");
    let (before, rest) = page.split_once(START).expect("the page has its first marker");
    let (_, after) = rest.split_once(END).expect("the page has its second marker");
    let figures = format!("\n{machine}\n\n{}\n", table::headline(verdicts));
    fs::write(docs.join("performance.md"), [before, START, &figures, END, after].concat())
        .expect("write the page");
    fs::write(docs.join("performance.svg"), chart::draw(rows)).expect("write the chart");
}

fn machine() -> String {
    let processors = fs::read_to_string("/proc/cpuinfo").expect("read /proc/cpuinfo");
    let field = |name| {
        let line =
            processors.lines().find(|line| line.split(':').next().map(str::trim) == Some(name));
        line.and_then(|line| line.split_once(": ")).map_or("unknown", |(_, value)| value)
    };
    let cores = thread::available_parallelism().expect("count the cores");
    let kind = if field("flags").contains("hypervisor") { "virtual cores" } else { "cores" };
    let rustc = Command::new("rustc").arg("--version").succeeds().stdout;
    let rustc = rustc.split(' ').nth(1).unwrap_or_default();
    format!(
        "Measured on {cores} {kind} of {} (family {}, model {}), with Rust {rustc}.",
        field("model name"),
        field("cpu family"),
        field("model"),
    )
}
