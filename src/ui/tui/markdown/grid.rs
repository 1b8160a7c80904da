//! Lays a Markdown table out in the available width.

use pulldown_cmark::Alignment;

use crate::ui::tui::text::{ColorRole, Row};

/// The number of cells between two columns.
const GAP: usize = 2;
/// A table whose columns would be squeezed further is shown as one record after another.
const MIN_COLUMN: usize = 8;

/// A parsed Markdown table.
pub struct Grid {
    pub alignments: Vec<Alignment>,
    /// The table's rows, each as a list of cells. The first is the header.
    pub records: Vec<Vec<Row>>,
}

impl Grid {
    /// Lays the table out. If it is too wide, its widest columns are narrowed and their cells wrap.
    pub fn rows(self, width: usize) -> Vec<Row> {
        let widest =
            |column: usize| self.records.iter().filter_map(|cells| cells.get(column)).map(Row::width).max();
        let wanted: Vec<usize> =
            (0..self.alignments.len()).map(|column| widest(column).unwrap_or(0)).collect();
        let available = width.saturating_sub(GAP * wanted.len().saturating_sub(1));
        let fits = |cap: &usize| wanted.iter().map(|width| width.min(cap)).sum::<usize>() <= available;
        let Some(cap) = (MIN_COLUMN..=available).rev().find(fits) else { return self.into_records(width) };
        let widths: Vec<usize> = wanted.iter().map(|width| cap.min(*width)).collect();

        let mut rows = Vec::new();
        for (number, cells) in self.records.iter().enumerate() {
            let cells: Vec<Vec<Row>> =
                cells.iter().zip(&widths).map(|(cell, width)| cell.clone().wrapped(*width)).collect();
            for line in 0..cells.iter().map(Vec::len).max().unwrap_or(0) {
                let parts = cells.iter().map(|cell| cell.get(line).cloned().unwrap_or_default());
                rows.push(Row { is_wrapped: line > 0, ..self.join(parts, &widths) });
            }
            if number == 0 {
                rows.push(
                    self.join(
                        widths.iter().map(|width| Row::of(ColorRole::Rule, &"─".repeat(*width))),
                        &widths,
                    ),
                );
            }
        }
        rows
    }

    /// Joins cells into one row, each aligned within its column.
    fn join(&self, cells: impl Iterator<Item = Row>, widths: &[usize]) -> Row {
        let mut row = Row::default();
        let mut padding = 0;
        for ((cell, width), alignment) in cells.zip(widths).zip(&self.alignments) {
            let spare = width.saturating_sub(cell.width());
            let before = match alignment {
                Alignment::Right => spare,
                Alignment::Center => spare / 2,
                Alignment::Left | Alignment::None => 0,
            };
            row = row.and(ColorRole::Plain, &" ".repeat(padding + before)).then(cell);
            padding = spare - before + GAP;
        }
        row
    }

    /// Lays each row of the table out as `header: cell` lines.
    fn into_records(self, width: usize) -> Vec<Row> {
        let mut records = self.records.into_iter();
        let head = records.next().unwrap_or_default();
        let field =
            |(name, cell): (&Row, Row)| name.clone().and(ColorRole::Muted, ": ").then(cell).wrapped(width);
        let record = |cells: Vec<Row>| head.iter().zip(cells).flat_map(field).collect::<Vec<_>>();
        let records: Vec<Vec<Row>> = records.map(record).collect();
        if records.is_empty() {
            record(vec![Row::default(); head.len()])
        } else {
            records.join(&Row::default())
        }
    }
}
