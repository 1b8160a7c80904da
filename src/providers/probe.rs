//! Finds out a model's context window and whether it accepts images, without holding up a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::Value;
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::http::Endpoint;
use super::listing::{self, ModelInfo, find_model};
use super::ollama::{DEFAULT_PORT, OllamaModel};
use super::reply_builder::items;
use super::{Cause, Failure, Model};
use crate::config::{Provider, Remote, Server};
use crate::messages::Api;

/// How long the first reply waits for the probe, which has already been running while that reply was
/// streamed.
const PROBE_GRACE_PERIOD: Duration = Duration::from_millis(200);
/// How long a request with an image waits to hear whether the model can see.
const VISION_TIME_LIMIT: Duration = Duration::from_secs(3);

/// After this many unclear answers, a server is taken not to be Ollama.
const MAX_UNCLEAR_ANSWERS: u64 = 3;

/// What a server has revealed about its model. Each fact is fetched once.
#[derive(Default)]
pub struct ModelProbe {
    is_started: AtomicBool,
    has_waited: AtomicBool,
    capabilities: OnceCell<Capabilities>,
    /// Whether the model accepts images. This is fetched separately, since it is needed before the first
    /// call, while LM Studio knows the window only after that call.
    vision: OnceCell<Option<bool>>,
    /// The model's settings if the server is Ollama. Only this is always fetched before the first call,
    /// because requests to Ollama are written differently.
    ollama: OnceCell<Option<OllamaModel>>,
    unclear_answers: AtomicU64,
    /// The window that an overflow error has named, or 0 if there was no such error.
    proven_window: AtomicU64,
}

#[derive(Clone, Copy, Default)]
struct Capabilities {
    window: Option<u64>,
    vision: Option<bool>,
    /// Whether the server is LM Studio, which may answer a request that is too long with an empty reply.
    is_lm_studio: bool,
}

impl ModelProbe {
    pub(super) fn learn_window(&self, window: Option<u64>) {
        if let Some(window) = window {
            self.proven_window.store(window, Relaxed);
        }
    }
}

impl Model {
    /// Returns the context window in tokens, if it is known. What the server has proved wins over the
    /// setting, and the setting wins over what the server merely lists.
    pub fn window(&self) -> Option<u64> {
        let proven = Some(self.probe.proven_window.load(Relaxed)).filter(|&window| window > 0);
        let asked_for = self.probe.ollama.get().copied().flatten().map(|model| model.window);
        proven.or(asked_for).or_else(|| {
            self.config.window(self.probe.capabilities.get().and_then(|capabilities| capabilities.window))
        })
    }

    /// Returns whether the model accepts images, or `otherwise` if nothing is known.
    pub async fn accepts_images(&self, otherwise: bool) -> bool {
        let is_native = matches!(
            self.config.provider,
            Provider::Gemini | Provider::OpenAi | Provider::Anthropic | Provider::ChatGpt
        );
        let ask = || async { timeout(VISION_TIME_LIMIT, self.fetch_capabilities()).await.ok()?.vision };
        match self.config.has_vision {
            Some(has_vision) => has_vision,
            None if self.has_refused_images.load(Relaxed) => false,
            None => is_native || self.probe.vision.get_or_init(ask).await.unwrap_or(otherwise),
        }
    }

    /// Waits for the server to say what the window is.
    pub async fn probe(&self) {
        self.probe.capabilities.get_or_init(|| self.fetch_capabilities()).await;
    }

    /// Starts the probe in the background. This is called once the server has accepted a call, and so has
    /// loaded the model.
    pub(super) fn start_probe(self: &Arc<Self>) {
        let is_needed =
            matches!(self.config.server, Server::Remote(_)) && self.config.context_tokens.is_none();
        if is_needed && !self.probe.is_started.swap(true, Relaxed) {
            let model = self.clone();
            tokio::spawn(async move { model.probe().await });
        }
    }

    pub(super) async fn finish_probe(&self) {
        if self.probe.is_started.load(Relaxed) && !self.probe.has_waited.swap(true, Relaxed) {
            let _ = timeout(PROBE_GRACE_PERIOD, self.probe()).await;
        }
    }

    pub(super) fn overflows_silently(&self) -> bool {
        self.probe.capabilities.get().is_some_and(|capabilities| capabilities.is_lm_studio)
    }

    /// Returns the model's settings if the server is Ollama.
    ///
    /// This fails if the server is down, or if it is on Ollama's port and gives no clear answer. Any other
    /// server with no clear answer gets its call, since some proxies answer every unknown path as if they
    /// were down. It is asked again before the next call.
    pub(super) async fn detect_ollama(&self, remote: &Remote) -> Result<Option<OllamaModel>, Failure> {
        let find = || async {
            match OllamaModel::find(self.endpoint(remote), &self.config).await {
                Err(failure) if blocks_call(&failure, remote) => Err(failure),
                Err(_) if self.probe.unclear_answers.fetch_add(1, Relaxed) >= MAX_UNCLEAR_ANSWERS => Ok(None),
                found => found,
            }
        };
        match self.probe.ollama.get_or_try_init(find).await {
            Err(failure) if !blocks_call(&failure, remote) => Ok(None),
            found => found.copied(),
        }
    }

    async fn fetch_capabilities(&self) -> Capabilities {
        let remote = match &self.config.server {
            Server::Remote(remote) => self.signed_in(remote, None).await.ok(),
            Server::Local(_) => self.shared.local.ready_server(),
        };
        let Some(remote) = remote else { return Capabilities::default() };
        if let Ok(Some(OllamaModel { window, vision })) = self.detect_ollama(&remote).await {
            return Capabilities { window: Some(window), vision, ..Capabilities::default() };
        }
        let endpoint = self.endpoint(&remote);
        let name = self.name();
        let info = fetch_model_info(endpoint, name).await.unwrap_or_default();
        if info.context_tokens.is_some() || remote.is_hosted() {
            return Capabilities {
                window: info.context_tokens,
                vision: info.vision,
                ..Capabilities::default()
            };
        }
        let ask = |path| async move {
            endpoint.request_json(endpoint.native_url(path), None).await.unwrap_or_default()
        };
        let (llama, lm_studio) = tokio::join!(ask("/props"), ask("/api/v0/models"));
        let loaded =
            items(&lm_studio["data"]).iter().find(|model| model["id"] == name).unwrap_or(&Value::Null);
        let windows = [&llama["default_generation_settings"]["n_ctx"], &loaded["loaded_context_length"]];
        Capabilities {
            window: windows.into_iter().find_map(Value::as_u64).filter(|&window| window > 0),
            vision: llama["modalities"]["vision"]
                .as_bool()
                .or(loaded["type"].as_str().map(|kind| kind == "vlm"))
                .or(info.vision),
            is_lm_studio: !loaded.is_null(),
        }
    }
}

/// Returns whether a failure to ask for Ollama's state means that no call should be made now.
fn blocks_call(failure: &Failure, remote: &Remote) -> bool {
    failure.cause == Cause::Unreachable || remote.base_url.port() == Some(DEFAULT_PORT)
}

async fn fetch_model_info(endpoint: Endpoint<'_>, name: &str) -> Option<ModelInfo> {
    if matches!(endpoint.api, Api::Anthropic | Api::Gemini)
        && let Ok(model) = endpoint
            .request_json(endpoint.url(&format!("/models/{}", name.trim_start_matches("models/"))), None)
            .await
    {
        return Some(ModelInfo::read(&model));
    }
    find_model(&listing::list(endpoint).await.ok()?, name).cloned()
}
