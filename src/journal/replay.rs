//! Reads an agent's whole history, which is most of the time that a resume takes.

use super::entries::{COLUMNS, intact_body, parse, text};
use super::{Journal, Result};
use crate::messages::{AgentId, Record, Seq, SessionId, Timestamp};

impl Journal {
    /// Passes the agent's entries to `take`, in order. `take` must not use the journal, which is locked meanwhile.
    ///
    /// The `CallStarted` and `Intent` entries before the last reply are skipped without being parsed, since they say
    /// nothing that the call's result does not. From the first damaged entry on, nothing is skipped.
    pub fn replay(&self, session: &SessionId, agent: &AgentId, mut take: impl FnMut(Record)) -> Result<()> {
        let last_reply =
            self.latest(session, Some(agent), &["replied"])?.map_or(Seq::START, |record| record.seq);
        let connection = self.connection();
        let mut query = connection.prepare_cached(&format!(
            "SELECT {COLUMNS} FROM entries INDEXED BY entries_of_agent WHERE session = ? AND agent = ? ORDER BY seq"
        ))?;
        let mut rows = query.query([session.as_str(), agent.as_str()])?;
        let mut is_intact = true;
        while let Some(row) = rows.next()? {
            let seq = Seq(row.get(0)?);
            let body = intact_body(row);
            is_intact &= body.is_some();
            let kind = text(row, 6);
            if is_intact && seq < last_reply && matches!(kind, Some("call_started" | "intent")) {
                continue;
            }
            let at = Timestamp(row.get(1).unwrap_or(0));
            take(Record { seq, at, agent: agent.clone(), entry: parse(row, body) });
        }
        Ok(())
    }
}
