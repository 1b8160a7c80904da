//! YAML front matter, read as its author meant it.
//!
//! Each key is read by itself, so a mistake costs at most that one value, and it remembers its place, so an edit
//! touches nothing else. Every scalar stays text: `no` and `1.10` are not made into something else.

mod edit;
mod lines;
#[cfg(test)]
mod tests;
mod value;

use std::ops::Range;

pub use edit::{list_lines, quote};
use lines::{Field, Line};
pub use value::{Value, parse_strictly};

pub struct FrontMatter<'a> {
    text: &'a str,
    fields: Vec<Field<'a>>,
    /// Between the two fences. `None` if there are none.
    block: Option<Range<usize>>,
    /// Where the body starts.
    end: usize,
    /// The text opens like front matter, and no line closes it.
    pub is_unclosed: bool,
}

impl<'a> FrontMatter<'a> {
    /// The text must have plain line feeds.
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
        let (mut inside, mut closing) = (Vec::new(), None);
        for line in lines {
            if closes(&line) {
                closing = Some(line);
                break;
            }
            inside.push(line);
        }
        // Otherwise the dashes are a rule across the page.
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

    /// For a file that is all YAML.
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

    /// The YAML, if there is any.
    pub fn source(&self) -> Option<&'a str> {
        self.text.get(self.block.clone()?)
    }

    pub fn body(&self) -> &'a str {
        self.text.get(self.end..).unwrap_or_default()
    }

    /// Empty if the key is missing.
    pub fn get(&self, key: &str) -> Value {
        self.field(key).map_or_else(Value::default, Field::value)
    }

    pub fn has(&self, key: &str) -> bool {
        self.field(key).is_some()
    }

    /// For a key that holds text, so that brackets in it are no list.
    pub fn text(&self, key: &str) -> String {
        match self.field(key) {
            Some(field) if field.first.text.starts_with(['[', '{']) => field.plain(),
            _ => self.get(key).text(),
        }
    }

    fn others(&self, keys: &[&str]) -> impl Iterator<Item = &Field<'a>> {
        self.fields.iter().filter(move |field| !keys.iter().any(|key| is_same_key(field.key, key)))
    }

    /// The values of all the other keys, as one text.
    pub fn values(&self, except: &[&str]) -> String {
        self.others(except).map(|field| field.plain() + "\n").collect()
    }

    /// The lines of all the other keys.
    pub fn without(&self, keys: &[&str]) -> String {
        self.others(keys)
            .filter_map(|field| self.text.get(field.line.start..field.last_line().end()))
            .collect()
    }

    /// Of two alike, the later one counts.
    fn field(&self, key: &str) -> Option<&Field<'a>> {
        self.fields.iter().rfind(|field| is_same_key(field.key, key))
    }
}

/// In any letter case, and with `-`, `_`, a space or nothing between the words.
fn is_same_key(one: &str, other: &str) -> bool {
    let letters = |key| str::chars(key).filter(|c| !"-_ ".contains(*c)).map(|c| c.to_ascii_lowercase());
    letters(one).eq(letters(other))
}

fn is_fence(line: &str) -> bool {
    let dashes = line.trim_matches(is_invisible);
    dashes.len() >= 3 && dashes.bytes().all(|byte| byte == b'-')
}

fn is_invisible(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}
