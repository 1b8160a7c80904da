//! The agent actor, the same for every role: read the journal, ask [`next_step`], and set that step going.

mod conclusion;
mod equipment;
mod inspection;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::meter::Activity;
use super::model_call::{Setback, ask};
use super::session::Session;
use super::summariser;
use super::supervision::{Child, Tasks, Worker};
use super::tool_runner::{self, Job};
use crate::agent::{Question, Room, Snapshot, Step, Transcript, Window, next_step};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::count;
use crate::messages::{
    AgentId, CallId, Entry, EventKind, HeldTask, Outcome, Record, Reply, Role, Seq, Task, Terms, ToolCall,
};
use crate::providers::Written;
use conclusion::Conclusion;
use equipment::Equipment;
use inspection::Inspection;

pub enum Message {
    /// Something may have changed.
    Look,
    /// The tool runner has restarted, and lost the calls in its mailbox.
    Resend,
    /// With the last entry that the request took in.
    ModelAnswered(Box<Result<(Seq, Reply), Setback>>),
    /// What a compaction, a verification or a wait has come to.
    ErrandDone(Vec<Entry>),
    /// The question at this entry has expired, or has nobody to answer it.
    Unanswered(Seq),
    /// An answer has waited long enough for the agent's jobs, of which these are servers.
    JobsAwaited(Vec<u32>),
    Inspected(Inspection),
}

pub struct Agent {
    session: Arc<Session>,
    id: AgentId,
    role: Role,
    transcript: Transcript,
    written: Written,
    /// No step is taken while there is one.
    errand: Option<Errand>,
    /// The calls that the tool runner has been given.
    sent: HashSet<CallId>,
    /// As of this entry, the agent only waits for calls. Thousands of them would make each needless look dear.
    waits_at: Option<Seq>,
    seen_at_start: Seq,
    /// The open question's entry, and the task that waits for its expiry.
    question: Option<(Seq, AbortHandle)>,
    conclusion: Conclusion,
    equipment: Option<Equipment>,
}

/// Something that the agent itself waits for.
#[derive(Default)]
struct Errand {
    /// Held until the outcome is stored, so that no limit pauses the session in between.
    _activity: Option<Activity>,
    /// For a model call: what its next attempt will send, and the window that the request was made for.
    request: Option<(watch::Sender<Snapshot>, Option<u64>)>,
}

pub fn child(session: &Arc<Session>, id: &AgentId, role: Role) -> Child {
    let address = session.board.agents.entry(id.clone()).or_default().clone();
    let (session, agent) = (session.clone(), id.clone());
    Child::worker(id.as_str(), role.name(), &address, move || Agent {
        session: session.clone(),
        id: agent.clone(),
        role,
        transcript: Transcript::default(),
        written: Written::default(),
        errand: None,
        sent: HashSet::new(),
        waits_at: None,
        seen_at_start: Seq::START,
        question: None,
        conclusion: Conclusion::default(),
        equipment: None,
    })
}

impl Worker for Agent {
    type Message = Message;

    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.catch_up()?;
        self.seen_at_start = self.transcript.seen();
        self.handle(Message::Look, tasks)
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.catch_up()?;
        if self.transcript.has_ended() || self.session.has_ended() {
            return Ok(());
        }
        // Storing rings this actor again.
        match message {
            Message::Look if self.waits_at == Some(self.transcript.seen()) => return Ok(()),
            Message::Look => {}
            Message::Resend => self.sent.clear(),
            Message::Unanswered(asked) => match next_step(&self.transcript) {
                Step::AwaitAnswer(question) if question.seq == asked => {
                    return self.record([question.unanswered()]);
                }
                _ => {}
            },
            Message::JobsAwaited(servers) => self.conclusion.take_servers(servers),
            Message::Inspected(inspection) => {
                self.errand = None;
                self.conclusion.take_inspection(inspection);
            }
            Message::ModelAnswered(answer) => return self.store_answer(*answer),
            Message::ErrandDone(entries) => {
                self.errand = None;
                if !entries.is_empty() {
                    return self.record(entries);
                }
            }
        }
        let Some(errand) = &self.errand else { return self.take_step(tasks) };
        if let Some((request, window)) = &errand.request {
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
            Seq::START => log.ask(|journal, session| journal.replay(session, &self.id, take)),
            _ => log.scan(Selection::Agent(&self.id, seen), take),
        }
    }

    fn take_step(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let mut step = next_step(&self.transcript);
        // Whether a skill can be handed to a sub-agent depends on the tools.
        if matches!(step, Step::Invoke(_)) {
            if !self.equip(tasks)? {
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
            Some(reason) if session.meter.is_idle() => return session.halt_at_limit(reason),
            // What the others have begun is paid for, so it is finished and stored.
            Some(_) => {
                self.show("at a limit; waiting for the other agents".to_owned());
                self.errand = Some(Errand::default());
                tasks.spawn(
                    async move { session.meter.until_idle().await }.map(|()| Message::ErrandDone(Vec::new())),
                );
                return Ok(());
            }
        }
        if !self.equip(tasks)? {
            return Ok(());
        }
        let max_output_tokens = session.models.of(role).current().config().max_output_tokens;
        let window = self.window().map(|tokens| Window::new(tokens, max_output_tokens));
        if let Some(window) = window.filter(|window| self.transcript.is_crowded(*window)) {
            let tasks_of_turn = self.own_tasks()?.into_iter().map(|held| held.task);
            let open_tasks: Vec<Task> = tasks_of_turn.filter(|task| task.status.is_open()).collect();
            match self.transcript.make_room(window, &open_tasks) {
                Room::Enough => {}
                Room::Snip(entry) => return self.record([entry]),
                Room::TooLittle(reason) if id.is_orchestrator() => {
                    session.end(Outcome::Paused { reason });
                    return Ok(());
                }
                Room::TooLittle(reason) => return session.fail(&id, reason),
                Room::HandOff(plan) => {
                    let hand_off =
                        async move { summariser::write(&session, &id, role, plan, window.tokens).await };
                    self.run_errand(hand_off, tasks);
                    return Ok(());
                }
            }
        }

        let Some(snapshot) = self.transcript.snapshot(self.window()) else { return Ok(()) };
        let (request, latest) = watch::channel(snapshot);
        self.errand = Some(Errand {
            _activity: Some(session.meter.begin(true)),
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

    fn store_answer(&mut self, answer: Result<(Seq, Reply), Setback>) -> journal::Result<()> {
        let errand = self.errand.take().unwrap_or_default();
        match answer {
            Ok((heard, mut reply)) => {
                reply.texts_mut().for_each(|text| self.session.bench.secrets.hide_in(text));
                let warning = self.session.unpriced_warning(reply.usage.unwrap_or_default());
                self.record([Entry::Replied { heard, reply }].into_iter().chain(warning))
            }
            Err(Setback::Overflow { window }) => {
                let model = self.session.models.of(self.role).current().name();
                self.record([self.transcript.overflow(
                    model,
                    window,
                    errand.request.and_then(|(_, window)| window),
                )])
            }
            Err(Setback::OverBudget) => {
                self.session.board.ring(&self.id);
                Ok(())
            }
            Err(Setback::OfAgent(reason)) => self.session.fail(&self.id, reason),
            Err(Setback::OfSession(outcome)) => {
                if let Outcome::Paused { .. } = outcome {
                    self.session.log.append(&self.id, Entry::Outage)?;
                }
                self.session.end(outcome);
                Ok(())
            }
        }
    }

    fn run_errand(
        &mut self,
        work: impl Future<Output = Vec<Entry>> + Send + 'static,
        tasks: &mut Tasks<Message>,
    ) {
        self.errand = Some(Errand { _activity: Some(self.session.meter.begin(false)), request: None });
        tasks.spawn(work.map(Message::ErrandDone));
    }

    fn send_to_runner(&self, call: &ToolCall) {
        let (known_files, result_chars) = (self.transcript.known_files().clone(), self.result_chars());
        let job = Job {
            agent: self.id.clone(),
            call: call.clone(),
            standing: self.transcript.standing(self.role, &call.id),
            known_files,
            shell: self.transcript.shell().clone(),
            result_chars,
        };
        self.session.board.tool_runner.tell(tool_runner::Message::Run(job));
    }

    /// A session in the daemon's care pauses until its user answers. Elsewhere, with nobody there, the model goes on
    /// at once. A question that outlived a restart had somebody.
    fn await_answer(&self, question: &Question, tasks: &mut Tasks<Message>) -> journal::Result<AbortHandle> {
        let (session, had_audience) = (self.session.clone(), question.seq <= self.seen_at_start);
        session.board.pulses.excuse(self.id.as_str(), "waiting for the user's answer");
        let ward = session.log.ask(|journal, id| journal.timetable(|timetable| timetable.ward(id)))?;
        if ward.is_some_and(|ward| ward.waits_for_answers()) {
            let reason = question.as_reason_to_pause(&session.info.id);
            return Ok(tasks.spawn(async move {
                session.until_alone_and_idle().await;
                session.end(Outcome::Paused { reason });
                Message::Look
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
        Terms::result_chars(self.window())
    }

    /// Only the orchestrator has the board.
    fn own_tasks(&self) -> journal::Result<Vec<HeldTask>> {
        if self.id.is_orchestrator() {
            self.session.log.ask(|journal, id| journal.tasks_of_turn(id))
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
        self.session.board.show(&self.session.info.id, &self.id, text);
    }
}
