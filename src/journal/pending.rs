//! Finds what a session has begun and not finished: its turn, requests for approval, delegations and background
//! jobs.

use super::entries::{self, BETWEEN_STEPS};
use super::{Error, Journal, Result, Selection};
use crate::messages::{
    AgentId, ApprovalRequest, BackgroundJob, Decision, Entry, MessageKind, Seq, SessionId, TurnConfig, Wait,
};
use crate::sandbox::Grants;

/// A background job as the journal knows it.
pub struct JobRecord {
    pub owner: AgentId,
    pub job: BackgroundJob,
    /// How the job ended, once its end has been stored.
    pub end: Option<String>,
}

impl Journal {
    /// Returns the requests for approval that have no answer yet, the oldest first, each with the agent that asks.
    pub fn open_requests(&self, session: &SessionId) -> Result<Vec<(AgentId, ApprovalRequest)>> {
        let mut open = Vec::new();
        for record in self.read(session, Selection::Kinds(&["requested"], Seq::START))? {
            let Entry::Requested(request) = record.entry else { continue };
            let is_last = self
                .read(session, Selection::Call(&request.call))?
                .last()
                .is_some_and(|last| last.seq == record.seq);
            if is_last && !self.sub_agent_ended(session, &record.agent)? {
                open.push((record.agent, request));
            }
        }
        Ok(open)
    }

    /// Returns the session's wait, if it has one that is not over. Only the orchestrator waits, and for one thing at a
    /// time.
    pub fn open_wait(&self, session: &SessionId) -> Result<Option<Wait>> {
        let Some(Entry::Waiting(wait)) = self.latest(session, None, &["waiting"])?.map(|record| record.entry)
        else {
            return Ok(None);
        };
        let steps = self.read(session, Selection::Call(&wait.call))?;
        let is_over = steps
            .iter()
            .any(|step| matches!(step.entry, Entry::WaitEnded { .. } | Entry::CallFinished { .. }));
        Ok((!is_over).then_some(*wait))
    }

    /// Returns the entry for a line that the user has typed, and the agent that it is for. The line answers the
    /// session's oldest open request if there is one, and is otherwise a message to the orchestrator.
    pub fn typed_answer(&self, session: &SessionId, line: String) -> Result<(AgentId, Entry)> {
        Ok(match self.open_requests(session)?.into_iter().next() {
            Some((agent, request)) => (agent, Entry::Decided(Decision::typed(request.call, &line))),
            None => (AgentId::orchestrator(), Entry::message(MessageKind::Interjection, line)),
        })
    }

    /// Stores the answer to a request, and what it grants for the project from now on. Of answers that race, all but
    /// the first fail with [`Error::AlreadyDecided`], and grant nothing.
    pub fn decide(&self, session: &SessionId, agent: &AgentId, decision: Decision) -> Result<()> {
        let workspace = self.session(session)?.workspace;
        let grants = Grants::of(self.home(), &workspace);
        let folder = self.home().grants(&workspace);
        let open =
            self.open_requests(session)?.into_iter().find(|(_, request)| request.call == decision.call);
        self.commit(true, |connection| {
            let earlier = entries::decision_on(connection, session, &decision.call)?;
            if let Some(approved) = earlier {
                return Err(Error::AlreadyDecided { approved });
            }
            let (_, request) = open.ok_or(Error::NoLongerOpen)?;
            // The grants come first, since the call may go ahead as soon as the decision can be read.
            for grant in request.lasting_grants(&decision) {
                grants.add(grant).map_err(Error::file(&folder))?;
            }
            entries::insert(connection, session, &[(agent.clone(), Entry::Decided(decision))]).map(drop)
        })
    }

    /// Returns where the latest turn began, and its configuration. If the session has been moved since, the
    /// sandbox's roots in that configuration are moved too.
    pub fn last_turn(&self, session: &SessionId) -> Result<(Seq, Option<TurnConfig>)> {
        let Some(opened) = self.latest(session, Some(&AgentId::orchestrator()), &["opened"])? else {
            return Ok((Seq::START, None));
        };
        let Entry::Opened(mut config) = opened.entry else { return Ok((opened.seq, None)) };
        for record in self.read(session, Selection::Kinds(&["moved"], opened.seq))? {
            if let Entry::Moved { from, to } = record.entry {
                config.roots.follow_move(&from, &to);
            }
        }
        Ok((opened.seq, Some(config)))
    }

    /// Returns where the turn began in which a run has stored this end, and whether that is the turn's last end so far.
    pub fn turn_of_end(&self, session: &SessionId, end: Seq) -> Result<(Seq, bool)> {
        let of_orchestrator = format!("FROM entries {BETWEEN_STEPS} session = ?1 AND agent = 'orchestrator'");
        let query = format!(
            "SELECT (SELECT coalesce(max(seq), 0) {of_orchestrator} AND kind = 'opened' AND seq < ?2),
                coalesce((SELECT kind = 'opened' {of_orchestrator} AND kind IN ('opened', 'resumed', 'ended') AND seq > ?2
                          ORDER BY seq LIMIT 1), 1)"
        );
        let connection = self.connection();
        let mut query = connection.prepare_cached(&query)?;
        Ok(query.query_row((session.as_str(), end.0), |row| Ok((Seq(row.get(0)?), row.get(1)?)))?)
    }

    /// Returns where each of the session's turns began, in order.
    pub fn turn_starts(&self, session: &SessionId) -> Result<Vec<Seq>> {
        let opened = self.read(session, Selection::Kinds(&["opened"], Seq::START))?.into_iter();
        Ok(opened.filter(|record| record.agent.is_orchestrator()).map(|record| record.seq).collect())
    }

    /// Returns whether the user has chosen to be asked before each call that may change a file.
    pub fn asks_before_edits(&self, session: &SessionId) -> Result<bool> {
        let latest = self.latest(session, None, &["asks_before_edits"])?;
        Ok(latest.is_some_and(|record| record.entry != Entry::AsksBeforeEdits(false)))
    }

    /// Returns whether this agent is a sub-agent that has ended.
    pub fn sub_agent_ended(&self, session: &SessionId, agent: &AgentId) -> Result<bool> {
        if agent.is_orchestrator() {
            return Ok(false);
        }
        Ok(self
            .latest(session, Some(agent), &["ended", "reopened"])?
            .is_some_and(|record| record.entry != Entry::Reopened))
    }

    /// Returns whether some delegation has no report yet.
    pub fn has_open_delegations(&self, session: &SessionId) -> Result<bool> {
        let query = format!(
            "SELECT 1 FROM entries AS own {BETWEEN_STEPS} session = ?1 AND kind = 'delegated'
             AND NOT EXISTS (SELECT 1 FROM entries WHERE session = ?1 AND call = own.call AND kind = 'reported')"
        );
        Ok(self.connection().prepare(&query)?.exists([session.as_str()])?)
    }

    /// Returns all background jobs that the session has started, in order.
    pub fn jobs(&self, session: &SessionId) -> Result<Vec<JobRecord>> {
        let mut jobs: Vec<JobRecord> = Vec::new();
        let selection = Selection::Kinds(&["launched", "job_ended"], Seq::START);
        self.scan(session, selection, |record| match record.entry {
            Entry::Launched(launch) => jobs.push(JobRecord { owner: record.agent, job: launch, end: None }),
            entry => {
                let end = if let Entry::JobEnded { end, .. } = &entry { end } else { "its end is unknown" };
                if let Some(job) = jobs.iter_mut().rfind(|job| Some(&job.job.call) == entry.call()) {
                    job.end = Some(end.to_owned());
                }
            }
        })?;
        Ok(jobs)
    }

    /// Returns the background jobs whose end has not been stored.
    pub fn open_jobs(&self, session: &SessionId) -> Result<Vec<JobRecord>> {
        Ok(self.jobs(session)?.into_iter().filter(|job| job.end.is_none()).collect())
    }
}
