//! Ollama's own API, which is used in place of its OpenAI-compatible one.
//!
//! Only here can a request choose the window. Through the other API a model often runs with 4,096 tokens, and
//! Ollama drops the messages that do not fit without saying so.

mod request;
mod stream;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::timeout;

pub use self::request::encode;
pub use self::stream::Stream;
use super::http::Endpoint;
use super::reply_builder::{items, text};
use super::wordings::number_after;
use super::{Cause, Failure, FailureScope, Retryability};
use crate::config::{ModelConfig, Provider, Remote};

pub const USUAL_PORT: u16 = 11434;
/// Enough for an agent's work. A larger window takes memory that many machines lack.
const DEFAULT_WINDOW: u64 = 32_768;
/// How long a first call waits to hear whether its server is Ollama.
const PROBE_TIME_LIMIT: Duration = Duration::from_secs(10);

/// A model on a server that has turned out to be Ollama.
#[derive(Clone, Copy, Debug)]
pub struct OllamaModel {
    /// What each request asks for.
    pub window: u64,
    pub vision: Option<bool>,
}

impl OllamaModel {
    /// Returns `None` if the server is not Ollama. Fails if the server is down or busy, and so has not said.
    pub async fn find(endpoint: Endpoint<'_>, model: &ModelConfig) -> Result<Option<Self>, Failure> {
        if !may_be_ollama(endpoint.remote, model.provider) {
            return Ok(None);
        }
        let answer = timeout(PROBE_TIME_LIMIT, endpoint.ask(endpoint.native_url("/api/ps"), None)).await;
        let running = match answer {
            Ok(Ok(running)) if running["models"].is_array() => running,
            Ok(Err(failure))
                if failure.scope == FailureScope::Provider
                    && failure.retryability != Retryability::Permanent =>
            {
                return Err(failure);
            }
            Ok(Err(failure)) if failure.cause == Cause::Unreachable => return Err(failure),
            Err(_) => {
                return Err(Failure::transient("the model server did not say in time whether it is Ollama"));
            }
            Ok(_) => return Ok(None),
        };
        let is_ours =
            |name: &Value| [model.name.as_str(), &format!("{}:latest", model.name)].contains(&text(name));
        let loaded =
            items(&running["models"]).iter().find(|each| is_ours(&each["name"]) || is_ours(&each["model"]));
        let shown = endpoint.ask(endpoint.native_url("/api/show"), Some(json!({"model": model.name}))).await;
        let shown = shown.unwrap_or_default();

        let info = &shown["model_info"];
        let trained = info[format!("{}.context_length", text(&info["general.architecture"]))].as_u64();
        // Another window than the one that the model is loaded with would load it again.
        let larger = [
            loaded.and_then(|loaded| loaded["context_length"].as_u64()),
            number_after(text(&shown["parameters"]), "num_ctx"),
            // A cloud model takes none of this machine's memory.
            trained.filter(|_| shown["remote_host"].is_string() || model.name.ends_with("cloud")),
        ];
        let chosen = model.extra_body.get("options").and_then(|options| options["num_ctx"].as_u64());
        let usual = larger.into_iter().flatten().fold(DEFAULT_WINDOW, u64::max);
        let wanted = chosen.or(model.context_tokens).unwrap_or(usual);
        Ok(Some(Self {
            window: wanted.min(trained.unwrap_or(u64::MAX)),
            vision: shown["capabilities"].as_array().map(|kinds| kinds.iter().any(|kind| kind == "vision")),
        }))
    }

    /// Ollama before 0.12 cannot be told to refuse a request that is too long, so one that clearly is stays here.
    pub fn check_fit(self, text_bytes: usize) -> Result<(), Failure> {
        if text_bytes as u64 / 4 <= self.window {
            return Ok(());
        }
        let failure =
            Failure::permanent(format!("the request does not fit Ollama's window of {} tokens", self.window));
        Err(failure.caused_by(Cause::Overflow { window: Some(self.window) }))
    }
}

fn may_be_ollama(remote: &Remote, provider: Provider) -> bool {
    remote.base_url.port() == Some(USUAL_PORT) || (provider == Provider::Compatible && !remote.is_hosted())
}
