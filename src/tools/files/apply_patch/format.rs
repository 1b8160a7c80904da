//! Parses and applies the patch format that OpenAI's models are trained on.
//!
//! A patch has a section for each file. A hunk has no line numbers: it is placed by its unchanged lines, and by the
//! `@@` lines before it, each of which names an earlier line such as the head of a function.

use std::ops::Range;

use crate::messages::text::clip;
use crate::tools::files::matching::closest;

/// What a patch does to one file.
#[derive(Debug, PartialEq)]
pub enum Operation {
    Add { path: String, text: String },
    Delete { path: String },
    Update { path: String, move_to: Option<String>, hunks: Vec<Hunk> },
}

#[derive(Debug, Default, PartialEq)]
pub struct Hunk {
    anchors: Vec<String>,
    /// Each line with its sign, which is a space, `-` or `+`.
    pub lines: Vec<(char, String)>,
    is_at_end: bool,
}

/// Parses a patch. Text around its `Begin` and `End` lines, such as a here-document's markers, is ignored.
pub fn parse(patch: &str) -> Result<Vec<Operation>, String> {
    let is_heading = |line: &&str| {
        ["*** Add File:", "*** Delete File:", "*** Update File:"].iter().any(|start| line.starts_with(start))
    };
    let lines = patch.trim().lines().skip_while(|line| !is_heading(line));
    let mut operations = Vec::new();
    for line in lines.take_while(|line| line.trim_end() != "*** End Patch") {
        let path_after = |heading: &str| line.strip_prefix(heading).map(|path| path.trim().to_owned());
        if let Some(path) = path_after("*** Add File:") {
            operations.push(Operation::Add { path, text: String::new() });
        } else if let Some(path) = path_after("*** Delete File:") {
            operations.push(Operation::Delete { path });
        } else if let Some(path) = path_after("*** Update File:") {
            operations.push(Operation::Update { path, move_to: None, hunks: Vec::new() });
        } else if let Some(operation) = operations.last_mut() {
            operation.add_line(line)?;
        }
    }
    if operations.is_empty() {
        return Err(
            "it has no `*** Update File: PATH`, `*** Add File: PATH` or `*** Delete File: PATH` line"
                .to_owned(),
        );
    }
    Ok(operations)
}

impl Operation {
    pub fn paths(&self) -> Vec<String> {
        match self {
            Self::Add { path, .. } | Self::Delete { path } => vec![path.clone()],
            Self::Update { path, move_to, .. } => [path].into_iter().chain(move_to).cloned().collect(),
        }
    }

    fn add_line(&mut self, line: &str) -> Result<(), String> {
        let unexpected =
            |expected: &str| Err(format!("the line {:?} must begin with {expected}", clip(line, 100)));
        match self {
            // An empty line between two sections belongs to neither.
            Self::Add { .. } | Self::Delete { .. } if line.is_empty() => {}
            Self::Add { text, .. } => match line.strip_prefix('+') {
                Some(added) => text.extend([added, "\n"]),
                None => return unexpected("+"),
            },
            Self::Delete { .. } => {}
            Self::Update { move_to, .. } if line.starts_with("*** Move to:") => {
                *move_to = line.split_once(':').map(|(_, path)| path.trim().to_owned());
            }
            Self::Update { hunks, .. } => {
                if hunks.last().is_none_or(|hunk| line.starts_with("@@") && !hunk.lines.is_empty()) {
                    hunks.push(Hunk::default());
                }
                let Some(hunk) = hunks.last_mut() else { return Ok(()) };
                let mut characters = line.chars();
                match characters.next().unwrap_or(' ') {
                    sign @ (' ' | '-' | '+') => hunk.lines.push((sign, characters.collect())),
                    _ if line.trim_end() == "*** End of File" => hunk.is_at_end = true,
                    _ if line.starts_with("@@") => hunk.anchors.extend(anchor_in(line)),
                    '\\' => {}
                    _ => return unexpected("a space, + or -"),
                }
            }
        }
        Ok(())
    }
}

/// Returns the line that an `@@` line names. The line numbers of a unified diff are dropped, and so is its heading,
/// which may lie inside the hunk.
fn anchor_in(line: &str) -> Option<String> {
    let text = line.trim_start_matches('@').trim();
    let has_numbers = text.starts_with('-') && text.contains("@@");
    (!text.is_empty() && !has_numbers).then(|| text.to_owned())
}

/// Returns the text with the hunks applied. Its lines must end in plain line feeds.
pub fn apply(text: &str, hunks: &[Hunk]) -> Result<String, String> {
    let lines: Vec<&str> = text.lines().collect();
    let mut result: Vec<&str> = Vec::new();
    let mut done = 0;
    for (hunk, number) in hunks.iter().zip(1..) {
        let place = hunk.locate(&lines, done).ok_or_else(|| {
            let expected = hunk.old_lines().join("\n");
            format!(
                "hunk {number} does not match, or comes before an earlier one.{}",
                closest(text, &expected)
            )
        })?;
        result.extend(&lines[done..place.start]);
        let mut old_lines = lines[place.clone()].iter();
        for (sign, line) in &hunk.lines {
            match sign {
                '+' => result.push(line),
                // An unchanged line is taken from the file, since it may have matched only loosely.
                ' ' => result.extend(old_lines.next()),
                _ => _ = old_lines.next(),
            }
        }
        done = place.end;
    }
    result.extend(&lines[done..]);
    let has_last_line_end = !result.is_empty() && (text.is_empty() || text.ends_with('\n'));
    Ok(result.join("\n") + if has_last_line_end { "\n" } else { "" })
}

impl Hunk {
    /// Returns the lines that the hunk expects. Empty unchanged lines at its end are left out, since they are often
    /// only a gap in the patch.
    fn old_lines(&self) -> Vec<&str> {
        let gap = self.lines.iter().rev().take_while(|(sign, line)| *sign == ' ' && line.is_empty()).count();
        let lines = self.lines.iter().take(self.lines.len() - gap);
        lines.filter(|(sign, _)| *sign != '+').map(|(_, line)| line.as_str()).collect()
    }

    /// Returns the lines that the hunk replaces, which lie at or after line `from`.
    fn locate(&self, lines: &[&str], mut from: usize) -> Option<Range<usize>> {
        for anchor in &self.anchors {
            let position = |is_anchor: &dyn Fn(&str) -> bool, from: usize| {
                (from..lines.len()).find(|at| is_anchor(lines[*at].trim()))
            };
            let exact = position(&|line| line == anchor, from);
            from = match exact.or_else(|| position(&|line| line.starts_with(anchor), from)) {
                Some(at) => at,
                // Two hunks in one function both name it.
                None => position(&|line| line.starts_with(anchor), 0).map(|_| from)?,
            };
        }
        let old = self.old_lines();
        if old.is_empty() {
            let at = if self.anchors.is_empty() { lines.len() } else { lines.len().min(from + 1) };
            return Some(at..at);
        }
        let last = lines.len().checked_sub(old.len())?;
        let starts =
            || self.is_at_end.then_some(last).filter(|last| *last >= from).into_iter().chain(from..=last);
        let comparisons: [fn(&str) -> &str; 3] = [|line| line, str::trim_end, str::trim];
        let start = comparisons.into_iter().find_map(|normal| {
            starts()
                .find(|start| old.iter().zip(&lines[*start..]).all(|(old, line)| normal(old) == normal(line)))
        })?;
        Some(start..start + old.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn update(text: &str, body: &str) -> Result<String, String> {
        match &parse(&format!("*** Begin Patch\n*** Update File: a\n{body}\n*** End Patch"))?[..] {
            [Operation::Update { hunks, .. }] => apply(text, hunks),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn an_anchor_chooses_among_equal_lines() {
        let text = "def a():\n    return 1\ndef b():\n    return 1\n";
        let expected = "def a():\n    return 1\ndef b():\n    return 2\n";
        assert_eq!(update(text, "@@ def b():\n-    return 1\n+    return 2").unwrap(), expected);
        assert_eq!(update(text, "@@ def b\n def b():\n-    return 1\n+    return 2\n").unwrap(), expected);
        assert_eq!(update(text, "@@\n-    return 1\n+    return 2\n*** End of File").unwrap(), expected);
        assert!(update(text, "@@ def c():\n-    return 1\n+    return 2").is_err());
    }

    #[test]
    fn unchanged_lines_keep_their_spaces_and_the_file_its_last_line() {
        assert_eq!(update("\ta  \nb", "@@ -1,2 +1,2 @@\n     a\n-b\n+c").unwrap(), "\ta  \nc");
        assert_eq!(update("a\n", "@@\n+b").unwrap(), "a\nb\n");
    }

    #[test]
    fn a_miss_names_the_hunk_and_shows_the_closest_text() {
        let error = update("one\nlet total = 1;\n", "@@\n-one\n+1\n@@\n-let total = 2;\n+x").unwrap_err();
        assert!(error.contains("hunk 2") && error.contains("2\tlet total = 1;"), "{error}");
        assert!(update("a\n", "a").unwrap_err().contains("must begin with"));
        assert!(parse("--- a\n+++ b").unwrap_err().contains("*** Update File"));
    }
}
