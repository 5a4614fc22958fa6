//! Our recorded instruction counts, against which a regression shows.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use ferrule_harness::paths;

use crate::case::Group;
use crate::measure::Row;
use crate::target::INSTRUCTIONS;

/// How far a count may rise: this part of it, and one instruction.
const TOLERANCE: f64 = 0.02;

fn path() -> PathBuf {
    paths::repository().join("benches/instructions.tsv")
}

/// Tracing's cost depends on how soon its ring is emptied, so it does not repeat.
fn counts(rows: &[Row]) -> impl Iterator<Item = (&str, f64)> {
    let rows = rows.iter().filter(|row| row.case.group != Group::Traced);
    rows.filter_map(|row| Some((row.case.name.as_str(), row.ours(INSTRUCTIONS)?)))
}

pub fn record(rows: &[Row]) {
    let lines: Vec<_> = counts(rows).map(|(name, count)| format!("{name}\t{count:.1}\n")).collect();
    fs::write(path(), lines.concat()).expect("write the instruction counts");
}

/// A line for each case that has become slower.
pub fn regressions(rows: &[Row]) -> Vec<String> {
    compare(&fs::read_to_string(path()).expect("read the instruction counts"), counts(rows))
}

fn compare<'a>(recorded: &str, counts: impl Iterator<Item = (&'a str, f64)>) -> Vec<String> {
    let lines = recorded.lines().filter_map(|line| line.split_once('\t'));
    let recorded: HashMap<_, f64> =
        lines.filter_map(|(name, count)| Some((name, count.parse().ok()?))).collect();
    let problem = |(name, count)| match recorded.get(name) {
        None => Some(format!("{name}: no count is recorded")),
        Some(was) if count > was * (1.0 + TOLERANCE) + 1.0 => {
            Some(format!("{name}: {count:.1} instructions, up from {was:.1}"))
        }
        Some(_) => None,
    };
    counts.filter_map(problem).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn rise_or_missing_count_is_a_regression() {
        let counts = [("same", 51.0), ("fewer", 10.0), ("more", 53.0), ("new", 1.0)];
        assert_eq!(
            super::compare("same\t50.0\nfewer\t50.0\nmore\t50.0\n", counts.into_iter()),
            ["more: 53.0 instructions, up from 50.0", "new: no count is recorded"]
        );
    }
}
