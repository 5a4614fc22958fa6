//! Text in aligned columns.

use std::fmt;

/// Rows under a heading. Columns of numbers align right.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A table with these column titles.
    pub fn new(titles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { rows: vec![titles.into_iter().map(Into::into).collect()] }
    }

    /// Adds a row, with one cell for each column.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }

    /// The same, for cells of several types.
    pub fn show(&mut self, cells: &[&dyn fmt::Display]) {
        self.row(cells.iter().map(ToString::to_string));
    }

    /// Whether there is only the heading.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = |column: usize| {
            let cells = self.rows.iter().map(|row| &row[column]);
            let width = cells.clone().map(|cell| cell.chars().count()).max().unwrap_or(0);
            (width, cells.skip(1).all(|cell| cell == "-" || cell.parse::<f64>().is_ok()))
        };
        let columns: Vec<_> = (0..self.rows[0].len()).map(layout).collect();
        for row in &self.rows {
            let cells = row.iter().zip(&columns).map(|(cell, &(width, is_numeric))| {
                if is_numeric { format!("{cell:>width$}") } else { format!("{cell:width$}") }
            });
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
