//! Finds out a model's window and whether it can see, without holding up a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::http::Endpoint;
use super::listing::{self, ModelInfo, find_model};
use super::ollama::{OllamaModel, USUAL_PORT};
use super::reply_builder::items;
use super::{Cause, Failure, Model};
use crate::config::{Provider, Remote, Server};
use crate::messages::Api;

/// How long a first reply waits for a survey that has had the whole of that reply's time.
const GRACE: Duration = Duration::from_millis(200);
/// How long a request with an image waits to hear whether the model can see.
const VISION_TIME_LIMIT: Duration = Duration::from_secs(3);

/// After this many unclear answers, a server is taken not to be Ollama.
const MAX_UNCLEAR_ANSWERS: u64 = 3;

#[derive(Default)]
pub struct ModelProbe {
    is_started: AtomicBool,
    has_waited: AtomicBool,
    facts: OnceCell<Capabilities>,
    /// Asked apart, since it is needed before the first call, and LM Studio knows the window only after it.
    vision: OnceCell<Option<bool>>,
    /// This alone is asked before every first call, which is written differently for Ollama.
    ollama: OnceCell<Option<OllamaModel>>,
    unclear_answers: AtomicU64,
    /// From an overflow error; 0 if there was none.
    proven_window: AtomicU64,
}

#[derive(Clone, Copy, Default)]
struct Capabilities {
    window: Option<u64>,
    vision: Option<bool>,
    /// It may answer a request that is too long with an empty reply.
    is_lm_studio: bool,
}

impl ModelProbe {
    pub(super) fn learn_window(&self, window: Option<u64>) {
        window.inspect(|&window| self.proven_window.store(window, Relaxed));
    }
}

impl Model {
    /// What the server has shown wins over the setting, and the setting over what the server merely lists.
    pub fn window(&self) -> Option<u64> {
        let proven = Some(self.survey.proven_window.load(Relaxed)).filter(|&window| window > 0);
        let asked_for = self.survey.ollama.get().copied().flatten().map(|model| model.window);
        proven
            .or(asked_for)
            .or_else(|| self.config.window(self.survey.facts.get().and_then(|facts| facts.window)))
    }

    /// `otherwise` is the answer when nothing is known.
    pub async fn can_see(&self, otherwise: bool) -> bool {
        let is_native = matches!(
            self.config.provider,
            Provider::Gemini | Provider::OpenAi | Provider::Anthropic | Provider::ChatGpt
        );
        let ask = || async { timeout(VISION_TIME_LIMIT, self.find_facts()).await.ok()?.vision };
        match self.config.has_vision {
            Some(has_vision) => has_vision,
            None if self.is_blind.load(Relaxed) => false,
            None => is_native || self.survey.vision.get_or_init(ask).await.unwrap_or(otherwise),
        }
    }

    /// Waits for the server to say what the window is.
    pub async fn probe(&self) {
        self.survey.facts.get_or_init(|| self.find_facts()).await;
    }

    /// The server has accepted a call, so it has the model loaded.
    pub(super) fn start_probe(self: &Arc<Self>) {
        let is_needed =
            matches!(self.config.server, Server::Remote(_)) && self.config.context_tokens.is_none();
        if is_needed && !self.survey.is_started.swap(true, Relaxed) {
            let model = self.clone();
            tokio::spawn(async move { model.probe().await });
        }
    }

    pub(super) async fn finish_probe(&self) {
        if self.survey.is_started.load(Relaxed) && !self.survey.has_waited.swap(true, Relaxed) {
            let _ = timeout(GRACE, self.probe()).await;
        }
    }

    pub(super) fn overflows_silently(&self) -> bool {
        self.survey.facts.get().is_some_and(|facts| facts.is_lm_studio)
    }

    /// Fails if the server is down, or if it is on Ollama's port and gives no clear answer. Any other server then gets
    /// its call, since some proxies answer every unknown path as if they were down, and it is asked again before the next.
    pub(super) async fn on_ollama(&self, remote: &Remote) -> Result<Option<OllamaModel>, Failure> {
        let find = || async {
            match OllamaModel::find(self.endpoint(remote), &self.config).await {
                Err(failure) if is_decisive(&failure, remote) => Err(failure),
                Err(_) if self.survey.unclear_answers.fetch_add(1, Relaxed) >= MAX_UNCLEAR_ANSWERS => {
                    Ok(None)
                }
                found => found,
            }
        };
        match self.survey.ollama.get_or_try_init(find).await {
            Err(failure) if !is_decisive(&failure, remote) => Ok(None),
            found => found.copied(),
        }
    }

    async fn find_facts(&self) -> Capabilities {
        let remote = match &self.config.server {
            Server::Remote(remote) => self.signed_in(remote, None).await.ok(),
            Server::Local(_) => self.shared.local.if_ready(),
        };
        let Some(remote) = remote else { return Capabilities::default() };
        if let Ok(Some(OllamaModel { window, vision })) = self.on_ollama(&remote).await {
            return Capabilities { window: Some(window), vision, ..Capabilities::default() };
        }
        let (endpoint, name) = (self.endpoint(&remote), self.name());
        let offer = listed(endpoint, name).await.unwrap_or_default();
        if offer.context_tokens.is_some() || remote.is_hosted() {
            return Capabilities {
                window: offer.context_tokens,
                vision: offer.vision,
                ..Capabilities::default()
            };
        }
        let ask =
            |path| async move { endpoint.ask(endpoint.native_url(path), None).await.unwrap_or_default() };
        let (llama, lm_studio) = tokio::join!(ask("/props"), ask("/api/v0/models"));
        let loaded =
            items(&lm_studio["data"]).iter().find(|model| model["id"] == name).unwrap_or(&Value::Null);
        let windows = [&llama["default_generation_settings"]["n_ctx"], &loaded["loaded_context_length"]];
        Capabilities {
            window: windows.into_iter().find_map(Value::as_u64).filter(|&window| window > 0),
            vision: llama["modalities"]["vision"]
                .as_bool()
                .or(loaded["type"].as_str().map(|kind| kind == "vlm"))
                .or(offer.vision),
            is_lm_studio: !loaded.is_null(),
        }
    }
}

/// Whether a failure to ask for Ollama's state means that no call should be made now.
fn is_decisive(failure: &Failure, remote: &Remote) -> bool {
    failure.cause == Cause::Unreachable || remote.base_url.port() == Some(USUAL_PORT)
}

async fn listed(endpoint: Endpoint<'_>, name: &str) -> Option<ModelInfo> {
    if matches!(endpoint.api, Api::Anthropic | Api::Gemini)
        && let Ok(model) =
            endpoint.ask(endpoint.url(&format!("/models/{}", name.trim_start_matches("models/"))), None).await
    {
        return Some(ModelInfo::read(&model));
    }
    find_model(&listing::list(endpoint).await.ok()?, name).cloned()
}
