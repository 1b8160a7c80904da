//! Calls one model on one server, and remembers what the calls have shown about it.
//!
//! There are three nested loops. `complete_within` retries transient failures with back-off. Each of its
//! attempts repeats a refused request at once, if a quirk explains the refusal. Each `exchange` in turn
//! follows Gemini's continuation tokens until the reply is complete.

use std::mem::take;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};

use super::exchange::Exchange;
use super::http::{Endpoint, Http};
use super::local::LocalQueue;
use super::probe::ModelProbe;
use super::quirks::{Quirk, Quirks};
use super::rate_limit::{self, RateLimiter};
use super::wordings::Meaning;
use super::{Caller, Cause, Conversation, Failure, Observer, Progress, Retryability, wire};
use crate::config::{Connection, Home, ModelConfig, Network, Provider, Remote, Secrets, Server, Thinking};
use crate::messages::{Api, Reply, Timestamp};

/// The longest delay between attempts, unless the server asks for a longer one.
const MAX_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_CONTINUATIONS: usize = 16;
/// The attempts end after this many replies that were paid for in full and could not be used.
const MAX_USELESS_REPLIES: u32 = 2;
const ASK_TO_CONTINUE: &str =
    "Your last reply was empty. Go on with the task, or give your answer if it is done.";
const ASK_FOR_SMALLER_CALL: &str = "Your last tool call could not be read, and was not run. Make it again; if it was long, split it into smaller calls.";

/// What the models of one process share.
pub(super) struct Shared {
    pub http: Http,
    pub local: Arc<LocalQueue>,
    pub secrets: Secrets,
}

impl Shared {
    pub fn new(network: &Network, secrets: &Secrets, local: Arc<LocalQueue>) -> Arc<Self> {
        Arc::new(Self { http: Http::new(network), local, secrets: secrets.clone() })
    }
}

/// A configured model on its server.
pub struct Model {
    pub(super) config: ModelConfig,
    pub(super) shared: Arc<Shared>,
    pub(super) probe: ModelProbe,
    /// The limiter for the server's key. The local server has none, since it has no key to share.
    pub(super) rate_limiter: Option<RateLimiter>,
    quirks: Mutex<Quirks>,
    /// Whether the model has refused an image.
    pub(super) has_refused_images: AtomicBool,
}

impl Model {
    pub(super) fn new(config: &ModelConfig, shared: &Arc<Shared>, home: &Home) -> Arc<Self> {
        let rate_limiter = match &config.server {
            Server::Remote(remote) => Some(RateLimiter::new(home, remote, config.requests_per_minute)),
            Server::Local(_) => None,
        };
        Arc::new(Self {
            config: config.clone(),
            shared: shared.clone(),
            probe: ModelProbe::default(),
            rate_limiter,
            quirks: Mutex::new(Quirks::of(config)),
            has_refused_images: AtomicBool::new(false),
        })
    }

    /// Creates a model for a command that talks to one server, outside any session.
    pub fn standalone(Connection { model, network, secrets }: &Connection, home: &Home) -> Arc<Self> {
        Self::new(model, &Shared::new(network, secrets, Arc::default()), home)
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    pub fn config(&self) -> &ModelConfig {
        &self.config
    }

    /// Calls the model with retries. Returns a whole reply, or the failure that ended the attempts.
    pub async fn complete(self: &Arc<Self>, caller: &impl Caller) -> Result<Reply, Failure> {
        self.complete_within(rate_limit::MAX_WAIT, caller).await
    }

    /// Works like [`Self::complete`], but gives up on a rate limit that lasts longer than `max_wait`.
    pub async fn complete_within(
        self: &Arc<Self>,
        max_wait: Duration,
        caller: &impl Caller,
    ) -> Result<Reply, Failure> {
        let observe = |progress: Progress| {
            if let Progress::Accepted = progress {
                self.start_probe();
            }
            caller.observe(progress);
        };
        let mut attempt = 1;
        let mut may_drop_images = self.config.has_vision.is_none();
        let mut useless_replies = 0;
        let mut has_nudged = false;
        loop {
            if let Some(rate_limiter) = &self.rate_limiter {
                rate_limiter.wait(max_wait, &observe).await?;
            }
            let conversation =
                caller.conversation(self).await.map_err(|failure| failure.caused_by(Cause::Caller))?;
            let failure = match self.attempt(&conversation, &observe).await {
                Ok(reply) => {
                    self.finish_probe().await;
                    return Ok(reply);
                }
                Err(failure) => failure.redacted(&self.shared.secrets),
            };
            tracing::debug!(attempt, error = failure.message, "model call failed");
            if may_drop_images && conversation.base64_bytes() > 0 && failure.is_about_images(self.name()) {
                may_drop_images = false;
                if !self.has_refused_images.swap(true, Relaxed) {
                    observe(Progress::Warning(format!("{} is shown no more images: {failure}", self.name())));
                }
                continue;
            }
            if Meaning::RequestExceedsRate.is_in(&failure.server_text) {
                // The caller treats this as an overflow, and would not show the limit that causes it.
                observe(Progress::Warning(failure.message.clone()));
            }
            let nudge = match failure.cause {
                Cause::EmptyTurn => Some(ASK_TO_CONTINUE),
                Cause::MalformedCall => Some(ASK_FOR_SMALLER_CALL),
                _ => None,
            };
            if let Some(text) = nudge.filter(|_| !has_nudged) {
                has_nudged = true;
                observe(Progress::Nudge(text));
            } else if nudge.is_some() || matches!(failure.cause, Cause::OutputLimit | Cause::Degenerate) {
                useless_replies += 1;
            }
            if useless_replies >= MAX_USELESS_REPLIES {
                // A model that says nothing may do better later, and one that hits a limit does not.
                let retryability =
                    if nudge.is_some() { failure.retryability } else { Retryability::Permanent };
                return Err(Failure { retryability, ..failure });
            }
            let delay = self.back_off(&failure, attempt, max_wait).await?;
            // The time is rounded up, so that the wait is never a little too short.
            let until = Timestamp::now().after(delay + Duration::from_millis(1));
            if let (Cause::RateLimit | Cause::PlanLimit, Some(rate_limiter)) =
                (failure.cause, &self.rate_limiter)
            {
                rate_limiter.cool_down(until);
            }
            let max_attempts = self.config.retry.max_attempts;
            if attempt >= max_attempts {
                return Err(failure);
            }
            attempt += 1;
            observe(Progress::Retrying { attempt, max_attempts, delay, cause: &failure });
            rate_limit::sleep_until(until).await;
        }
    }

    /// Returns how long to wait after this attempt, or the final failure if another attempt is of no use.
    async fn back_off(
        &self,
        failure: &Failure,
        attempt: u32,
        max_wait: Duration,
    ) -> Result<Duration, Failure> {
        let permanent = |cause| Failure { retryability: Retryability::Permanent, cause, ..failure.clone() };
        match (failure.retryability, failure.cause) {
            (Retryability::Permanent, _) => Err(self.explain(failure.clone()).await),
            (_, Cause::Empty | Cause::EmptyTurn) if attempt > 1 && self.overflows_silently() => {
                Err(permanent(Cause::Overflow { window: None }))
            }
            (Retryability::Transient { wait: None }, Cause::PlanLimit) => {
                Err(self.explain(failure.clone()).await)
            }
            (Retryability::Transient { wait: Some(wait) }, _) if wait > max_wait => {
                let until = Timestamp::now().after(wait).local();
                Err(failure.clone().with_remedy(&format!("It asks to wait until {until}.")))
            }
            (Retryability::Transient { wait: Some(wait) }, _) if !wait.is_zero() => Ok(wait),
            (Retryability::Transient { .. }, _) => {
                let doubled = self.config.retry.base_delay.saturating_mul(2u32.saturating_pow(attempt - 1));
                Ok(doubled.min(MAX_BACK_OFF).mul_f64(0.75 + fastrand::f64() / 2.0))
            }
        }
    }

    /// Makes one attempt. If a refusal points to a quirk, this sends an adjusted request at once.
    pub(super) async fn attempt(
        &self,
        conversation: &Conversation,
        observe: Observer<'_>,
    ) -> Result<Reply, Failure> {
        let (mut remote, _turn) = match &self.config.server {
            Server::Remote(remote) => (self.signed_in(remote, None).await?, None),
            Server::Local(_) => {
                let (remote, turn) = self.shared.local.take_turn(observe).await;
                (remote, Some(turn))
            }
        };
        let mut quirks = self.quirks().clone();
        let ollama = self.detect_ollama(&remote).await?;
        quirks.ollama_window = ollama.map(|model| model.window);
        let mut body = self.encode(&quirks, conversation, None)?;
        if let Some(model) = ollama {
            model.check_fit(body.len().saturating_sub(conversation.base64_bytes()))?;
        }
        let mut may_renew_token = remote.account.is_some();
        loop {
            let refusal = match self.exchange(&remote, body.clone(), &quirks, conversation, observe).await {
                Ok(reply) => {
                    self.learn(&quirks, observe);
                    return Ok(Reply { voids_earlier_echoes: quirks.has(Quirk::StaleEchoes), ..reply });
                }
                Err(failure) if failure.cause == Cause::Key && take(&mut may_renew_token) => {
                    remote = self.signed_in(&remote, remote.key.as_ref()).await?;
                    continue;
                }
                Err(failure) => failure,
            };
            let changed = |guess: Quirks| {
                let new = self.encode(&guess, conversation, None).ok()?;
                (new != body).then_some((guess, new))
            };
            let Some(next) = quirks.guesses(&refusal).into_iter().find_map(changed) else {
                return Err(refusal);
            };
            (quirks, body) = next;
            tracing::debug!(?quirks, "adjusting the request");
            if let Some(rate_limiter) = &self.rate_limiter {
                rate_limiter.wait(rate_limit::MAX_WAIT, observe).await?;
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
        let mut exchange = Exchange::new(self.endpoint(remote), &self.config, quirks, observe);
        let complete_reply = async {
            for _ in 0..MAX_CONTINUATIONS {
                let Some(token) = exchange.send(body).await? else { break };
                body = self.encode(quirks, conversation, Some(&token))?;
            }
            exchange.reply()
        };
        let reply = complete_reply.await;
        let usage = exchange.usage(text_bytes);
        if let Some(usage) = usage.filter(|_| reply.is_err()) {
            observe(Progress::Wasted { model: self.name(), usage });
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
            .map_err(|error| Failure::permanent(format!("the request cannot be encoded: {error}")))
    }

    /// Keeps the quirks of a request that succeeded, and warns if the thinking level had to change.
    fn learn(&self, proven: &Quirks, observe: Observer) {
        let has_thinking_changed = proven.thinking != self.quirks().thinking;
        self.quirks().learn(proven);
        if has_thinking_changed {
            let instead = match proven.thinking {
                Thinking::Effort(effort) => format!("with \"{}\"", effort.name()),
                Thinking::Default | Thinking::Off => "without it".to_owned(),
            };
            observe(Progress::Warning(format!(
                "{} refuses this \"thinking_level\", and is called {instead}",
                self.name()
            )));
        }
    }

    pub(super) fn quirks(&self) -> MutexGuard<'_, Quirks> {
        self.quirks.lock()
    }

    pub(super) fn endpoint<'a>(&'a self, remote: &'a Remote) -> Endpoint<'a> {
        Endpoint { http: &self.shared.http, remote, api: self.config.api }
    }

    /// Adds to the failure what the user can do about it.
    pub(super) async fn explain(&self, failure: Failure) -> Failure {
        let remedy = match failure.cause {
            Cause::Key if self.config.provider == Provider::ChatGpt => {
                "Run `hakase login chatgpt`; it needs a Plus or Pro plan.".to_owned()
            }
            Cause::Key => match self.config.key_source() {
                Some(source) => format!("Check the key in {source}, and that it may use this model."),
                None => "No key was sent: run `hakase setup`, or set \"api_key\".".to_owned(),
            },
            Cause::Credit => "Add credit to the account or raise its limit, or use another model.".to_owned(),
            Cause::PlanLimit => "The plan's limit is reached (https://chatgpt.com/settings/usage). With `hakase resume --detach`, the \
                                 session goes on by itself once it lifts."
                .to_owned(),
            Cause::Redirect => {
                "Redirects are not followed: set \"base_url\" to the final address.".to_owned()
            }
            Cause::NotFound => self.not_found_remedy().await,
            Cause::Overflow { window } => {
                self.probe.learn_window(window);
                "The request is too long for the model's window.".to_owned()
            }
            Cause::Refusal if failure.server_text.contains("more system memory") => {
                "Lower \"context_tokens\", or use a smaller model.".to_owned()
            }
            Cause::Refusal if failure.server_text.contains("--jinja") => {
                "Start llama-server with --jinja.".to_owned()
            }
            Cause::Refusal if failure.server_text.contains("support tool") => {
                "Use a model that can call tools.".to_owned()
            }
            Cause::Refusal if self.config.api == Api::Chat && failure.server_text.contains("reasoning_effort") => {
                "This model may need the Responses API: use provider \"openai\", without \"openai_api\"."
                    .to_owned()
            }
            _ => return failure,
        };
        failure.with_remedy(&remedy)
    }
}
