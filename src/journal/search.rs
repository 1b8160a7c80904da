//! Full-text search over sessions. New entries are indexed when a search is made, so a running session never pays
//! for the index.

use rusqlite::{Connection, TransactionBehavior, params, params_from_iter};

use super::entries::{COLUMNS, decode};
use super::{Journal, Result};
use crate::messages::text::{head, one_line, tail};
use crate::messages::{Entry, SessionId};

/// How many entries are indexed in one transaction. They are few enough that a running session's write does not
/// wait long.
const BATCH: i64 = 200;
/// The index cannot look up a word that is shorter than one trigram.
const TRIGRAM: usize = 3;

impl Journal {
    /// Returns the sessions that have a message, reply or result with all the words, each with a snippet of that
    /// text.
    pub fn search(&self, words: &[&str]) -> Result<Vec<(SessionId, String)>> {
        let mut connection = self.connection();
        update_index(&mut connection)?;

        let (long, short): (Vec<&str>, Vec<&str>) =
            words.iter().partition(|word| word.chars().count() >= TRIGRAM);
        let mut conditions = vec!["instr(lower(search.text), lower(?)) > 0"; short.len()];
        let mut values: Vec<String> = short.into_iter().map(str::to_owned).collect();
        if !long.is_empty() {
            // The words are quoted, so that none is read as an operator.
            let phrases: Vec<String> =
                long.iter().map(|word| format!("\"{}\"", word.replace('"', "\"\""))).collect();
            conditions.push("search MATCH ?");
            values.push(phrases.join(" "));
        }
        let mut query = connection.prepare(&format!(
            "SELECT entries.session, search.text, min(entries.seq) FROM search JOIN entries ON entries.id = search.rowid
             WHERE {} GROUP BY entries.session ORDER BY max(entries.at) DESC",
            conditions.join(" AND ")
        ))?;
        let hits = query.query_map(params_from_iter(values), |row| {
            let session: String = row.get(0)?;
            let text: String = row.get(1)?;
            Ok((session.as_str().into(), snippet(&text, words.first().copied().unwrap_or_default())))
        })?;
        Ok(hits.collect::<rusqlite::Result<_>>()?)
    }
}

fn update_index(connection: &mut Connection) -> Result<()> {
    let behind: Vec<String> = connection
        .prepare("SELECT id FROM sessions WHERE searched < (SELECT max(seq) FROM entries WHERE session = sessions.id)")?
        .query_map([], |row| row.get(0))?
        .collect::<rusqlite::Result<_>>()?;
    for session in behind {
        while index_batch(connection, &session)? == BATCH {}
    }
    Ok(())
}

/// Indexes the session's next batch of entries, and returns how many entries it read.
fn index_batch(connection: &mut Connection, session: &str) -> Result<i64> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let mut query = transaction.prepare_cached(&format!(
        "SELECT {COLUMNS}, id FROM entries
         WHERE session = ?1 AND seq > (SELECT searched FROM sessions WHERE id = ?1) ORDER BY seq LIMIT ?2"
    ))?;
    let mut rows = query.query(params![session, BATCH])?;
    let mut count = 0;
    let mut last = None;
    while let Some(row) = rows.next()? {
        let record = decode(row)?;
        count += 1;
        last = Some(record.seq.0);
        let text = match record.entry {
            Entry::Message { text, .. } | Entry::CallStarted { summary: text, .. } => text,
            Entry::Replied { reply, .. } => reply.text,
            Entry::CallFinished { result, .. } => result.text,
            _ => continue,
        };
        let mut insert = transaction.prepare_cached("INSERT INTO search (rowid, text) VALUES (?, ?)")?;
        insert.execute(params![row.get::<_, i64>("id")?, text])?;
    }
    drop(rows);
    drop(query);
    transaction.execute(
        "UPDATE sessions SET searched = coalesce(?, searched) WHERE id = ?",
        params![last, session],
    )?;
    transaction.commit()?;
    Ok(count)
}

/// Returns one line of the text around the first occurrence of `word`.
fn snippet(text: &str, word: &str) -> String {
    let length = word.chars().count();
    let word = word.to_lowercase();
    let mut places = text.char_indices().map(|(at, _)| text.split_at(at));
    let (before, rest) =
        places.find(|(_, rest)| head(rest, length).to_lowercase() == word).unwrap_or(("", text));
    let lead = tail(before, 25);
    one_line(&format!("{}{lead}{}", if lead.len() < before.len() { "…" } else { "" }, head(rest, 200)), 80)
}
