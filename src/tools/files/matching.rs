//! Finds where a patch applies, or explains why it does not.

use std::ops::Range;

use super::numbered;
use crate::messages::text::{clip, head};

/// Limits the search for the closest text, so that a failed patch stays quick.
const MAX_LINES_COMPARED: usize = 50_000;
const MAX_LINES_SHOWN: usize = 12;

/// The ranges to replace and their replacement, narrowed to the part that differs.
#[derive(Debug, PartialEq)]
pub struct Replacement {
    pub ranges: Vec<Range<usize>>,
    pub new: String,
    /// Where the matches are, in words such as "lines 3, 8".
    pub location: String,
}

/// Finds `old` in `text`, whose lines must end in plain line feeds. If `old` was pasted with line numbers, it is
/// tried again without them. The error is a message for the model.
pub fn find(text: &str, old: &str, new: &str, replace_all: bool) -> Result<Replacement, String> {
    let mut old = old.replace("\r\n", "\n");
    let mut new = new.replace("\r\n", "\n");
    if old.is_empty() {
        return Err("old_string is empty. Quote the text next to the place, or use write_file.".to_owned());
    }
    let mut starts = occurrences(text, &old, replace_all);
    if starts.is_empty() && old.lines().all(|line| without_number(line).is_some()) {
        old = strip_numbers(&old);
        new = strip_numbers(&new);
        starts = occurrences(text, &old, replace_all);
        // What follows a line number begins a line.
        starts.retain(|&at| at == 0 || text.as_bytes()[at - 1] == b'\n');
    }
    if starts.is_empty() {
        return Err(format!("old_string is not in it.{}", closest(text, &old)));
    }
    let location = describe_lines(text, &starts);
    if starts.len() > 1 && !replace_all {
        return Err(format!(
            "old_string occurs at {location}. Quote more of the text around it, or set replace_all."
        ));
    }
    if old == new {
        return Err("old_string and new_string are the same.".to_owned());
    }
    let same_start = shared_length(old.chars(), new.chars());
    let old = old.split_at(same_start).1;
    let new = new.split_at(same_start).1;
    let same_end = shared_length(old.chars().rev(), new.chars().rev());
    let ranges = starts.iter().map(|at| at + same_start..at + same_start + old.len() - same_end).collect();
    Ok(Replacement { ranges, new: new.split_at(new.len() - same_end).0.to_owned(), location })
}

/// Returns the byte offsets at which `old` occurs. A match that overlaps the only other one is included for a
/// single replacement, since it makes that replacement ambiguous.
fn occurrences(text: &str, old: &str, replace_all: bool) -> Vec<usize> {
    let Some(first_char) = old.chars().next() else { return Vec::new() };
    let mut starts: Vec<usize> = text.match_indices(old).map(|(at, _)| at).collect();
    if let ([only], false) = (starts.as_slice(), replace_all) {
        let next = only + first_char.len_utf8();
        starts.extend(text.split_at(next).1.find(old).map(|distance| next + distance));
    }
    starts
}

/// Returns the length in bytes of the common prefix of two sequences of characters.
fn shared_length(a: impl Iterator<Item = char>, b: impl Iterator<Item = char>) -> usize {
    a.zip(b).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

/// Returns the rest of a line that begins with a line number, as `read_file`, `cat -n` or `grep -n` prints it.
fn without_number(line: &str) -> Option<&str> {
    let rest = line.trim_start_matches(' ').strip_prefix(|c: char| c.is_ascii_digit())?;
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    ["\t", "→", ": ", ":", " | ", "| ", "|"].into_iter().find_map(|separator| rest.strip_prefix(separator))
}

fn strip_numbers(text: &str) -> String {
    text.split_inclusive('\n').map(|line| without_number(line).unwrap_or(line)).collect()
}

fn describe_lines(text: &str, starts: &[usize]) -> String {
    let line = |&at: &usize| (memchr::memchr_iter(b'\n', &text.as_bytes()[..at]).count() + 1).to_string();
    let lines = starts.iter().take(10).map(line).collect::<Vec<_>>().join(", ");
    match starts.len() {
        1 => format!("line {lines}"),
        2..=10 => format!("lines {lines}"),
        all => format!("lines {lines} and {} more places", all - 10),
    }
}

/// Returns a hint that shows the lines of `text` around the one that is most like the longest line of `old`.
pub fn closest(text: &str, old: &str) -> String {
    let Some((lead, anchor)) = old.lines().enumerate().max_by_key(|(_, line)| line.trim().len()) else {
        return String::new();
    };
    let similarity = |line: &str| strsim::sorensen_dice(head(line.trim(), 200), head(anchor.trim(), 200));
    let scored = text.lines().take(MAX_LINES_COMPARED).map(similarity).enumerate();
    let best = scored.reduce(|best, next| if next.1 > best.1 { next } else { best });
    let Some((at, _)) = best.filter(|(_, similarity)| *similarity >= 0.3) else {
        return " Nothing in it is similar; read the file again.".to_owned();
    };
    let lines = text.lines().zip(1..).skip(at.saturating_sub(lead.min(MAX_LINES_SHOWN / 2)));
    let shown = lines.take(old.lines().count().min(MAX_LINES_SHOWN));
    let shown: String = shown.map(|(line, number)| numbered(number, &clip(line, 200))).collect();
    format!(" Spaces and tabs must match too. The closest text is:\n{shown}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(text: &str, old: &str, new: &str) -> Result<String, String> {
        let found = find(text, old, new, false)?;
        let mut text = text.to_owned();
        text.replace_range(found.ranges[0].clone(), &found.new);
        Ok(text)
    }

    #[test]
    fn pasted_line_numbers_are_dropped_only_when_they_are_not_the_text() {
        assert_eq!(apply("a\nb\nc\n", "  2\tb\n  3\tc", "  2\tB\nnew\n  3\tc").unwrap(), "a\nB\nnew\nc\n");
        assert_eq!(apply("1\ta\n2\tb\n", "2\tb", "2\tB").unwrap(), "1\ta\n2\tB\n");
        assert!(apply("2: foo\n", "1: foo", "1: bar").is_err());
    }

    #[test]
    fn an_ambiguous_patch_gives_the_lines() {
        assert!(apply("x\ny\nx\n", "x", "z").unwrap_err().contains("lines 1, 3"));
        assert!(apply("}\n}\n}\n", "}\n}", "}").unwrap_err().contains("lines 1, 2"));
    }

    #[test]
    fn a_miss_shows_the_closest_text() {
        let error =
            apply("one\n\tlet total = sum(items);\nthree\n", "    let total = sum(item);", "").unwrap_err();
        assert!(error.contains("2\t\tlet total = sum(items);"), "{error}");
    }

    #[test]
    fn only_what_differs_is_replaced() {
        let found = find("aé-éa", "aé-éa", "aé+éa", false).unwrap();
        assert_eq!((found.ranges[0].clone(), found.new.as_str()), (3..4, "+"));
        assert_eq!(apply("aa", "aa", "aaa").unwrap(), "aaa");
    }
}
