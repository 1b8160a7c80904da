//! One model on one server: a call with its retries, and what the calls have shown about it.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;

use super::exchange::Exchange;
use super::http::{Endpoint, Http};
use super::local::LocalLine;
use super::pace::{self, Pace};
use super::quirks::{Quirk, Quirks};
use super::survey::Survey;
use super::{Caller, Cause, Conversation, Failure, Observer, Progress, Prospect, wire};
use crate::config::{Connection, Home, ModelConfig, Network, Remote, Secrets, Server, Thinking};
use crate::messages::{Api, Finish, Reply, Timestamp};

/// The longest back-off that we choose ourselves.
const MAX_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_CONTINUATIONS: usize = 16;

/// What the models of one process share.
pub(super) struct Shared {
    pub http: Http,
    pub local: Arc<LocalLine>,
    pub secrets: Secrets,
}

impl Shared {
    pub fn new(network: &Network, secrets: &Secrets, local: Arc<LocalLine>) -> Arc<Self> {
        Arc::new(Self { http: Http::new(network), local, secrets: secrets.clone() })
    }
}

pub struct Model {
    pub(super) config: ModelConfig,
    pub(super) shared: Arc<Shared>,
    pub(super) survey: Survey,
    /// The local server has no key to share.
    pub(super) pace: Option<Pace>,
    quirks: Mutex<Quirks>,
    /// It has refused an image.
    pub(super) is_blind: AtomicBool,
}

impl Model {
    pub(super) fn new(config: &ModelConfig, shared: &Arc<Shared>, home: &Home) -> Arc<Self> {
        let pace = match &config.server {
            Server::Remote(remote) => Some(Pace::new(home, remote, config.requests_per_minute)),
            Server::Local(_) => None,
        };
        Arc::new(Self {
            config: config.clone(),
            shared: shared.clone(),
            survey: Survey::default(),
            pace,
            quirks: Mutex::new(Quirks::of(config)),
            is_blind: AtomicBool::new(false),
        })
    }

    /// For a command that talks to one server, outside any session.
    pub fn alone(Connection { model, network, secrets }: &Connection, home: &Home) -> Arc<Self> {
        Self::new(model, &Shared::new(network, secrets, Arc::default()), home)
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// A whole reply, or the failure that ended the attempts.
    pub async fn complete(self: &Arc<Self>, caller: &impl Caller) -> Result<Reply, Failure> {
        self.complete_within(pace::MAX_WAIT, caller).await
    }

    /// Gives up on a rate limit that lasts longer than `patience`.
    pub async fn complete_within(
        self: &Arc<Self>,
        patience: Duration,
        caller: &impl Caller,
    ) -> Result<Reply, Failure> {
        let observe = |progress: Progress| {
            if let Progress::Accepted = progress {
                self.start_survey();
            }
            caller.observe(progress);
        };
        let (mut attempt, mut may_go_blind) = (1, self.config.has_vision.is_none());
        loop {
            if let Some(pace) = &self.pace {
                pace.wait(patience, &observe).await?;
            }
            let conversation =
                caller.conversation(self).await.map_err(|failure| failure.caused_by(Cause::Caller))?;
            let failure = match self.attempt(&conversation, &observe).await {
                Ok(reply) => {
                    self.report_survey(&observe).await;
                    return Ok(reply);
                }
                Err(failure) => failure.without(&self.shared.secrets),
            };
            tracing::debug!(attempt, error = failure.message, "model call failed");
            if may_go_blind && conversation.base64_bytes() > 0 && failure.is_about_images(self.name()) {
                may_go_blind = false;
                if !self.is_blind.swap(true, Relaxed) {
                    observe(Progress::Warning(format!("{} is shown no more images: {failure}", self.name())));
                }
                continue;
            }
            let delay = self.back_off(&failure, attempt, patience).await?;
            // Rounded up, so that the wait is never a little too short.
            let until = Timestamp::now().after(delay + Duration::from_millis(1));
            if let (Cause::RateLimit, Some(pace)) = (failure.cause, &self.pace) {
                pace.cool_down(until);
            }
            let max_attempts = self.config.retry.max_attempts;
            if attempt >= max_attempts {
                return Err(failure);
            }
            attempt += 1;
            observe(Progress::Retrying { attempt, max_attempts, delay, cause: &failure });
            pace::sleep_until(until).await;
        }
    }

    /// How long to wait after this attempt, or the failure as it stands if another is of no use.
    async fn back_off(
        &self,
        failure: &Failure,
        attempt: u32,
        patience: Duration,
    ) -> Result<Duration, Failure> {
        let lasting = |cause| Failure { prospect: Prospect::Lasting, cause, ..failure.clone() };
        match (failure.prospect, failure.cause) {
            (Prospect::Lasting, _) => Err(self.explain(failure.clone()).await),
            // Such a reply is paid for in full, so it gets one more try.
            (_, cause @ (Cause::OutputLimit | Cause::Degenerate)) if attempt > 1 => Err(lasting(cause)),
            (_, Cause::Empty) if attempt > 1 && self.overflows_silently() => {
                Err(lasting(Cause::Overflow { window: None }))
            }
            (Prospect::Passing { wait: Some(wait) }, _) if wait > patience => {
                let until = Timestamp::now().after(wait).local();
                Err(failure.clone().advising(&format!("It asks to wait until {until}.")))
            }
            (Prospect::Passing { wait: Some(wait) }, _) if !wait.is_zero() => Ok(wait),
            (Prospect::Passing { .. }, _) => {
                let doubled = self.config.retry.base_delay.saturating_mul(2u32.saturating_pow(attempt - 1));
                Ok(doubled.min(MAX_BACK_OFF).mul_f64(0.75 + fastrand::f64() / 2.0))
            }
        }
    }

    /// A refusal that points to a quirk is answered at once with a request that allows for it.
    pub(super) async fn attempt(
        &self,
        conversation: &Conversation,
        observe: Observer<'_>,
    ) -> Result<Reply, Failure> {
        let (remote, _turn) = match &self.config.server {
            Server::Remote(remote) => (remote.clone(), None),
            Server::Local(_) => {
                let (remote, turn) = self.shared.local.take_turn(observe).await;
                (remote, Some(turn))
            }
        };
        let mut quirks = self.quirks().clone();
        let mut body = self.encode(&quirks, conversation, None)?;
        loop {
            let refusal = match self.exchange(&remote, body.clone(), &quirks, conversation, observe).await {
                Ok(reply) => {
                    self.learn(&quirks, observe);
                    return Ok(Reply { voids_earlier_echoes: quirks.has(Quirk::StaleEchoes), ..reply });
                }
                Err(failure) if failure.cause == Cause::Refusal => failure,
                Err(failure) => return Err(failure),
            };
            let changed = |guess: Quirks| {
                let new = self.encode(&guess, conversation, None).ok()?;
                (new != body).then_some((guess, new))
            };
            let Some(next) = quirks.guesses(&refusal).find_map(changed) else { return Err(refusal) };
            (quirks, body) = next;
            tracing::debug!(?quirks, "adjusting the request");
            if let Some(pace) = &self.pace {
                pace.wait(pace::MAX_WAIT, observe).await?;
            }
        }
    }

    async fn exchange(
        &self,
        remote: &Remote,
        mut body: Bytes,
        quirks: &Quirks,
        conversation: &Conversation,
        observe: Observer<'_>,
    ) -> Result<Reply, Failure> {
        let text_bytes = body.len().saturating_sub(conversation.base64_bytes());
        let mut exchange = Exchange::new(self.endpoint(remote), &self.config, observe);
        let whole = async {
            for _ in 0..MAX_CONTINUATIONS {
                let Some(token) = exchange.send(body).await? else { break };
                body = self.encode(quirks, conversation, Some(&token))?;
            }
            exchange.reply()
        };
        let (reply, usage) = (whole.await, exchange.usage(text_bytes));
        let ran_into_limit = match &reply {
            Ok(reply) => reply.finish == Finish::OutputLimit,
            Err(failure) => {
                usage.inspect(|&usage| observe(Progress::Wasted { model: self.name(), usage }));
                failure.cause == Cause::OutputLimit
            }
        };
        if ran_into_limit {
            self.quirks().add(Quirk::WritesAtLength);
        }
        reply.map(|reply| Reply { usage, ..reply })
    }

    fn encode(
        &self,
        quirks: &Quirks,
        conversation: &Conversation,
        continuation: Option<&str>,
    ) -> Result<Bytes, Failure> {
        wire::encode(&self.config, quirks, conversation, continuation)
            .map(Bytes::from)
            .map_err(|error| Failure::lasting(format!("the request cannot be encoded: {error}")))
    }

    fn learn(&self, proven: &Quirks, observe: Observer) {
        let is_news = proven.ignores_thinking_level() && !self.quirks().ignores_thinking_level();
        self.quirks().learn(proven);
        if is_news && self.config.thinking != Thinking::Default {
            observe(Progress::Warning(format!(
                "{} refuses this \"thinking_level\", and is called without it",
                self.name()
            )));
        }
    }

    fn quirks(&self) -> MutexGuard<'_, Quirks> {
        self.quirks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn endpoint<'a>(&'a self, remote: &'a Remote) -> Endpoint<'a> {
        Endpoint { http: &self.shared.http, remote, api: self.config.api }
    }

    /// Adds what the user can do about it.
    pub(super) async fn explain(&self, failure: Failure) -> Failure {
        let remedy = match failure.cause {
            Cause::Key => match self.config.key_source() {
                Some(source) => format!("Check the key in {source}, and that it may use this model."),
                None => "No key was sent: run `hakase setup`, or set \"api_key\".".to_owned(),
            },
            Cause::Credit => "Add credit to the account or raise its limit, or use another model.".to_owned(),
            Cause::Redirect => {
                "Redirects are not followed: set \"base_url\" to the final address.".to_owned()
            }
            Cause::NotFound => self.advice_on_name().await,
            Cause::Overflow { window } => {
                self.survey.learn_window(window);
                "The request is too long for the model's window.".to_owned()
            }
            Cause::Refusal if failure.said.contains("--jinja") => {
                "Start llama-server with --jinja.".to_owned()
            }
            Cause::Refusal if failure.said.contains("support tool") => {
                "Use a model that can call tools.".to_owned()
            }
            Cause::Refusal if self.config.api == Api::Chat && failure.said.contains("reasoning_effort") => {
                "This model may need the Responses API: use provider \"openai\", without \"openai_api\"."
                    .to_owned()
            }
            _ => return failure,
        };
        failure.advising(&remedy)
    }
}
