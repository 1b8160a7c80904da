//! The models of a session, and the move to a fallback when one cannot be used.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::local::LocalQueue;
use super::model::Shared;
use super::rate_limit::MAX_WAIT;
use super::{Caller, Cause, Failure, FailureScope, Model, Progress, Retryability};
use crate::config::{Config, Home, ModelConfig};
use crate::messages::{Reply, Role};

/// A rate limit that lasts longer than this is not waited out while another model could serve.
const TIMEOUT_WITH_FALLBACK: Duration = Duration::from_secs(300);
/// How long a model that is down is passed over.
const REST_AFTER_OUTAGE: Duration = Duration::from_secs(600);
/// A bad key, name or balance is not mended while the process runs.
const REST_AFTER_REFUSAL: Duration = Duration::from_secs(365 * 86_400);

pub struct Models {
    main: FallbackChain,
    roles: Vec<(Role, FallbackChain)>,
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
    rests_until: Mutex<Option<Instant>>,
}

impl Models {
    /// Calls to provider `local` wait for their server at `local`.
    pub fn new(
        Config { models, network, secrets, .. }: &Config,
        home: &Home,
        local: Arc<LocalQueue>,
    ) -> Self {
        let shared = Shared::new(network, secrets, local);
        let model = |config: &ModelConfig| Model::new(config, &shared, home);
        let member =
            |config: &ModelConfig| Arc::new(Member { model: model(config), rests_until: Mutex::new(None) });
        let fallbacks: Vec<Arc<Member>> = models.fallbacks.iter().map(member).collect();
        let chain = |config: &ModelConfig| FallbackChain {
            first: member(config),
            fallbacks: fallbacks
                .iter()
                .filter(|other| !other.model.config.is_same_model(config))
                .cloned()
                .collect(),
        };
        Self {
            main: chain(&models.main),
            roles: models.roles.iter().map(|(role, config)| (*role, chain(config))).collect(),
            summary: models.summary.as_ref().map(model),
            vision: models.vision.as_ref().map(model),
        }
    }

    pub fn of(&self, role: Role) -> &FallbackChain {
        self.roles.iter().find(|(other, _)| *other == role).map_or(&self.main, |(_, chain)| chain)
    }
}

impl FallbackChain {
    /// The model that the next call goes to.
    pub fn current(&self) -> &Arc<Model> {
        &self.available().next().unwrap_or(&self.first).model
    }

    /// The reply of the first model that gives one.
    pub async fn complete(&self, caller: &impl Caller) -> Result<Reply, Failure> {
        let mut members = self.available().peekable();
        let mut member = members.next().unwrap_or(&self.first);
        loop {
            let patience = if members.peek().is_some() { TIMEOUT_WITH_FALLBACK } else { MAX_WAIT };
            let failure = match member.model.complete_within(patience, caller).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let rest = match failure.retryability {
                _ if failure.cause == Cause::Caller => return Err(failure),
                Retryability::Transient { .. } => REST_AFTER_OUTAGE,
                Retryability::Permanent if failure.scope == FailureScope::Provider => REST_AFTER_REFUSAL,
                // Another model would be sent the same conversation.
                Retryability::Permanent => return Err(failure),
            };
            let Some(next) = members.next() else { return Err(self.last_word(member, failure)) };
            // Of the agents that find this out together, one says so.
            if !member.is_resting() {
                member.rest(rest);
                let (from, to) = (member.model.name(), &next.model.config);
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
        self.members().filter(|member| !member.is_resting())
    }

    /// While one of the models is merely down, the session can go on later.
    fn last_word(&self, last: &Arc<Member>, failure: Failure) -> Failure {
        if Arc::ptr_eq(last, &self.first) {
            return failure;
        }
        let is_down = |member: &Arc<Member>| member.rest_left().is_some_and(|left| left <= REST_AFTER_OUTAGE);
        let retryability = if self.members().any(is_down) {
            Retryability::Transient { wait: None }
        } else {
            failure.retryability
        };
        Failure { retryability, ..failure.within(&format!("the fallback {} failed too", last.model.name())) }
    }
}

impl Member {
    fn rest(&self, time: Duration) {
        *self.rests_until.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + time);
    }

    fn rest_left(&self) -> Option<Duration> {
        self.rests_until
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .as_ref()?
            .checked_duration_since(Instant::now())
    }

    fn is_resting(&self) -> bool {
        self.rest_left().is_some()
    }
}
