//! Reads a file of the Go hakase as that program does: keys in any letter case, and null for anything.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use chrono::DateTime;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::config::Home;
use crate::documents::{self, stamp};
use crate::messages::Timestamp;
use crate::messages::text::clip;

const MAX_BYTES: u64 = 64 << 20;

/// A file that holds one list.
pub struct Source {
    pub path: PathBuf,
    /// What the list holds, in the singular.
    pub noun: &'static str,
    /// One of these is in a record of the Go hakase, and rarely in that of another program with such a file.
    marks: &'static [&'static str],
}

pub struct Record(Map<String, Value>);

impl Source {
    pub fn jobs(home: &Home) -> Self {
        Self { path: home.path().join("cronjobs.json"), noun: "job", marks: &["schedule"] }
    }

    pub fn tasks(workspace: &Path) -> Self {
        Self {
            path: workspace.join("tasks.json"),
            noun: "task",
            marks: &["max_attempts", "version", "created_at"],
        }
    }

    /// Returns a text that changes whenever the file does, or `None` if there is no file.
    pub fn stamp(&self) -> Option<String> {
        self.path.metadata().ok().map(|file| stamp::of(&file).to_string())
    }

    /// Returns the list. It is empty if there is no file, or if the file is another program's.
    pub fn records(&self) -> Result<Vec<Record>, String> {
        let text = match documents::read(&self.path, MAX_BYTES) {
            Ok(text) if text.trim().is_empty() => return Ok(Vec::new()),
            Ok(text) => text,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            Err(error) => return Err(format!("it cannot be read: {error}")),
        };
        let whole = serde_json::from_str(&text).map_err(|error| format!("it is not valid JSON: {error}"))?;
        let Some(Value::Array(list)) = Record::of(whole).0.remove(&format!("{}s", self.noun)) else {
            return Ok(Vec::new());
        };
        let records: Vec<Record> = list.into_iter().filter(|item| !item.is_null()).map(Record::of).collect();
        let is_marked = |record: &Record| {
            record.id().is_some() && self.marks.iter().any(|mark| record.0.contains_key(*mark))
        };
        Ok(if records.iter().any(is_marked) { records } else { Vec::new() })
    }
}

impl Record {
    fn of(value: Value) -> Self {
        let Value::Object(fields) = value else { return Self(Map::new()) };
        let set = fields.into_iter().filter(|(_, value)| !value.is_null());
        Self(set.map(|(key, value)| (key.to_lowercase(), value)).collect())
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str().map(str::trim).filter(|text| !text.is_empty())
    }

    pub fn id(&self) -> Option<&str> {
        self.text("id")
    }

    /// Parses the record. The error names the field at fault. Every field of `T` must have a default.
    pub fn read<T: DeserializeOwned>(&self) -> Result<T, String> {
        T::deserialize(&self.0).map_err(|error| {
            let is_bad = |(key, value): &(&String, &Value)| {
                T::deserialize(&Map::from_iter([((*key).clone(), (*value).clone())])).is_err()
            };
            let field = self.0.iter().find(is_bad).map_or("", |(key, _)| key);
            format!("its \"{field}\" cannot be used: {}", clip(&error.to_string(), 200))
        })
    }
}

/// Parses a time. Go writes a time that was never set as the year 1.
pub fn time<'de, D: Deserializer<'de>>(field: D) -> Result<Option<Timestamp>, D::Error> {
    let text = String::deserialize(field)?;
    if text.is_empty() {
        return Ok(None);
    }
    let time = DateTime::parse_from_rfc3339(&text).map_err(|_| D::Error::custom("it is no RFC 3339 time"))?;
    Ok(Some(Timestamp(time.timestamp_millis())).filter(|time| time.0 > 0))
}
