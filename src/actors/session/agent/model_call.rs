//! Makes one model call for an agent. It reports the call's progress to the watchdog and the front ends, and decides
//! whether a failure ends the agent or the run.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::images;
use crate::actors::session::context::RunContext;
use crate::actors::session::mailboxes::ModelCallError;
use crate::agent::RequestSnapshot;
use crate::config::Redactor;
use crate::messages::{AgentId, Entry, EventKind, MessageKind, Outcome, Reply, Seq, Timestamp};
use crate::providers::{
    Caller, Cause, Conversation, Failure, FailureScope, FallbackChain, Model, Progress, RequestCache,
    Retryability,
};

/// With `--until-done` and no deadline, an outage gets this many further rounds of attempts.
const EXTRA_ROUNDS: u32 = 8;
/// The delay before each round grows by this many times `retry.base_delay_ms`, up to [`MAX_ROUND_DELAY`].
const ROUND_DELAY_FACTOR: u32 = 15;
const MAX_ROUND_DELAY: Duration = Duration::from_secs(300);

/// Calls the model. Returns the last entry that the request included, and the reply. The agent keeps `latest` current
/// meanwhile, so that a retry includes what has arrived since.
pub async fn request_reply(
    session: &RunContext,
    agent: &AgentId,
    chain: &FallbackChain,
    latest: watch::Receiver<RequestSnapshot>,
    request_cache: RequestCache,
) -> Result<(Seq, Reply), ModelCallError> {
    let limits = &session.turn_config.limits;
    let call = Call {
        reporter: Reporter::new(session, agent),
        latest,
        request_cache,
        last_included: 0.into(),
        has_pending_notice: false.into(),
    };
    let mut round = 0;
    loop {
        let answer = chain.complete(&call).await;
        session.registry.progress_table.mark_waiting(agent.as_str(), "");
        let failure = match answer {
            Ok(reply) => return Ok((Seq(call.last_included.load(Relaxed)), reply)),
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
        match call.reporter.classify_failure(failure.clone()) {
            ModelCallError::SessionEnded(Outcome::Paused { .. }) if limits.until_done && has_time => {
                round += 1
            }
            error => return Err(error),
        }
        let retry = chain.current().config().retry;
        let delay = retry
            .base_delay
            .max(Duration::from_millis(1))
            .saturating_mul(ROUND_DELAY_FACTOR * round)
            .min(MAX_ROUND_DELAY);
        call.observe(Progress::Retrying {
            attempt: 1,
            max_attempts: retry.max_attempts,
            delay,
            cause: &failure,
        });
        tokio::time::sleep(delay).await;
    }
}

/// An agent's own call, which supplies the latest conversation to each attempt.
struct Call<'a> {
    reporter: Reporter<'a>,
    latest: watch::Receiver<RequestSnapshot>,
    request_cache: RequestCache,
    /// The last entry that the latest request included.
    last_included: AtomicI64,
    /// Whether a notice has been stored that the next request must include.
    has_pending_notice: AtomicBool,
}

impl Caller for Call<'_> {
    async fn conversation(&self, model: &Model) -> Result<Conversation, Failure> {
        if let Ok(Some(reason)) = self.reporter.session.budget_spent() {
            return Err(Failure::permanent(reason));
        }
        if self.has_pending_notice.swap(false, Relaxed) {
            let _ = self
                .latest
                .clone()
                .wait_for(|snapshot| snapshot.last_entry.0 > self.last_included.load(Relaxed))
                .await;
        }
        let snapshot = self.latest.borrow().clone();
        self.last_included.store(snapshot.last_entry.0, Relaxed);
        self.reporter
            .session
            .preview(Some(self.reporter.agent), EventKind::Heard { upto: snapshot.last_entry });
        let image_inputs = images::gather(&self.reporter, model, &snapshot).await?;
        let RequestSnapshot { prefix, turns, is_rewritten, output_room, .. } = snapshot;
        Ok(Conversation {
            prefix,
            turns,
            image_inputs,
            is_rewritten,
            output_room,
            request_cache: self.request_cache.clone(),
        })
    }

    fn observe(&self, progress: Progress) {
        if let Progress::Nudge(_) = progress {
            self.has_pending_notice.store(true, Relaxed);
        }
        self.reporter.observe(progress);
    }
}

/// A call that an agent waits for, but whose reply is not the agent's own, such as a hand-off or an image's
/// description. Its text is not streamed to the front ends.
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

/// Passes what happens during an agent's call on to the progress table, the front ends and the journal.
pub struct Reporter<'a> {
    pub session: &'a RunContext,
    pub agent: &'a AgentId,
    /// Whether the last attempt failed because the server was silent. A retry then counts as a sign of life only once
    /// the server sends something.
    was_server_silent: AtomicBool,
    /// The number of replies that all agents had received before the last attempt.
    replies_before: AtomicU64,
    /// These hide the secrets in the streamed pieces. What they hold back at the end comes with the stored reply.
    text: Mutex<Redactor>,
    thinking: Mutex<Redactor>,
}

impl<'a> Reporter<'a> {
    pub fn new(session: &'a RunContext, agent: &'a AgentId) -> Self {
        Self {
            session,
            agent,
            was_server_silent: false.into(),
            replies_before: session.registry.progress_table.replies().into(),
            text: session.services.secrets.redactor().into(),
            thinking: session.services.secrets.redactor().into(),
        }
    }

    pub fn observe(&self, progress: Progress) {
        let RunContext { registry, resume_guard, log, .. } = self.session;
        let progress_table = &registry.progress_table;
        let actor = self.agent.as_str();
        let preview = |kind| self.session.preview(Some(self.agent), kind);
        // A failed write stops the session by itself.
        let store = |entry| {
            let _ = log.append(self.agent, entry);
        };
        match progress {
            Progress::Queued(text) => {
                self.was_server_silent.store(false, Relaxed);
                progress_table.mark_waiting(actor, text);
                preview(EventKind::Status { text: text.to_owned() });
            }
            Progress::RateLimited { until } => {
                self.was_server_silent.store(false, Relaxed);
                progress_table.mark_waiting(actor, &format!("rate limited until {}", until.clock()));
                preview(EventKind::RateLimited { until });
            }
            Progress::Sent => {
                resume_guard.request_sent();
                self.text.lock().finish();
                self.thinking.lock().finish();
                if !self.was_server_silent.load(Relaxed) {
                    progress_table.watch(actor, "waiting for the model");
                }
                preview(EventKind::Status { text: "waiting for the model".to_owned() });
            }
            Progress::Accepted if self.was_server_silent.load(Relaxed) => {}
            Progress::Accepted | Progress::ChunkReceived => {
                resume_guard.server_responded();
                progress_table.watch(actor, "reading the model's reply");
            }
            Progress::Text(text) => preview(EventKind::TextDelta { text: self.text.lock().push(text) }),
            Progress::Thinking(text) => {
                preview(EventKind::ThinkingDelta { text: self.thinking.lock().push(text) })
            }
            Progress::Retrying { attempt, max_attempts, delay, cause } => {
                self.was_server_silent.store(cause.scope == FailureScope::Silence, Relaxed);
                self.replies_before.store(progress_table.replies(), Relaxed);
                if cause.scope != FailureScope::Silence {
                    let until = Timestamp::now().after(delay).clock();
                    progress_table
                        .mark_waiting(actor, &format!("waiting until {until} to try the model again"));
                }
                let delay_ms = delay.as_millis() as u64;
                let cause = cause.message.clone();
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

    /// Decides whether a failure ends only this agent, or the whole run. A problem with one sub-agent's conversation
    /// must not stop the session, and an outage must not cost a sub-agent its work.
    fn classify_failure(
        &self,
        Failure { message: reason, cause, retryability, scope, .. }: Failure,
    ) -> ModelCallError {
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
