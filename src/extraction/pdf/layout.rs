//! Arranges the segments of a page as lines and tables.
//!
//! The page is first divided into *flows*, such as the columns of an article, which are read one after the other. In a
//! flow, the segments on one baseline form a row. Rows of several segments that follow one another form a table, whose
//! columns are found from the segments that lie above each other. A cell with no segment thus stays empty.

use std::ops::Range;

use super::segments::Segment;
use crate::extraction::writer::{TextWriter, Written};

/// A column of prose has at least this many lines. Fewer are taken for a cell whose text wraps.
const MIN_PROSE_LINES: usize = 5;
const MIN_PROSE_CHARS: usize = 25;
/// Rows that are further apart than this many ems belong to different paragraphs.
const PARAGRAPH_GAP: f64 = 1.7;
/// Rows that are further apart than this many ems belong to different tables.
const TABLE_GAP: f64 = 4.5;

/// The segments on one baseline, from left to right. It is never empty.
type Row = Vec<Segment>;

pub fn write(mut segments: Vec<Segment>, out: &mut TextWriter) -> Written {
    segments.sort_by_key(|segment| segment.turns);
    for flow in flows(segments) {
        out.gap()?;
        write_flow(&rows(flow), out)?;
    }
    Ok(())
}

/// Starts a new flow wherever the text turns, or goes back up to stand beside prose that has been drawn already.
fn flows(segments: Vec<Segment>) -> Vec<Vec<Segment>> {
    let mut flows: Vec<Vec<Segment>> = Vec::new();
    for segment in segments {
        match flows.last_mut().filter(|flow| !ends_before(flow, &segment)) {
            Some(flow) => flow.push(segment),
            None => flows.push(vec![segment]),
        }
    }
    flows
}

fn ends_before(flow: &[Segment], next: &Segment) -> bool {
    let is_passed = |segment: &&Segment| segment.baseline > next.baseline - next.size / 2.0;
    let passed: Vec<&Segment> = flow.iter().rev().take_while(is_passed).collect();
    let is_prose = |segment: &Segment| segment.text.len() >= MIN_PROSE_CHARS;
    let prose: Vec<f64> =
        passed.iter().filter(|segment| is_prose(segment)).map(|segment| segment.baseline).collect();
    let prose_lines = prose.chunk_by(|a, b| (a - b).abs() < next.size / 2.0).count();
    flow.last().is_some_and(|last| last.turns != next.turns)
        || (prose_lines >= MIN_PROSE_LINES && prose.len() * 4 >= passed.len())
}

fn rows(mut flow: Vec<Segment>) -> Vec<Row> {
    flow.sort_by(|a, b| a.baseline.total_cmp(&b.baseline));
    let mut rows: Vec<Row> = Vec::new();
    for segment in flow {
        let is_level =
            |row: &&mut Row| segment.baseline - row[0].baseline < row[0].size.max(segment.size) * 0.45;
        match rows.last_mut().filter(is_level) {
            Some(row) => row.push(segment),
            None => rows.push(vec![segment]),
        }
    }
    for row in &mut rows {
        row.sort_by(|a, b| a.left.total_cmp(&b.left));
    }
    rows
}

fn write_flow(rows: &[Row], out: &mut TextWriter) -> Written {
    let mut index = 0;
    while let Some(row) = rows.get(index) {
        let length = table_length(&rows[index..]);
        if length > 0 {
            write_table(&rows[index..index + length], out)?;
        } else {
            if index > 0 && distance(&rows[index - 1], row) > PARAGRAPH_GAP {
                out.gap()?;
            }
            out.line(&row.iter().map(without_leader).collect::<Vec<_>>().join("  "))?;
        }
        index += length.max(1);
    }
    Ok(())
}

/// Returns the distance between two rows in ems.
fn distance(upper: &Row, lower: &Row) -> f64 {
    (lower[0].baseline - upper[0].baseline - upper[0].depth) / upper[0].size.min(lower[0].size)
}

/// Tables of contents are mostly dots that lead to a page number.
fn without_leader(segment: &Segment) -> String {
    // Word and LibreOffice draw their bullets from a symbol font, at these private code points.
    segment.text.replace(" . .", "").replace("....", "").replace(['\u{f0b7}', '\u{f0a7}'], "•")
}

/// Returns how many of the first rows form a table, which is 0 if they form none. A row of one segment belongs to the
/// table if it fits into one column, as a cell that wraps or a row with one value does.
fn table_length(rows: &[Row]) -> usize {
    let mut widest = &rows[0];
    let mut length = 0;
    let mut full_rows = 0;
    for (index, row) in rows.iter().enumerate() {
        let is_near = |gap: f64| index == 0 || distance(&rows[index - 1], row) < gap;
        let is_below_border = || rows[index - 1][0].is_bordered && !row[0].is_bordered;
        let mut above = widest.iter().filter(|segment| overlaps(&extent(segment), &extent(&row[0])));
        if row.len() > 1 && is_near(TABLE_GAP) {
            full_rows += 1;
            length = index + 1;
            widest = if row.len() > widest.len() { row } else { widest };
        } else if index == 0
            || row.len() > 1
            || above.nth(1).is_some()
            || !is_near(TABLE_GAP)
            || is_below_border()
        {
            break;
        } else if length == index && row[0].left > widest[0].right && is_near(usual_gap(&rows[..index])) {
            // Which column this value stands in would be lost outside the table.
            length += 1;
        }
    }
    if full_rows > 1 { length } else { 0 }
}

/// Returns the distance in ems within which a further row still follows these as they follow one another.
fn usual_gap(rows: &[Row]) -> f64 {
    rows.windows(2).map(|pair| distance(&pair[0], &pair[1]) * 1.1).fold(2.0, f64::max)
}

fn write_table(rows: &[Row], out: &mut TextWriter) -> Written {
    let columns = columns(rows);
    out.gap()?;
    for row in rows {
        let mut cells = vec![String::new(); columns.len()];
        for segment in row {
            cells[column_of(segment, &columns)].extend([" ", &without_leader(segment)]);
        }
        out.row(&cells)?;
    }
    out.gap()
}

/// Returns the extent of each column, from left to right. The fullest rows decide first, so that a heading over several
/// columns does not join them.
fn columns(rows: &[Row]) -> Vec<Range<f64>> {
    let mut by_fullness: Vec<&Row> = rows.iter().collect();
    by_fullness.sort_by_key(|row| std::cmp::Reverse(row.len()));
    let mut columns: Vec<Range<f64>> = Vec::new();
    for own in by_fullness.into_iter().flatten().map(extent) {
        let mut overlapped = columns.iter_mut().filter(|column| overlaps(column, &own));
        match (overlapped.next(), overlapped.next()) {
            (None, _) => columns.push(own),
            (Some(column), None) => *column = column.start.min(own.start)..column.end.max(own.end),
            (Some(_), Some(_)) => {}
        }
    }
    columns.sort_by(|a, b| a.start.total_cmp(&b.start));
    join_headings_with_values(rows, &columns)
}

/// Joins two neighbouring columns if one has only a heading and the other has none. A heading at the left of a wide
/// column and figures at its right do not overlap, and would otherwise be taken for two columns.
fn join_headings_with_values(rows: &[Row], columns: &[Range<f64>]) -> Vec<Range<f64>> {
    let mut has_heading = vec![false; columns.len()];
    let mut has_value = vec![false; columns.len()];
    for (index, row) in rows.iter().enumerate() {
        let has = if index == 0 { &mut has_heading } else { &mut has_value };
        row.iter().for_each(|segment| has[column_of(segment, columns)] = true);
    }
    let mut joined = Vec::new();
    let mut index = 0;
    while let Some(column) = columns.get(index) {
        let is_pair = has_heading[index] && !has_value[index] && has_heading.get(index + 1) == Some(&false);
        let last = index + usize::from(is_pair);
        joined.push(column.start..columns[last].end);
        index = last + 1;
    }
    joined
}

fn column_of(segment: &Segment, columns: &[Range<f64>]) -> usize {
    columns.iter().position(|column| overlaps(column, &extent(segment))).unwrap_or(0)
}

fn extent(segment: &Segment) -> Range<f64> {
    segment.left..segment.right
}

fn overlaps(one: &Range<f64>, other: &Range<f64>) -> bool {
    one.start <= other.end && other.start <= one.end
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::extraction::writer::text_written_by;

    fn laid_out(texts: &[(u32, u32, &str)]) -> String {
        text_written_by(|out| write(texts.iter().map(Segment::for_test).collect(), out))
    }

    #[test]
    fn figures_at_the_right_of_their_columns_stay_under_their_headings() {
        let texts = [
            (0, 1, "Item"),
            (100, 1, "Debit"),
            (200, 1, "Credit"),
            (0, 2, "Rent"),
            (180, 2, "900"),
            (0, 3, "Sale"),
            (280, 3, "250"),
            (180, 4, "900"),
            (0, 5, "A sentence that runs under all the columns."),
        ];
        assert_eq!(
            laid_out(&texts),
            "| Item | Debit | Credit |\n| Rent | 900 | |\n| Sale | | 250 |\n| | 900 | |\n\nA sentence that runs under all the columns.\n"
        );
    }

    #[test]
    fn the_columns_of_an_article_are_read_one_after_the_other() {
        let column = |left, text| (1..=6).map(move |line| (left, line, text));
        let texts: Vec<_> = column(0, "the left column has these words")
            .chain(column(300, "the right column has other words"))
            .collect();
        let expected = "the left column has these words\n".repeat(6)
            + "\n"
            + &"the right column has other words\n".repeat(6);
        assert_eq!(laid_out(&texts), expected);
    }
}
