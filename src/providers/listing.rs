//! Asks a server which models it offers, and checks that the configured model answers.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use super::http::Endpoint;
use super::reply_builder::{items, text};
use super::{Cause, Conversation, Failure, Model, Retryability};
use crate::config::{Remote, Server};
use crate::messages::text::suggest;
use crate::messages::{Api, PromptPrefix, ToolSpec};

const MAX_PAGES: usize = 20;
/// How long a failure may be held up by the search for a better hint.
const HINT_TIME_LIMIT: Duration = Duration::from_secs(2);
/// The time limit of a check. It is long because a local server may have to load the model first.
const CHECK_TIME_LIMIT: Duration = Duration::from_secs(120);

/// The fields in which the different servers give the size of the context window.
const WINDOW_FIELDS: &[&str] = &[
    "/max_input_tokens",
    "/inputTokenLimit",
    "/max_model_len",
    "/context_length",
    "/context_window",
    "/max_context_length",
    "/meta/n_ctx",
];

/// What a server's list says about one model.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelInfo {
    pub id: String,
    pub context_tokens: Option<u64>,
    pub vision: Option<bool>,
    /// Whether any name selects this model. llama.cpp answers to any name with the one model that it has
    /// loaded.
    #[serde(skip)]
    pub takes_any_name: bool,
}

impl ModelInfo {
    pub(super) fn read(model: &Value) -> Self {
        let id = model["id"].as_str().or(model["slug"].as_str()).unwrap_or(text(&model["name"]));
        let modalities =
            model["architecture"]["input_modalities"].as_array().or(model["input_modalities"].as_array());
        let capabilities = &model["capabilities"];
        Self {
            id: id.trim_start_matches("models/").to_owned(),
            context_tokens: WINDOW_FIELDS
                .iter()
                .find_map(|field| model.pointer(field)?.as_u64())
                .filter(|&tokens| tokens > 0),
            vision: (capabilities["vision"].as_bool())
                .or(capabilities["image_input"]["supported"].as_bool())
                .or(modalities.map(|kinds| kinds.iter().any(|kind| kind == "image"))),
            takes_any_name: false,
        }
    }
}

/// Finds a model by its name. This allows for Ollama's `:latest`, OpenRouter's variants, and an alias whose
/// model has a date at its end.
pub fn find_model<'a>(models: &'a [ModelInfo], name: &str) -> Option<&'a ModelInfo> {
    let name = name.trim_start_matches("models/");
    let is_alias = |model: &&ModelInfo| {
        let is_date = |rest: &str| rest.len() >= 9 && rest.chars().all(|c| c.is_ascii_digit() || c == '-');
        model.takes_any_name
            || model.id.strip_prefix(name).is_some_and(|rest| rest == ":latest" || is_date(rest))
            || name.rsplit_once(':').is_some_and(|(base, _)| base == model.id)
    };
    models.iter().find(|model| model.id == name).or_else(|| models.iter().find(is_alias))
}

/// Returns `; did you mean …?` with similar names, or an empty string if there are none.
pub fn suggest_similar_names(models: &[ModelInfo], name: &str) -> String {
    suggest(3, name, models.iter().map(|model| model.id.as_str()))
}

impl Model {
    /// Returns the models that can hold a conversation, in the server's order.
    pub async fn list_models(&self) -> Result<Vec<ModelInfo>, Failure> {
        let Server::Remote(remote) = &self.config.server else {
            let configured = ModelInfo {
                id: self.config.name.clone(),
                context_tokens: self.config.context_tokens,
                ..ModelInfo::default()
            };
            return Ok(vec![configured]);
        };
        match self.list_at(remote).await.map_err(|failure| failure.redacted(&self.shared.secrets)) {
            Err(failure) if failure.cause == Cause::NotFound => Err(failure
                .with_remedy("It lists no models there: check \"base_url\", which usually ends in /v1.")),
            Err(failure) if failure.retryability == Retryability::Permanent => {
                Err(self.explain(failure).await)
            }
            models => models,
        }
    }

    async fn list_at(&self, remote: &Remote) -> Result<Vec<ModelInfo>, Failure> {
        list(self.endpoint(&self.signed_in(remote, None).await?)).await
    }

    /// Makes one small call with no retries. The call offers a tool, since some models accept none. If it
    /// succeeds, any rate limit that was recorded for the key is cleared.
    pub async fn check(&self) -> Result<(), Failure> {
        let mut conversation = Conversation::single("Answer with one word.", "Say OK.".to_owned().into());
        let parameters = r#"{"type":"object","properties":{"text":{"type":"string"}}}"#.to_owned();
        let tool =
            ToolSpec { name: "note".to_owned(), description: "Not needed here.".to_owned(), parameters };
        conversation.prefix = Arc::new(PromptPrefix {
            system: conversation.prefix.system.clone(),
            tools: vec![tool],
            ..PromptPrefix::default()
        });
        match tokio::time::timeout(CHECK_TIME_LIMIT, self.attempt(&conversation, &|_| {})).await {
            Ok(Ok(_)) => {
                if let Some(rate_limiter) = &self.rate_limiter {
                    rate_limiter.end_cool_down();
                }
                Ok(())
            }
            Ok(Err(failure)) => Err(self.explain(failure.redacted(&self.shared.secrets)).await),
            Err(_) => Err(Failure::transient(format!(
                "the model gave no answer in {} s",
                CHECK_TIME_LIMIT.as_secs()
            ))),
        }
    }

    /// Returns the remedy for a call that was answered with "not found".
    pub(super) async fn not_found_remedy(&self) -> String {
        let name = self.name();
        let api = self.config.api;
        let models = match &self.config.server {
            Server::Remote(remote) => tokio::time::timeout(HINT_TIME_LIMIT, self.list_at(remote)).await.ok(),
            Server::Local(_) => None,
        };
        let models = models.and_then(Result::ok).unwrap_or_default();
        if !models.is_empty() && find_model(&models, name).is_none() {
            let hint = Some(suggest_similar_names(&models, name))
                .filter(|hint| !hint.is_empty())
                .unwrap_or(".".to_owned());
            return format!(
                "It offers no model \"{name}\"{hint} Set \"model_name\" to one that `hakase models` lists."
            );
        }
        let address = match api {
            Api::Chat => ", which usually ends in /v1",
            Api::Responses => ". A server without the Responses API needs \"openai_api\": \"chat\"",
            Api::Anthropic | Api::Gemini => "",
        };
        format!("Check \"model_name\" (`hakase models` lists the names), and \"base_url\"{address}.")
    }
}

pub(super) async fn list(endpoint: Endpoint<'_>) -> Result<Vec<ModelInfo>, Failure> {
    let mut models = Vec::new();
    let mut cursor = None::<String>;
    for _ in 0..MAX_PAGES {
        let mut url = endpoint.url("/models");
        let paging = match endpoint.api {
            Api::Anthropic => Some(("limit", "after_id")),
            Api::Gemini => Some(("pageSize", "pageToken")),
            Api::Chat | Api::Responses => None,
        };
        if let Some((size, after)) = paging {
            url.query_pairs_mut()
                .append_pair(size, "1000")
                .extend_pairs(cursor.map(|cursor| (after, cursor)));
        }
        let page = endpoint.request_json(url, None).await?;
        if !page["error"].is_null() {
            return Err(Failure::in_stream(&page));
        }
        models.extend(read_page(&page));
        let next = if page["has_more"] == true { &page["last_id"] } else { &page["nextPageToken"] };
        cursor = Some(text(next).to_owned()).filter(|cursor| !cursor.is_empty());
        if cursor.is_none() || paging.is_none() {
            break;
        }
    }
    Ok(models)
}

fn read_page(page: &Value) -> Vec<ModelInfo> {
    let entries =
        items([&page["data"], &page["models"]].into_iter().find(|list| list.is_array()).unwrap_or(page));
    let can_chat = |model: &&Value| {
        let methods = model["supportedGenerationMethods"].as_array();
        model["lifecycle"] != "retired"
            && (model["slug"].is_null() || model["visibility"].as_str().is_none_or(|shown| shown == "list"))
            && methods.is_none_or(|methods| methods.iter().any(|method| method == "generateContent"))
    };
    let mut models: Vec<ModelInfo> = entries.iter().filter(can_chat).map(ModelInfo::read).collect();
    models.retain(|model| !model.id.is_empty());
    if let ([only], [model]) = (&mut models[..], entries)
        && model["owned_by"] == "llamacpp"
    {
        let capabilities = page["models"][0]["capabilities"].as_array();
        only.vision = capabilities.map(|kinds| kinds.iter().any(|kind| kind == "multimodal"));
        only.takes_any_name = true;
    }
    models
}
