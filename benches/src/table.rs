//! The figures as Markdown tables, padded so that they also read well in a terminal.

use crate::case::Group;
use crate::measure::{Metric, Row, SUBJECTS};
use crate::target::{INSTRUCTIONS, Limit, TIME, Verdict};

/// The cost of a post or a poll. Scaling cases appear only if `everything` is wanted.
pub fn calls(rows: &[Row], everything: bool) -> String {
    let shown = |group| group != Group::Create && (everything || group != Group::Scaling);
    let rows = rows.iter().filter(|row| shown(row.case.group));
    comparison(rows, &[("Instructions", INSTRUCTIONS, 0), ("ns", TIME, 1)])
}

/// The cost of a new object.
pub fn creates(rows: &[Row]) -> String {
    let rows = rows.iter().filter(|row| row.case.group == Group::Create);
    let metrics: [(_, Metric, _); 3] = [
        ("System calls", |figures| figures.system_calls, 0),
        ("Bytes", |figures| figures.bytes, 0),
        ("Of them heap", |figures| figures.heap_bytes, 0),
    ];
    comparison(rows, &metrics)
}

pub fn verdicts(verdicts: &[Verdict]) -> String {
    let rows = verdicts.iter().map(|verdict| {
        let met = if verdict.is_met() { "met" } else { "**missed**" };
        let (limit, met) = match verdict.limit {
            Some(Limit::AtMost(limit)) => (format!("≤ {limit}"), met),
            Some(Limit::AtLeast(limit)) => (format!("≥ {limit}"), met),
            None => (String::new(), ""),
        };
        vec![verdict.what.clone(), format!("{:.3}", verdict.measured), limit, met.to_owned()]
    });
    markdown(["Figure", "Measured", "Target", ""].map(String::from).to_vec(), rows.collect())
}

pub fn headline(verdicts: &[Verdict]) -> String {
    let shown = verdicts.iter().filter(|verdict| verdict.is_headline);
    let rows = shown.map(|verdict| vec![verdict.what.clone(), format!("{:.2}", verdict.measured)]);
    markdown(["Figure", "Measured"].map(String::from).to_vec(), rows.collect())
}

/// For each of `metrics` (title, figure, decimals), a column for each provider and the ratio.
fn comparison<'a>(
    rows: impl Iterator<Item = &'a Row>,
    metrics: &[(&str, Metric, usize)],
) -> String {
    let rows: Vec<_> = rows.collect();
    let names = SUBJECTS.map(|subject| subject.to_string());
    let mut header = vec!["Case".to_owned()];
    for &(title, metric, _) in metrics {
        let measured =
            |&column: &usize| rows.iter().any(|row| metric(&row.figures[column]).is_some());
        let first = (0..names.len()).find(measured).unwrap_or_default();
        let mut names = names.clone();
        names[first] = format!("{title}: {}", names[first]);
        header.extend(names.into_iter().chain(["Ratio".to_owned()]));
    }
    let number = |value: Option<f64>, decimals| {
        value.map(|value| format!("{value:.decimals$}")).unwrap_or_default()
    };
    let rows = rows.iter().map(|row| {
        let mut cells = vec![row.case.name.replace('*', "\\*")];
        for &(_, metric, decimals) in metrics {
            cells.extend(row.figures.iter().map(|figures| number(metric(figures), decimals)));
            cells.push(number(row.ratio(metric), 2));
        }
        cells
    });
    markdown(header, rows.collect())
}

/// The first column is aligned left and the others right. Empty columns are left out.
fn markdown(header: Vec<String>, rows: Vec<Vec<String>>) -> String {
    let columns: Vec<_> = (0..header.len())
        .filter(|&column| rows.iter().any(|row| !row[column].is_empty()))
        .map(|column| {
            let widths = rows.iter().chain([&header]).map(|row| row[column].chars().count());
            (column, widths.fold(3, usize::max))
        })
        .collect();
    if columns.len() < 2 {
        return String::new();
    }
    let mut rule = vec![String::new(); header.len()];
    for &(column, width) in &columns {
        rule[column] = "-".repeat(width - 1) + if column == 0 { "-" } else { ":" };
    }
    let line = |row: &Vec<String>| {
        let cells = columns.iter().map(|&(column, width)| match column {
            0 => format!("| {:<width$} ", row[column]),
            _ => format!("| {:>width$} ", row[column]),
        });
        cells.collect::<String>() + "|\n"
    };
    [&header, &rule].into_iter().chain(&rows).map(line).collect()
}
