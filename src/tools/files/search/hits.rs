//! Collects the lines of a search's result, as far as they fit.

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;

use crate::config::Secrets;
use crate::messages::text::{clip, tail};

const MAX_LINE_CHARS: usize = 400;
/// The number of characters of a long line that are shown before its first match.
const LEAD_CHARS: usize = 120;

/// The lines of the result so far, and how much more fits.
pub struct Hits {
    pub text: String,
    matches_left: usize,
    chars_left: usize,
    /// The reason why the search stopped early, if it did.
    pub stop_reason: Option<String>,
}

impl Hits {
    pub fn new(max_matches: usize, max_chars: usize) -> Self {
        Self { text: String::new(), matches_left: max_matches, chars_left: max_chars, stop_reason: None }
    }

    /// Adds a match if it fits, and returns whether the search should go on.
    pub fn add(&mut self, line: &str) -> bool {
        match self.matches_left.checked_sub(1) {
            Some(left) => self.matches_left = left,
            None => self.stop_reason = Some("there are more matches than head_limit".to_owned()),
        }
        self.stop_reason.is_none() && self.add_context(line)
    }

    /// Works like [`Self::add`], for a line that does not count as a match.
    pub fn add_context(&mut self, line: &str) -> bool {
        match self.chars_left.checked_sub(line.chars().count() + 1) {
            Some(left) => {
                self.chars_left = left;
                self.text.extend([line, "\n"]);
            }
            None => self.stop_reason = Some("there are more matches than fit in a result".to_owned()),
        }
        self.stop_reason.is_none()
    }
}

/// Returns the line or, if it is long, the part that shows its first match.
pub fn around_match(line: &str, matcher: &RegexMatcher) -> String {
    if line.trim_end().chars().nth(MAX_LINE_CHARS).is_none() {
        return line.trim_end().to_owned();
    }
    let found = matcher.find(line.as_bytes()).ok().flatten().map(|found| found.start());
    // The match is gone if it lay in a secret.
    let start = found.or_else(|| line.find(Secrets::MARK)).unwrap_or(0);
    let (before, from_match) = line.split_at(line.floor_char_boundary(start));
    let lead = tail(before, LEAD_CHARS);
    let gap = if lead.len() < before.len() { "…" } else { "" };
    let chars_left = MAX_LINE_CHARS - gap.chars().count() - lead.chars().count();
    format!("{gap}{lead}{}", clip(from_match.trim_end(), chars_left))
}
