//! Full-text search over sessions. New entries are indexed when a search is made, so a running session never pays
//! for the index.

use rusqlite::{Connection, TransactionBehavior, params, params_from_iter};

use super::entries::{BETWEEN_STEPS, COLUMNS, decode};
use super::{Journal, Result, Selection, SessionInfo};
use crate::messages::text::{head, one_line, tail};
use crate::messages::{AgentId, Entry, Outcome, Seq, SessionId, Timestamp, Visit, VisitResult};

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
            Ok((session.as_str().into(), passage(&text, words.first().copied().unwrap_or_default(), 80)))
        })?;
        Ok(hits.collect::<rusqlite::Result<_>>()?)
    }

    /// Returns the other sessions that best match any of the words, for an agent of the session `own`. Each passage has at
    /// most `max_chars`.
    ///
    /// Of a session in another workspace, only the prompts and answers count. Its tools' results hold files that this
    /// agent may not read.
    pub fn search_earlier(
        &self,
        words: &[&str],
        own: &SessionInfo,
        limit: usize,
        max_chars: usize,
    ) -> Result<Vec<EarlierHit>> {
        let mut hits = Vec::new();
        for (id, seq, text) in self.best_matches(words, own, limit)? {
            let Some(session) = self.find_session(&id)? else { continue };
            let ends = self.read(&id, Selection::Kinds(&["ended"], seq))?;
            let end = ends.into_iter().find(|record| record.agent.is_orchestrator());
            let at = end.as_ref().map_or(session.updated, |record| record.at);
            let answer = end.and_then(|record| match record.entry {
                Entry::Ended(Outcome::Completed { text: answer, .. }) if answer != text => {
                    Some(one_line(&answer, max_chars))
                }
                _ => None,
            });
            let lower = text.to_lowercase();
            let word = words
                .iter()
                .filter(|word| lower.contains(&word.to_lowercase()))
                .max_by_key(|word| word.len());
            hits.push(EarlierHit {
                session,
                at,
                passage: passage(&text, word.copied().unwrap_or_default(), max_chars),
                answer,
            });
        }
        Ok(hits)
    }

    /// Returns the best entry of each of the best sessions.
    fn best_matches(
        &self,
        words: &[&str],
        own: &SessionInfo,
        limit: usize,
    ) -> Result<Vec<(SessionId, Seq, String)>> {
        let mut connection = self.connection();
        update_index(&mut connection)?;
        let long = words.iter().filter(|word| word.chars().count() >= TRIGRAM);
        let any =
            long.map(|word| format!("\"{}\"", word.replace('"', "\"\""))).collect::<Vec<_>>().join(" OR ");
        let (condition, order, value) = match any.is_empty() {
            true => ("instr(lower(search.text), lower(?1)) > 0", "entries.at DESC", words.join(" ")),
            false => ("search MATCH ?1", "search.rank", any),
        };
        let mut query = connection.prepare(&format!(
            "SELECT entries.session, entries.seq, search.text FROM search JOIN entries ON entries.id = search.rowid
             JOIN sessions ON sessions.id = entries.session
             WHERE {condition} AND entries.session != ?2
             AND (sessions.workspace = (SELECT workspace FROM sessions WHERE id = ?2)
                  OR (entries.agent = ?3 AND entries.kind IN ('message', 'replied')))
             ORDER BY entries.kind NOT IN ('message', 'replied'), {order}"
        ))?;
        let mut rows = query.query(params![value, own.id.as_str(), AgentId::orchestrator().as_str()])?;
        let mut best: Vec<(SessionId, Seq, String)> = Vec::new();
        while best.len() < limit
            && let Some(row) = rows.next()?
        {
            let session = SessionId::from(row.get::<_, String>(0)?.as_str());
            if best.iter().all(|(known, ..)| *known != session) {
                best.push((session, Seq(row.get(1)?), row.get(2)?));
            }
        }
        Ok(best)
    }

    /// Returns each session's successful visits to web pages, the oldest first, for which `is_wanted` holds.
    pub fn pages_read_anywhere(&self, is_wanted: impl Fn(&Visit) -> bool) -> Result<Vec<(Visit, Timestamp)>> {
        let connection = self.connection();
        let mut query = connection.prepare(&format!(
            "SELECT {COLUMNS} FROM entries {BETWEEN_STEPS} kind = 'visited' ORDER BY at"
        ))?;
        let mut rows = query.query([])?;
        let mut visits = Vec::new();
        while let Some(row) = rows.next()? {
            let record = decode(row)?;
            if let Entry::Visited(visit) = record.entry
                && visit.earlier.is_none()
                && !matches!(visit.found, VisitResult::Nothing(_))
                && is_wanted(&visit)
            {
                visits.push((visit, record.at));
            }
        }
        Ok(visits)
    }
}

/// A place in an earlier session that matches a search.
pub struct EarlierHit {
    pub session: SessionInfo,
    pub at: Timestamp,
    pub passage: String,
    /// The answer of that turn, unless the passage is from it.
    pub answer: Option<String>,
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
fn passage(text: &str, word: &str, max_chars: usize) -> String {
    let length = word.chars().count();
    let word = word.to_lowercase();
    let mut places = text.char_indices().map(|(at, _)| text.split_at(at));
    let (before, rest) =
        places.find(|(_, rest)| head(rest, length).to_lowercase() == word).unwrap_or(("", text));
    let lead = tail(before, max_chars * 5 / 16);
    one_line(
        &format!(
            "{}{lead}{}",
            if lead.len() < before.len() { "…" } else { "" },
            head(rest, max_chars * 5 / 2)
        ),
        max_chars,
    )
}
