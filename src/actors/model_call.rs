//! One model call of one agent: its progress for the watchdog and the front ends, and what its failure costs.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::watch;

use super::session::Session;
use super::sights;
use crate::agent::Snapshot;
use crate::messages::{AgentId, Entry, EventKind, MessageKind, Outcome, Reply, Role, Seq, Timestamp};
use crate::providers::{Caller, Cause, Conversation, Failure, Fault, Model, Progress, Prospect, Written};

/// With `--until-done` and no deadline, an outage gets this many further rounds of attempts.
const EXTRA_ROUNDS: u32 = 8;
/// The rest before each round grows by this many times `retry.base_delay_ms`, up to the limit.
const REST_FACTOR: u32 = 15;
const MAX_REST: Duration = Duration::from_secs(300);

pub enum Setback {
    /// The request was too long. The server may have said what fits.
    Overflow {
        window: Option<u64>,
    },
    /// The budget ran out between two attempts.
    OverBudget,
    OfAgent(String),
    /// No agent has failed, and all can go on once the cause has passed or is fixed.
    OfSession(Outcome),
}

/// The reply, and the last entry that its request took in. The agent keeps `latest` current meanwhile.
pub async fn ask(
    session: &Session,
    agent: &AgentId,
    role: Role,
    latest: watch::Receiver<Snapshot>,
    written: Written,
) -> Result<(Seq, Reply), Setback> {
    let (lineup, limits) = (session.models.of(role), &session.terms.limits);
    let call = Call {
        reporter: Reporter::new(session, agent),
        latest,
        written,
        heard: 0.into(),
        is_nudged: false.into(),
    };
    let mut round = 0;
    loop {
        let answer = lineup.complete(&call).await;
        session.board.pulses.excuse(agent.as_str(), "");
        let failure = match answer {
            Ok(reply) => return Ok((Seq(call.heard.load(Relaxed)), reply)),
            Err(failure)
                if failure.cause == Cause::Caller && matches!(session.budget_spent(), Ok(Some(_))) =>
            {
                return Err(Setback::OverBudget);
            }
            Err(failure) => failure,
        };
        // A failure that the conversation may have caused is not worth waiting a whole night for.
        let has_time =
            round < EXTRA_ROUNDS || (limits.timeout_ms.is_some() && failure.fault != Fault::Request);
        match call.reporter.judge(failure.clone()) {
            Setback::OfSession(Outcome::Paused { .. }) if limits.until_done && has_time => round += 1,
            setback => return Err(setback),
        }
        let retry = lineup.current().config().retry;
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
    written: Written,
    heard: AtomicI64,
    /// A notice has been stored that the next request must hold.
    is_nudged: AtomicBool,
}

impl Caller for Call<'_> {
    async fn conversation(&self, model: &Model) -> Result<Conversation, Failure> {
        if let Ok(Some(reason)) = self.reporter.session.budget_spent() {
            return Err(Failure::lasting(reason));
        }
        if self.is_nudged.swap(false, Relaxed) {
            let _ =
                self.latest.clone().wait_for(|snapshot| snapshot.heard.0 > self.heard.load(Relaxed)).await;
        }
        let snapshot = self.latest.borrow().clone();
        self.heard.store(snapshot.heard.0, Relaxed);
        self.reporter.session.preview(Some(self.reporter.agent), EventKind::Heard { upto: snapshot.heard });
        let sights = sights::gather(&self.reporter, model, &snapshot).await?;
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
pub struct Aside<'a> {
    pub reporter: &'a Reporter<'a>,
    pub conversation: Conversation,
}

impl Caller for Aside<'_> {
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
    pub session: &'a Session,
    pub agent: &'a AgentId,
    /// The last attempt died of silence. Trying again is no sign of life until the server says something.
    is_mute: AtomicBool,
    /// How many replies all agents had got before the last attempt.
    replies_before: AtomicU64,
}

impl<'a> Reporter<'a> {
    pub fn new(session: &'a Session, agent: &'a AgentId) -> Self {
        Self { session, agent, is_mute: false.into(), replies_before: session.board.pulses.replies().into() }
    }

    pub fn observe(&self, progress: Progress) {
        let Session { board, probation, log, .. } = self.session;
        let (pulses, actor) = (&board.pulses, self.agent.as_str());
        let preview = |kind| self.session.preview(Some(self.agent), kind);
        // A failed write stops the session by itself.
        let store = |entry| drop(log.append(self.agent, entry));
        match progress {
            Progress::Queued(text) => {
                self.is_mute.store(false, Relaxed);
                pulses.excuse(actor, text);
                preview(EventKind::Status { text: text.to_owned() });
            }
            Progress::RateLimited { until } => {
                self.is_mute.store(false, Relaxed);
                pulses.excuse(actor, &format!("rate limited until {}", until.clock()));
                preview(EventKind::RateLimited { until });
            }
            Progress::Sent => {
                probation.request_sent();
                if !self.is_mute.load(Relaxed) {
                    pulses.watch(actor, "waiting for the model");
                }
                preview(EventKind::Status { text: "waiting for the model".to_owned() });
            }
            Progress::Accepted if self.is_mute.load(Relaxed) => {}
            Progress::Accepted | Progress::Heard => {
                probation.server_heard();
                pulses.watch(actor, "reading the model's reply");
            }
            Progress::Text(text) => preview(EventKind::TextDelta { text: text.to_owned() }),
            Progress::Thinking(text) => preview(EventKind::ThinkingDelta { text: text.to_owned() }),
            Progress::Retrying { attempt, max_attempts, delay, cause } => {
                self.is_mute.store(cause.fault == Fault::Silence, Relaxed);
                self.replies_before.store(pulses.replies(), Relaxed);
                if cause.fault != Fault::Silence {
                    let until = Timestamp::now().after(delay).clock();
                    pulses.excuse(actor, &format!("waiting until {until} to try the model again"));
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
            Progress::Warning(text) => store(Entry::Warned(self.session.bench.secrets.hide_clipped(&text))),
        }
    }

    /// One sub-agent's poison must not stop the session, and an outage must not cost a sub-agent its work.
    fn judge(&self, Failure { message: reason, cause, prospect, fault, .. }: Failure) -> Setback {
        let others_are_served = self.session.board.pulses.replies() > self.replies_before.load(Relaxed);
        let is_sub_agent = !self.agent.is_orchestrator();
        if let Cause::Overflow { window } = cause {
            return Setback::Overflow { window };
        }
        match prospect {
            Prospect::Lasting if is_sub_agent && fault != Fault::Provider => Setback::OfAgent(reason),
            Prospect::Passing { .. } if is_sub_agent && (fault != Fault::Provider || others_are_served) => {
                Setback::OfAgent(reason)
            }
            Prospect::Lasting => Setback::OfSession(Outcome::Failed { reason }),
            Prospect::Passing { .. } => Setback::OfSession(Outcome::Paused { reason }),
        }
    }
}
