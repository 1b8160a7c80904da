//! A YAML value whose scalars are all text.

use saphyr_parser::{Event, Parser};
use serde_json::Value as Json;

use super::is_same_key;

const MAX_DEPTH: usize = 32;

/// A value from front matter. A missing value is an empty text.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(String),
    List(Vec<Value>),
    Map(Vec<(String, Value)>),
}

impl Default for Value {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Value {
    /// Reads a text that was not parsed as YAML. It still recognises a list or a quotation that is invalid YAML,
    /// such as `[#a, #b]` or `"C:\dir"`.
    pub(super) fn from_plain(text: String) -> Self {
        let between = |open: char, close: char| {
            text.strip_prefix(open)?.strip_suffix(close).filter(|inner| !inner.contains([open, close]))
        };
        if let Some(items) = between('[', ']') {
            return Self::List(
                items.split(',').map(|item| Self::from_plain(item.trim().to_owned())).collect(),
            );
        }
        let apostrophes = text.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\''));
        let quoted =
            between('"', '"').or(between('“', '”')).or(apostrophes.filter(|inner| !inner.contains("' ")));
        Self::Text(quoted.unwrap_or(&text).to_owned())
    }

    /// Converts a value that was read from JSON or TOML. Its scalars become text.
    pub fn from_json(json: &Json) -> Self {
        match json {
            Json::Null => Self::default(),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(Self::from_json).collect()),
            Json::Object(fields) => {
                Self::Map(fields.iter().map(|(key, value)| (key.clone(), Self::from_json(value))).collect())
            }
            Json::Bool(_) | Json::Number(_) => Self::Text(json.to_string()),
        }
    }

    /// Converts the value to JSON, in which every scalar is a string.
    pub fn to_json(&self) -> Json {
        match self {
            Self::Text(text) => text.trim().into(),
            Self::List(items) => items.iter().map(Self::to_json).collect(),
            Self::Map(fields) => fields.iter().map(|(key, value)| (key.clone(), value.to_json())).collect(),
        }
    }

    /// Returns a map's value for this key, or an empty text if there is none.
    pub fn get(&self, key: &str) -> Self {
        let Self::Map(fields) = self else { return Self::default() };
        fields
            .iter()
            .rfind(|(name, _)| is_same_key(name, key))
            .map(|(_, value)| value.clone())
            .unwrap_or_default()
    }

    /// Returns any value as text. A list is joined with commas, and a map has a line for each key.
    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.trim().to_owned(),
            Self::List(items) => items.iter().map(Self::text).collect::<Vec<_>>().join(", "),
            Self::Map(fields) => {
                let lines = fields.iter().map(|(key, value)| format!("{key}: {}", value.text()));
                lines.collect::<Vec<_>>().join("\n")
            }
        }
    }

    /// Returns the items of a list. A single value counts as a list of one, and empty values are left out.
    pub fn items(self) -> Vec<Self> {
        let items = if let Self::List(items) = self { items } else { vec![self] };
        items.into_iter().filter(|item| !item.text().is_empty()).collect()
    }

    /// Returns the items of a list, or the parts of a text between its commas and line ends.
    pub fn phrases(self) -> Vec<String> {
        match self {
            Self::Text(text) if text.is_empty() => Vec::new(),
            Self::Text(text) => split(&text, |c| c == ',' || c == '\n'),
            other => other.items().iter().map(Self::text).collect(),
        }
    }

    /// Works like [`Self::phrases`], but also splits at spaces that stand outside of brackets.
    pub fn words(self) -> Vec<String> {
        self.phrases().iter().flat_map(|phrase| split(phrase, char::is_whitespace)).collect()
    }

    /// Reads the value as a boolean, such as `true`, `no` or `1`.
    pub fn switch(&self) -> Option<bool> {
        match self.text().to_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true),
            "false" | "no" | "off" | "0" => Some(false),
            _ => None,
        }
    }
}

/// Splits a text at the separators that stand outside of brackets.
fn split(text: &str, is_separator: fn(char) -> bool) -> Vec<String> {
    let mut depth = 0usize;
    let parts = text.split(|c| {
        depth = match c {
            '(' | '[' => depth + 1,
            ')' | ']' => depth.saturating_sub(1),
            _ => depth,
        };
        depth == 0 && is_separator(c)
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

/// Parses YAML as any standard parser would. The error has the line, counted from 1, and a message.
pub fn parse_strictly(yaml: &str) -> Result<Value, (usize, String)> {
    // For each open list or map: whether it is a map, and its nodes so far.
    let mut open: Vec<(bool, Vec<Value>)> = vec![(false, Vec::new())];
    for event in Parser::new_from_str(yaml) {
        let (event, span) = event.map_err(|error| (error.marker().line(), error.info().to_owned()))?;
        let node = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if open.len() > MAX_DEPTH => {
                return Err((span.start.line(), format!("it is nested more than {MAX_DEPTH} deep")));
            }
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                open.push((matches!(event, Event::MappingStart(..)), Vec::new()));
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => match open.pop().unwrap_or_default() {
                (true, nodes) => {
                    Value::Map(nodes.chunks_exact(2).map(|pair| (pair[0].text(), pair[1].clone())).collect())
                }
                (false, nodes) => Value::List(nodes),
            },
            Event::Scalar(text, ..) if span.is_empty() && text == "~" => Value::default(),
            Event::Scalar(text, ..) => Value::Text(text.into_owned()),
            Event::Alias(_) => return Err((span.start.line(), "aliases are not supported".to_owned())),
            _ => continue,
        };
        if let Some((_, nodes)) = open.last_mut() {
            nodes.push(node);
        }
    }
    Ok(open.pop().and_then(|(_, mut nodes)| nodes.pop()).unwrap_or_default())
}
