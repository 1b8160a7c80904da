//! One model call of one agent: its progress for the watchdog and the front ends, and what its failure costs.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};

use tokio::sync::watch;

use super::session::Session;
use super::sights;
use crate::agent::Snapshot;
use crate::messages::{AgentId, Entry, EventKind, Outcome, Reply, Role, Seq, Timestamp};
use crate::providers::{Caller, Conversation, Failure, Fault, Model, Progress, Prospect};

pub enum Setback {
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
) -> Result<(Seq, Reply), Setback> {
    let pulses = &session.board.pulses;
    let call = Call {
        session,
        agent,
        latest,
        heard: 0.into(),
        is_mute: false.into(),
        replies_before: pulses.replies().into(),
    };
    let answer = session.models.of(role).complete(&call).await;
    pulses.excuse(agent.as_str(), "");
    answer.map(|reply| (Seq(call.heard.load(Relaxed)), reply)).map_err(|failure| call.judge(failure))
}

pub struct Call<'a> {
    pub session: &'a Session,
    pub agent: &'a AgentId,
    latest: watch::Receiver<Snapshot>,
    heard: AtomicI64,
    /// The last attempt died of silence. Trying again is no sign of life until the server says something.
    is_mute: AtomicBool,
    /// How many replies all agents had got before the last attempt.
    replies_before: AtomicU64,
}

impl Caller for Call<'_> {
    async fn conversation(&self, model: &Model) -> Result<Conversation, Failure> {
        let snapshot = self.latest.borrow().clone();
        self.heard.store(snapshot.heard.0, Relaxed);
        let sights = sights::gather(self, model, &snapshot).await?;
        Ok(Conversation { pin: snapshot.pin, turns: snapshot.turns, sights })
    }

    fn observe(&self, progress: Progress) {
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
            Progress::Warning(text) => store(Entry::Warned(text)),
        }
    }
}

impl Call<'_> {
    /// One sub-agent's poison must not stop the session, and an outage must not cost a sub-agent its work.
    fn judge(&self, Failure { message: reason, prospect, fault, .. }: Failure) -> Setback {
        let others_are_served = self.session.board.pulses.replies() > self.replies_before.load(Relaxed);
        let is_sub_agent = !self.agent.is_orchestrator();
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
