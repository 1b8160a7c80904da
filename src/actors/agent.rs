//! The agent actor, the same for every role: read the journal, ask [`next_step`], and set that step going.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;

use super::model_call::{Setback, ask};
use super::session::Session;
use super::supervision::{Child, Tasks, Worker};
use super::tool_runner::{self, Job};
use crate::agent::{Question, Snapshot, Step, Transcript, next_step, pin};
use crate::journal::{self, Guard, Selection};
use crate::messages::text::count;
use crate::messages::{AgentId, CallId, Entry, EventKind, Outcome, Reply, Role, Seq, ToolCall};

pub enum Message {
    /// Something may have changed.
    Look,
    /// The tool runner has restarted, and lost the calls in its mailbox.
    Resend,
    /// With the last entry that the request took in.
    ModelAnswered(Box<Result<(Seq, Reply), Setback>>),
    /// The question at this entry has expired, or has nobody to answer it.
    Unanswered(Seq),
}

pub struct Agent {
    session: Arc<Session>,
    id: AgentId,
    role: Role,
    transcript: Transcript,
    /// While the model is being called: what its next attempt will send.
    model_call: Option<watch::Sender<Snapshot>>,
    /// The calls that the tool runner has been given.
    sent: HashSet<CallId>,
    seen_at_start: Seq,
    /// The open question's entry, and the task that waits for its expiry.
    question: Option<(Seq, AbortHandle)>,
}

pub fn child(session: &Arc<Session>, id: &AgentId, role: Role) -> Child {
    let address = session.board.agents.entry(id.clone()).or_default().clone();
    let (session, agent) = (session.clone(), id.clone());
    Child::worker(id.as_str(), role.name(), &address, move || Agent {
        session: session.clone(),
        id: agent.clone(),
        role,
        transcript: Transcript::default(),
        model_call: None,
        sent: HashSet::new(),
        seen_at_start: Seq::START,
        question: None,
    })
}

impl Worker for Agent {
    type Message = Message;

    fn start(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.catch_up()?;
        self.seen_at_start = self.transcript.seen();
        if self.transcript.is_open_to_a_pin() {
            let window = self.session.models.of(self.role).current().config().context_tokens;
            let pin = pin(self.role, &self.session.terms, window, &self.session.info.workspace);
            if self.transcript.pin().is_none_or(|pinned| **pinned != pin) {
                self.session.log.append(&self.id, Entry::Pinned(pin))?;
            }
        }
        self.handle(Message::Look, tasks)
    }

    fn handle(&mut self, message: Message, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        self.catch_up()?;
        if self.transcript.has_ended() || self.session.has_ended() {
            return Ok(());
        }
        match message {
            Message::Look => {}
            Message::Resend => self.sent.clear(),
            // Storing rings this actor again.
            Message::Unanswered(asked) => match next_step(&self.transcript) {
                Step::AwaitAnswer(question) if question.seq == asked => {
                    return self.session.log.append(&self.id, question.unanswered());
                }
                _ => {}
            },
            Message::ModelAnswered(answer) => return self.store_answer(*answer),
        }
        let Some(model_call) = &self.model_call else { return self.take_step(tasks) };
        self.transcript.snapshot().map(|latest| model_call.send_replace(latest));
        Ok(())
    }
}

impl Agent {
    fn catch_up(&mut self) -> journal::Result<()> {
        self.session.log.scan(Selection::Agent(&self.id, self.transcript.seen()), |record| {
            if let Entry::Damaged { .. } = record.entry {
                self.session.preview(Some(&self.id), EventKind::damage_warning(record.seq));
            }
            self.transcript.apply(record);
        })
    }

    fn take_step(&mut self, tasks: &mut Tasks<Message>) -> journal::Result<()> {
        let (step, pulses) = (next_step(&self.transcript), &self.session.board.pulses);
        let is_open = |asked: Seq| matches!(step, Step::AwaitAnswer(question) if question.seq == asked);
        self.question.take_if(|(asked, _)| !is_open(*asked)).inspect(|(_, wait)| wait.abort());
        match step {
            Step::CallModel => self.call_model(tasks),
            Step::RunCalls(calls) => {
                let new: Vec<&ToolCall> =
                    calls.into_iter().filter(|call| self.sent.insert(call.id.clone())).collect();
                new.into_iter().for_each(|call| self.send_to_runner(call));
            }
            Step::Record(entries) => {
                let entries: Vec<_> = entries.into_iter().map(|entry| (self.id.clone(), entry)).collect();
                self.session.log.append_all(Guard::None, &entries)?;
            }
            Step::AwaitAnswer(_) if self.question.is_some() => {}
            Step::AwaitAnswer(question) => {
                self.question = Some((question.seq, self.await_answer(question, tasks)))
            }
            Step::AwaitSubAgents(number) => {
                let text = format!("waiting for {}", count(number, "sub-agent"));
                pulses.excuse(self.id.as_str(), &text);
                self.session.preview(Some(&self.id), EventKind::Status { text });
            }
            Step::End(Outcome::Failed { reason }) => self.session.fail(&self.id, reason)?,
            Step::End(outcome) => {
                // Another process may be storing a message at this very moment. That one becomes the next turn.
                let guard = Guard::NothingAfter(&self.id, self.transcript.seen());
                if !self.session.log.append_all(guard, &[(self.id.clone(), Entry::Ended(outcome.clone()))])? {
                    self.session.board.ring(&self.id);
                } else if self.id.is_orchestrator() {
                    self.session.end(outcome);
                }
            }
            Step::Rest => {}
        }
        Ok(())
    }

    fn call_model(&mut self, tasks: &mut Tasks<Message>) {
        let Some(snapshot) = self.transcript.snapshot() else { return };
        let latest = self.model_call.insert(watch::Sender::new(snapshot)).subscribe();
        self.sent.clear();
        let (session, id, role) = (self.session.clone(), self.id.clone(), self.role);
        tasks.spawn(async move { Message::ModelAnswered(Box::new(ask(&session, &id, role, latest).await)) });
    }

    fn store_answer(&mut self, answer: Result<(Seq, Reply), Setback>) -> journal::Result<()> {
        self.model_call = None;
        match answer {
            Ok((heard, mut reply)) => {
                reply.texts_mut().for_each(|text| self.session.bench.secrets.hide_in(text));
                self.session.log.append(&self.id, Entry::Replied { heard, reply })
            }
            Err(Setback::OfAgent(reason)) => self.session.fail(&self.id, reason),
            Err(Setback::OfSession(outcome)) => {
                self.session.end(outcome);
                Ok(())
            }
        }
    }

    fn send_to_runner(&self, call: &ToolCall) {
        let Some(pin) = self.transcript.pin().cloned() else { return };
        let known_files = self.transcript.known_files().clone();
        let result_chars = self.session.result_chars(self.role);
        let job = Job { agent: self.id.clone(), call: call.clone(), pin, known_files, result_chars };
        self.session.board.tool_runner.tell(tool_runner::Message::Run(job));
    }

    /// With nobody there, the model goes on at once. A question that outlived a restart had somebody.
    fn await_answer(&self, question: &Question, tasks: &mut Tasks<Message>) -> AbortHandle {
        let (session, had_audience) = (self.session.clone(), question.seq <= self.seen_at_start);
        let expiry = Duration::from_secs(session.terms.clarify_expiry_seconds);
        let unanswered = Message::Unanswered(question.seq);
        session.board.pulses.excuse(self.id.as_str(), "waiting for the user's answer");
        tasks.spawn(async move {
            let _ = tokio::time::timeout(expiry, session.audience.hold_question(had_audience)).await;
            unanswered
        })
    }
}
