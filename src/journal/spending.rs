//! Sums up what model calls have cost, in the same commit as the entries that record them.

use std::time::Duration;

use rusqlite::{Connection, Params, Row, params};

use super::{Journal, Result};
use crate::messages::{AgentId, Entry, Seq, SessionId, Spent, Timestamp};

const SUMS: &str = "total(steps), total(input_tokens), total(cached_tokens), total(output_tokens), total(cost_usd), \
                    total(unpriced_calls)";
const IN_TURN: &str = "session = ?1 AND turn = (SELECT turn FROM sessions WHERE id = ?1)";
/// No call is larger, whatever a server claims. This keeps the sums from overflowing.
const MAX_TOKENS: u64 = 1 << 40;

/// The row of this session holds what the rest of a fleet has spent today. No real session can have its name.
pub(super) const OTHER_MACHINES: &str = "fleet/others";

/// What spending is summed up by.
#[derive(Clone, Copy)]
pub enum SpendingGroup {
    Day,
    Model,
    /// The job's name, or else the start of its prompt. All that belongs to no job on record has the empty name.
    Job,
}

impl Journal {
    /// Returns what all sessions have spent from this day on, in groups that are sorted by their names.
    pub fn spent_by(&self, group: SpendingGroup, first_day: &str) -> Result<Vec<(String, Spent)>> {
        let name = match group {
            SpendingGroup::Day => "day",
            SpendingGroup::Model => "model",
            SpendingGroup::Job => {
                "coalesce((SELECT coalesce(nullif(cron_jobs.body ->> 'name', ''), substr(cron_jobs.body ->> 'prompt', 1, 60)) FROM firings JOIN cron_jobs ON id = job
                           WHERE firings.session = spending.session AND json_valid(cron_jobs.body)), '')"
            }
        };
        let connection = self.connection();
        let mut query = connection.prepare(&format!(
            "SELECT {SUMS}, {name} AS label FROM spending WHERE day >= ? GROUP BY label ORDER BY label"
        ))?;
        Ok(query
            .query_map([first_day], |row| Ok((row.get("label")?, decode(row)?)))?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// Returns what the turn that began at this entry has spent.
    pub fn spent_in_turn_at(&self, session: &SessionId, opened: Seq) -> Result<Spent> {
        self.sum("session = ? AND turn = ?", (session.as_str(), opened.0))
    }

    /// Returns what the session's latest turn has spent.
    pub fn spent_in_turn(&self, session: &SessionId) -> Result<Spent> {
        self.sum(IN_TURN, [session.as_str()])
    }

    /// Returns how many tokens the latest turn has used on models that are free or have no known price.
    pub fn costless_tokens_in_turn(&self, session: &SessionId) -> Result<u64> {
        let condition = format!("{IN_TURN} AND (cost_usd = 0 OR unpriced_calls > 0)");
        Ok(self.sum(&condition, [session.as_str()])?.tokens())
    }

    /// Returns what all sessions have spent since midnight.
    pub fn spent_today(&self) -> Result<Spent> {
        self.sum("day = ?", [Timestamp::now().day()])
    }

    /// Returns what this journal's own sessions have spent since midnight.
    pub fn spent_here_today(&self) -> Result<Spent> {
        self.sum("day = ? AND session != ?", (Timestamp::now().day(), OTHER_MACHINES))
    }

    /// Has what the rest of a fleet has spent on this day count against the daily budget.
    pub fn set_spent_elsewhere(&self, day: &str, tokens: u64, cost_usd: f64) -> Result<()> {
        let statement = "REPLACE INTO spending VALUES (?, 0, '', '', ?, 0, ?, 0, 0, ?, 0)";
        self.connection()
            .execute(statement, params![OTHER_MACHINES, day, tokens.min(MAX_TOKENS) as i64, cost_usd])?;
        Ok(())
    }

    pub fn spent_by_session(&self) -> Result<Vec<(SessionId, Spent)>> {
        let connection = self.connection();
        let mut query =
            connection.prepare(&format!("SELECT {SUMS}, session FROM spending GROUP BY session"))?;
        let rows = query.query_map([], |row| Ok((row.get_ref("session")?.as_str()?.into(), decode(row)?)))?;
        Ok(rows.collect::<rusqlite::Result<_>>()?)
    }

    /// Returns what the session has spent for each agent and model, the orchestrator first.
    pub fn spent_by_agent(&self, session: &SessionId) -> Result<Vec<(AgentId, String, Spent)>> {
        let connection = self.connection();
        let mut query = connection.prepare(&format!(
            "SELECT {SUMS}, agent, model FROM spending WHERE session = ? GROUP BY agent, model
             ORDER BY agent != 'orchestrator', length(agent), agent, model"
        ))?;
        let row = |row: &Row| Ok((row.get_ref("agent")?.as_str()?.into(), row.get("model")?, decode(row)?));
        Ok(query.query_map([session.as_str()], row)?.collect::<rusqlite::Result<_>>()?)
    }

    /// Returns how long the latest turn has been running. This is the sum of the gaps between its entries, except
    /// for the gaps that end in a resume. The entries that can be stored between runs are left out.
    pub fn time_in_turn(&self, session: &SessionId) -> Result<Duration> {
        let query = "SELECT coalesce(max(turn), 0) FROM sessions WHERE id = ?";
        let opened = self.connection().query_row(query, [session.as_str()], |row| row.get(0))?;
        self.running_time(session, Seq(opened), Seq::END)
    }

    /// Works like [`Self::time_in_turn`] for all the turns of a session.
    pub fn time_in_session(&self, session: &SessionId) -> Result<Duration> {
        self.running_time(session, Seq::START, Seq::END)
    }

    pub fn spent_in_session(&self, session: &SessionId) -> Result<Spent> {
        self.sum("session = ?", [session.as_str()])
    }

    /// Works like [`Self::time_in_turn`] for the entries from `first` to `last`.
    pub fn running_time(&self, session: &SessionId, first: Seq, last: Seq) -> Result<Duration> {
        let sql = "SELECT total(max(gap, 0)) FROM (
                 SELECT kind, at - lag(at) OVER (ORDER BY seq) AS gap FROM entries WHERE session = ? AND seq BETWEEN ? AND ?
                 AND kind NOT IN ('message', 'job_ended', 'wait_ended', 'undone', 'asks_before_edits')
             ) WHERE kind NOT IN ('opened', 'resumed', 'limited', 'rewound')";
        let milliseconds: f64 =
            self.connection().query_row(sql, (session.as_str(), first.0, last.0), |row| row.get(0))?;
        Ok(Duration::from_millis(milliseconds as u64))
    }

    fn sum(&self, condition: &str, values: impl Params) -> Result<Spent> {
        let connection = self.connection();
        let mut query =
            connection.prepare_cached(&format!("SELECT {SUMS} FROM spending WHERE {condition}"))?;
        Ok(query.query_row(values, decode)?)
    }
}

/// Adds an entry's usage, if it has any, to the sums.
pub(super) fn record(
    connection: &Connection,
    session: &SessionId,
    agent: &AgentId,
    entry: &Entry,
    now: Timestamp,
) -> Result<()> {
    let Some((model, usage)) = entry.usage() else { return Ok(()) };
    let [input, cached, output] = [usage.input_tokens, usage.cached_tokens, usage.output_tokens]
        .map(|tokens| tokens.min(MAX_TOKENS) as i64);
    let mut add = connection.prepare_cached(
        "INSERT INTO spending SELECT id, turn, ?2, ?3, ?4, ?5, ?6, ?7, ?8, coalesce(?9, 0), ?9 IS NULL AND ?10 FROM sessions WHERE id = ?1
         ON CONFLICT DO UPDATE SET steps = steps + ?5, input_tokens = input_tokens + ?6, cached_tokens = cached_tokens + ?7,
             output_tokens = output_tokens + ?8, cost_usd = cost_usd + excluded.cost_usd,
             unpriced_calls = unpriced_calls + excluded.unpriced_calls",
    )?;
    // A server names the counts and the cost at the end of a reply, so their absence from a broken one says nothing.
    let should_have_cost = !(matches!(entry, Entry::Wasted { .. }) && usage.estimated);
    let is_step = matches!(entry, Entry::Replied { .. });
    add.execute(params![
        session.as_str(),
        agent.as_str(),
        model,
        now.day(),
        is_step,
        input,
        cached,
        output,
        usage.cost_usd,
        should_have_cost
    ])?;
    Ok(())
}

/// Moves the spending of a deleted session to a name that no session can have, so that it still counts for its day.
pub(super) fn anonymize(connection: &Connection, session: &SessionId) -> Result<()> {
    let anonymous = format!("deleted/{}", SessionId::random());
    connection
        .execute("UPDATE spending SET session = ? WHERE session = ?", [&anonymous, session.as_str()])?;
    Ok(())
}

fn decode(row: &Row) -> rusqlite::Result<Spent> {
    let count = |column: usize| row.get::<_, f64>(column).map(|sum| sum as u64);
    Ok(Spent {
        steps: count(0)?,
        input_tokens: count(1)?,
        cached_tokens: count(2)?,
        output_tokens: count(3)?,
        cost_usd: row.get(4)?,
        unpriced_calls: count(5)?,
    })
}
