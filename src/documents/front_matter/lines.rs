//! Cuts YAML into its keys by indentation, and reads the values that a strict parser would refuse.

use super::value::{Value, parse_strictly};

const MAX_DEPTH: usize = 8;
const MAX_KEY_BYTES: usize = 100;

/// A line, or the rest of one, without its line end.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub text: &'a str,
    /// The offset of `text` in the whole document.
    pub start: usize,
}

/// A key or a list item, with all that belongs to it.
pub struct Field<'a> {
    /// The key, which is empty for a list item.
    pub key: &'a str,
    pub line: Line<'a>,
    /// The part of `line` that follows the colon or the dash.
    pub first: Line<'a>,
    /// The further lines that belong to the value.
    pub rest: Vec<Line<'a>>,
}

/// Splits a text into its lines.
pub fn of(text: &str) -> impl Iterator<Item = Line<'_>> {
    text.split_inclusive('\n').scan(0, |next, line| {
        let start = std::mem::replace(next, *next + line.len());
        Some(Line { text: line.trim_end_matches('\n'), start })
    })
}

/// Groups lines into keys. A line that is not a key belongs to the key before it, even if it is not indented.
pub fn fields<'a>(lines: &[Line<'a>]) -> Vec<Field<'a>> {
    group(lines, |line, last| {
        let (key, first) = line.key()?;
        // One stray space does not make a key a part of the finished value above it.
        let is_stray = |last: &Field| line.indent() == last.line.indent() + 1 && last.is_whole_in_one_line();
        last.is_none_or(|last| line.indent() <= last.line.indent() || is_stray(last)).then_some((key, first))
    })
}

/// Groups lines into fields. `opens` returns the key and the start of the value if a line begins a new field.
fn group<'a>(
    lines: &[Line<'a>],
    opens: impl Fn(Line<'a>, Option<&Field>) -> Option<(&'a str, Line<'a>)>,
) -> Vec<Field<'a>> {
    let mut fields: Vec<Field> = Vec::new();
    for &line in lines {
        match opens(line, fields.last()) {
            Some((key, first)) => fields.push(Field { key, line, first, rest: Vec::new() }),
            None => {
                if let Some(field) = fields.last_mut() {
                    field.rest.push(line);
                }
            }
        }
    }
    fields
}

impl<'a> Line<'a> {
    /// Returns the offset at which the next line starts.
    pub fn end(self) -> usize {
        self.start + self.text.len() + 1
    }

    /// Returns the white space at the start of the line.
    pub fn indentation(self) -> &'a str {
        self.text.strip_suffix(self.text.trim_start()).unwrap_or_default()
    }

    pub fn indent(self) -> usize {
        self.indentation().chars().map(|c| if c == '\t' { 4 } else { 1 }).sum()
    }

    pub fn has_content(self) -> bool {
        !self.text.trim().is_empty() && !self.text.trim_start().starts_with('#')
    }

    /// Returns the key and the rest of the line, if the line looks like `key: value`.
    pub fn key(self) -> Option<(&'a str, Self)> {
        let (written, after) = self.text.split_once([':', '：'])?;
        let key = written.trim().trim_matches(['"', '\'']);
        let is_word = key.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let is_spaced = after.is_empty() || after.starts_with(char::is_whitespace);
        let is_key = !key.is_empty()
            && key.len() <= MAX_KEY_BYTES
            && !key.starts_with(['-', '#', '[', '{'])
            && (is_spaced || (is_word && key.starts_with(char::is_alphabetic) && !after.starts_with("//")));
        is_key.then(|| (key, self.tail(after)))
    }

    /// Returns the rest of the line, if the line looks like `- item`.
    fn item(self) -> Option<Self> {
        let after = self.text.trim_start().strip_prefix('-')?;
        (after.is_empty() || after.starts_with(char::is_whitespace)).then(|| self.tail(after))
    }

    /// Returns `rest`, which must be a suffix of this line, as a line of its own without leading space.
    fn tail(self, rest: &'a str) -> Self {
        let text = rest.trim_start();
        Self { text, start: self.start + self.text.len() - text.len() }
    }

    /// Returns the trimmed line without its comment. A `#` that is directly followed by a word is a tag or a
    /// number, and starts no comment.
    pub fn without_comment(self) -> &'a str {
        let mut marks = self.text.match_indices('#').map(|(at, _)| self.text.split_at(at));
        let comment = marks.find(|(before, mark)| {
            let is_separator = |c: Option<char>| c.is_none_or(char::is_whitespace);
            is_separator(before.chars().next_back()) && is_separator(mark.chars().nth(1))
        });
        comment.map_or(self.text, |(before, _)| before).trim()
    }
}

impl<'a> Field<'a> {
    pub fn value(&self) -> Value {
        self.value_to_depth(MAX_DEPTH)
    }

    /// Returns the items if the value is a list with a dash for each item, and otherwise nothing.
    pub fn items(&self) -> Vec<Field<'a>> {
        let first = self.rest.iter().find(|line| line.has_content());
        if !self.first.without_comment().is_empty() || first.is_none_or(|line| line.item().is_none()) {
            return Vec::new();
        }
        group(&self.rest, |line, last| {
            let is_sibling =
                |last: &Field| line.indent() <= last.line.indent() || last.is_whole_in_one_line();
            line.item().filter(|_| last.is_none_or(is_sibling)).map(|first| ("", first))
        })
    }

    /// Returns the last line that holds a part of the value.
    pub fn last_line(&self) -> Line<'a> {
        self.rest.iter().rfind(|line| line.has_content()).copied().unwrap_or(self.line)
    }

    /// Returns the value as YAML reads unquoted text: a line end becomes a space, and an empty line becomes a line
    /// end.
    pub fn plain(&self) -> String {
        let lines = self.rest.iter().filter(|line| line.has_content() || line.text.trim().is_empty());
        let lines: Vec<&str> =
            [&self.first].into_iter().chain(lines).map(|line| line.without_comment()).collect();
        let paragraphs = lines.split(|line| line.is_empty()).filter(|lines| !lines.is_empty());
        paragraphs.map(|lines| lines.join(" ")).collect::<Vec<_>>().join("\n")
    }

    fn is_whole_in_one_line(&self) -> bool {
        let text = self.first.without_comment();
        !text.is_empty()
            && !text.starts_with(['|', '>'])
            && !text.ends_with(':')
            && !self.rest.iter().any(|line| line.has_content())
    }

    /// Reads the value. Whatever is nested more than `depth` levels deep stays plain text.
    fn value_to_depth(&self, depth: usize) -> Value {
        let Some(depth) = depth.checked_sub(1) else { return Value::Text(self.plain()) };
        let map = |fields: Vec<Field>| {
            Value::Map(
                fields.iter().map(|field| (field.key.to_owned(), field.value_to_depth(depth))).collect(),
            )
        };
        let is_key = |line: &Line| {
            line.key().is_some_and(|(key, _)| !key.contains(' ') && line.text.contains(&format!("{key}: ")))
                || line.text.trim_end().ends_with(':')
        };
        let first = self.first.without_comment();
        if first.is_empty() {
            let mut below = self.rest.iter().skip_while(|line| !line.has_content());
            return match (self.items(), below.next()) {
                (_, None) => Value::default(),
                (items, _) if !items.is_empty() => {
                    Value::List(items.iter().map(|item| item.value_to_depth(depth)).collect())
                }
                (_, Some(line)) if is_key(line) => map(fields(&self.rest)),
                (_, Some(line)) => {
                    let first = line.tail(line.text);
                    let rest = below.copied().collect();
                    Field { key: self.key, line: *line, first, rest }.value_to_depth(depth)
                }
            };
        }
        if let Some(value) = self.as_yaml() {
            return value;
        }
        if let Some((key, first)) =
            (self.key.is_empty() && is_key(&self.first)).then(|| self.first.key()).flatten()
        {
            let opening = Field { key, line: self.first, first, rest: Vec::new() };
            return map([opening].into_iter().chain(fields(&self.rest)).collect());
        }
        match self.plain() {
            text if matches!(text.as_str(), "~" | "null" | "Null" | "NULL") => Value::default(),
            text => Value::from_plain(text),
        }
    }

    /// Hands a value with quotes, brackets or a block scalar to a real YAML parser. Returns `None` for any other
    /// value, and if that parser refuses it.
    fn as_yaml(&self) -> Option<Value> {
        let first = self.first.text.trim_end();
        if !first.starts_with(['"', '\'', '|', '>', '[', '{', '&']) || first.starts_with("[[") {
            return None;
        }
        let is_text = first.starts_with(['|', '>']);
        let lines = self
            .rest
            .iter()
            .filter(|line| !line.text.trim_start().starts_with('#') || line.indent() > self.line.indent());
        let indents = lines.clone().filter(|line| !line.text.trim().is_empty()).map(|line| line.indent());
        let indentation = indents.min().unwrap_or(0);
        let indented = lines.map(|line| {
            let indent = if is_text { line.indent().saturating_sub(indentation) } else { 0 };
            format!("\n  {:indent$}{}", "", line.text.trim_start())
        });
        // To YAML, a stray carriage return would end the line.
        let yaml = format!("k: {first}{}\n", indented.collect::<String>()).replace('\r', " ");
        if let Ok(mapping) = parse_strictly(&yaml) {
            return Some(mapping.get("k"));
        } else if !self.is_whole_in_one_line() {
            return None;
        }
        // A comment may hold a character that YAML forbids, and must not cost the value.
        let without_comments = format!("k: {}\n", self.plain().replace('\r', " "));
        Some(parse_strictly(&without_comments).ok()?.get("k"))
    }
}
