//! Takes an editor's prompts, and answers each once the turn that has heard it ends.

use agent_client_protocol::v1::Responder;
use agent_client_protocol::v1::schema::{ContentBlock, PromptResponse, StopReason};
use agent_client_protocol::{Error, ErrorCode};

use super::editor::{Result, invalid, respond};
use super::session::EditorSession;
use super::{input, options};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{AgentId, Outcome, Status};
use crate::report::escape_markdown;
use crate::service::{Due, UserInput, off_thread};
use crate::ui::tui::split_slash_command;
use crate::ui::{Tone, session_report};

/// The prompts that have no response yet. One that comes during a turn steers that turn, and ends with it.
#[derive(Default)]
pub struct OpenPrompts {
    responders: Vec<Responder>,
    /// The number of the editor's messages whose events have yet to come. An end that comes before them is an earlier
    /// turn's.
    pub own_messages: usize,
    is_cancelled: bool,
    /// Whether the prompts wait for a compaction, and not for a turn.
    is_compaction: bool,
}

/// What a prompt has set going.
enum Work {
    None,
    Turn,
    Compaction,
}

impl OpenPrompts {
    /// Answers all prompts. After a cancellation the protocol wants that reason, however the work has ended.
    pub fn finish(&mut self, end: Result<StopReason>) {
        let end = if std::mem::take(&mut self.is_cancelled) { Ok(StopReason::Cancelled) } else { end };
        self.is_compaction = false;
        for responder in self.responders.drain(..) {
            respond(responder, end.clone().map(PromptResponse::new));
        }
    }

    /// Resolves when the editor cancels the request of the latest prompt.
    pub fn until_withdrawn(&self) -> impl Future<Output = ()> + use<> {
        let cancellation = self.responders.last().filter(|_| !self.is_cancelled).map(Responder::cancellation);
        async move {
            match cancellation {
                Some(cancellation) => cancellation.cancelled().await,
                None => std::future::pending().await,
            }
        }
    }

    fn is_empty(&self) -> bool {
        self.responders.is_empty()
    }
}

impl EditorSession {
    pub(super) async fn prompt(&mut self, blocks: Vec<ContentBlock>, responder: Responder) {
        match self.start_work(blocks).await {
            Ok(Work::None) => return respond(responder, Ok(PromptResponse::new(StopReason::EndTurn))),
            Ok(Work::Turn) => {
                self.prompts.own_messages += 1;
                self.prompts.is_compaction = false;
            }
            Ok(Work::Compaction) => self.prompts.is_compaction = true,
            Err(error) => return respond(responder, Result::<()>::Err(error)),
        }
        self.prompts.responders.push(responder);
    }

    async fn start_work(&mut self, blocks: Vec<ContentBlock>) -> Result<Work> {
        let service = self.service();
        let workspace = self.session.workspace().to_owned();
        let input = off_thread(move || Ok(input::user_input(&service, &workspace, blocks))).await??;
        self.claim_and_follow()?;
        if self.prompts.is_cancelled {
            // The editor has not waited for the stop, and this prompt must not be taken into the run that is ending.
            self.session.finish_work().await?;
            self.prompts.finish(Ok(StopReason::Cancelled));
        }
        self.session.finish_ended_run().await?;
        let is_answer = self.requests.has_text_question();
        match split_slash_command(&input.text) {
            Some((options::COMPACT, _)) if is_answer => {
                Err(invalid("answer the question first, or stop the turn"))
            }
            Some((options::SUMMARY, _)) if self.service().find_session(self.session.id())?.is_none() => {
                Err(invalid("this session has done nothing yet"))
            }
            Some((options::APPROVE_PLAN, edited)) => {
                if self.service().proposed_plan(self.session.id())?.is_none() {
                    return Err(invalid("there is no plan to approve; ask for one in the mode Plan"));
                }
                self.session.approve_plan(edited.to_owned()).await?;
                self.show_mode()?;
                Ok(Work::Turn)
            }
            Some((options::COMPACT, focus)) => {
                self.session.compact(focus.to_owned()).await?;
                Ok(Work::Compaction)
            }
            Some((options::SUMMARY, _)) => {
                let report = self.service().report(self.session.id()).await?;
                self.updates.skip_user_message();
                self.updates.say(&session_report::as_markdown(&report));
                Ok(Work::None)
            }
            _ => {
                let input = if is_answer { input } else { self.with_invocation(input).await? };
                self.session.send(AgentId::orchestrator(), input).await?;
                Ok(Work::Turn)
            }
        }
    }

    /// Adds the skill that a prompt invokes with `/name`. An unknown name is an error, unless the text has several lines.
    async fn with_invocation(&mut self, mut input: UserInput) -> Result<UserInput> {
        let service = self.service();
        let workspace = self.session.workspace().to_owned();
        let servers = self.session.servers();
        let add = move || {
            let text = input.text.clone();
            let Some(command @ (name, _)) = split_slash_command(&text) else { return Ok(input) };
            match service.add_invocation(&workspace, &servers, command, &mut input)? {
                Some(skills) if !text.trim_end().contains('\n') => {
                    let hint = did_you_mean(name, skills.iter().map(String::as_str));
                    Err(invalid(format!("there is no command or skill /{}{hint}", clip(name, 40))))
                }
                _ => Ok(input),
            }
        };
        off_thread(move || Ok(add())).await?
    }

    /// Stops the work. The prompts are answered when its end has been shown.
    pub(super) async fn cancel(&mut self) -> Result<()> {
        self.prompts.is_cancelled = !self.prompts.is_empty();
        let was_compacting = self.session.is_compacting();
        self.requests.ignore_replies();
        let mut interrupted = self.session.interrupt().await;
        let has_queued_turn_begun = was_compacting && self.session.is_busy();
        if has_queued_turn_begun {
            interrupted = self.session.interrupt().await;
        }
        let is_running = self
            .service()
            .find_session(self.session.id())?
            .is_some_and(|info| info.status == Status::Running);
        if !is_running || interrupted.is_err() {
            self.prompts.finish(Ok(StopReason::Cancelled));
        }
        if !was_compacting {
            interrupted?;
        }
        Ok(())
    }

    /// Says how a turn has ended, and answers the prompts that it has heard.
    pub(super) fn end_turn(&mut self) -> Result<()> {
        if self.prompts.own_messages > 0 {
            return Ok(());
        }
        let service = self.service();
        let outcome = service.outcome(self.session.id())?;
        for warning in outcome.warnings() {
            self.updates.say(&format!("> {}", escape_markdown(&warning)));
        }
        let end = match outcome {
            Outcome::Completed { .. } => {
                if service.proposed_plan(self.session.id())?.is_some() {
                    self.updates.say("> Send `/approve-plan` to carry this plan out, or say what to change.");
                }
                Ok(StopReason::EndTurn)
            }
            Outcome::Interrupted { .. } | Outcome::Cancelled { .. } => Ok(StopReason::Cancelled),
            Outcome::Halted { reason, .. } => {
                self.updates.notify(Tone::Warning, &format!("{reason}. Here, your next prompt goes on"));
                Ok(StopReason::MaxTurnRequests)
            }
            Outcome::Failed { reason } | Outcome::Paused { reason } | Outcome::TimedOut { reason } => {
                Err(Error::new(ErrorCode::INTERNAL_ERROR, reason))
            }
        };
        match end {
            Err(error) if self.prompts.is_empty() => return Err(error),
            _ if self.prompts.is_compaction => {}
            end => self.prompts.finish(end),
        }
        Ok(())
    }

    /// Answers the prompts whose work has ended without an event that says so: a compaction, and a run that has failed
    /// to start or to store its end.
    pub(super) fn work_has_ended(&mut self, mut end: Result<()>) -> Result<()> {
        if self.prompts.is_empty() || self.session.is_busy() {
            return end;
        }
        if end.is_ok() && !self.prompts.is_compaction {
            if self.service().session(self.session.id())?.status != Status::Running {
                return Ok(());
            }
            end = Err(Error::new(
                ErrorCode::INTERNAL_ERROR,
                "the journal cannot be written; `hakase doctor` says why",
            ));
        }
        self.prompts.finish(end.map(|()| StopReason::EndTurn));
        Ok(())
    }

    /// Goes on here with a turn that the editor waits for, after the process that ran it has let go of the session.
    pub(super) async fn take_over(&mut self) -> Result<()> {
        if self.prompts.is_empty() && !self.session.is_held() {
            return Ok(());
        }
        self.claim_and_follow()?;
        let mut resumed = self.session.resume_if_unfinished().await;
        if resumed.is_ok() && self.session.is_held() && !self.session.is_busy() && !self.prompts.is_empty() {
            // The other process may have completed its turn before it heard the editor's message.
            resumed = self.session.act_on(Due::Woken).await;
        }
        if self.session.is_held() && !self.session.is_busy() {
            self.prompts.finish(Ok(StopReason::Cancelled));
        }
        Ok(resumed?)
    }
}
