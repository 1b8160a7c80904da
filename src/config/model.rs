//! The settings of one model.

use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value as Json};

use super::address::{Address, Scope, has_configured_key};
use super::catalogue::{ListedModel, services_at};
use super::chatgpt::ChatGptAccount;
use super::credentials::{Credentials, Key};
use super::error::{ConfigError, Warnings};
use super::local::{self, LocalModel};
use super::price::Price;
use super::settings::{Layer, Settings, Value};
use super::vendors::{Provider, VENDORS, Vendor};
use crate::messages::Api;

/// The parts of a request that carry the conversation, which `extra_body` may not replace.
const RESERVED_FIELDS: &[&str] =
    &["messages", "input", "contents", "system", "instructions", "systemInstruction", "tools", "stream"];
/// The context window that is assumed for OpenAI, which lists none. Its recent models take this many tokens before
/// their price doubles.
const USUAL_OPENAI_WINDOW: u64 = 272_000;
/// The default of `retry.base_delay_ms`.
pub const BASE_DELAY: Duration = Duration::from_secs(1);

/// Everything that is needed to call one model.
#[derive(Clone, Debug)]
pub struct ModelConfig {
    /// The name by which the server knows the model.
    pub name: String,
    pub provider: Provider,
    pub api: Api,
    pub server: Server,
    pub extra_body: Map<String, Json>,
    pub thinking: Thinking,
    /// Whether the model takes images. With `None`, this is found out at run time.
    pub has_vision: Option<bool>,
    pub context_tokens: Option<u64>,
    pub max_output_tokens: Option<u64>,
    pub requests_per_minute: Option<u32>,
    pub retry: Retry,
    pub loop_guard: LoopGuard,
    pub price: Option<Price>,
    /// The context window that the catalogue lists.
    pub listed_window: Option<u64>,
}

/// The limits that stop a runaway reply. `None` leaves a limit at its default, which is applied more cautiously
/// than one that the user chose.
#[derive(Clone, Copy, Debug, Default)]
pub struct LoopGuard {
    pub repetition_limit: Option<usize>,
    pub max_text_without_tool: Option<usize>,
}

/// The server that runs a model: one that is already running, or one that hakase starts.
#[derive(Clone, Debug)]
pub enum Server {
    Remote(Remote),
    Local(LocalModel),
}

/// The address and the credentials of a running server.
#[derive(Clone, Debug)]
pub struct Remote {
    pub base_url: Url,
    pub key: Option<Key>,
    pub headers: HeaderMap,
    /// The file of a sign-in, whose current token is used as the key.
    pub account: Option<PathBuf>,
}

/// How much the model reasons before it answers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Thinking {
    /// The provider decides.
    Default,
    Off,
    Effort(Effort),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effort {
    Low,
    Medium,
    High,
    ExtraHigh,
    Maximum,
}

impl Effort {
    /// Returns the level's name in the providers' APIs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Medium => "medium",
            Self::High => "high",
            Self::ExtraHigh => "xhigh",
            Self::Maximum => "max",
        }
    }
}

/// The settings for repeating a failed request.
#[derive(Clone, Copy, Debug)]
pub struct Retry {
    pub max_attempts: u32,
    pub base_delay: Duration,
    /// A stream that is silent for this long is dead.
    pub idle: Duration,
}

impl Remote {
    /// Describes a `llama-server` that hakase has started with this key.
    pub fn at(base_url: Url, key: String) -> Self {
        let key = Some(Key { value: key.into(), source: "llama-server's environment".to_owned() });
        Self { base_url, key, headers: HeaderMap::new(), account: None }
    }

    pub fn origin(&self) -> String {
        self.base_url.origin().ascii_serialization()
    }

    /// Returns the catalogue's name for this server, if it is a known hosted service.
    pub fn service(&self) -> Option<&'static str> {
        services_at(&self.base_url)?.first().copied()
    }

    /// Returns whether this server belongs to a known service, and so is not one that the user runs.
    pub fn is_hosted(&self) -> bool {
        self.service().is_some() || Vendor::at(&self.base_url).is_some()
    }
}

impl ModelConfig {
    /// Resolves the model `name` on the scope's server. `name_key` is the setting that holds the name. With no
    /// name, the provider's default model is used.
    pub(super) fn resolve(
        settings: &Settings,
        scope: &Scope,
        (name_key, name): (&str, Option<&str>),
        warnings: &mut Warnings,
    ) -> Result<Self, ConfigError> {
        let address = Address::of(settings, scope)?.ok_or_else(no_provider)?;
        let provider = address.provider;
        let name = name.or(provider.default_model()).unwrap_or_default();
        if provider == Provider::Gemini {
            check_assumed_gemini(settings, scope, name)?;
        }

        // What describes a server is inherited only on that server.
        let top = Address::of(settings, &Scope::Top)?;
        let is_top_server = top.is_some_and(|top| top.provider == provider && top.is_same_server(&address));
        let own_or_inherited = |key: &str, inherits: bool| match scope.key(key) {
            own if settings.get(&own).is_none() && inherits => key.to_owned(),
            own => own,
        };
        let key = |key: &str| own_or_inherited(key, is_top_server);
        let positive = |key: &str| settings.number::<u64>(key).filter(|&number| number > 0);

        let mut context_tokens = settings.number(&key("context_tokens"));
        let server = if provider == Provider::Local {
            let local = local::model(settings, name_key, name, context_tokens)?;
            context_tokens = Some(local.context_tokens);
            Server::Local(local)
        } else if provider == Provider::ChatGpt {
            Server::Remote(chatgpt_remote(settings)?)
        } else {
            Server::Remote(remote(Credentials { settings, scope, address: &address, warnings })?)
        };
        let is_chat = provider == Provider::OpenAi && settings.text(&key("openai_api")) == Some("chat");
        let owner = address.owner(settings).map_or(provider, |vendor| vendor.provider);
        let listed = match &server {
            // A plan has windows of its own, which its server lists.
            Server::Remote(_) if provider == Provider::ChatGpt => None,
            Server::Remote(remote) => {
                ListedModel::find(settings.home.as_ref(), provider, &remote.base_url, name)
            }
            Server::Local(_) => None,
        };
        let is_openai_server =
            matches!(&server, Server::Remote(remote) if remote.service() == Some("openai"));
        let listed_window = listed.as_ref().and_then(|listed| listed.window);
        let usual_price = match owner {
            Provider::OpenRouter => Some(Price::Reported),
            Provider::Local | Provider::ChatGpt => Some(Price::Free),
            _ => listed.map(|listed| Price::Listed(listed.tariffs)),
        };
        let scopes = [is_top_server.then_some(&Scope::Top), Some(scope)];
        Ok(Self {
            name: name.to_owned(),
            provider,
            api: if is_chat { Api::Chat } else { provider.api() },
            server,
            extra_body: extra_body(settings, scopes.into_iter().flatten())?,
            thinking: thinking(settings.text(&own_or_inherited("thinking_level", true))),
            has_vision: settings
                .text(&key("model_vision"))
                .filter(|&word| word != "auto")
                .map(|word| word == "yes"),
            context_tokens,
            max_output_tokens: output_limit(settings, scope, &key("max_output_tokens")),
            requests_per_minute: positive(&key("requests_per_minute")).map(|number| number as u32),
            retry: retry(settings, provider),
            loop_guard: LoopGuard {
                repetition_limit: positive("loop_guard.repetition_limit").map(|number| number as usize),
                max_text_without_tool: positive("loop_guard.max_text_without_tool")
                    .map(|number| number as usize),
            },
            price: Price::configured(settings, name)?.or(usual_price),
            listed_window: listed_window.or(is_openai_server.then_some(USUAL_OPENAI_WINDOW)),
        })
    }

    /// Returns the context window to keep to. `offered` is the size that the server has listed, if any. Unless the
    /// user has chosen a window, it ends where the price rises steeply.
    pub fn window(&self, offered: Option<u64>) -> Option<u64> {
        let tier = self.price.as_ref().and_then(Price::steep_tier);
        self.context_tokens.or([offered.or(self.listed_window), tier].into_iter().flatten().min())
    }

    /// Returns the scheme, host and port of the model's server.
    pub fn origin(&self) -> String {
        match &self.server {
            Server::Remote(remote) => remote.origin(),
            Server::Local(_) => self.provider.name().to_owned(),
        }
    }

    /// Returns where the key comes from, if there is one.
    pub fn key_source(&self) -> Option<&str> {
        if let Server::Remote(remote) = &self.server { Some(&remote.key.as_ref()?.source) } else { None }
    }

    /// Returns whether both settings mean the same model on the same server.
    pub fn is_same_model(&self, other: &Self) -> bool {
        let url = |model: &Self| match &model.server {
            Server::Remote(remote) => Some(remote.base_url.clone()),
            Server::Local(_) => None,
        };
        (&self.name, self.api, self.key_source(), url(self))
            == (&other.name, other.api, other.key_source(), url(other))
    }
}

fn no_provider() -> ConfigError {
    let variables: Vec<&str> = VENDORS.iter().map(Vendor::usual_key_variable).collect();
    ConfigError(format!(
        "{}. Run `hakase setup` or `hakase login chatgpt`, or set one of {}",
        ConfigError::NO_PROVIDER,
        variables.join(", ")
    ))
}

/// Refuses to take a key for Gemini's when no provider is named and the model belongs to another vendor.
///
/// The model's name does not choose the provider instead, because `--model` or an untrusted file could then send
/// the key to a vendor that it was not meant for.
fn check_assumed_gemini(settings: &Settings, scope: &Scope, model: &str) -> Result<(), ConfigError> {
    let names_provider =
        [scope, &Scope::Top].iter().any(|scope| settings.get(&scope.key("provider")).is_some());
    match Vendor::of_model(model) {
        Some(vendor)
            if vendor.provider != Provider::Gemini && !names_provider && has_configured_key(settings) =>
        {
            Err(ConfigError(format!(
                "a key is set without a provider, and \"{model}\" is a model of {}; say whose key it is with \
                 \"provider\" or HAKASE_PROVIDER",
                vendor.title
            )))
        }
        _ => Ok(()),
    }
}

fn remote(mut credentials: Credentials) -> Result<Remote, ConfigError> {
    let Credentials { settings, scope, address, .. } = credentials;
    let provider = address.provider.name();
    let Some(base_url) = address.url.clone() else {
        return Err(ConfigError(format!(
            "provider \"{provider}\" needs \"{}\", such as \"http://localhost:11434/v1\"",
            scope.key("base_url")
        )));
    };
    let key = credentials.key()?;
    let headers = credentials.headers()?;
    let Some(vendor) = Vendor::at(&base_url) else {
        return Ok(Remote { base_url, key, headers, account: None });
    };
    let is_unnamed = Address::up_to(settings, scope, Layer::Flags)?.is_none();
    match &key {
        None if headers.is_empty() => Err(ConfigError(format!(
            "provider \"{provider}\" needs a key. Run `hakase setup`, or set {}",
            vendor.usual_key_variable()
        ))),
        Some(key) if is_unnamed && vendor.provider == Provider::Gemini && key.looks_foreign_to_gemini() => {
            Err(ConfigError(format!(
                "the key in {} is not a Gemini key; say whose it is with \"provider\" or HAKASE_PROVIDER",
                key.source
            )))
        }
        _ => Ok(Remote { base_url, key, headers, account: None }),
    }
}

fn extra_body<'a>(
    settings: &Settings,
    scopes: impl Iterator<Item = &'a Scope>,
) -> Result<Map<String, Json>, ConfigError> {
    let mut body = Map::new();
    for key in scopes.flat_map(|scope| [scope.key("provider_options"), scope.key("extra_body")]) {
        for setting in settings.layers(&key) {
            let Value::Object(fields) = &setting.value else { continue };
            if let Some(field) = fields.keys().find(|field| RESERVED_FIELDS.contains(&field.as_str())) {
                let origin = &setting.origin;
                return Err(ConfigError(format!(
                    "{origin}: \"{key}\" cannot set \"{field}\", which hakase writes itself"
                )));
            }
            merge(&mut body, fields);
        }
    }
    Ok(body)
}

/// Merges `patch` into `target`. Objects are merged field by field. Any other value replaces the one before it.
pub fn merge(target: &mut Map<String, Json>, patch: &Map<String, Json>) {
    for (name, value) in patch {
        match (target.get_mut(name), value) {
            (Some(Json::Object(target)), Json::Object(patch)) => merge(target, patch),
            _ => {
                target.insert(name.clone(), value.clone());
            }
        }
    }
}

/// Returns the model's limit on output tokens. `loop_guard.max_output_tokens` applies to every model that has no
/// limit of its own, and overrides a top-level `max_output_tokens` from an earlier layer.
fn output_limit(settings: &Settings, scope: &Scope, own: &str) -> Option<u64> {
    let general = "loop_guard.max_output_tokens";
    let layer = |key: &str| settings.get(key).map(|setting| setting.layer);
    let is_named = *scope != Scope::Top && layer(&scope.key("max_output_tokens")).is_some();
    settings
        .number(if is_named || layer(own) >= layer(general) { own } else { general })
        .filter(|&limit| limit > 0)
}

fn thinking(level: Option<&str>) -> Thinking {
    match level {
        Some("off") => Thinking::Off,
        Some("low") => Thinking::Effort(Effort::Low),
        Some("on" | "medium") => Thinking::Effort(Effort::Medium),
        Some("high") => Thinking::Effort(Effort::High),
        Some("xhigh") => Thinking::Effort(Effort::ExtraHigh),
        Some("maximum") => Thinking::Effort(Effort::Maximum),
        _ => Thinking::Default,
    }
}

fn retry(settings: &Settings, provider: Provider) -> Retry {
    // A local model on a CPU may take many minutes to read a long prompt.
    let idle_seconds = if provider == Provider::Local { 1800 } else { 300 };
    Retry {
        max_attempts: settings.number("retry.max_attempts").unwrap_or(6),
        base_delay: base_delay(settings),
        idle: Duration::from_secs(settings.number("retry.idle_seconds").unwrap_or(idle_seconds)),
    }
}

pub(super) fn base_delay(settings: &Settings) -> Duration {
    settings.number("retry.base_delay_ms").map_or(BASE_DELAY, Duration::from_millis)
}

/// Returns the server of provider `chatgpt`. No setting can change it, since it gets the sign-in's tokens.
fn chatgpt_remote(settings: &Settings) -> Result<Remote, ConfigError> {
    let base_url = ChatGptAccount::signed_in(settings).and_then(|account| Url::parse(&account.resource).ok());
    let base_url = base_url.ok_or_else(|| {
        ConfigError("provider \"chatgpt\" needs a sign-in. Run `hakase login chatgpt`".to_owned())
    })?;
    let account = settings.home.as_ref().map(|home| home.chatgpt_account());
    Ok(Remote { base_url, key: None, headers: HeaderMap::new(), account })
}
