//! Finds out a model's window and whether it can see, without holding up a call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::assembly::{items, text};
use super::catalog::{self, Offer, find_offer};
use super::http::Endpoint;
use super::{Model, Observer, Progress};
use crate::config::{Provider, Server};
use crate::messages::{Api, Terms};

/// How long a first reply waits for a survey that has had the whole of that reply's time.
const GRACE: Duration = Duration::from_millis(200);
/// How long a request with an image waits to hear whether the model can see.
const VISION_TIME_LIMIT: Duration = Duration::from_secs(3);
const OLLAMA_PORT: u16 = 11434;

#[derive(Default)]
pub struct Survey {
    is_started: AtomicBool,
    has_waited: AtomicBool,
    is_reported: AtomicBool,
    facts: OnceCell<Facts>,
    /// Asked apart, since it is needed before the first call, and Ollama knows the window only after it.
    vision: OnceCell<Option<bool>>,
    /// From an overflow error; 0 if there was none.
    proven_window: AtomicU64,
}

#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub window: Option<u64>,
    vision: Option<bool>,
    /// The server is Ollama, which cuts a long conversation without a word.
    truncates: bool,
    /// It may answer a request that is too long with an empty reply.
    is_lm_studio: bool,
}

impl Survey {
    pub(super) fn learn_window(&self, window: Option<u64>) {
        window.inspect(|&window| self.proven_window.store(window, Relaxed));
    }
}

impl Model {
    /// What the server has shown wins over the setting, and the setting over what the server merely lists.
    pub fn window(&self) -> Option<u64> {
        let facts = self.survey.facts.get().copied().unwrap_or_default();
        let proven = Some(self.survey.proven_window.load(Relaxed)).filter(|&window| window > 0);
        let enforced = facts.window.filter(|_| facts.truncates);
        proven.or([enforced, self.config.context_tokens].into_iter().flatten().min()).or(facts.window)
    }

    /// `otherwise` is the answer when nothing is known.
    pub async fn can_see(&self, otherwise: bool) -> bool {
        let is_native =
            matches!(self.config.provider, Provider::Gemini | Provider::OpenAi | Provider::Anthropic);
        let ask = || async { timeout(VISION_TIME_LIMIT, self.find_facts()).await.ok()?.vision };
        match self.config.has_vision {
            Some(has_vision) => has_vision,
            None if self.is_blind.load(Relaxed) => false,
            None => is_native || self.survey.vision.get_or_init(ask).await.unwrap_or(otherwise),
        }
    }

    /// Waits for the server's answer. The result is a warning, if there is cause for one.
    pub async fn survey(&self) -> Option<String> {
        let facts = self.survey.facts.get_or_init(|| self.find_facts()).await;
        let window = facts.window.filter(|_| facts.truncates)?;
        let is_short =
            self.config.context_tokens.map_or(Terms::is_small(Some(window)), |wanted| window < wanted);
        is_short.then(|| {
            format!(
                "Ollama runs {} with a window of {window} tokens, and silently truncates a conversation that is \
                 longer. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as 32768",
                self.name()
            )
        })
    }

    /// The server has accepted a call, so it has the model loaded.
    pub(super) fn start_survey(self: &Arc<Self>) {
        let Server::Remote(remote) = &self.config.server else { return };
        let may_be_ollama = remote.base_url.port() == Some(OLLAMA_PORT);
        if (self.config.context_tokens.is_none() || may_be_ollama)
            && !self.survey.is_started.swap(true, Relaxed)
        {
            let model = self.clone();
            tokio::spawn(async move { model.survey().await });
        }
    }

    pub(super) async fn report_survey(&self, observe: Observer<'_>) {
        let Survey { is_started, has_waited, is_reported, facts, .. } = &self.survey;
        if is_started.load(Relaxed) && !has_waited.swap(true, Relaxed) {
            let _ = timeout(GRACE, self.survey()).await;
        }
        if facts.initialized()
            && !is_reported.swap(true, Relaxed)
            && let Some(warning) = self.survey().await
        {
            observe(Progress::Warning(warning));
        }
    }

    pub(super) fn overflows_silently(&self) -> bool {
        self.survey.facts.get().is_some_and(|facts| facts.is_lm_studio)
    }

    async fn find_facts(&self) -> Facts {
        let remote = match &self.config.server {
            Server::Remote(remote) => remote.clone(),
            Server::Local(_) => match self.shared.local.if_ready() {
                Some(remote) => remote,
                None => return Facts::default(),
            },
        };
        let (endpoint, name) = (self.endpoint(&remote), self.name());
        let offer = listed(endpoint, name).await.unwrap_or_default();
        if offer.context_tokens.is_some() || remote.is_vendors() {
            return Facts { window: offer.context_tokens, vision: offer.vision, ..Facts::default() };
        }
        let ask =
            |path| async move { endpoint.ask(endpoint.native_url(path), None).await.unwrap_or_default() };
        let (llama, lm_studio, ollama) = tokio::join!(ask("/props"), ask("/api/v0/models"), ask("/api/ps"));
        let is_ours = |id: &Value| [name, &format!("{name}:latest")].contains(&text(id));
        if let Some(running) = ollama["models"].as_array() {
            let running = running.iter().find(|model| is_ours(&model["name"]) || is_ours(&model["model"]));
            let shown = endpoint
                .ask(endpoint.native_url("/api/show"), Some(json!({"model": name})))
                .await
                .unwrap_or_default();
            return Facts {
                window: running.and_then(|model| model["context_length"].as_u64()),
                vision: shown["capabilities"]
                    .as_array()
                    .map(|kinds| kinds.iter().any(|kind| kind == "vision")),
                truncates: true,
                is_lm_studio: false,
            };
        }
        let loaded =
            items(&lm_studio["data"]).iter().find(|model| is_ours(&model["id"])).unwrap_or(&Value::Null);
        let windows = [&llama["default_generation_settings"]["n_ctx"], &loaded["loaded_context_length"]];
        Facts {
            window: windows.into_iter().find_map(Value::as_u64).filter(|&window| window > 0),
            vision: llama["modalities"]["vision"]
                .as_bool()
                .or(loaded["type"].as_str().map(|kind| kind == "vlm"))
                .or(offer.vision),
            truncates: false,
            is_lm_studio: !loaded.is_null(),
        }
    }
}

async fn listed(endpoint: Endpoint<'_>, name: &str) -> Option<Offer> {
    if matches!(endpoint.api, Api::Anthropic | Api::Gemini)
        && let Ok(model) =
            endpoint.ask(endpoint.url(&format!("/models/{}", name.trim_start_matches("models/"))), None).await
    {
        return Some(Offer::read(&model));
    }
    find_offer(&catalog::list(endpoint).await.ok()?, name).cloned()
}
