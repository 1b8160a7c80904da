//! What an agent does with an answer: has it reviewed, and then ends or goes on.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::{Agent, JobWait, Message};
use crate::actors::jobs;
use crate::actors::supervision::Tasks;
use crate::agent::{Claims, Draft, Sources, Verdict, review};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::{count, one_line};
use crate::messages::{CallId, Entry, Seq};
use crate::tools::{self, Call};

/// How long an answer waits for a running job to end, before the model is asked what it wants.
const JOB_GRACE: Duration = Duration::from_secs(5);

impl Agent {
    pub(super) fn conclude(&mut self, text: String, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let session = self.session.clone();
        let limits = self.id.is_orchestrator().then_some(&session.terms.limits);
        let jobs = jobs::unfinished(&session, &self.id)?;
        if !jobs.is_empty() && !self.transcript.was_told_of_jobs() && !matches!(self.job_wait, JobWait::Over)
        {
            if let JobWait::NotBegun = self.job_wait {
                self.show(format!("waiting for {}", count(jobs.len(), "job")));
                self.job_wait =
                    JobWait::Begun(tasks.spawn(sleep(JOB_GRACE).map(|()| Message::JobsOutlasted)));
            }
            return Ok(());
        }
        match review(&self.transcript, self.draft(text)?, &self.own_tasks()?, &jobs, limits) {
            Verdict::SendBack(entries) => self.record(entries)?,
            Verdict::Pause(reason) => session.halt(reason),
            Verdict::Verify(command) => {
                self.show(format!("verifying: {}", one_line(command, 200)));
                let (bench, agent, result_chars) =
                    (session.bench.clone(), self.id.clone(), self.result_chars());
                let call = Call {
                    permit: bench.sandbox.permit(&[]).into(),
                    bench,
                    agent,
                    id: CallId::random(),
                    known_files: Arc::default(),
                    shell: Arc::default(),
                    result_chars,
                    standing: Default::default(),
                };
                self.run_errand(tools::verify(call, command.to_owned()).map(|entry| vec![entry]), tasks);
            }
            Verdict::Accept(outcome) => {
                // Another process may be storing a message at this very moment. That one becomes the next turn.
                let guard = Guard::NothingAfter(&self.id, self.transcript.seen());
                if !session.log.append_all(guard, &[(self.id.clone(), Entry::Ended(outcome.clone()))])? {
                    session.board.ring(&self.id);
                } else if self.id.is_orchestrator() {
                    session.end(outcome);
                }
            }
        }
        Ok(())
    }

    /// Only an answer with a link costs a look at what the session has read.
    fn draft(&self, text: String) -> journal::Result<Draft> {
        let (claims, log, mut sources) = (Claims::of(&text), &self.session.log, Sources::default());
        if !claims.is_empty() {
            log.scan(Selection::Kinds(Sources::KINDS, Seq::START), |record| sources.apply(record))?;
        }
        let audit = sources.audit(&claims, |page| String::from_utf8(log.journal().blob(page)?).ok());
        Ok(Draft { text, audit, is_research: sources.has_researched() })
    }
}
