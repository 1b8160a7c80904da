//! The search index of one folder of notes. It is a cache, and may be deleted at any time.
//!
//! Beside its searchable text, each note has a *card*: a string that the caller supplies and gets back from
//! queries. A file's *stamp* is a number that changes whenever the file does.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, TransactionBehavior, params};

use super::{Result, schema};
use crate::config::Home;

/// How long to wait for a lock. Another process may be indexing a large folder for the first time.
const TIMEOUT: Duration = Duration::from_secs(100);
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS cards (id INTEGER PRIMARY KEY, card TEXT NOT NULL);
    CREATE TABLE IF NOT EXISTS state (only INTEGER PRIMARY KEY CHECK (only = 1), sum INTEGER);
    CREATE TABLE IF NOT EXISTS passages (id INTEGER NOT NULL, model TEXT NOT NULL, text TEXT NOT NULL, vector BLOB NOT NULL);
    CREATE INDEX IF NOT EXISTS passages_of_file ON passages (id, model);
    CREATE VIRTUAL TABLE IF NOT EXISTS words USING fts5 (
        names, tags, summary, body, tokenize = \"porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'\"
    );
    PRAGMA user_version = 1;";

/// An open connection to the index.
pub struct NoteIndex(Connection);

/// What the index keeps of one note.
pub struct IndexedNote {
    /// The data that queries return for this note. The index does not interpret it.
    pub card: String,
    /// The note's names, tags, summary and body, in that order.
    pub texts: [String; 4],
    /// Whether the file has yet to be read, so that the next refresh must ask for it again.
    pub is_provisional: bool,
}

impl NoteIndex {
    pub fn open(file: &Path) -> Result<Self> {
        Home::create_private(file.parent().unwrap_or(file)).map_err(super::Error::file(file))?;
        let connection = Connection::open(file)?;
        connection.busy_timeout(TIMEOUT)?;
        Self::prepare(connection)
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?)
    }

    pub fn remove(file: &Path) {
        for suffix in ["db", "db-wal", "db-shm"] {
            let _ = fs::remove_file(file.with_extension(suffix));
        }
    }

    fn prepare(connection: Connection) -> Result<Self> {
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        if schema::version(&connection)? == 0 {
            schema::enter_wal_mode(&connection)?;
            connection.execute_batch(&format!("BEGIN IMMEDIATE; {SCHEMA} COMMIT;"))?;
        }
        Ok(Self(connection))
    }

    /// Brings the index up to date with `files`, which are paths with their stamps. It calls `read` for each file
    /// whose stamp has changed or is 0, and drops the files that are gone.
    ///
    /// `sum` is a checksum of all the stamps. If it is the same as last time, nothing needs to be compared.
    pub fn refresh(
        &mut self,
        files: &[(String, i64)],
        mut sum: Option<i64>,
        mut read: impl FnMut(&str) -> Option<IndexedNote>,
    ) -> Result<()> {
        let stored = self.0.query_row("SELECT sum FROM state", [], |row| row.get(0)).optional()?;
        if sum.is_some() && stored == Some(sum) {
            return Ok(());
        }
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let mut known: HashMap<String, (i64, i64)> = transaction
            .prepare("SELECT path, id, stamp FROM files")?
            .query_map([], |row| Ok((row.get(0)?, (row.get(1)?, row.get(2)?))))?
            .collect::<rusqlite::Result<_>>()?;
        let forget = |id: i64| -> Result<()> {
            for sql in [
                "DELETE FROM files WHERE id = ?",
                "DELETE FROM cards WHERE id = ?",
                "DELETE FROM passages WHERE id = ?",
                "DELETE FROM words WHERE rowid = ?",
            ] {
                transaction.prepare_cached(sql)?.execute([id])?;
            }
            Ok(())
        };
        for (path, stamp) in files {
            match known.remove(path) {
                Some((_, earlier)) if earlier == *stamp && earlier != 0 => continue,
                Some((id, _)) => forget(id)?,
                None => {}
            }
            let note = read(path);
            let is_provisional = note.as_ref().is_some_and(|note| note.is_provisional);
            sum = sum.filter(|_| !is_provisional);
            let stamp = if is_provisional { 0 } else { *stamp };
            let id = transaction
                .prepare_cached("INSERT INTO files VALUES (NULL, ?, ?)")?
                .insert(params![path, stamp])?;
            if let Some(IndexedNote { card, texts: [names, tags, summary, body], .. }) = note {
                transaction.prepare_cached("INSERT INTO cards VALUES (?, ?)")?.execute(params![id, card])?;
                transaction
                    .prepare_cached(
                        "INSERT INTO words (rowid, names, tags, summary, body) VALUES (?, ?, ?, ?, ?)",
                    )?
                    .execute(params![id, names, tags, summary, body])?;
            }
        }
        for (id, _) in known.into_values() {
            forget(id)?;
        }
        transaction.execute("REPLACE INTO state VALUES (1, ?)", [sum])?;
        Ok(transaction.commit()?)
    }

    pub fn cards(&self) -> Result<Vec<String>> {
        Ok(self
            .0
            .prepare("SELECT card FROM cards")?
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// Returns the part of a file's body that comes before the first occurrence of `text`.
    pub fn body_before(&self, path: &str, text: &str) -> Result<String> {
        let query = "SELECT substr(body, 1, instr(body, ?) - 1) FROM words WHERE rowid = (SELECT id FROM files WHERE path = ?)";
        Ok(self.0.query_row(query, [text, path], |row| row.get(0))?)
    }

    /// Returns the ids of the files that have no vectors from this model.
    pub fn without_vectors(&self, model: &str) -> Result<Vec<i64>> {
        let mut query = self.0.prepare("SELECT id FROM cards WHERE NOT EXISTS (SELECT 1 FROM passages WHERE id = cards.id AND model = ?)")?;
        Ok(query.query_map([model], |row| row.get(0))?.collect::<rusqlite::Result<_>>()?)
    }

    /// Returns a file's names and its body, unless another process has just dropped the file.
    pub fn names_and_body(&self, id: i64) -> Result<Option<(String, String)>> {
        Ok(self
            .0
            .query_row("SELECT names, body FROM words WHERE rowid = ?", [id], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })
            .optional()?)
    }

    /// Replaces the passages of a file, each of which has a vector. `body` is the text that they were taken from, and
    /// nothing is stored if the file has another by now.
    pub fn put_vectors(&self, id: i64, body: &str, model: &str, passages: &[(&str, Vec<f32>)]) -> Result<()> {
        let transaction = rusqlite::Transaction::new_unchecked(&self.0, TransactionBehavior::Immediate)?;
        if self.names_and_body(id)?.is_none_or(|(_, present)| present != body) {
            return Ok(());
        }
        transaction.execute("DELETE FROM passages WHERE id = ?", [id])?;
        for (text, vector) in passages {
            let bytes: Vec<u8> = vector.iter().flat_map(|number| number.to_le_bytes()).collect();
            transaction
                .prepare_cached("INSERT INTO passages VALUES (?, ?, ?, ?)")?
                .execute(params![id, model, text, bytes])?;
        }
        Ok(transaction.commit()?)
    }

    /// Returns the card and the text of each passage whose product with the vector is at least `minimum`, the closest
    /// first. At most `limit` are returned.
    pub fn nearest(
        &self,
        model: &str,
        vector: &[f32],
        minimum: f32,
        limit: usize,
    ) -> Result<Vec<(String, String)>> {
        let mut query =
            self.0.prepare("SELECT rowid, vector FROM passages WHERE model = ? AND length(vector) = ?")?;
        let scores = query.query_map(params![model, vector.len() as i64 * 4], |row| {
            let numbers =
                row.get_ref(1)?.as_blob()?.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes));
            Ok((numbers.zip(vector).map(|(a, b)| a * b).sum::<f32>(), row.get::<_, i64>(0)?))
        })?;
        let mut scores = scores.collect::<rusqlite::Result<Vec<_>>>()?;
        scores.retain(|(score, _)| *score >= minimum);
        scores.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut passage = self
            .0
            .prepare("SELECT card, text FROM passages JOIN cards USING (id) WHERE passages.rowid = ?")?;
        let found = scores
            .iter()
            .take(limit)
            .map(|(_, row)| passage.query_row([row], |row| Ok((row.get(0)?, row.get(1)?))));
        Ok(found.collect::<rusqlite::Result<_>>()?)
    }

    /// Like [`Self::search`], but finds a text anywhere in a note, ignoring ASCII case. It reads every note.
    pub fn scan<T>(
        &self,
        text: &str,
        limit: usize,
        pick: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<(T, String)>> {
        let mut query = self.0.prepare(
            "SELECT card, substr(body, max(instr(lower(body), lower(?1)) - 60, 1), 200) FROM words
             JOIN cards ON cards.id = words.rowid WHERE instr(lower(concat_ws(' ', names, tags, summary, body)), lower(?1))",
        )?;
        let rows =
            query.query_map([text], |row| Ok(pick(row.get_ref(0)?.as_str()?).zip(Some(row.get(1)?))))?;
        Ok(rows.filter_map(|row| row.transpose()).take(limit).collect::<rusqlite::Result<_>>()?)
    }

    /// Returns the best `limit` matches of an FTS5 query whose cards `pick` accepts, each with a snippet of its
    /// body.
    pub fn search<T>(
        &self,
        query: &str,
        limit: usize,
        pick: impl Fn(&str) -> Option<T>,
    ) -> Result<Vec<(T, String)>> {
        let mut ranked = self.0.prepare(
            "SELECT rowid FROM words WHERE words MATCH ? ORDER BY bm25(words, 10.0, 6.0, 2.0, 1.0), rowid",
        )?;
        let mut card = self.0.prepare("SELECT card FROM cards WHERE id = ?")?;
        let mut snippet =
            self.0.prepare("SELECT snippet(words, 3, '', '', '…', 32) FROM words(?) WHERE rowid = ?")?;
        let mut rows = ranked.query([query])?;
        let mut found = Vec::new();
        while found.len() < limit
            && let Some(row) = rows.next()?
        {
            let id: i64 = row.get(0)?;
            if let Some(picked) = pick(&card.query_row([id], |row| row.get::<_, String>(0))?) {
                found.push((picked, snippet.query_row(params![query, id], |row| row.get(0))?));
            }
        }
        Ok(found)
    }
}
