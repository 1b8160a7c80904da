//! One model call of one agent: its progress for the watchdog and the front ends, and what its failure costs.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use super::images;
use super::session::RunContext;
use crate::agent::Snapshot;
use crate::messages::{AgentId, Entry, EventKind, MessageKind, Outcome, Reply, Role, Seq, Timestamp};
use crate::providers::{
    Caller, Cause, Conversation, Failure, FailureScope, Model, Progress, RequestCache, Retryability,
};

/// With `--until-done` and no deadline, an outage gets this many further rounds of attempts.
const EXTRA_ROUNDS: u32 = 8;
/// The rest before each round grows by this many times `retry.base_delay_ms`, up to the limit.
const REST_FACTOR: u32 = 15;
const MAX_REST: Duration = Duration::from_secs(300);

pub enum ModelCallError {
    /// The request was too long. The server may have said what fits.
    Overflow {
        window: Option<u64>,
    },
    /// The budget ran out between two attempts.
    OverBudget,
    AgentFailed(String),
    /// No agent has failed, and all can go on once the cause has passed or is fixed.
    SessionEnded(Outcome),
}

/// The reply, and the last entry that its request took in. The agent keeps `latest` current meanwhile.
pub async fn ask(
    session: &RunContext,
    agent: &AgentId,
    role: Role,
    latest: watch::Receiver<Snapshot>,
    written: RequestCache,
) -> Result<(Seq, Reply), ModelCallError> {
    let (chain, limits) = (session.models.of(role), &session.terms.limits);
    let call = Call {
        reporter: Reporter::new(session, agent),
        latest,
        written,
        heard: 0.into(),
        is_nudged: false.into(),
    };
    let mut round = 0;
    loop {
        let answer = chain.complete(&call).await;
        session.registry.progress_table.mark_waiting(agent.as_str(), "");
        let failure = match answer {
            Ok(reply) => return Ok((Seq(call.heard.load(Relaxed)), reply)),
            Err(failure)
                if failure.cause == Cause::Caller && matches!(session.budget_spent(), Ok(Some(_))) =>
            {
                return Err(ModelCallError::OverBudget);
            }
            Err(failure) => failure,
        };
        // A failure that the conversation may have caused is not worth waiting a whole night for.
        let has_time =
            round < EXTRA_ROUNDS || (limits.timeout_ms.is_some() && failure.scope != FailureScope::Request);
        match call.reporter.judge(failure.clone()) {
            ModelCallError::SessionEnded(Outcome::Paused { .. }) if limits.until_done && has_time => {
                round += 1
            }
            setback => return Err(setback),
        }
        let retry = chain.current().config().retry;
        let delay =
            retry.base_delay.max(Duration::from_millis(1)).saturating_mul(REST_FACTOR * round).min(MAX_REST);
        call.observe(Progress::Retrying {
            attempt: 1,
            max_attempts: retry.max_attempts,
            delay,
            cause: &failure,
        });
        tokio::time::sleep(delay).await;
    }
}

struct Call<'a> {
    reporter: Reporter<'a>,
    latest: watch::Receiver<Snapshot>,
    written: RequestCache,
    heard: AtomicI64,
    /// A notice has been stored that the next request must hold.
    is_nudged: AtomicBool,
}

impl Caller for Call<'_> {
    async fn conversation(&self, model: &Model) -> Result<Conversation, Failure> {
        if let Ok(Some(reason)) = self.reporter.session.budget_spent() {
            return Err(Failure::permanent(reason));
        }
        if self.is_nudged.swap(false, Relaxed) {
            let _ =
                self.latest.clone().wait_for(|snapshot| snapshot.heard.0 > self.heard.load(Relaxed)).await;
        }
        let snapshot = self.latest.borrow().clone();
        self.heard.store(snapshot.heard.0, Relaxed);
        self.reporter.session.preview(Some(self.reporter.agent), EventKind::Heard { upto: snapshot.heard });
        let sights = images::gather(&self.reporter, model, &snapshot).await?;
        let Snapshot { pin, turns, is_rewritten, output_room, .. } = snapshot;
        Ok(Conversation { pin, turns, sights, is_rewritten, output_room, written: self.written.clone() })
    }

    fn observe(&self, progress: Progress) {
        if let Progress::Nudge(_) = progress {
            self.is_nudged.store(true, Relaxed);
        }
        self.reporter.observe(progress);
    }
}

/// A call that an agent waits for, but whose words are not the agent's own.
pub struct AuxiliaryCall<'a> {
    pub reporter: &'a Reporter<'a>,
    pub conversation: Conversation,
}

impl Caller for AuxiliaryCall<'_> {
    async fn conversation(&self, _: &Model) -> Result<Conversation, Failure> {
        Ok(self.conversation.clone())
    }

    fn observe(&self, progress: Progress) {
        if !matches!(progress, Progress::Text(_) | Progress::Thinking(_) | Progress::Nudge(_)) {
            self.reporter.observe(progress);
        }
    }
}

/// Passes on what happens during an agent's call.
pub struct Reporter<'a> {
    pub session: &'a RunContext,
    pub agent: &'a AgentId,
    /// The last attempt died of silence. Trying again is no sign of life until the server says something.
    is_mute: AtomicBool,
    /// How many replies all agents had got before the last attempt.
    replies_before: AtomicU64,
}

impl<'a> Reporter<'a> {
    pub fn new(session: &'a RunContext, agent: &'a AgentId) -> Self {
        Self {
            session,
            agent,
            is_mute: false.into(),
            replies_before: session.registry.progress_table.replies().into(),
        }
    }

    pub fn observe(&self, progress: Progress) {
        let RunContext { registry: board, resume_guard, log, .. } = self.session;
        let (progress_table, actor) = (&board.progress_table, self.agent.as_str());
        let preview = |kind| self.session.preview(Some(self.agent), kind);
        // A failed write stops the session by itself.
        let store = |entry| drop(log.append(self.agent, entry));
        match progress {
            Progress::Queued(text) => {
                self.is_mute.store(false, Relaxed);
                progress_table.mark_waiting(actor, text);
                preview(EventKind::Status { text: text.to_owned() });
            }
            Progress::RateLimited { until } => {
                self.is_mute.store(false, Relaxed);
                progress_table.mark_waiting(actor, &format!("rate limited until {}", until.clock()));
                preview(EventKind::RateLimited { until });
            }
            Progress::Sent => {
                resume_guard.request_sent();
                if !self.is_mute.load(Relaxed) {
                    progress_table.watch(actor, "waiting for the model");
                }
                preview(EventKind::Status { text: "waiting for the model".to_owned() });
            }
            Progress::Accepted if self.is_mute.load(Relaxed) => {}
            Progress::Accepted | Progress::Heard => {
                resume_guard.server_heard();
                progress_table.watch(actor, "reading the model's reply");
            }
            Progress::Text(text) => preview(EventKind::TextDelta { text: text.to_owned() }),
            Progress::Thinking(text) => preview(EventKind::ThinkingDelta { text: text.to_owned() }),
            Progress::Retrying { attempt, max_attempts, delay, cause } => {
                self.is_mute.store(cause.scope == FailureScope::Silence, Relaxed);
                self.replies_before.store(progress_table.replies(), Relaxed);
                if cause.scope != FailureScope::Silence {
                    let until = Timestamp::now().after(delay).clock();
                    progress_table
                        .mark_waiting(actor, &format!("waiting until {until} to try the model again"));
                }
                let (delay_ms, cause) = (delay.as_millis() as u64, cause.message.clone());
                store(Entry::Retrying { attempt, max_attempts, delay_ms, cause });
            }
            Progress::FellBack { from, to, cause } => {
                store(Entry::FellBack {
                    from: from.to_owned(),
                    to: to.to_owned(),
                    cause: cause.message.clone(),
                });
            }
            Progress::Wasted { model, usage } => store(Entry::Wasted { model: model.to_owned(), usage }),
            Progress::Nudge(text) => store(Entry::message(MessageKind::Notice, text)),
            Progress::Warning(text) => {
                store(Entry::Warned(self.session.services.secrets.hide_clipped(&text)))
            }
        }
    }

    /// One sub-agent's poison must not stop the session, and an outage must not cost a sub-agent its work.
    fn judge(&self, Failure { message: reason, cause, retryability, scope, .. }: Failure) -> ModelCallError {
        let others_are_served =
            self.session.registry.progress_table.replies() > self.replies_before.load(Relaxed);
        let is_sub_agent = !self.agent.is_orchestrator();
        if let Cause::Overflow { window } = cause {
            return ModelCallError::Overflow { window };
        }
        match retryability {
            Retryability::Permanent if is_sub_agent && scope != FailureScope::Provider => {
                ModelCallError::AgentFailed(reason)
            }
            Retryability::Transient { .. }
                if is_sub_agent && (scope != FailureScope::Provider || others_are_served) =>
            {
                ModelCallError::AgentFailed(reason)
            }
            Retryability::Permanent => ModelCallError::SessionEnded(Outcome::Failed { reason }),
            Retryability::Transient { .. } => ModelCallError::SessionEnded(Outcome::Paused { reason }),
        }
    }
}
