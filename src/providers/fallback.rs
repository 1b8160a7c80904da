//! Holds the models of a session, and moves to a fallback when one of them cannot be used.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::local::LocalQueue;
use super::model::Shared;
use super::rate_limit::MAX_WAIT;
use super::{Caller, Cause, Failure, FailureScope, Model, Progress, Retryability};
use crate::config::{AgentModels, Config, Home, ModelConfig};
use crate::messages::{AgentDefinition, Reply, Role};

/// A rate limit that lasts longer than this is not waited out while another model could serve.
const TIMEOUT_WITH_FALLBACK: Duration = Duration::from_secs(300);
/// How long a model that is down is skipped.
const COOLDOWN_AFTER_OUTAGE: Duration = Duration::from_secs(600);
/// How long a model with a bad key, name or balance is skipped. In effect this is until the process ends.
const COOLDOWN_AFTER_REFUSAL: Duration = Duration::from_secs(365 * 86_400);

/// The configured models: a fallback chain for each role, and the models for summaries and for images.
pub struct Models {
    main: Arc<FallbackChain>,
    roles: Vec<(Role, Arc<FallbackChain>)>,
    /// The chain for each model that an agent's file names. It is set up when the first such agent starts.
    of_agent_files: Mutex<HashMap<String, Arc<FallbackChain>>>,
    agent_models: AgentModels,
    builder: ChainBuilder,
    pub summary: Option<Arc<Model>>,
    pub vision: Option<Arc<Model>>,
}

/// A model, followed by its fallbacks.
pub struct FallbackChain {
    first: Arc<Member>,
    fallbacks: Vec<Arc<Member>>,
}

struct Member {
    model: Arc<Model>,
    cooldown_until: Mutex<Option<Instant>>,
}

impl Models {
    /// Sets up the configured models. Calls to the provider `local` wait for their server in the given queue.
    pub fn new(config: &Config, home: &Home, local: Arc<LocalQueue>) -> Self {
        let models = &config.models;
        let shared = Shared::new(&config.network, &config.secrets, local);
        let mut builder = ChainBuilder { shared, home: home.clone(), fallbacks: Vec::new() };
        builder.fallbacks = models.fallbacks.iter().map(|model| builder.member(model)).collect();
        Self {
            main: builder.chain(&models.main),
            roles: models.roles.iter().map(|(role, model)| (role.clone(), builder.chain(model))).collect(),
            of_agent_files: Mutex::default(),
            agent_models: config.agent_models(),
            summary: models.summary.as_ref().map(|model| builder.model(model)),
            vision: models.vision.as_ref().map(|model| builder.model(model)),
            builder,
        }
    }

    pub fn orchestrator(&self) -> &Arc<FallbackChain> {
        self.configured(&Role::orchestrator()).unwrap_or(&self.main)
    }

    /// Returns an agent's chain: the one that the settings give it, the one for the model in its file, or the main one.
    pub fn of(&self, agent: &AgentDefinition) -> Arc<FallbackChain> {
        match (self.configured(&agent.name), &agent.model) {
            _ if agent.is_main => self.orchestrator().clone(),
            (Some(chain), _) => chain.clone(),
            (None, None) => self.main.clone(),
            (None, Some(written)) => {
                let set_up = || {
                    self.agent_models
                        .resolve(written)
                        .map_or(self.main.clone(), |model| self.builder.chain(&model))
                };
                self.of_agent_files.lock().entry(written.clone()).or_insert_with(set_up).clone()
            }
        }
    }

    fn configured(&self, role: &Role) -> Option<&Arc<FallbackChain>> {
        self.roles.iter().find(|(other, _)| other.is(role.as_str())).map(|(_, chain)| chain)
    }
}

/// Sets up models that share their connections and their fallbacks.
struct ChainBuilder {
    shared: Arc<Shared>,
    home: Home,
    fallbacks: Vec<Arc<Member>>,
}

impl ChainBuilder {
    fn model(&self, config: &ModelConfig) -> Arc<Model> {
        Model::new(config, &self.shared, &self.home)
    }

    fn member(&self, config: &ModelConfig) -> Arc<Member> {
        Arc::new(Member { model: self.model(config), cooldown_until: Mutex::new(None) })
    }

    fn chain(&self, config: &ModelConfig) -> Arc<FallbackChain> {
        let others = self.fallbacks.iter().filter(|other| !other.model.config.is_same_model(config));
        Arc::new(FallbackChain { first: self.member(config), fallbacks: others.cloned().collect() })
    }
}

impl FallbackChain {
    /// Returns the model that the next call goes to.
    pub fn current(&self) -> &Arc<Model> {
        &self.available().next().unwrap_or(&self.first).model
    }

    /// Calls the available models in order, and returns the first reply.
    pub async fn complete(&self, caller: &impl Caller) -> Result<Reply, Failure> {
        let mut members = self.available().peekable();
        let mut member = members.next().unwrap_or(&self.first);
        loop {
            let max_wait = if members.peek().is_some() { TIMEOUT_WITH_FALLBACK } else { MAX_WAIT };
            let failure = match member.model.complete_within(max_wait, caller).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let cooldown = match failure.retryability {
                _ if failure.cause == Cause::Caller => return Err(failure),
                Retryability::Transient { .. } => COOLDOWN_AFTER_OUTAGE,
                Retryability::Permanent if failure.scope == FailureScope::Provider => COOLDOWN_AFTER_REFUSAL,
                // Another model would be sent the same conversation.
                Retryability::Permanent => return Err(failure),
            };
            let Some(next) = members.next() else { return Err(self.final_failure(member, failure)) };
            // When several agents hit the failure together, only the first reports the fallback.
            if !member.is_cooling_down() {
                member.start_cooldown(cooldown);
                let from = member.model.name();
                let to = &next.model.config;
                let to = if to.name == from { format!("{from} at {}", to.origin()) } else { to.name.clone() };
                caller.observe(Progress::FellBack { from, to: &to, cause: &failure });
            }
            member = next;
        }
    }

    fn members(&self) -> impl Iterator<Item = &Arc<Member>> {
        [&self.first].into_iter().chain(&self.fallbacks)
    }

    fn available(&self) -> impl Iterator<Item = &Arc<Member>> {
        self.members().filter(|member| !member.is_cooling_down())
    }

    /// Returns the failure to report when no model is left. It is transient while one of the models is merely
    /// down, so that the session can go on later.
    fn final_failure(&self, last: &Arc<Member>, failure: Failure) -> Failure {
        if Arc::ptr_eq(last, &self.first) {
            return failure;
        }
        let is_down =
            |member: &Arc<Member>| member.cooldown_left().is_some_and(|left| left <= COOLDOWN_AFTER_OUTAGE);
        let retryability = if self.members().any(is_down) {
            Retryability::Transient { wait: None }
        } else {
            failure.retryability
        };
        Failure {
            retryability,
            ..failure.with_context(&format!("the fallback {} failed too", last.model.name()))
        }
    }
}

impl Member {
    fn start_cooldown(&self, time: Duration) {
        *self.cooldown_until.lock() = Some(Instant::now() + time);
    }

    fn cooldown_left(&self) -> Option<Duration> {
        self.cooldown_until.lock().as_ref()?.checked_duration_since(Instant::now())
    }

    fn is_cooling_down(&self) -> bool {
        self.cooldown_left().is_some()
    }
}
