//! Reads YAML front matter leniently, as its author meant it, and edits it in place.
//!
//! `lines` cuts the text into keys by indentation, and each key is then parsed by itself. A mistake therefore costs
//! at most one value. Each key also remembers its position, so that `edit` can change it and nothing else.
//!
//! Every scalar stays text: `no` does not become a boolean, and `1.10` does not become a number.

mod edit;
mod lines;
#[cfg(test)]
mod tests;
mod value;

use std::ops::Range;

pub use edit::{list_lines, quote};
use lines::{Field, Line};
pub use value::{Value, parse_strictly};

/// A text that has been split into its front matter, if it has any, and its body.
pub struct FrontMatter<'a> {
    text: &'a str,
    fields: Vec<Field<'a>>,
    /// The range between the two `---` fences, or `None` if there are none.
    block: Option<Range<usize>>,
    /// The offset at which the body starts.
    end: usize,
    /// Whether the text opens like front matter, but no line closes it.
    pub is_unclosed: bool,
}

impl<'a> FrontMatter<'a> {
    /// Finds the front matter of a text, whose lines must end in `\n`.
    pub fn of(text: &'a str) -> Self {
        let none = Self { text, fields: Vec::new(), block: None, end: 0, is_unclosed: false };
        let mut lines = lines::of(text).skip_while(|line| match line.text.trim_matches(is_invisible) {
            "" => true,
            words => words.starts_with("<!--") && words.ends_with("-->"),
        });
        let Some(opening) = lines.next().filter(|line| is_fence(line.text)) else { return none };
        let closes = |line: &Line| {
            (is_fence(line.text) || line.text.trim() == "...") && line.indent() <= opening.indent() + 1
        };
        let mut inside = Vec::new();
        let mut closing = None;
        for line in lines {
            if closes(&line) {
                closing = Some(line);
                break;
            }
            inside.push(line);
        }
        // Unless a key follows them, the dashes are a horizontal rule.
        let first = inside.iter().find(|line| line.has_content());
        let has_heading = inside.iter().any(|line| line.text.starts_with('#'));
        if first.map_or(has_heading && inside.len() > 1, |line| line.key().is_none()) {
            return none;
        }
        let Some(closing) = closing else { return Self { is_unclosed: first.is_some(), ..none } };
        let block = Some(opening.end()..closing.start);
        Self {
            text,
            fields: lines::fields(&inside),
            block,
            end: closing.end().min(text.len()),
            is_unclosed: false,
        }
    }

    /// Reads a file that is all YAML, and needs no fences.
    pub fn of_yaml(text: &'a str) -> Self {
        let lines: Vec<Line> = lines::of(text).filter(|line| !is_fence(line.text)).collect();
        Self {
            text,
            fields: lines::fields(&lines),
            block: Some(0..text.len()),
            end: text.len(),
            is_unclosed: false,
        }
    }

    /// Returns the YAML between the fences, if there is any.
    pub fn source(&self) -> Option<&'a str> {
        self.text.get(self.block.clone()?)
    }

    pub fn body(&self) -> &'a str {
        self.text.get(self.end..).unwrap_or_default()
    }

    /// Returns a key's value, which is an empty text if the key is missing.
    pub fn get(&self, key: &str) -> Value {
        self.field(key).map_or_else(Value::default, Field::value)
    }

    /// Works like [`Self::get`] for a value that may be nested deeply. Valid YAML is read as a standard parser would.
    pub fn get_nested(&self, key: &str) -> Value {
        let source =
            self.field(key).and_then(|field| self.text.get(field.line.start..field.last_line().end()));
        source
            .and_then(|yaml| parse_strictly(yaml).ok())
            .map_or_else(|| self.get(key), |parsed| parsed.get(key))
    }

    pub fn has(&self, key: &str) -> bool {
        self.field(key).is_some()
    }

    /// Returns a key's value as text. Brackets in it are kept as they are, and not read as a list.
    pub fn text(&self, key: &str) -> String {
        match self.field(key) {
            Some(field) if field.first.text.starts_with(['[', '{']) => field.plain(),
            Some(field) => field.value().text(),
            None => String::new(),
        }
    }

    fn others(&self, keys: &[&str]) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(move |field| !keys.iter().any(|key| is_same_key(field.key, key)))
    }

    /// Returns the values of all keys but these, as one text.
    pub fn values(&self, except: &[&str]) -> String {
        self.others(except).map(|field| field.plain() + "\n").collect()
    }

    /// Returns the source lines of all keys but these.
    pub fn without(&self, keys: &[&str]) -> String {
        self.others(keys)
            .filter_map(|field| self.text.get(field.line.start..field.last_line().end()))
            .collect()
    }

    /// Finds a key. If it occurs twice, the later one counts.
    fn field(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.iter().rfind(|field| is_same_key(field.key, key))
    }
}

/// Compares two keys, ignoring letter case and any `-`, `_` or space between the words.
fn is_same_key(one: &str, other: &str) -> bool {
    // Each file is asked for dozens of keys that it lacks, and the first letters mostly settle that.
    if let ([first, ..], [others_first, ..]) = (one.as_bytes(), other.as_bytes())
        && first.is_ascii_alphabetic()
        && others_first.is_ascii_alphabetic()
        && !first.eq_ignore_ascii_case(others_first)
    {
        return false;
    }
    let letters = |key| {
        str::bytes(key)
            .filter(|byte| !matches!(byte, b'-' | b'_' | b' '))
            .map(|byte| byte.to_ascii_lowercase())
    };
    letters(one).eq(letters(other))
}

fn is_fence(line: &str) -> bool {
    let dashes = line.trim_matches(is_invisible);
    dashes.len() >= 3 && dashes.bytes().all(|byte| byte == b'-')
}

fn is_invisible(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}
