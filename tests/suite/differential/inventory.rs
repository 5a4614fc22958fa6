//! The tables of operations and symbols in docs/compatibility.md, made by trying each provider.
//!
//! `FERRULE_UPDATE=1` rewrites them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::{env, fs};

use ferrule_harness::rig::Subject;
use ferrule_harness::{Device, Release, Run, elf, paths};

const START: &str =
    "<!-- Written by `FERRULE_UPDATE=1 cargo test --test suite tables_are_current`. -->\n";
const END: &str = "<!-- End of the tables. -->\n";

fn operations() -> String {
    let program = ferrule_harness::rig::program("tests/suite/differential/c/operations");
    let report =
        |device, subject: Subject| subject.command(device, &["odp=on"], &program).succeeds().stdout;
    let reports = [
        report(Device::Efa, Subject::C_NEWEST),
        report(Device::Efa, Subject::OURS_NEWEST),
        report(Device::Hfi1, Subject::C_NEWEST),
        report(Device::Hfi1, Subject::OURS_NEWEST),
        report(Device::Qib, Subject::OURS_NEWEST),
        report(Device::Rxe, Subject::C_NEWEST),
        report(Device::Rxe, Subject::OURS_NEWEST),
    ];
    let columns = reports.each_ref().map(|report| {
        report.lines().map(|line| line.split_once('\t').expect("two fields")).collect::<Vec<_>>()
    });
    let rows = columns[0].iter().enumerate().map(|(row, (name, _))| {
        let works = columns.each_ref().map(|column| column[row].1 == "yes");
        assert!(
            [0, 2, 5].iter().all(|&c| works[c + 1] >= works[c]),
            "only the C provider has {name}"
        );
        (works.map(cell).join(" | "), *name)
    });
    table(
        &[
            "Operations",
            "EFA: C",
            "EFA: ferrule",
            "hfi1: C",
            "hfi1: ferrule",
            "qib: ferrule",
            "rxe: C",
            "rxe: ferrule",
        ],
        rows,
    )
}

/// Names whose other cells are the same share a row.
fn table<'a>(headings: &[&str], rows: impl Iterator<Item = (String, &'a str)>) -> String {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    rows.for_each(|(cells, name)| names.entry(cells).or_default().push(format!("`{name}`")));
    let head = format!("| {} |\n{}|\n", headings.join(" | "), "|---".repeat(headings.len()));
    let row = |(cells, names): (String, Vec<_>)| format!("| {} | {cells} |\n", names.join(", "));
    [head].into_iter().chain(names.into_iter().rev().map(row)).collect()
}

fn cell(present: bool) -> &'static str {
    if present { "yes" } else { "no" }
}

/// The version and name of each function that a library exports.
fn exports(library: &Path) -> BTreeSet<(String, String)> {
    let split = |symbol: &String| {
        let (name, version) = symbol.split_once("@@").unwrap_or((symbol, "none"));
        (version.to_owned(), name.to_owned())
    };
    elf::exports(library).iter().map(split).collect()
}

fn symbols() -> String {
    let c = exports(&Release::NEWEST.prefix().join("lib/libefa.so.1"));
    let ours = exports(&paths::built("lib/libefa.so.1"));
    let rows = c.union(&ours).map(|symbol @ (version, name)| {
        let (c, ours) = (cell(c.contains(symbol)), cell(ours.contains(symbol)));
        (format!("{version} | {c} | {ours}"), name.as_str())
    });
    table(&["Symbols", "Version", "C", "ferrule"], rows)
}

#[test]
fn tables_are_current() {
    let path = paths::repository().join("docs/compatibility.md");
    let page = fs::read_to_string(&path).expect("read the page");
    let (before, rest) = page.split_once(START).expect("the page has its first marker");
    let (stored, after) = rest.split_once(END).expect("the page has its second marker");
    let tables = format!("\n{}\n{}\n", operations(), symbols());
    if env::var_os("FERRULE_UPDATE").is_some() {
        fs::write(path, [before, START, &tables, END, after].concat()).expect("write the page");
    } else {
        assert!(
            stored == tables,
            "docs/compatibility.md is stale. It should have:\n{START}{tables}"
        );
    }
}
