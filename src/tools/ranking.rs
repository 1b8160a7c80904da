//! Ranks short descriptions, such as those of skills and agents, by the words of a query.

use std::cmp::Reverse;

use crate::documents::fold_case;
use crate::messages::text::{clip, count};

/// Returns the indexes of the lines that contain any word of the query, the best match first. A rare word counts for
/// more than a common one. An empty query matches every line.
pub fn rank(lines: &[String], query: &str) -> Vec<usize> {
    let query = fold_case(query);
    let words = query.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).take(50);
    let folded: Vec<String> = lines.iter().map(|line| fold_case(line)).collect();
    let mut scores = vec![usize::from(words.clone().next().is_none()); lines.len()];
    for word in words.map(|word| word.strip_suffix('s').filter(|stem| stem.len() > 2).unwrap_or(word)) {
        let matching_lines: Vec<usize> = (0..lines.len()).filter(|at| folded[*at].contains(word)).collect();
        for &at in &matching_lines {
            scores[at] += 100 * lines.len() / matching_lines.len();
        }
    }
    let mut found: Vec<usize> = (0..lines.len()).filter(|at| scores[*at] > 0).collect();
    found.sort_by_key(|at| Reverse(scores[*at]));
    found
}

/// Returns the lines that match the query, as far as they fit. `noun` says what a line describes.
pub(super) fn search(lines: &[String], query: &str, noun: &str, mut chars_left: usize) -> String {
    const MAX_SHOWN: usize = 100;
    let found = rank(lines, query);
    let mut shown = Vec::new();
    for line in
        found.iter().map(|at| &lines[*at]).take(if query.trim().is_empty() { usize::MAX } else { MAX_SHOWN })
    {
        let Some(left) = chars_left.checked_sub(line.chars().count() + 1) else { break };
        chars_left = left;
        shown.push(line.as_str());
    }
    match found.len() - shown.len() {
        _ if found.is_empty() => format!("No {noun} matches \"{}\".", clip(query, 100)),
        0 => shown.join("\n"),
        more => {
            format!("{}\n[{}; narrow it with query]", shown.join("\n"), count(more, &format!("more {noun}")))
        }
    }
}
