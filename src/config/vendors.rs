//! The providers, with the addresses, key variables and default models of the hosted ones.

use reqwest::Url;

use super::environment::Environment;
use crate::messages::Api;

/// A value of the setting `provider`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Gemini,
    OpenAi,
    Anthropic,
    OpenRouter,
    /// Any server that speaks OpenAI's Chat Completions API.
    Compatible,
    /// A `llama-server` that hakase starts.
    Local,
    /// OpenAI's models, paid for by the ChatGPT plan that the user has signed in with.
    ChatGpt,
}

/// The defaults of a provider that is a hosted service.
#[derive(Debug)]
pub struct Vendor {
    pub provider: Provider,
    pub title: &'static str,
    pub default_model: &'static str,
    /// The prefix that the names of its models have.
    pub model_prefix: &'static str,
    pub base_url: &'static str,
    /// The variables that may hold its key, starting with the usual one. The first that is set is used.
    pub key_variables: &'static [&'static str],
    /// The variable that replaces `base_url`, as in the vendor's own SDK.
    pub url_variable: &'static str,
}

/// The hosted providers. If none is configured, the first whose key is in the environment is used.
pub const VENDORS: &[Vendor] = &[
    Vendor {
        provider: Provider::Gemini,
        title: "Google Gemini",
        default_model: "gemini-3.8-flash",
        model_prefix: "gemini-",
        base_url: "https://generativelanguage.googleapis.com",
        key_variables: &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        url_variable: "GOOGLE_GEMINI_BASE_URL",
    },
    Vendor {
        provider: Provider::OpenAi,
        title: "OpenAI",
        default_model: "gpt-6.2-sol",
        model_prefix: "gpt-",
        base_url: "https://api.openai.com/v1",
        key_variables: &["OPENAI_API_KEY"],
        url_variable: "OPENAI_BASE_URL",
    },
    Vendor {
        provider: Provider::Anthropic,
        title: "Anthropic",
        default_model: "claude-sonnet-5-6",
        model_prefix: "claude-",
        base_url: "https://api.anthropic.com",
        key_variables: &["ANTHROPIC_API_KEY"],
        url_variable: "ANTHROPIC_BASE_URL",
    },
    Vendor {
        provider: Provider::OpenRouter,
        title: "OpenRouter",
        default_model: "openrouter/auto",
        model_prefix: "openrouter/",
        base_url: "https://openrouter.ai/api/v1",
        key_variables: &["OPENROUTER_API_KEY"],
        url_variable: "OPENROUTER_BASE_URL",
    },
];

pub const DEFAULT_LOCAL_MODEL: &str = "unsloth/Qwen3.5-4B-GGUF:Q4_K_M";

impl Provider {
    pub const NAMES: &[&str] =
        &["gemini", "openai", "anthropic", "openrouter", "openai-compatible", "local", "chatgpt"];
    const ALL: [Self; 7] = [
        Self::Gemini,
        Self::OpenAi,
        Self::Anthropic,
        Self::OpenRouter,
        Self::Compatible,
        Self::Local,
        Self::ChatGpt,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|provider| provider.name() == name)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn vendor(self) -> Option<&'static Vendor> {
        VENDORS.iter().find(|vendor| vendor.provider == self)
    }

    pub fn default_model(self) -> Option<&'static str> {
        match self {
            Self::Local => Some(DEFAULT_LOCAL_MODEL),
            Self::ChatGpt => Self::OpenAi.default_model(),
            _ => Some(self.vendor()?.default_model),
        }
    }

    /// Returns whether `base_url` and a key apply to this provider.
    pub fn takes_address(self) -> bool {
        !matches!(self, Self::Local | Self::ChatGpt)
    }

    pub(super) fn api(self) -> Api {
        match self {
            Self::Gemini => Api::Gemini,
            Self::OpenAi | Self::ChatGpt => Api::Responses,
            Self::Anthropic => Api::Anthropic,
            Self::OpenRouter | Self::Compatible | Self::Local => Api::Chat,
        }
    }
}

impl Vendor {
    pub fn usual_key_variable(&self) -> &'static str {
        self.key_variables.first().copied().unwrap_or_default()
    }

    /// Returns the first of the vendor's key variables that is set.
    pub fn key_variable_in(&self, env: &Environment) -> Option<&'static str> {
        self.key_variables.iter().copied().find(|name| env.get(name).is_some())
    }

    /// Returns the vendor that a model's name points to. A gateway's prefix, as in `anthropic/claude-…`, is skipped.
    pub fn of_model(name: &str) -> Option<&'static Self> {
        let name = name.to_lowercase();
        let last_part = name.rsplit('/').next().unwrap_or_default();
        VENDORS.iter().find(|vendor| {
            name.starts_with(vendor.model_prefix) || last_part.starts_with(vendor.model_prefix)
        })
    }

    /// Returns the vendor whose own server has this URL.
    pub fn at(url: &Url) -> Option<&'static Self> {
        VENDORS
            .iter()
            .find(|vendor| Url::parse(vendor.base_url).is_ok_and(|own| own.origin() == url.origin()))
    }
}
