//! Steers a session from outside its run: messages, answers, decisions and stops.
//!
//! Each is stored first, so it holds whether or not the session is running, and whichever process runs it.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::remote::RETRY_INTERVAL;
use super::turns::check_images_can_be_seen;
use super::{Error, Result, Service, UserInput, off_thread};
use crate::agent::Question;
use crate::config::Secrets;
use crate::control::wakeup;
use crate::journal::{Guard, Prompt, Selection};
use crate::messages::text::{clip, count, did_you_mean};
use crate::messages::{
    AgentId, ApprovalRequest, CallId, Command, Decision, Entry, ManagedBy, MessageKind, Outcome, Response,
    Seq, SessionId, Status, StopCause,
};
use crate::sandbox::JobFolder;
use crate::schedule::lifecycle::RunEnd;
use crate::schedule::reminders;

/// This is more than a run needs to shut down.
const STOP_TIMEOUT: Duration = Duration::from_secs(3);

/// What becomes of something that has been stored for a session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// The session is running, and hears it at its next step.
    Running,
    DaemonWillResume,
    /// It is a job's run, and a scheduler is running in a TUI.
    SchedulerWillResume,
    /// The daemon would carry the session on, and is not running.
    NeedsDaemon,
    NeedsResume,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stopped {
    /// The run has ended, and its process has let go of the session.
    Released,
    /// The run has ended, and the session stays open in its TUI.
    StaysOpen,
    /// No process held the session, which had this status.
    WasNotRunning(Status),
}

impl Service {
    /// Returns the agent of this name, or the orchestrator if none is named.
    pub fn find_agent(&self, session: &SessionId, name: Option<&str>) -> Result<AgentId> {
        let journal = self.journal()?;
        journal.session(session)?;
        let Some(name) = name.filter(|name| !AgentId::from(*name).is_orchestrator()) else {
            return Ok(AgentId::orchestrator());
        };
        let mut known = Vec::new();
        journal.scan(session, Selection::Kinds(&["assigned"], Seq::START), |record| {
            if let Entry::Assigned { sub_agent, .. } = record.entry {
                known.push(sub_agent);
            }
        })?;
        known.iter().find(|agent| agent.as_str() == name).cloned().ok_or_else(|| {
            let hint = did_you_mean(name, known.iter().map(AgentId::as_str));
            Error::NotFound(format!(
                "`hakase tree {session}` lists no sub-agent \"{}\"{hint}",
                clip(name, 60)
            ))
        })
    }

    /// Sends a message, which the agent hears at its next model call.
    pub async fn send(&self, session: &SessionId, agent: AgentId, input: UserInput) -> Result<Delivery> {
        let workspace = self.session(session)?.workspace;
        let service = self.clone();
        let prompt = off_thread(move || {
            // A message that needs no model's settings can be sent even if those are broken.
            let config = service.config_quietly(&workspace, &mut Default::default());
            if config.is_err() && input.skills.is_empty() {
                return service.read_input(&workspace, &input, &service.secrets(&workspace));
            }
            let config = config?;
            let prompt = service.read_prompt(&workspace, &config, &input)?;
            check_images_can_be_seen(&config, &prompt)?;
            Ok(prompt)
        })
        .await?;
        self.deliver_message(session, agent, prompt).await
    }

    /// Sends a message to the orchestrator of a turn that the caller runs, with that turn's secrets hidden. The settings
    /// may have changed since. The message is stored before the first wait, so dropping the future cannot lose it.
    pub async fn send_to_own_run(
        &self,
        session: &SessionId,
        input: &UserInput,
        secrets: &Secrets,
    ) -> Result<Delivery> {
        let prompt = self.read_input(&self.session(session)?.workspace, input, secrets)?;
        self.deliver_message(session, AgentId::orchestrator(), prompt).await
    }

    async fn deliver_message(&self, session: &SessionId, agent: AgentId, prompt: Prompt) -> Result<Delivery> {
        let Prompt { text, attachments, images, request_key, .. } = prompt;
        let journal = self.journal()?;
        journal.store_blobs(session, &images)?;
        let message = Entry::Message { kind: MessageKind::Interjection, text, attachments };
        if !journal.store_message(session, &agent, message, request_key.as_ref())? {
            return Err(already_finished(session, &agent));
        }
        self.notify(session, agent).await
    }

    /// Takes a line that a person has typed at a terminal: a yes or a no to an open request, or else a message.
    pub async fn answer_line(&self, session: &SessionId, line: &str) -> Result<Delivery> {
        self.require_user("attach")?;
        let line = self.secrets(&self.session(session)?.workspace).hide(line).into_owned();
        match self.journal()?.typed_answer(session, line)? {
            (agent, Entry::Decided(decision)) => self.decide(session, agent, decision).await,
            (agent, message) => self.deliver(session, agent, message).await,
        }
    }

    /// Tells the orchestrator that its question will get no answer.
    pub async fn dismiss_question(&self, session: &SessionId, call: CallId) -> Result<Delivery> {
        self.deliver(session, AgentId::orchestrator(), Question::dismissed(call)).await
    }

    /// Returns the calls that wait for the user's approval, the oldest first.
    pub fn pending_approvals(&self, session: &SessionId) -> Result<Vec<(AgentId, ApprovalRequest)>> {
        Ok(self.journal()?.open_requests(session)?)
    }

    /// Approves or denies a call. Only the first decision on a call counts, and any later one is an error.
    pub async fn decide(
        &self,
        session: &SessionId,
        agent: AgentId,
        mut decision: Decision,
    ) -> Result<Delivery> {
        if decision.approved {
            self.require_user("approve")?;
        }
        self.secrets(&self.session(session)?.workspace).hide_in(&mut decision.note);
        decision.by = Some(self.caller.front_end);
        self.journal()?.decide(session, &agent, decision)?;
        self.notify(session, agent).await
    }

    /// Ends one sub-agent. The orchestrator gets what it had found.
    pub async fn cancel_agent(&self, session: &SessionId, agent: AgentId) -> Result<Delivery> {
        self.deliver(
            session,
            agent,
            Entry::Ended(Outcome::Cancelled { reason: "the user stopped it".to_owned() }),
        )
        .await
    }

    /// Stops a session with its background jobs and its repeating reminders. It can be resumed, and nothing resumes it unasked.
    pub async fn stop(&self, id: &SessionId) -> Result<Stopped> {
        let journal = self.journal()?;
        if !journal.read_schedule(|schedule| schedule.reminders(id))?.is_empty() {
            let cancelled =
                journal.change_schedule(|schedule| reminders::cancel_repeating_direct(schedule, id))?;
            if cancelled > 0 {
                self.note(&format!("cancelled {}", count(cancelled, "repeating reminder")));
            }
        }
        let response = self.ask(id, &Command::Stop).await?;
        if response.is_some() {
            // The jobs are gone when this returns, even if the run was just ending by itself.
            JobFolder::stop_all(&self.home, id).await;
        }
        match response {
            Some(Response::StaysOpen) => Ok(Stopped::StaysOpen),
            Some(_) => {
                // This wait makes `hakase stop s && hakase resume s` work.
                let deadline = Instant::now() + STOP_TIMEOUT;
                while journal.is_owned(id) {
                    if Instant::now() > deadline {
                        return Err(Error::Failed(format!(
                            "session \"{id}\" was told to stop, but a process still holds it"
                        )));
                    }
                    sleep(RETRY_INTERVAL).await;
                }
                Ok(Stopped::Released)
            }
            None => self.stop_idle(id).await,
        }
    }

    /// Waits a moment for a run that has stored its end to let go of its session. A caller who reacts to that end at once
    /// would otherwise be told that the session is in use.
    pub async fn await_release(&self, id: &SessionId) -> Result<()> {
        if self.session(id)?.status != Status::Running {
            let _ = timeout(STOP_TIMEOUT, self.journal()?.until_released(id)).await;
        }
        Ok(())
    }

    async fn stop_idle(&self, id: &SessionId) -> Result<Stopped> {
        let journal = self.journal()?;
        journal.session(id)?;
        let _ownership = self.own(id).await?;
        let status = journal.outcome(id)?.status();
        let jobs = JobFolder::stop_all(&self.home, id).await;
        if jobs > 0 {
            self.note(&format!("ended {}", count(jobs, "background job")));
        }
        let end = RunEnd::of(&journal, id)?;
        let managed = journal.read_schedule(|schedule| schedule.managed_session(id))?;
        // A crashed session may be picked up again without asking, and a paused one may have requests in the inbox.
        // Neither holds for one that the user has stopped.
        if end.was_cut_off()
            || end.is_outage
            || end.awaits_user
            || end.wait.is_some()
            || (managed.is_some() && status != Status::Completed)
        {
            let stop = Entry::Ended(Outcome::Interrupted { cause: StopCause::User });
            journal.append(id, Guard::None, &[(AgentId::orchestrator(), stop)])?;
        }
        if managed.is_some_and(|managed| !matches!(managed.charge, ManagedBy::Job(_))) {
            journal.change_schedule(|schedule| schedule.remove_managed_session(id))?;
            self.note(&format!(
                "no message or reminder wakes it any more, until `hakase resume {id} --detach`"
            ));
        }
        wakeup::wake_schedulers(&self.home);
        Ok(Stopped::WasNotRunning(status))
    }

    async fn deliver(&self, session: &SessionId, agent: AgentId, entry: Entry) -> Result<Delivery> {
        let guard = if agent.is_orchestrator() { Guard::None } else { Guard::NotEnded(&agent) };
        if self.journal()?.append(session, guard, &[(agent.clone(), entry)])?.is_none() {
            return Err(already_finished(session, &agent));
        }
        self.notify(session, agent).await
    }

    /// Tells whoever runs the session, or would resume it, that an entry has been stored for this agent.
    pub(super) async fn notify(&self, session: &SessionId, agent: AgentId) -> Result<Delivery> {
        // A process that does not answer is no error here: the entry is stored, and the user would send it again.
        let answer = self.ask(session, &Command::Deliver { agent }).await;
        // The daemon is woken for a running session too, since its channels may show a request that is now answered.
        let schedulers = wakeup::wake_schedulers(&self.home);
        if let Ok(Some(Response::Done)) | Err(_) = answer {
            return Ok(Delivery::Running);
        }
        Ok(match self.journal()?.read_schedule(|schedule| schedule.managed_session(session))? {
            None => Delivery::NeedsResume,
            Some(_) if wakeup::has_daemon(&schedulers) => Delivery::DaemonWillResume,
            Some(managed) if matches!(managed.charge, ManagedBy::Job(_)) && !schedulers.is_empty() => {
                Delivery::SchedulerWillResume
            }
            Some(_) => Delivery::NeedsDaemon,
        })
    }
}

fn already_finished(session: &SessionId, agent: &AgentId) -> Error {
    Error::Failed(format!("{agent} has already finished; `hakase sessions show {session}` has its report"))
}
