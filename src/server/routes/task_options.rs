//! Reads and checks what the routes for sessions and for jobs both take: limits, names, and keys against repeats.

use std::path::Path;

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::messages::{Digest, Limits, SessionId};
use crate::server::client::Client;
use crate::server::extract::{Object, require_words, within};
use crate::server::problem::{Problem, Result};
use crate::server::state::App;
use crate::service::{Error, RequestKey};
use crate::workspace::git::Repository;

const KEY_HEADER: &str = "Idempotency-Key";
const MAX_KEY_BYTES: usize = 255;
const MAX_COUNT: u64 = 1_000_000_000_000;

/// The limits of the whole task, with its sub-agents and resumes. It pauses when it reaches one.
#[derive(Default, Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewLimits {
    /// The number of model replies.
    #[schema(minimum = 1, maximum = 1_000_000_000_000_u64)]
    max_steps: Option<u64>,
    /// The running time.
    #[schema(minimum = 1, maximum = 1_000_000_000_000_u64)]
    timeout_ms: Option<u64>,
    /// The number of input and output tokens.
    #[schema(minimum = 1, maximum = 1_000_000_000_000_u64)]
    tokens: Option<u64>,
    /// The cost in dollars. The models need a known price.
    #[schema(minimum = 0.0001, maximum = 1_000_000)]
    usd: Option<f64>,
    /// Whether to go on through `max_steps` and outages, as long as there is progress.
    until_done: Option<bool>,
    /// A command that must pass before an answer counts.
    verify: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
pub struct KeyHeader {
    /// Up to 255 bytes of the sender's choice. A request that repeats an earlier one with its key does nothing, and
    /// gives the same session or job. A key lasts as long as that does.
    #[param(rename = "Idempotency-Key", nullable = false)]
    key: Option<String>,
}

impl KeyHeader {
    pub fn of(headers: &HeaderMap) -> Result<Self> {
        match headers.get(KEY_HEADER) {
            Some(key) if !(1..=MAX_KEY_BYTES).contains(&key.len()) => {
                Err(Problem::unusable(KEY_HEADER, format!("it must have 1 to {MAX_KEY_BYTES} bytes")))
            }
            key => Ok(Self { key: key.map(|key| key.as_bytes().escape_ascii().to_string()) }),
        }
    }

    /// Returns the key for a request that asks for this.
    pub fn for_request(self, request: &impl Serialize) -> Option<RequestKey> {
        let content = Digest::of(&serde_json::to_vec(request).ok()?);
        Some(RequestKey { key: Digest::of(format!("http {}", self.key?).as_bytes()), content })
    }
}

/// Returns the session that an earlier request with this key went to.
pub async fn earlier_session(app: &App, key: Option<&RequestKey>) -> Result<Option<SessionId>> {
    let Some(key) = key else { return Ok(None) };
    match app.repeat_request(key).await {
        Err(Error::Invalid(cause)) => Err(Problem::unusable(KEY_HEADER, cause)),
        session => Ok(session?),
    }
}

pub fn limits(client: &Client, given: Option<Object<NewLimits>>) -> Result<Limits> {
    let Object(given) = given.unwrap_or_default();
    client.require_approver("limits.verify", given.verify.is_some())?;
    let limits = Limits {
        max_steps: within("limits.max_steps", given.max_steps, 1..=MAX_COUNT)?,
        timeout_ms: within("limits.timeout_ms", given.timeout_ms, 1..=MAX_COUNT)?,
        tokens: within("limits.tokens", given.tokens, 1..=MAX_COUNT)?,
        usd: within("limits.usd", given.usd, 0.0001..=1e6)?,
        until_done: given.until_done.unwrap_or(false),
        verify: given.verify,
        ..Limits::default()
    };
    limits.verify.iter().try_for_each(|command| require_words("limits.verify", command))?;
    Ok(limits)
}

/// Checks the name for a session that does not exist yet.
pub fn new_session_id(app: &App, name: Option<&str>) -> Result<SessionId> {
    let Some(name) = name else { return Ok(SessionId::random()) };
    let id: SessionId = name.parse().map_err(|cause| Problem::unusable("id", cause))?;
    match app.find_session(&id)? {
        Some(_) => {
            Err(Problem::conflict(format!("id: there is already a session \"{id}\"; choose another name"))
                .about("id"))
        }
        None => Ok(id),
    }
}

pub fn check_worktree(workspace: &Path, is_wanted: Option<bool>) -> Result<()> {
    match is_wanted == Some(true) && Repository::discover(workspace).is_none() {
        true => Err(Problem::unusable(
            "worktree",
            format!("it needs a git repository, and {} is in none", workspace.display()),
        )),
        false => Ok(()),
    }
}

/// Checks that the workspace has this agent and these skills. A name with a colon may be the prompt of an MCP server,
/// which shows only once that server runs.
pub async fn check_names(app: &App, workspace: &Path, agent: Option<&str>, skills: &[String]) -> Result<()> {
    let agent = agent.filter(|name| !["", "orchestrator"].contains(name)).map(str::to_owned);
    let skills: Vec<String> =
        skills.iter().filter(|name| !name.contains(':') && !name.starts_with("mcp_")).cloned().collect();
    if agent.is_none() && skills.is_empty() {
        return Ok(());
    }
    app.read_library(workspace.to_owned(), move |library| {
        if let Some(name) = agent {
            library.agents().find(&name).map_err(|cause| Problem::unusable("agent", cause))?;
        }
        let catalog = library.skill_paths().discover();
        skills.iter().try_for_each(|name| {
            catalog.find(name).map(drop).map_err(|cause| Problem::unusable("skills", cause))
        })
    })
    .await
}
