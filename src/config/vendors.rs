//! The providers, with the addresses, key variables and default models of the hosted ones.

use reqwest::Url;

use super::Environment;
use crate::messages::Api;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provider {
    Gemini,
    OpenAi,
    Anthropic,
    OpenRouter,
    Compatible,
    /// A `llama-server` that we start.
    Local,
    /// OpenAI's models, paid for by the ChatGPT plan that the user has signed in with.
    ChatGpt,
}

#[derive(Debug)]
pub struct Vendor {
    pub provider: Provider,
    pub title: &'static str,
    pub default_model: &'static str,
    /// How the names of its models begin.
    pub model_prefix: &'static str,
    pub base_url: &'static str,
    /// The first is the usual one. The first that is set is used.
    pub key_variables: &'static [&'static str],
    /// Replaces `base_url`, as in the vendor's own SDK.
    pub url_variable: &'static str,
}

/// With no provider configured, the first whose key is in the environment is used.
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

    /// Whether `base_url` and a key mean anything for it.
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

    /// The variable that holds its key, if any does.
    pub fn key_variable_in(&self, env: &Environment) -> Option<&'static str> {
        self.key_variables.iter().copied().find(|name| env.get(name).is_some())
    }

    /// The vendor whose own server this is.
    pub fn at(url: &Url) -> Option<&'static Self> {
        VENDORS
            .iter()
            .find(|vendor| Url::parse(vendor.base_url).is_ok_and(|own| own.origin() == url.origin()))
    }
}
