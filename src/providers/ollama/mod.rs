//! Speaks Ollama's own API, which is used in place of its OpenAI-compatible one.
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

pub const DEFAULT_PORT: u16 = 11434;
/// The default context window. It is enough for an agent's work, and a larger one takes memory that many
/// machines lack.
const DEFAULT_WINDOW: u64 = 32_768;
/// How long a first call waits to hear whether its server is Ollama.
const PROBE_TIME_LIMIT: Duration = Duration::from_secs(10);

/// A model on a server that has turned out to be Ollama.
#[derive(Clone, Copy, Debug)]
pub struct OllamaModel {
    /// The context window that each request asks for.
    pub window: u64,
    pub vision: Option<bool>,
}

impl OllamaModel {
    /// Asks the server about the model. Returns `None` if the server is not Ollama, and fails if it is down
    /// or busy, since it then has not said what it is.
    pub async fn find(endpoint: Endpoint<'_>, model: &ModelConfig) -> Result<Option<Self>, Failure> {
        if !may_be_ollama(endpoint.remote, model.provider) {
            return Ok(None);
        }
        let answer =
            timeout(PROBE_TIME_LIMIT, endpoint.request_json(endpoint.native_url("/api/ps"), None)).await;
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
        let is_this_model =
            |name: &Value| [model.name.as_str(), &format!("{}:latest", model.name)].contains(&text(name));
        let loaded = items(&running["models"])
            .iter()
            .find(|each| is_this_model(&each["name"]) || is_this_model(&each["model"]));
        let shown =
            endpoint.request_json(endpoint.native_url("/api/show"), Some(json!({"model": model.name}))).await;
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
        let default_window = larger.into_iter().flatten().fold(DEFAULT_WINDOW, u64::max);
        let wanted = chosen.or(model.context_tokens).unwrap_or(default_window);
        Ok(Some(Self {
            window: wanted.min(trained.unwrap_or(u64::MAX)),
            vision: shown["capabilities"].as_array().map(|kinds| kinds.iter().any(|kind| kind == "vision")),
        }))
    }

    /// Fails if the request is clearly too long for the window. Ollama before 0.12 cannot be told to refuse
    /// such a request, so it is not sent.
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
    remote.base_url.port() == Some(DEFAULT_PORT) || (provider == Provider::Compatible && !remote.is_hosted())
}
