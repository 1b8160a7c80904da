//! Copies a journal to another machine, as a series of changes.
//!
//! Entries are only ever appended, so each is exported once and as it is stored. The other tables are small in the
//! journal of one session or job. They are compared with what was exported last, so no query needs to know of
//! replication.

use std::collections::{BTreeMap, HashMap, HashSet};

use rusqlite::types::{Value as SqlValue, ValueRef};
use rusqlite::{Connection, Params, params_from_iter};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spending::OTHER_MACHINES;
use super::{Error, Journal, Result};
use crate::config::Home;

/// The tables that are copied beside `entries`. SQLite's own comes last, since an insert into another changes it.
const TABLES: [&str; 15] = [
    "sessions",
    "blobs",
    "spending",
    "tasks",
    "held_tasks",
    "cron_jobs",
    "firings",
    "reported",
    "outbox",
    "wards",
    "reminders",
    "request_keys",
    "watched",
    "job_items",
    "sqlite_sequence",
];
const ENTRIES: &str = "SELECT session, seq, agent, at, kind, call, checksum, body FROM entries
                       WHERE session = ? AND seq > ? AND seq <= ? ORDER BY seq";
/// No file has changed if only entries of these kinds have been stored.
const KINDS_WITHOUT_FILES: [&str; 7] =
    ["replied", "call_started", "intent", "pinned", "resumed", "retrying", "requested"];

/// A row, with its columns by name. A later format that adds a column can therefore still import it.
type Row = serde_json::Map<String, Value>;

/// What some whole commits have changed. This is a stored format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JournalChanges {
    entries: Vec<Row>,
    /// The rows of each table that are gone. A row that has changed is removed and added.
    removed: BTreeMap<String, Vec<Row>>,
    added: BTreeMap<String, Vec<Row>>,
}

/// Reads the changes of a journal, on a connection of its own.
pub struct Exporter {
    journal: Journal,
    /// The last exported entry of each session.
    last_entries: HashMap<String, i64>,
    tables: BTreeMap<String, Vec<Row>>,
    /// SQLite's count of the other connections' commits, when the changes were last read.
    data_version: Option<i64>,
}

/// Applies changes to a journal that nothing else writes to meanwhile.
pub struct Importer(Journal);

impl JournalChanges {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.removed.is_empty() && self.added.is_empty()
    }

    pub fn may_have_changed_files(&self) -> bool {
        let is_without_files = |entry: &Row| KINDS_WITHOUT_FILES.iter().any(|kind| entry["kind"] == *kind);
        !self.entries.iter().all(is_without_files)
            || ["blobs", "firings"].iter().any(|table| self.added.contains_key(*table))
    }
}

impl Exporter {
    /// Starts at what the journal holds now.
    pub fn open(home: &Home) -> Result<Self> {
        let mut exporter = Self {
            journal: Journal::connect(home)?,
            last_entries: HashMap::new(),
            tables: BTreeMap::new(),
            data_version: None,
        };
        let connection = exporter.journal.connection();
        exporter.last_entries = last_entries(&connection)?;
        exporter.tables = read_tables(&connection)?;
        drop(connection);
        Ok(exporter)
    }

    /// Returns what has been committed since the last call.
    pub fn next_changes(&mut self) -> Result<JournalChanges> {
        let mut changes = JournalChanges::default();
        let mut connection = self.journal.connection();
        let version = connection.pragma_query_value(None, "data_version", |row| row.get(0))?;
        if self.data_version.replace(version) == Some(version) {
            return Ok(changes);
        }
        let view = connection.transaction()?;
        let last_entries = last_entries(&view)?;
        for (session, last) in &last_entries {
            let exported = self.last_entries.get(session).copied().unwrap_or(0);
            changes.entries.extend(read_rows(&view, ENTRIES, (session, exported, last))?);
        }
        let tables = read_tables(&view)?;
        for (name, rows) in &tables {
            let before = self.tables.get(name).map_or(&[][..], Vec::as_slice);
            for (list, rows) in [
                (&mut changes.removed, difference(before, rows)),
                (&mut changes.added, difference(rows, before)),
            ] {
                if !rows.is_empty() {
                    list.insert(name.clone(), rows);
                }
            }
        }
        self.last_entries = last_entries;
        self.tables = tables;
        Ok(changes)
    }

    /// Returns all that has been exported so far, as changes to an empty journal.
    pub fn all_so_far(&self) -> Result<JournalChanges> {
        let mut entries = Vec::new();
        for (session, last) in &self.last_entries {
            entries.extend(read_rows(&self.journal.connection(), ENTRIES, (session, 0, last))?);
        }
        Ok(JournalChanges { entries, removed: BTreeMap::new(), added: self.tables.clone() })
    }
}

impl Importer {
    pub fn open(home: &Home) -> Result<Self> {
        let journal = Journal::connect(home)?;
        // A row that is removed and added again must not take those that refer to it along.
        journal.connection().pragma_update(None, "foreign_keys", false)?;
        Ok(Self(journal))
    }

    pub fn import(&self, changes: &JournalChanges) -> Result<()> {
        self.0.commit(false, |connection| {
            for table in TABLES {
                for row in changes.removed.get(table).into_iter().flatten() {
                    // A fraction may not have come back exactly, and is never part of a key.
                    delete(connection, table, row.iter().filter(|(_, value)| !value.is_f64()))?;
                }
                for row in changes.added.get(table).into_iter().flatten() {
                    if table == "sqlite_sequence" {
                        delete(connection, table, row.get_key_value("name").into_iter())?;
                    }
                    insert(connection, table, row)?;
                }
            }
            changes.entries.iter().try_for_each(|entry| insert(connection, "entries", entry))?;
            for session in changes.removed.get("sessions").into_iter().flatten() {
                let statement = "DELETE FROM entries WHERE session = ?1 AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = ?1)";
                connection.execute(statement, [session.get("id").and_then(Value::as_str)])?;
            }
            Ok(())
        })
    }
}

fn last_entries(connection: &Connection) -> Result<HashMap<String, i64>> {
    let query =
        "SELECT id, (SELECT coalesce(max(seq), 0) FROM entries WHERE session = sessions.id) FROM sessions";
    Ok(connection
        .prepare_cached(query)?
        .query_map([], |row| row.try_into())?
        .collect::<rusqlite::Result<_>>()?)
}

fn read_tables(connection: &Connection) -> Result<BTreeMap<String, Vec<Row>>> {
    let read = |table: &str| {
        let mut rows = read_rows(connection, &format!("SELECT * FROM {table}"), [])?;
        rows.retain(|row| row.get("session").is_none_or(|session| session != OTHER_MACHINES));
        // Each copy has a search index of its own.
        rows.iter_mut().for_each(|row| _ = row.shift_remove("searched"));
        Ok((table.to_owned(), rows))
    };
    TABLES.into_iter().map(read).collect()
}

fn read_rows(connection: &Connection, query: &str, values: impl Params) -> Result<Vec<Row>> {
    let mut query = connection.prepare_cached(query)?;
    let names: Vec<String> = query.column_names().map(str::to_owned).collect();
    let rows = query.query_map(values, |row| {
        let column = |(index, name): (usize, &String)| {
            let value = match row.get_ref(index)? {
                ValueRef::Null => Value::Null,
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                ValueRef::Text(text) | ValueRef::Blob(text) => String::from_utf8_lossy(text).into(),
            };
            Ok((name.clone(), value))
        };
        names.iter().enumerate().map(column).collect()
    })?;
    Ok(rows.collect::<rusqlite::Result<_>>()?)
}

/// Returns those of `rows` that are not among `others`.
fn difference(rows: &[Row], others: &[Row]) -> Vec<Row> {
    if rows == others {
        return Vec::new();
    }
    let others: HashSet<&Row> = others.iter().collect();
    rows.iter().filter(|row| !others.contains(row)).cloned().collect()
}

fn insert(connection: &Connection, table: &str, row: &Row) -> Result<()> {
    let (names, values) = split(row.iter())?;
    let statement =
        format!("INSERT INTO {table} ({}) VALUES ({})", names.join(", "), vec!["?"; names.len()].join(", "));
    connection.prepare_cached(&statement)?.execute(params_from_iter(values))?;
    Ok(())
}

fn delete<'a>(
    connection: &Connection,
    table: &str,
    columns: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Result<()> {
    let (names, values) = split(columns)?;
    let statement = format!("DELETE FROM {table} WHERE {} IS ?", names.join(" IS ? AND "));
    connection.prepare_cached(&statement)?.execute(params_from_iter(values))?;
    Ok(())
}

/// Returns the names of some columns, which are safe in a statement, and their values.
fn split<'a>(
    columns: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Result<(Vec<&'a str>, Vec<SqlValue>)> {
    let column = |(name, value): (&'a String, &Value)| {
        if !name.chars().all(|letter| letter.is_ascii_lowercase() || letter == '_') {
            return Err(Error::Refused("a row to import has a column that no journal has".to_owned()));
        }
        let value = match (value.as_i64(), value.as_f64(), value.as_str()) {
            (Some(number), ..) => SqlValue::Integer(number),
            (_, Some(number), _) => SqlValue::Real(number),
            (.., Some(text)) => SqlValue::Text(text.to_owned()),
            _ => SqlValue::Null,
        };
        Ok((name.as_str(), value))
    };
    columns.map(column).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_table_is_copied_or_belongs_to_one_machine() {
        let folder = tempfile::tempdir().unwrap();
        let journal = Journal::open(&Home::at(folder.path())).unwrap();
        let tables =
            read_rows(&journal.connection(), "SELECT name FROM sqlite_schema WHERE type = 'table'", [])
                .unwrap();
        for table in &tables {
            let name = table["name"].as_str().unwrap();
            let is_local = ["search", "chat_", "imports"].iter().any(|start| name.starts_with(start));
            assert!(is_local || name == "entries" || TABLES.contains(&name), "{name}");
        }
    }

    #[test]
    fn a_copy_follows_any_changes_to_rows() {
        let [original, copy] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let [original, copy] = [&original, &copy].map(|folder| Home::at(folder.path()));
        let journal = Journal::open(&original).unwrap();
        let mut exporter = Exporter::open(&original).unwrap();
        let importer = Importer::open(&copy).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        for round in 1..200 {
            let session = format!("'s{}'", random.u8(..3));
            let create = format!(
                "INSERT OR IGNORE INTO sessions VALUES ({session}, '/', '', 'running', 1, 1, 0, 0, 0)"
            );
            let change = match random.u8(..7) {
                0 => format!("UPDATE sessions SET updated = {round}"),
                1 => format!("INSERT INTO reminders (session, body) VALUES ({session}, '{round}')"),
                2 => "DELETE FROM reminders WHERE id = (SELECT max(id) FROM reminders)".to_owned(),
                3 => format!(
                    "REPLACE INTO spending VALUES ({session}, 0, '', '', '', 1, 1, 1, 1, {round} / 7.0, 0)"
                ),
                4 => format!("DELETE FROM sessions WHERE id = {session}"),
                _ => format!(
                    "INSERT INTO entries VALUES (NULL, {session}, {round}, 'a', {round}, 'k', NULL, 0, 'é')"
                ),
            };
            journal.connection().execute_batch(&format!("{create}; {change}")).unwrap();
            let stored = serde_json::to_string(&exporter.next_changes().unwrap()).unwrap();
            importer.import(&serde_json::from_str(&stored).unwrap()).unwrap();
            for query in [
                "SELECT * FROM sessions ORDER BY id",
                "SELECT * FROM reminders",
                "SELECT * FROM sqlite_sequence",
                "SELECT session, round(cost_usd, 9) FROM spending",
                "SELECT session, seq, at, body FROM entries ORDER BY session, seq",
            ] {
                let [expected, found] = [&journal, &importer.0]
                    .map(|journal| read_rows(&journal.connection(), query, []).unwrap());
                assert_eq!(found, expected, "round {round}");
            }
        }
    }
}
