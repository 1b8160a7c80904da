//! Uses the borders that a page draws to join the lines of a table's cell whose text wraps.

use std::collections::HashMap;
use std::ops::Range;

use hayro::kurbo::Line;

use super::segments::Segment;

/// A line whose ends differ by less than this many points across its direction is straight.
const TOLERANCE: f64 = 0.5;

/// A vertical or horizontal line, such as the border of a cell.
struct Rule {
    position: f64,
    extent: Range<f64>,
}

/// The straight lines on a page.
#[derive(Default)]
pub struct Rules {
    vertical: Vec<Rule>,
    horizontal: Vec<Rule>,
}

/// The segments between four rules.
struct Cell {
    width: f64,
    /// The indices of its segments, in the order in which they were drawn.
    members: Vec<usize>,
}

impl Rules {
    pub fn add(&mut self, Line { p0, p1 }: Line) {
        if (p0.x - p1.x).abs() < TOLERANCE {
            self.vertical.push(Rule { position: p0.x, extent: p0.y.min(p1.y)..p0.y.max(p1.y) });
        } else if (p0.y - p1.y).abs() < TOLERANCE {
            self.horizontal.push(Rule { position: p0.y, extent: p0.x.min(p1.x)..p0.x.max(p1.x) });
        }
    }

    /// Prepares the rules for the other methods. Call it once all have been added.
    pub fn sort(&mut self) {
        for rules in [&mut self.vertical, &mut self.horizontal] {
            rules.sort_by(|a, b| a.position.total_cmp(&b.position));
        }
    }

    pub fn has_one_between(&self, left: &Segment, right: &Segment) -> bool {
        let from = self.vertical.partition_point(|rule| rule.position < left.right);
        let mut between = self.vertical[from..].iter().take_while(|rule| rule.position <= right.left);
        right.turns == 0 && between.any(|rule| rule.extent.contains(&middle_height(right)))
    }

    /// Makes one segment of each cell in a bordered row, and puts those of a row on one baseline.
    pub fn join_cells(&self, mut segments: Vec<Segment>) -> Vec<Segment> {
        // The rows are kept under their top and bottom, and their cells under their left edge.
        let mut rows: HashMap<[i64; 2], HashMap<i64, Cell>> = HashMap::new();
        for (index, segment) in segments.iter_mut().enumerate().filter(|(_, segment)| segment.turns == 0) {
            let x = f64::midpoint(segment.left, segment.right);
            let y = middle_height(segment);
            let Some((across, down)) = nearest(&self.vertical, x, y).zip(nearest(&self.horizontal, y, x))
            else {
                continue;
            };
            segment.is_bordered = true;
            let row = rows.entry([down.start, down.end].map(|edge| edge.round() as i64)).or_default();
            let empty = Cell { width: across.end - across.start, members: Vec::new() };
            row.entry(across.start.round() as i64).or_insert(empty).members.push(index);
        }
        for row in rows.values() {
            // Many tables have borders around their columns, and none between their rows.
            let has_inner_rows = row.values().filter(|cell| !cell.is_running_text(&segments)).count() > 1;
            if row.len() > 1 && !has_inner_rows {
                join_row(row, &mut segments);
            }
        }
        segments.retain(|segment| !segment.text.is_empty());
        segments
    }
}

/// Returns the positions of the nearest rules on both sides of `position` that reach as far as `along`.
fn nearest(rules: &[Rule], position: f64, along: f64) -> Option<Range<f64>> {
    let (before, after) = rules.split_at(rules.partition_point(|rule| rule.position < position));
    let reaches = |rule: &&Rule| rule.extent.contains(&along);
    Some(before.iter().rfind(reaches)?.position..after.iter().find(reaches)?.position)
}

fn middle_height(segment: &Segment) -> f64 {
    segment.baseline - segment.size / 3.0
}

impl Cell {
    /// Returns whether each line ends only because the next word would not have fitted on it.
    fn is_running_text(&self, segments: &[Segment]) -> bool {
        self.members.windows(2).all(|pair| {
            let (upper, lower) = (&segments[pair[0]], &segments[pair[1]]);
            let first_word = lower.text.split(' ').next().unwrap_or_default();
            let word_width =
                (lower.right - lower.left) * (first_word.len() + 1) as f64 / lower.text.len() as f64;
            let padding = 2.0 * upper.size;
            lower.baseline > upper.baseline + upper.size / 2.0
                && upper.text.contains(char::is_alphabetic)
                && upper.right - upper.left + word_width + padding > self.width
        })
    }
}

/// Moves the text of each cell into its first segment, and leaves the others empty.
fn join_row(row: &HashMap<i64, Cell>, segments: &mut [Segment]) {
    let baselines = || row.values().flat_map(|cell| &cell.members).map(|index| segments[*index].baseline);
    let top = baselines().fold(f64::INFINITY, f64::min);
    let bottom = baselines().fold(top, f64::max);
    for cell in row.values() {
        let mut joined = Segment { baseline: top, depth: bottom - top, ..segments[cell.members[0]].clone() };
        for index in &cell.members[1..] {
            let line = &mut segments[*index];
            joined.text.extend([" ", &std::mem::take(&mut line.text)]);
            joined.left = joined.left.min(line.left);
            joined.right = joined.right.max(line.right);
        }
        segments[cell.members[0]] = joined;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Joins texts in a row of two cells that are each 100 points wide.
    fn joined(texts: &[(u32, u32, &str)]) -> Vec<String> {
        let mut rules = Rules::default();
        for edge in [0.0, 100.0, 200.0] {
            rules.add(Line::new((edge, 0.0), (edge, 200.0)));
            rules.add(Line::new((0.0, edge), (200.0, edge)));
        }
        rules.sort();
        rules
            .join_cells(texts.iter().map(Segment::for_test).collect())
            .into_iter()
            .map(|cell| cell.text)
            .collect()
    }

    #[test]
    fn lines_that_wrap_are_one_cell_and_rows_without_borders_stay_apart() {
        let wrapped = [(5, 1, "The supplier may"), (5, 2, "deliver late"), (105, 2, "900")];
        assert_eq!(joined(&wrapped), ["The supplier may deliver late", "900"]);
        let rows = [(5, 1, "Rent"), (105, 1, "900"), (5, 2, "Sales"), (105, 2, "250")];
        assert_eq!(joined(&rows), ["Rent", "900", "Sales", "250"]);
    }
}
