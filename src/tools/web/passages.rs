//! Picks the passages of a page that match a pattern, so that a question costs a model less than the whole page.

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};

use super::untrusted;
use crate::extraction::title_of_section;
use crate::messages::text::clip;
use crate::tools::ToolError;
use crate::tools::files::around_match;

const LINES_BEFORE: usize = 1;
const LINES_AFTER: usize = 3;
/// A line of a page is a whole paragraph. Only a longer one than this is cut.
const MAX_LINE_CHARS: usize = 1_200;
/// If nothing matches, this much of the page's start is shown.
const OPENING_CHARS: usize = 1_200;

/// Compiles a pattern, which matches in any letter case. An empty one gives `None`.
pub fn matcher(pattern: &str) -> Result<Option<RegexMatcher>, ToolError> {
    let compile = || RegexMatcherBuilder::new().case_insensitive(true).build(pattern);
    let matcher = (!pattern.is_empty()).then(compile).transpose();
    matcher.map_err(|error| format!("The pattern is not a valid regular expression: {error}").into())
}

/// Returns the lines around each match from `offset` on, as far as they fit in `room` characters. Each passage names
/// its offset, and the heading or page that it stands under.
pub fn matching(text: &str, matcher: &RegexMatcher, offset: usize, room: usize) -> String {
    let lines = lines_with_offsets(text);
    let matches: Vec<bool> = lines
        .iter()
        .map(|(at, line)| *at >= offset && matcher.is_match(line.as_bytes()) == Ok(true))
        .collect();
    let is_shown = |index: usize| {
        matches
            .iter()
            .take(index + LINES_BEFORE + 1)
            .skip(index.saturating_sub(LINES_AFTER))
            .any(|is_match| *is_match)
    };
    let mut passages = String::new();
    let mut used = 0;
    let mut heading = "";
    for (index, (at, line)) in lines.iter().enumerate() {
        if is_shown(index) {
            let is_first = index == 0 || !is_shown(index - 1);
            let place =
                if is_first { format!("\n[offset={at}] {}\n", clip(heading, 100)) } else { String::new() };
            let shown = if line.chars().count() > MAX_LINE_CHARS {
                around_match(line, matcher)
            } else {
                (*line).to_owned()
            };
            used += place.chars().count() + shown.chars().count() + 1;
            if used > room {
                return format!("{}\n[more match; go on with offset={at}]", untrusted(passages.trim()));
            }
            passages.extend([&place, &shown, "\n"]);
        }
        if line.starts_with('#') || title_of_section(line).is_some() {
            heading = line;
        }
    }
    let length = text.chars().count();
    match passages.trim() {
        "" => format!(
            "Nothing matches in its {length} characters. It begins:\n{}",
            untrusted(&clip(text, OPENING_CHARS))
        ),
        passages => format!("{}\n[those are all the matches in {length} characters]", untrusted(passages)),
    }
}

/// Returns the lines that are not blank, each with its offset in characters.
fn lines_with_offsets(text: &str) -> Vec<(usize, &str)> {
    let mut lines = Vec::new();
    let mut offset = 0;
    for line in text.split('\n') {
        if !line.trim().is_empty() {
            lines.push((offset, line));
        }
        offset += line.chars().count() + 1;
    }
    lines
}
