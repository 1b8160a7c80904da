//! The agent actor, which is the same for every role.
//!
//! On each message, the agent reads its new entries into its [`Transcript`], asks [`next_step`] what to do, and
//! starts that step. Slow work, such as a model call, runs as a task whose result comes back as a message. Tool calls
//! go to the tool runner. Each entry that the agent stores wakes it again, so there is no loop here, and a restarted
//! agent simply goes on from the journal.
//!
//! - `model_call` calls the model, and `images` supplies the request's images.
//! - `prompt_sync` keeps the system prompt, the tools and the rules current.
//! - `hook_events` runs the user's hooks, and `waiting` waits for the user's answer.
//! - `summarizer` has the hand-off of a compaction written.
//! - `finish` decides whether an answer stands, and `inspection` reads the changed files and cited documents for that.

mod finish;
mod hook_events;
mod images;
mod inspection;
mod model_call;
mod prompt_sync;
mod summarizer;
mod waiting;

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use self::model_call::request_reply;
pub use self::summarizer::{CompactionError, compact};
use super::context::RunContext;
use super::isolation;
use super::limits::Activity;
use super::mailboxes::{AgentMessage, ModelCallError, ToolRequest, ToolRunnerMessage};
use crate::actors::supervision::{ChildSpec, Tasks, Worker};
use crate::agent::{
    CompactionDecision, ContextWindow, RequestSnapshot, Step, Transcript, next_step, time_warning,
};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::count;
use crate::messages::{
    AgentDefinition, AgentId, CallId, Entry, EventKind, HeldTask, MessageKind, Outcome, Record, Reply, Role,
    Seq, Task, ToolCall, TurnConfig,
};
use crate::providers::{FallbackChain, RequestCache};
use crate::tools::{self, ToolServices};
use finish::FinishState;
use prompt_sync::PromptInputs;

const LAST_STEP: &str =
    "This is your last step. Call no tool, and report what you have found and what is left undone.";

pub struct Agent {
    session: Arc<RunContext>,
    id: AgentId,
    definition: Arc<AgentDefinition>,
    models: Arc<FallbackChain>,
    /// The last entry whose hooks this instance of the actor has started.
    hooks_raised: Seq,
    transcript: Transcript,
    request_cache: RequestCache,
    /// The task that the agent waits for. It takes no step while there is one.
    pending_task: Option<PendingTask>,
    /// The calls that the tool runner has been given.
    sent_calls: HashSet<CallId>,
    /// The last entry as of which the agent only waits for calls or sub-agents. A wake-up that brings no newer entry
    /// is ignored, because working out the next step is expensive when there are thousands of calls.
    waiting_as_of: Option<Seq>,
    /// The last entry that existed when this instance of the actor started.
    seen_at_start: Seq,
    /// The open question's entry, and the task that waits for its expiry.
    question: Option<(Seq, AbortHandle)>,
    finish_state: FinishState,
    /// The inputs against which the prompt was last checked.
    prompt_inputs: Option<PromptInputs>,
}

/// Something that the agent itself waits for.
#[derive(Default)]
struct PendingTask {
    /// This is held until the outcome is stored, so that no limit pauses the session in between.
    _activity: Option<Activity>,
    /// For a model call, this holds what its next attempt will send, and the window that the request was made for.
    request: Option<(watch::Sender<RequestSnapshot>, Option<u64>)>,
}

pub fn child(session: &Arc<RunContext>, id: &AgentId, definition: Arc<AgentDefinition>) -> ChildSpec {
    let address = session.registry.agents.entry(id.clone()).or_default().clone();
    let session = session.clone();
    let agent = id.clone();
    let role = if definition.is_main { Role::orchestrator() } else { definition.name.clone() };
    ChildSpec::worker(id.as_str(), role.as_str(), &address, move || Agent {
        session: session.clone(),
        id: agent.clone(),
        models: session.models.of(&definition),
        definition: definition.clone(),
        hooks_raised: Seq::START,
        transcript: Transcript::default(),
        request_cache: RequestCache::default(),
        pending_task: None,
        sent_calls: HashSet::new(),
        waiting_as_of: None,
        seen_at_start: Seq::START,
        question: None,
        finish_state: FinishState::default(),
        prompt_inputs: None,
    })
}

impl Worker for Agent {
    type Message = AgentMessage;

    fn has_stopped(&self) -> bool {
        self.session.has_ended()
    }

    fn span(&self) -> tracing::Span {
        tracing::info_span!(parent: &self.session.span, "agent", id = %self.id)
    }

    fn start(&mut self, tasks: &mut Tasks<AgentMessage>) -> journal::Result<()> {
        self.catch_up()?;
        self.seen_at_start = self.transcript.seen();
        self.handle(AgentMessage::Wake, tasks)
    }

    fn handle(&mut self, message: AgentMessage, tasks: &mut Tasks<AgentMessage>) -> journal::Result<()> {
        self.catch_up()?;
        if self.transcript.has_ended() || self.session.has_ended() {
            return Ok(());
        }
        // An arm that stores entries can return, because storing wakes this actor again.
        match message {
            AgentMessage::Wake if self.waiting_as_of == Some(self.transcript.seen()) => return Ok(()),
            AgentMessage::Wake => {}
            AgentMessage::Resend => self.sent_calls.clear(),
            AgentMessage::Unanswered(asked) => match next_step(&self.transcript) {
                Step::AwaitAnswer(question) if question.seq == asked => {
                    return self.record([question.unanswered()]);
                }
                _ => {}
            },
            AgentMessage::JobsAwaited(servers) => self.finish_state.set_servers(servers),
            AgentMessage::Inspected(inspection) => {
                self.pending_task = None;
                self.finish_state.set_inspection(inspection);
            }
            AgentMessage::ModelAnswered(answer) => return self.store_answer(*answer),
            AgentMessage::TaskDone(entries) => {
                self.pending_task = None;
                if !entries.is_empty() {
                    return self.record(entries);
                }
            }
        }
        let Some(pending_task) = &self.pending_task else { return self.take_step(tasks) };
        // A retry must not carry a message that a hook has yet to see.
        if let Some((request, window)) = &pending_task.request
            && !self.has_hooks()
            && let Some(latest) = self.transcript.snapshot(*window)
        {
            request.send_replace(latest);
        }
        Ok(())
    }
}

impl Agent {
    /// Applies the entries that the transcript has not seen yet.
    fn catch_up(&mut self) -> journal::Result<()> {
        let log = &self.session.log;
        let seen = self.transcript.seen();
        let apply = |record: Record| {
            if let Entry::Damaged { .. } = record.entry {
                self.session.preview(Some(&self.id), EventKind::damage_warning(record.seq));
            }
            self.transcript.apply(record);
        };
        match seen {
            Seq::START => log.query(|journal, session| journal.replay(session, &self.id, apply)),
            _ => log.scan(Selection::Agent(&self.id, seen), apply),
        }
    }

    fn take_step(&mut self, tasks: &mut Tasks<AgentMessage>) -> journal::Result<()> {
        if self.definition.is_isolated
            && !self.definition.is_main
            && self.session.isolation.services_of(&self.id).is_none()
        {
            self.open_worktree(tasks);
            return Ok(());
        }
        if self.start_due_hooks(tasks)? {
            self.waiting_as_of = None;
            return Ok(());
        }
        let mut step = next_step(&self.transcript);
        // Whether a skill can be handed to a sub-agent depends on the tools.
        if matches!(step, Step::LoadSkill(_)) {
            if !self.refresh_prompt(tasks)? {
                return Ok(());
            }
            step = next_step(&self.transcript);
        }
        self.waiting_as_of =
            matches!(step, Step::RunCalls(_) | Step::AwaitSubAgents(_)).then(|| self.transcript.seen());
        let is_open = |asked: Seq| matches!(step, Step::AwaitAnswer(question) if question.seq == asked);
        if let Some((_, wait)) = self.question.take_if(|(asked, _)| !is_open(*asked)) {
            wait.abort();
        }
        match step {
            Step::CallModel => return self.call_model(tasks),
            Step::RunCalls(calls) => {
                for call in calls {
                    if self.sent_calls.insert(call.id.clone()) {
                        self.send_to_runner(call);
                    }
                }
            }
            Step::LoadSkill(call) if self.sent_calls.insert(call.id.clone()) => self.send_to_runner(call),
            Step::LoadSkill(_) => {}
            Step::Record(entries) => self.record(entries)?,
            Step::AwaitAnswer(_) if self.question.is_some() => {}
            Step::AwaitAnswer(question) => {
                self.question = Some((question.seq, self.await_answer(question, tasks)?))
            }
            Step::AwaitSubAgents(number) => {
                self.show_status(format!("waiting for {}", count(number, "sub-agent")))
            }
            Step::Answer(text) => return self.finish_answer(text, tasks),
            Step::Fail(reason) => self.session.fail(&self.id, reason)?,
            Step::Idle => {}
        }
        Ok(())
    }

    fn open_worktree(&mut self, tasks: &mut Tasks<AgentMessage>) {
        self.show_status("preparing its worktree".to_owned());
        let session = self.session.clone();
        let id = self.id.clone();
        self.run_task(async move { vec![isolation::begin(&session, &id).await] }, tasks);
    }

    /// Starts a model call. Before that, it checks the limits, refreshes the prompt and tools, and makes room in the
    /// window. Each of those may put the call off.
    fn call_model(&mut self, tasks: &mut Tasks<AgentMessage>) -> journal::Result<()> {
        let session = self.session.clone();
        let id = self.id.clone();
        let models = self.models.clone();
        match session.limit_reached()? {
            None => {}
            Some(reason) if session.limit_tracker.is_idle() => return session.halt_at_limit(reason),
            // The work that other agents have begun is already paid for, so it is finished and stored first.
            Some(_) => {
                self.show_status("at a limit; waiting for the other agents".to_owned());
                self.pending_task = Some(PendingTask::default());
                tasks.spawn(
                    async move { session.limit_tracker.until_idle().await }
                        .map(|()| AgentMessage::TaskDone(Vec::new())),
                );
                return Ok(());
            }
        }
        if !self.refresh_prompt(tasks)? {
            return Ok(());
        }
        // The orchestrator's limit is among those of its turn.
        match self.definition.max_steps.filter(|_| !self.definition.is_main) {
            Some(limit) if self.transcript.steps >= limit => {
                return session
                    .fail(&id, format!("it has reached its limit of {}", count(limit as usize, "step")));
            }
            Some(limit)
                if self.transcript.steps + 1 == limit && !self.transcript.awaits_notice(LAST_STEP) =>
            {
                return self.record([Entry::message(MessageKind::Notice, LAST_STEP)]);
            }
            _ => {}
        }
        if let Some((left, limit)) = session.time_left()
            && self.transcript.needs_time_warning(left, limit)
        {
            let notice = Entry::message(MessageKind::Notice, time_warning(left));
            return self.record([Entry::TimeWarning { left_ms: left.as_millis() as u64 }, notice]);
        }
        if let Some(kernel) = &self.transcript.python_kernel
            && !session.services.kernels.is_running(&id, kernel)
        {
            let notice = tools::describe_lost_kernel(&session.log, &id, kernel, self.result_chars() / 4)?;
            return self.record([Entry::KernelLost, Entry::message(MessageKind::Notice, notice)]);
        }
        let max_output_tokens = models.current().config().max_output_tokens;
        let window = self.window().map(|tokens| ContextWindow::new(tokens, max_output_tokens));
        if let Some(window) = window.filter(|window| self.transcript.needs_compaction(*window)) {
            let tasks_of_turn = self.own_tasks()?.into_iter().map(|held| held.task);
            let open_tasks: Vec<Task> = tasks_of_turn.filter(|task| task.status.is_open()).collect();
            match self.transcript.plan_compaction(window, &open_tasks) {
                CompactionDecision::Keep => {}
                CompactionDecision::Snip(entry) => return self.record([entry]),
                CompactionDecision::Impossible(reason) if id.is_orchestrator() => {
                    session.end(Outcome::Paused { reason });
                    return Ok(());
                }
                CompactionDecision::Impossible(reason) => return session.fail(&id, reason),
                CompactionDecision::HandOff(plan) => {
                    self.run_task(
                        summarizer::hand_off_unless_forbidden(
                            session,
                            self.hook_context(),
                            plan,
                            window.tokens,
                        ),
                        tasks,
                    );
                    return Ok(());
                }
            }
        }

        let Some(snapshot) = self.transcript.snapshot(self.window()) else { return Ok(()) };
        let (request, latest) = watch::channel(snapshot);
        self.pending_task = Some(PendingTask {
            _activity: Some(session.limit_tracker.begin_step()),
            request: Some((request, self.window())),
        });
        self.sent_calls.clear();
        self.finish_state.reset();
        let request_cache = self.request_cache.clone();
        tasks.spawn(async move {
            AgentMessage::ModelAnswered(Box::new(
                request_reply(&session, &id, &models, latest, request_cache).await,
            ))
        });
        Ok(())
    }

    /// Stores the model's reply, or acts on the failure of the call.
    fn store_answer(&mut self, answer: Result<(Seq, Reply), ModelCallError>) -> journal::Result<()> {
        let pending_task = self.pending_task.take().unwrap_or_default();
        match answer {
            Ok((heard, mut reply)) => {
                for text in reply.texts_mut() {
                    self.session.services.secrets.hide_in(text);
                }
                let warning = self.session.unpriced_warning(reply.usage.unwrap_or_default());
                self.record([Entry::Replied { heard, reply }].into_iter().chain(warning))
            }
            Err(ModelCallError::Overflow { window }) => {
                let model = self.models.current().name();
                self.record([self.transcript.overflow(
                    model,
                    window,
                    pending_task.request.and_then(|(_, window)| window),
                )])
            }
            Err(ModelCallError::OverBudget) => {
                self.session.registry.wake(&self.id);
                Ok(())
            }
            Err(ModelCallError::AgentFailed(reason)) => self.session.fail(&self.id, reason),
            Err(ModelCallError::SessionEnded(outcome)) => {
                if let Outcome::Paused { .. } = outcome {
                    self.session.log.append(&self.id, Entry::Outage)?;
                }
                self.session.end(outcome);
                Ok(())
            }
        }
    }

    /// Starts work that the agent waits for. The entries that it returns are then stored.
    fn run_task(
        &mut self,
        work: impl Future<Output = Vec<Entry>> + Send + 'static,
        tasks: &mut Tasks<AgentMessage>,
    ) {
        self.pending_task =
            Some(PendingTask { _activity: Some(self.session.limit_tracker.begin_activity()), request: None });
        tasks.spawn(work.map(AgentMessage::TaskDone));
    }

    fn send_to_runner(&self, call: &ToolCall) {
        let known_files = self.transcript.known_files().clone();
        let result_chars = self.result_chars();
        let request = ToolRequest {
            agent: self.id.clone(),
            call: call.clone(),
            grants: self.transcript.grants(&self.definition, &call.id),
            known_files,
            shell: self.transcript.shell().clone(),
            result_chars,
        };
        self.session.registry.tool_runner.tell(ToolRunnerMessage::Run(request));
    }

    fn services(&self) -> Arc<ToolServices> {
        self.session.services_of(&self.id)
    }

    /// Returns the current model's window. A size that an overflow has revealed takes precedence.
    fn window(&self) -> Option<u64> {
        let model = self.models.current();
        self.transcript.learnt_window(model.name()).or(model.window())
    }

    fn result_chars(&self) -> usize {
        TurnConfig::result_chars(self.window())
    }

    /// Returns this turn's tasks on the task board. Only the orchestrator has any.
    fn own_tasks(&self) -> journal::Result<Vec<HeldTask>> {
        if self.id.is_orchestrator() {
            self.session.log.query(|journal, id| journal.tasks_of_turn(id))
        } else {
            Ok(Vec::new())
        }
    }

    /// Stores entries for this agent in one commit.
    fn record(&self, entries: impl IntoIterator<Item = Entry>) -> journal::Result<()> {
        let entries: Vec<_> = entries.into_iter().map(|entry| (self.id.clone(), entry)).collect();
        self.session.log.append_all(Guard::None, &entries).map(drop)
    }

    /// Shows what the agent waits for.
    fn show_status(&self, text: String) {
        self.session.registry.show_status(&self.session.info.id, &self.id, text);
    }
}
