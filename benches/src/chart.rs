//! The headline cases as an SVG chart: a pair of bars for each, against the C provider's 1.0.

use crate::case::Group;
use crate::measure::Row;
use crate::target::{INSTRUCTIONS, TIME};

const LABELS: f64 = 210.0;
/// The length of a ratio of 1.
const UNIT: f64 = 440.0;
const WIDTH: f64 = LABELS + UNIT * 1.15 + 40.0;
const TOP: f64 = 62.0;
const ROW: f64 = 26.0;
const BAR: f64 = 10.0;
const COLOURS: [&str; 2] = ["#0b62a4", "#e8912d"];
const TITLE: &str = "Cost of a call with ferrule, over the better C provider's (less is better)";

pub fn draw(rows: &[Row]) -> String {
    let headline = |row: &&Row| matches!(row.case.group, Group::Efa | Group::Hfi1 | Group::Rxe);
    let rows: Vec<_> = rows.iter().filter(headline).collect();
    let bottom = TOP + ROW * rows.len() as f64;
    let height = bottom + 26.0;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">"#
        ),
        rectangle(0.0, 0.0, WIDTH, height, "white"),
        text(10.0, 20.0, r#"font-size="14" font-weight="bold""#, TITLE),
    ];
    for (x, colour, name) in
        [(LABELS, COLOURS[0], "instructions"), (LABELS + 110.0, COLOURS[1], "time")]
    {
        parts.extend([rectangle(x, 36.0, BAR, BAR, colour), text(x + 15.0, 45.0, "", name)]);
    }
    for ratio in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let (x, colour) = (LABELS + UNIT * ratio, if ratio == 1.0 { "#333" } else { "#ddd" });
        parts.push(rectangle(x, TOP - 6.0, 1.0, bottom - TOP + 6.0, colour));
        parts.push(text(x, bottom + 16.0, r#"text-anchor="middle""#, &ratio.to_string()));
    }
    for (index, row) in rows.into_iter().enumerate() {
        parts.extend(bars(row, TOP + ROW * index as f64));
    }
    parts.join("\n") + "\n</svg>\n"
}

fn bars(row: &Row, top: f64) -> Vec<String> {
    let mut parts =
        vec![text(LABELS - 8.0, top + BAR + 4.0, r#"text-anchor="end""#, &row.case.name)];
    for (metric, colour, y) in [(INSTRUCTIONS, COLOURS[0], top), (TIME, COLOURS[1], top + BAR)] {
        let Some(ratio) = row.ratio(metric) else { continue };
        let length = UNIT * ratio.min(1.15);
        parts.push(rectangle(LABELS, y, length, BAR, colour));
        let label = format!("{ratio:.2}");
        parts.push(text(LABELS + length + 4.0, y + BAR - 1.0, r#"font-size="10""#, &label));
    }
    parts
}

fn rectangle(x: f64, y: f64, width: f64, height: f64, colour: &str) -> String {
    format!(r#"<rect x="{x}" y="{y}" width="{width:.1}" height="{height}" fill="{colour}"/>"#)
}

fn text(x: f64, y: f64, attributes: &str, text: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y}" {attributes}>{text}</text>"#)
}
