//! What a session has begun and not closed: its turn, requests for approval, and background jobs.

use super::entries::{self, BETWEEN_STEPS};
use super::{Error, Journal, Result, Selection};
use crate::messages::{
    AgentId, ApprovalRequest, BackgroundJob, Decision, Entry, MessageKind, Seq, SessionId, TurnConfig,
};
use crate::sandbox::Grants;

/// A background job as the journal knows it.
pub struct JobRecord {
    pub owner: AgentId,
    pub launch: BackgroundJob,
    /// How it ended, once that has been told.
    pub end: Option<String>,
}

impl Journal {
    /// The oldest first, each with the agent that asks.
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

    /// What a line typed at a session means: the answer to its oldest open request, or else a message.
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
        let (grants, folder) = (Grants::of(self.home(), &workspace), self.home().grants(&workspace));
        let open =
            self.open_requests(session)?.into_iter().find(|(_, request)| request.call == decision.call);
        self.commit(true, |connection| {
            let earlier = entries::decision_on(connection, session, &decision.call)?;
            if let Some(approved) = earlier {
                return Err(Error::AlreadyDecided { approved });
            }
            let (_, request) =
                open.ok_or_else(|| Error::Refused("that request is no longer open".to_owned()))?;
            // The grants come first, since the call may go ahead as soon as the decision can be read.
            request
                .lasting_grants(&decision)
                .try_for_each(|grant| grants.add(grant))
                .map_err(Error::file(&folder))?;
            entries::insert(connection, session, &[(agent.clone(), Entry::Decided(decision))]).map(drop)
        })
    }

    /// Where the latest turn began, and its terms. Their roots follow the session if it has been moved since.
    pub fn last_turn(&self, session: &SessionId) -> Result<(Seq, Option<TurnConfig>)> {
        let Some(opened) = self.latest(session, Some(&AgentId::orchestrator()), &["opened"])? else {
            return Ok((Seq::START, None));
        };
        let Entry::Opened(mut terms) = opened.entry else { return Ok((opened.seq, None)) };
        for record in self.read(session, Selection::Kinds(&["moved"], opened.seq))? {
            if let Entry::Moved { from, to } = record.entry {
                terms.roots.follow_move(&from, &to);
            }
        }
        Ok((opened.seq, Some(terms)))
    }

    /// Where each of the session's turns began, in order.
    pub fn turn_starts(&self, session: &SessionId) -> Result<Vec<Seq>> {
        let opened = self.read(session, Selection::Kinds(&["opened"], Seq::START))?.into_iter();
        Ok(opened.filter(|record| record.agent.is_orchestrator()).map(|record| record.seq).collect())
    }

    /// Whether this is a sub-agent that has ended.
    pub fn sub_agent_ended(&self, session: &SessionId, agent: &AgentId) -> Result<bool> {
        Ok(!agent.is_orchestrator() && self.latest(session, Some(agent), &["ended"])?.is_some())
    }

    /// Whether a delegation has yet to be reported back.
    pub fn has_open_delegations(&self, session: &SessionId) -> Result<bool> {
        let query = format!(
            "SELECT 1 FROM entries AS own {BETWEEN_STEPS} session = ?1 AND kind = 'delegated'
             AND NOT EXISTS (SELECT 1 FROM entries WHERE session = ?1 AND call = own.call AND kind = 'reported')"
        );
        Ok(self.connection().prepare(&query)?.exists([session.as_str()])?)
    }

    pub fn jobs(&self, session: &SessionId) -> Result<Vec<JobRecord>> {
        let mut jobs: Vec<JobRecord> = Vec::new();
        self.scan(session, Selection::Kinds(&["launched", "job_ended"], Seq::START), |record| match record
            .entry
        {
            Entry::Launched(launch) => jobs.push(JobRecord { owner: record.agent, launch, end: None }),
            entry => {
                let end = if let Entry::JobEnded { end, .. } = &entry { end } else { "its end is unknown" };
                if let Some(job) = jobs.iter_mut().rfind(|job| Some(&job.launch.call) == entry.call()) {
                    job.end = Some(end.to_owned());
                }
            }
        })?;
        Ok(jobs)
    }

    pub fn open_jobs(&self, session: &SessionId) -> Result<Vec<JobRecord>> {
        Ok(self.jobs(session)?.into_iter().filter(|job| job.end.is_none()).collect())
    }
}
