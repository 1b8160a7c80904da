//! Decides what becomes of an agent's answer. The agent waits for its jobs, has the answer reviewed, and then ends or
//! goes on.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::inspection;
use super::{Agent, AgentMessage, PendingTask};
use crate::actors::session::mailboxes::Inspection;
use crate::actors::session::{background_jobs, commits};
use crate::actors::supervision::Tasks;
use crate::agent::{DraftAnswer, ReviewOutcome, file_kinds, review};
use crate::citations::{Claims, Sources};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::{count, one_line};
use crate::messages::{BackgroundJob, Entry, Limits, Outcome, Seq};
use crate::sandbox::JobActivity;
use crate::tools::{self, ToolContext};

/// How long an answer waits for a job to end, before the model is asked whether it needs that job.
const FIRST_JOB_WAIT: Duration = Duration::from_secs(60);

/// Holds what has been found out about the latest answer. The next model call resets it.
#[derive(Default)]
pub(super) struct FinishState {
    job_wait: JobWait,
    inspection: Option<Inspection>,
    has_asked_hooks: bool,
    has_committed: bool,
}

/// The state of an answer's wait for background jobs.
#[derive(Default)]
enum JobWait {
    #[default]
    NotBegun,
    Begun(AbortHandle),
    /// The wait has ended, and the jobs with these numbers are servers.
    Over(Vec<u32>),
}

impl FinishState {
    /// Ends the wait for jobs, if one has begun, and notes which of them are servers.
    pub fn set_servers(&mut self, servers: Vec<u32>) {
        if let JobWait::Begun(_) = self.job_wait {
            self.job_wait = JobWait::Over(servers);
        }
    }

    pub fn set_inspection(&mut self, inspection: Inspection) {
        self.inspection = Some(inspection);
    }

    pub fn reset(&mut self) {
        if let JobWait::Begun(wait) = std::mem::take(self).job_wait {
            wait.abort();
        }
    }
}

impl Agent {
    /// Does the next thing that an answer needs. It is called again after each wait, until the review has decided.
    pub(super) fn finish_answer(
        &mut self,
        text: String,
        tasks: &mut Tasks<AgentMessage>,
    ) -> journal::Result<()> {
        let session = self.session.clone();
        let limits = self.id.is_orchestrator().then_some(&session.turn_config.limits);
        let jobs = background_jobs::unfinished(&session, &self.id)?;
        if self.wait_for_jobs(&jobs, tasks) || self.start_inspection(&text, limits, tasks)? {
            return Ok(());
        }
        match review(&self.transcript, self.draft(text, jobs)?, &self.own_tasks()?, limits) {
            ReviewOutcome::SendBack(entries) => self.record(entries),
            ReviewOutcome::Pause(reason) if self.id.is_orchestrator() => {
                session.halt(reason);
                Ok(())
            }
            ReviewOutcome::Pause(reason) => session.fail(&self.id, reason),
            ReviewOutcome::AwaitJobs(reason) => {
                // A daemon then resumes the session, which waits for the jobs again and needs no model for that.
                self.record([Entry::Outage])?;
                session.halt(reason);
                Ok(())
            }
            ReviewOutcome::Verify(command) => {
                self.verify(command, tasks);
                Ok(())
            }
            ReviewOutcome::Accept(outcome) => {
                let has_asked_hooks = std::mem::replace(&mut self.finish_state.has_asked_hooks, true);
                if !has_asked_hooks && self.start_stop_hooks(outcome.text(), tasks) {
                    return Ok(());
                }
                let must_commit = self.id.is_orchestrator() && commits::worktree_of(&session).is_some();
                if must_commit && !std::mem::replace(&mut self.finish_state.has_committed, true) {
                    self.commit(tasks);
                    return Ok(());
                }
                self.accept(outcome)
            }
        }
    }

    /// Starts the wait for jobs if that is needed, and returns whether the answer must wait. A job that ends
    /// meanwhile sends a message, which the model then reads.
    fn wait_for_jobs(&mut self, jobs: &[BackgroundJob], tasks: &mut Tasks<AgentMessage>) -> bool {
        match self.finish_state.job_wait {
            _ if jobs.is_empty() => return false,
            JobWait::Over(_) => return false,
            JobWait::Begun(_) => return true,
            JobWait::NotBegun => {}
        }
        let longest = Duration::from_secs(self.session.turn_config.job_wait_seconds);
        let was_told = self.transcript.was_told_of_jobs();
        let max_wait = match was_told {
            false => FIRST_JOB_WAIT.min(longest),
            true if self.id.is_orchestrator() => longest,
            // The orchestrator inherits the jobs of a sub-agent, and waits for them.
            true => Duration::ZERO,
        };
        self.show_status(format!("waiting for {}", count(jobs.len(), "job")));
        // The model has been told that a job which listens is ended if it answers again.
        let is_server = if was_told { JobActivity::is_endless } else { JobActivity::is_idle_server };
        let wait = background_jobs::until_only_servers(&self.session, jobs, max_wait, is_server);
        self.finish_state.job_wait = JobWait::Begun(tasks.spawn(wait.map(AgentMessage::JobsAwaited)));
        true
    }

    /// Starts an inspection of the changed files if one is needed, and returns whether it did.
    fn start_inspection(
        &mut self,
        answer: &str,
        limits: Option<&Limits>,
        tasks: &mut Tasks<AgentMessage>,
    ) -> journal::Result<bool> {
        if self.finish_state.inspection.is_some() {
            return Ok(false);
        }
        let suspects = self.transcript.suspect_files(limits.and_then(|limits| limits.verify.as_deref()));
        let has_documents = self.transcript.edited_files().iter().any(|file| file_kinds::is_document(file));
        let answer = Claims::of(answer);
        if suspects.is_empty() && !has_documents && !answer.cites_documents() {
            self.finish_state.inspection = Some(Inspection { answer, ..Inspection::default() });
            return Ok(false);
        }
        let services = self.services();
        let is_research = self.sources()?.has_researched();
        let documents = inspection::documents_of(&services, &self.id, is_research)?;
        self.pending_task =
            Some(PendingTask { _activity: Some(self.session.limit_tracker.begin_activity()), request: None });
        tasks.spawn(
            inspection::inspect(services, answer, documents, suspects, is_research)
                .map(AgentMessage::Inspected),
        );
        Ok(true)
    }

    /// Collects what the review needs: the answer, the audit of its citations, the caveats and the open jobs.
    fn draft(&self, text: String, jobs: Vec<BackgroundJob>) -> journal::Result<DraftAnswer> {
        let empty = Inspection::default();
        let Inspection { answer: claims, documents, outdated_pages, caveats } =
            self.finish_state.inspection.as_ref().unwrap_or(&empty);
        // The session's sources are read only if there is a claim to check.
        let has_claims = !claims.is_empty() || documents.iter().any(|(_, claims)| !claims.is_empty());
        let sources = if has_claims { self.sources()? } else { Sources::default() };
        let check = |claims| {
            sources.audit(claims, |page| String::from_utf8(self.session.log.journal().blob(page)?).ok())
        };
        let cites_documents =
            claims.cites_documents() || documents.iter().any(|(_, claims)| claims.cites_documents());
        let mut audit = check(claims);
        for (file, claims) in documents {
            audit.add_file(file, check(claims));
        }

        let is_server = |job: &BackgroundJob| matches!(&self.finish_state.job_wait, JobWait::Over(servers) if servers.contains(&job.process_id));
        let (servers, busy_jobs) = jobs.into_iter().partition(is_server);
        Ok(DraftAnswer {
            text,
            audit,
            is_research: sources.has_researched() || cites_documents,
            outdated_pages: outdated_pages.clone(),
            caveats: caveats.clone(),
            servers,
            busy_jobs,
        })
    }

    fn sources(&self) -> journal::Result<Sources> {
        let mut sources = Sources::default();
        self.session
            .log
            .scan(Selection::Kinds(Sources::KINDS, Seq::START), |record| sources.apply(record))?;
        Ok(sources)
    }

    /// Runs the user's verification command, and has its result stored.
    fn verify(&mut self, command: &str, tasks: &mut Tasks<AgentMessage>) {
        self.show_status(format!("verifying: {}", one_line(command, 200)));
        let context = ToolContext::outside_call(self.services(), self.id.clone(), Default::default());
        let call = ToolContext { max_result_chars: self.result_chars(), ..context };
        // A pass may settle a validation, whose files must then be inspected.
        self.finish_state.inspection = None;
        self.run_task(tools::verify(call, command.to_owned()).map(|entry| vec![entry]), tasks);
    }

    /// Commits the turn's work to the session's branch. If that fails, the session pauses, and a resume tries again.
    fn commit(&mut self, tasks: &mut Tasks<AgentMessage>) {
        self.show_status("committing".to_owned());
        let session = self.session.clone();
        let work = async move {
            commits::commit_answer(&session).await.unwrap_or_else(|reason| {
                session.end(Outcome::Paused { reason });
                Vec::new()
            })
        };
        self.run_task(work, tasks);
    }

    /// Ends the agent with this outcome, unless a new entry has arrived for it meanwhile.
    fn accept(&self, outcome: Outcome) -> journal::Result<()> {
        // Another process may be storing a message at this very moment. That one becomes the next turn.
        let guard = Guard::NothingAfter(&self.id, self.transcript.seen());
        if !self.session.log.append_all(guard, &[(self.id.clone(), Entry::Ended(outcome.clone()))])? {
            self.session.registry.wake(&self.id);
        } else if self.id.is_orchestrator() {
            self.session.end(outcome);
        }
        Ok(())
    }
}
