//! Reads an agent's entries from the first on, which is most of the time that a resume takes.

use std::sync::mpsc;

use super::entries::{COLUMNS, intact_body, parse, text};
use super::{Journal, Result};
use crate::messages::{AgentId, Entry, Record, Seq, SessionId, Timestamp};

/// A longer history is read on a second thread.
const SHORT: Seq = Seq(2_000);
const BATCH: usize = 64;

/// Replies are left to the other thread to parse, which gives both about the same work.
#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each entry")]
enum Found {
    Entry(Entry),
    Reply(String),
}

type Batch = Vec<(Seq, Timestamp, Found)>;

impl Journal {
    /// Leaves out the start and the intent of each call before the last reply, unless there is damage: they say
    /// nothing that its result does not.
    pub fn replay(&self, session: &SessionId, agent: &AgentId, mut take: impl FnMut(Record)) -> Result<()> {
        let last_reply =
            self.latest(session, Some(agent), &["replied"])?.map_or(Seq::START, |record| record.seq);
        let take = |batch: Batch| {
            for (seq, at, found) in batch {
                take(Record { seq, at, agent: agent.clone(), entry: found.parsed() });
            }
        };
        if last_reply <= SHORT {
            return self.find(session, agent, last_reply, take);
        }
        std::thread::scope(|scope| {
            let (sender, batches) = mpsc::sync_channel(4);
            let reader =
                scope.spawn(move || self.find(session, agent, last_reply, |batch| drop(sender.send(batch))));
            batches.into_iter().for_each(take);
            reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn find(
        &self,
        session: &SessionId,
        agent: &AgentId,
        last_reply: Seq,
        mut take: impl FnMut(Batch),
    ) -> Result<()> {
        let connection = self.connection();
        let mut query = connection.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries INDEXED BY entries_of_agent WHERE session = ? AND agent = ? ORDER BY seq"
        ))?;
        let mut rows = query.query([session.as_str(), agent.as_str()])?;
        let (mut batch, mut is_whole) = (Vec::new(), true);
        while let Some(row) = rows.next()? {
            let (seq, body) = (Seq(row.get(0)?), intact_body(row));
            is_whole &= body.is_some();
            let found = match (text(row, 6), body) {
                (Some("call_started" | "intent"), _) if is_whole && seq < last_reply => continue,
                (Some("replied"), Some(body)) => Found::Reply(body.to_owned()),
                _ => Found::Entry(parse(row, body)),
            };
            batch.push((seq, Timestamp(row.get(1).unwrap_or(0)), found));
            if batch.len() == BATCH {
                take(std::mem::replace(&mut batch, Vec::with_capacity(BATCH)));
            }
        }
        take(batch);
        Ok(())
    }
}

impl Found {
    fn parsed(self) -> Entry {
        let damaged = |_| Entry::Damaged { kind: "replied".to_owned(), call: None };
        match self {
            Self::Entry(entry) => entry,
            Self::Reply(body) => serde_json::from_str(&body).unwrap_or_else(damaged),
        }
    }
}
