//! The agent actor, the same for every role: read the journal, ask [`next_step`], and set that step going.

mod finish;
mod inspection;
mod prompt_sync;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::limits::Activity;
use super::model_call::{ModelCallError, ask};
use super::session::RunContext;
use super::summarizer;
use super::supervision::{ChildSpec, Tasks, Worker};
use super::tool_runner::{self, ToolRequest};
use crate::agent::{CompactionDecision, Question, Snapshot, Step, Transcript, Window, next_step};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::count;
use crate::messages::{
    AgentId, CallId, Entry, EventKind, HeldTask, Outcome, Record, Reply, Role, Seq, Task, ToolCall,
    TurnConfig,
};
use crate::providers::RequestCache;
use finish::FinishState;
use inspection::Inspection;
use prompt_sync::PromptInputs;

pub enum Message {
    /// Something may have changed.
    Wake,
    /// The tool runner has restarted, and lost the calls in its mailbox.
    Resend,
    /// With the last entry that the request took in.
    ModelAnswered(Box<Result<(Seq, Reply), ModelCallError>>),
    /// What a compaction, a verification or a wait has come to.
    TaskDone(Vec<Entry>),
    /// The question at this entry has expired, or has nobody to answer it.
    Unanswered(Seq),
    /// An answer has waited long enough for the agent's jobs, of which these are servers.
    JobsAwaited(Vec<u32>),
    Inspected(Inspection),
}

pub struct Agent {
    session: Arc<RunContext>,
    id: AgentId,
    role: Role,
    transcript: Transcript,
    written: RequestCache,
    /// No step is taken while there is one.
    pending_task: Option<PendingTask>,
    /// The calls that the tool runner has been given.
    sent: HashSet<CallId>,
    /// As of this entry, the agent only waits for calls. Thousands of them would make each needless look dear.
    waits_at: Option<Seq>,
    seen_at_start: Seq,
    /// The open question's entry, and the task that waits for its expiry.
    question: Option<(Seq, AbortHandle)>,
    conclusion: FinishState,
    equipment: Option<PromptInputs>,
}

/// Something that the agent itself waits for.
#[derive(Default)]
struct PendingTask {
    /// Held until the outcome is stored, so that no limit pauses the session in between.
    _activity: Option<Activity>,
    /// For a model call: what its next attempt will send, and the window that the request was made for.
    request: Option<(watch::Sender<Snapshot>, Option<u64>)>,
}

pub fn child(session: &Arc<RunContext>, id: &AgentId, role: Role) -> ChildSpec {
    let address = session.registry.agents.entry(id.clone()).or_default().clone();
    let (session, agent) = (session.clone(), id.clone());
    ChildSpec::worker(id.as_str(), role.name(), &address, move || Agent {
        session: session.clone(),
        id: agent.clone(),
        role,
        transcript: Transcript::default(),
        written: RequestCache::default(),
        pending_task: None,
        sent: HashSet::new(),
        waits_at: None,
        seen_at_start: Seq::START,
        question: None,
        conclusion: FinishState::default(),
        equipment: None,
    })
}

impl Worker for Agent {
    type Message = Message;

    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.catch_up()?;
        self.seen_at_start = self.transcript.seen();
        self.handle(Message::Wake, tasks)
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.catch_up()?;
        if self.transcript.has_ended() || self.session.has_ended() {
            return Ok(());
        }
        // Storing rings this actor again.
        match message {
            Message::Wake if self.waits_at == Some(self.transcript.seen()) => return Ok(()),
            Message::Wake => {}
            Message::Resend => self.sent.clear(),
            Message::Unanswered(asked) => match next_step(&self.transcript) {
                Step::AwaitAnswer(question) if question.seq == asked => {
                    return self.record([question.unanswered()]);
                }
                _ => {}
            },
            Message::JobsAwaited(servers) => self.conclusion.take_servers(servers),
            Message::Inspected(inspection) => {
                self.pending_task = None;
                self.conclusion.take_inspection(inspection);
            }
            Message::ModelAnswered(answer) => return self.store_answer(*answer),
            Message::TaskDone(entries) => {
                self.pending_task = None;
                if !entries.is_empty() {
                    return self.record(entries);
                }
            }
        }
        let Some(pending_task) = &self.pending_task else { return self.take_step(tasks) };
        if let Some((request, window)) = &pending_task.request {
            self.transcript.snapshot(*window).map(|latest| request.send_replace(latest));
        }
        Ok(())
    }
}

impl Agent {
    fn catch_up(&mut self) -> journal::Result<()> {
        let (log, seen) = (&self.session.log, self.transcript.seen());
        let take = |record: Record| {
            if let Entry::Damaged { .. } = record.entry {
                self.session.preview(Some(&self.id), EventKind::damage_warning(record.seq));
            }
            self.transcript.apply(record);
        };
        match seen {
            Seq::START => log.query(|journal, session| journal.replay(session, &self.id, take)),
            _ => log.scan(Selection::Agent(&self.id, seen), take),
        }
    }

    fn take_step(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let mut step = next_step(&self.transcript);
        // Whether a skill can be handed to a sub-agent depends on the tools.
        if matches!(step, Step::Invoke(_)) {
            if !self.refresh_prompt(tasks)? {
                return Ok(());
            }
            step = next_step(&self.transcript);
        }
        self.waits_at =
            matches!(step, Step::RunCalls(_) | Step::AwaitSubAgents(_)).then(|| self.transcript.seen());
        let is_open = |asked: Seq| matches!(step, Step::AwaitAnswer(question) if question.seq == asked);
        self.question.take_if(|(asked, _)| !is_open(*asked)).inspect(|(_, wait)| wait.abort());
        match step {
            Step::CallModel => return self.call_model(tasks),
            Step::RunCalls(calls) => {
                let new: Vec<&ToolCall> =
                    calls.into_iter().filter(|call| self.sent.insert(call.id.clone())).collect();
                new.into_iter().for_each(|call| self.send_to_runner(call));
            }
            Step::Invoke(call) if self.sent.insert(call.id.clone()) => self.send_to_runner(call),
            Step::Invoke(_) => {}
            Step::Record(entries) => self.record(entries)?,
            Step::AwaitAnswer(_) if self.question.is_some() => {}
            Step::AwaitAnswer(question) => {
                self.question = Some((question.seq, self.await_answer(question, tasks)?))
            }
            Step::AwaitSubAgents(number) => self.show(format!("waiting for {}", count(number, "sub-agent"))),
            Step::Answer(text) => return self.conclude(text, tasks),
            Step::Fail(reason) => self.session.fail(&self.id, reason)?,
            Step::Rest => {}
        }
        Ok(())
    }

    /// First come the limits, then the tools, and then room in the window.
    fn call_model(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let (session, id, role) = (self.session.clone(), self.id.clone(), self.role);
        match session.limit_reached()? {
            None => {}
            Some(reason) if session.limit_tracker.is_idle() => return session.halt_at_limit(reason),
            // What the others have begun is paid for, so it is finished and stored.
            Some(_) => {
                self.show("at a limit; waiting for the other agents".to_owned());
                self.pending_task = Some(PendingTask::default());
                tasks.spawn(
                    async move { session.limit_tracker.until_idle().await }
                        .map(|()| Message::TaskDone(Vec::new())),
                );
                return Ok(());
            }
        }
        if !self.refresh_prompt(tasks)? {
            return Ok(());
        }
        let max_output_tokens = session.models.of(role).current().config().max_output_tokens;
        let window = self.window().map(|tokens| Window::new(tokens, max_output_tokens));
        if let Some(window) = window.filter(|window| self.transcript.is_crowded(*window)) {
            let tasks_of_turn = self.own_tasks()?.into_iter().map(|held| held.task);
            let open_tasks: Vec<Task> = tasks_of_turn.filter(|task| task.status.is_open()).collect();
            match self.transcript.make_room(window, &open_tasks) {
                CompactionDecision::Enough => {}
                CompactionDecision::Snip(entry) => return self.record([entry]),
                CompactionDecision::TooLittle(reason) if id.is_orchestrator() => {
                    session.end(Outcome::Paused { reason });
                    return Ok(());
                }
                CompactionDecision::TooLittle(reason) => return session.fail(&id, reason),
                CompactionDecision::HandOff(plan) => {
                    let hand_off =
                        async move { summarizer::write(&session, &id, role, plan, window.tokens).await };
                    self.run_task(hand_off, tasks);
                    return Ok(());
                }
            }
        }

        let Some(snapshot) = self.transcript.snapshot(self.window()) else { return Ok(()) };
        let (request, latest) = watch::channel(snapshot);
        self.pending_task = Some(PendingTask {
            _activity: Some(session.limit_tracker.begin(true)),
            request: Some((request, self.window())),
        });
        self.sent.clear();
        self.conclusion.reset();
        let written = self.written.clone();
        tasks.spawn(async move {
            Message::ModelAnswered(Box::new(ask(&session, &id, role, latest, written).await))
        });
        Ok(())
    }

    fn store_answer(&mut self, answer: Result<(Seq, Reply), ModelCallError>) -> journal::Result<()> {
        let pending_task = self.pending_task.take().unwrap_or_default();
        match answer {
            Ok((heard, mut reply)) => {
                reply.texts_mut().for_each(|text| self.session.services.secrets.hide_in(text));
                let warning = self.session.unpriced_warning(reply.usage.unwrap_or_default());
                self.record([Entry::Replied { heard, reply }].into_iter().chain(warning))
            }
            Err(ModelCallError::Overflow { window }) => {
                let model = self.session.models.of(self.role).current().name();
                self.record([self.transcript.overflow(
                    model,
                    window,
                    pending_task.request.and_then(|(_, window)| window),
                )])
            }
            Err(ModelCallError::OverBudget) => {
                self.session.registry.ring(&self.id);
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

    fn run_task(
        &mut self,
        work: impl Future<Output = Vec<Entry>> + Send + 'static,
        tasks: &mut Tasks<Message>,
    ) {
        self.pending_task =
            Some(PendingTask { _activity: Some(self.session.limit_tracker.begin(false)), request: None });
        tasks.spawn(work.map(Message::TaskDone));
    }

    fn send_to_runner(&self, call: &ToolCall) {
        let (known_files, result_chars) = (self.transcript.known_files().clone(), self.result_chars());
        let job = ToolRequest {
            agent: self.id.clone(),
            call: call.clone(),
            standing: self.transcript.standing(self.role, &call.id),
            known_files,
            shell: self.transcript.shell().clone(),
            result_chars,
        };
        self.session.registry.tool_runner.tell(tool_runner::Message::Run(job));
    }

    /// A session in the daemon's care pauses until its user answers. Elsewhere, with nobody there, the model goes on
    /// at once. A question that outlived a restart had somebody.
    fn await_answer(&self, question: &Question, tasks: &mut Tasks<Message>) -> journal::Result<AbortHandle> {
        let (session, had_audience) = (self.session.clone(), question.seq <= self.seen_at_start);
        session.registry.progress_table.mark_waiting(self.id.as_str(), "waiting for the user's answer");
        let ward = session.log.query(|journal, id| journal.timetable(|timetable| timetable.ward(id)))?;
        if ward.is_some_and(|ward| ward.waits_for_answers()) {
            let reason = question.as_reason_to_pause(&session.info.id);
            return Ok(tasks.spawn(async move {
                session.until_alone_and_idle().await;
                session.end(Outcome::Paused { reason });
                Message::Wake
            }));
        }
        let expiry = Duration::from_secs(session.terms.clarify_expiry_seconds);
        let unanswered = Message::Unanswered(question.seq);
        Ok(tasks.spawn(async move {
            let _ = tokio::time::timeout(expiry, session.stage.audience.hold_question(had_audience)).await;
            unanswered
        }))
    }

    fn window(&self) -> Option<u64> {
        let model = self.session.models.of(self.role).current();
        self.transcript.learnt_window(model.name()).or(model.window())
    }

    fn result_chars(&self) -> usize {
        TurnConfig::result_chars(self.window())
    }

    /// Only the orchestrator has the board.
    fn own_tasks(&self) -> journal::Result<Vec<HeldTask>> {
        if self.id.is_orchestrator() {
            self.session.log.query(|journal, id| journal.tasks_of_turn(id))
        } else {
            Ok(Vec::new())
        }
    }

    fn record(&self, entries: impl IntoIterator<Item = Entry>) -> journal::Result<()> {
        let entries: Vec<_> = entries.into_iter().map(|entry| (self.id.clone(), entry)).collect();
        self.session.log.append_all(Guard::None, &entries).map(drop)
    }

    /// Says what the agent waits for.
    fn show(&self, text: String) {
        self.session.registry.show(&self.session.info.id, &self.id, text);
    }
}
