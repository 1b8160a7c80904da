//! What an agent does with an answer: waits for its jobs, has the answer reviewed, and then ends or goes on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::AbortHandle;

use super::inspection::{self, Inspection};
use super::{Agent, Message, PendingTask};
use crate::actors::background_jobs;
use crate::actors::supervision::Tasks;
use crate::agent::{Claims, Draft, ReviewOutcome, Sources, file_kinds, review};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::{count, one_line};
use crate::messages::{BackgroundJob, CallId, Entry, Limits, Outcome, Seq};
use crate::sandbox::JobActivity;
use crate::tools::{self, ToolContext};

/// How long an answer waits for a job to end, before the model is asked whether it needs that job.
const FIRST_JOB_WAIT: Duration = Duration::from_secs(60);

/// What has been found out about the latest answer. A further model call starts it afresh.
#[derive(Default)]
pub(super) struct FinishState {
    job_wait: JobWait,
    inspection: Option<Inspection>,
}

#[derive(Default)]
enum JobWait {
    #[default]
    NotBegun,
    Begun(AbortHandle),
    /// The wait has ended, and the jobs with these numbers are servers.
    Over(Vec<u32>),
}

impl FinishState {
    pub fn take_servers(&mut self, servers: Vec<u32>) {
        if let JobWait::Begun(_) = self.job_wait {
            self.job_wait = JobWait::Over(servers);
        }
    }

    pub fn take_inspection(&mut self, inspection: Inspection) {
        self.inspection = Some(inspection);
    }

    pub fn reset(&mut self) {
        if let JobWait::Begun(wait) = std::mem::take(self).job_wait {
            wait.abort();
        }
    }
}

impl Agent {
    pub(super) fn conclude(&mut self, text: String, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let session = self.session.clone();
        let limits = self.id.is_orchestrator().then_some(&session.terms.limits);
        let jobs = background_jobs::unfinished(&session, &self.id)?;
        if self.waits_for(&jobs, tasks) || self.inspects(limits, tasks)? {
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
            ReviewOutcome::Accept(outcome) => self.accept(outcome),
        }
    }

    /// Returns whether the answer must wait. A job that ends meanwhile sends a message, which the model then hears.
    fn waits_for(&mut self, jobs: &[BackgroundJob], tasks: &mut Tasks<Message>) -> bool {
        match self.conclusion.job_wait {
            _ if jobs.is_empty() => return false,
            JobWait::Over(_) => return false,
            JobWait::Begun(_) => return true,
            JobWait::NotBegun => {}
        }
        let longest = Duration::from_secs(self.session.terms.job_wait_seconds);
        let was_told = self.transcript.was_told_of_jobs();
        let patience = match was_told {
            false => FIRST_JOB_WAIT.min(longest),
            true if self.id.is_orchestrator() => longest,
            // The orchestrator inherits the jobs of a sub-agent, and waits for them.
            true => Duration::ZERO,
        };
        self.show(format!("waiting for {}", count(jobs.len(), "job")));
        // The model has been told that a job which listens is ended if it answers again.
        let is_server = if was_told { JobActivity::is_listening } else { JobActivity::is_idle_server };
        let wait = background_jobs::until_only_servers(&self.session, jobs, patience, is_server);
        self.conclusion.job_wait = JobWait::Begun(tasks.spawn(wait.map(Message::JobsAwaited)));
        true
    }

    /// Returns whether an inspection of the changed files has begun.
    fn inspects(&mut self, limits: Option<&Limits>, tasks: &mut Tasks<Message>) -> journal::Result<bool> {
        if self.conclusion.inspection.is_some() {
            return Ok(false);
        }
        let suspects = self.transcript.suspect_files(limits.and_then(|limits| limits.verify.as_deref()));
        let has_documents = self.transcript.edited_files().iter().any(|file| file_kinds::is_document(file));
        if suspects.is_empty() && !has_documents {
            return Ok(false);
        }
        let (services, is_research) = (self.session.services.clone(), self.sources()?.has_researched());
        let documents = inspection::documents_of(&services, &self.id, is_research)?;
        self.pending_task =
            Some(PendingTask { _activity: Some(self.session.limit_tracker.begin(false)), request: None });
        tasks.spawn(inspection::inspect(services, documents, suspects, is_research).map(Message::Inspected));
        Ok(true)
    }

    fn draft(&self, text: String, jobs: Vec<BackgroundJob>) -> journal::Result<Draft> {
        let nothing = Inspection::default();
        let Inspection { documents, caveats } = self.conclusion.inspection.as_ref().unwrap_or(&nothing);
        let claims = Claims::of(&text);
        // Only a link costs a look at what the session has read.
        let has_claims = !claims.is_empty() || documents.iter().any(|(_, claims)| !claims.is_empty());
        let sources = if has_claims { self.sources()? } else { Sources::default() };
        let check = |claims| {
            sources.audit(claims, |page| String::from_utf8(self.session.log.journal().blob(page)?).ok())
        };
        let mut audit = check(&claims);
        for (file, claims) in documents {
            audit.add_file(file, check(claims));
        }

        let is_server = |job: &BackgroundJob| matches!(&self.conclusion.job_wait, JobWait::Over(servers) if servers.contains(&job.process_id));
        let (servers, busy_jobs) = jobs.into_iter().partition(is_server);
        Ok(Draft {
            text,
            audit,
            is_research: sources.has_researched(),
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

    fn verify(&mut self, command: &str, tasks: &mut Tasks<Message>) {
        self.show(format!("verifying: {}", one_line(command, 200)));
        let services = self.session.services.clone();
        let call = ToolContext {
            permit: services.sandbox.permit(&[]).into(),
            services,
            agent: self.id.clone(),
            id: CallId::random(),
            known_files: Arc::default(),
            shell: Arc::default(),
            result_chars: self.result_chars(),
            standing: Default::default(),
        };
        // A pass may settle a validation, whose files must then be looked at.
        self.conclusion.inspection = None;
        self.run_task(tools::verify(call, command.to_owned()).map(|entry| vec![entry]), tasks);
    }

    fn accept(&self, outcome: Outcome) -> journal::Result<()> {
        // Another process may be storing a message at this very moment. That one becomes the next turn.
        let guard = Guard::NothingAfter(&self.id, self.transcript.seen());
        if !self.session.log.append_all(guard, &[(self.id.clone(), Entry::Ended(outcome.clone()))])? {
            self.session.registry.ring(&self.id);
        } else if self.id.is_orchestrator() {
            self.session.end(outcome);
        }
        Ok(())
    }
}
