//! The providers and local servers that setup offers.

use crate::config::{Provider, VENDORS};
use crate::messages::text::did_you_mean;

/// One entry in setup's menu: a provider, with the usual address if it is a local server.
#[derive(Clone, Copy)]
pub struct Preset {
    pub name: &'static str,
    pub title: &'static str,
    pub provider: Provider,
    /// The address at which a local server listens by default.
    pub base_url: Option<&'static str>,
}

/// The name, title and usual address of each OpenAI-compatible server.
const COMPATIBLE_SERVERS: [(&str, &str, Option<&str>); 4] = [
    ("ollama", "Ollama", Some("http://localhost:11434/v1")),
    ("llama.cpp", "llama.cpp, already running", Some("http://localhost:8080/v1")),
    ("lm-studio", "LM Studio", Some("http://localhost:1234/v1")),
    ("openai-compatible", "Another OpenAI-compatible server", None),
];

impl Preset {
    /// Returns the presets in the order of the menu.
    pub fn all() -> Vec<Self> {
        let hosted = VENDORS.iter().map(|vendor| Self {
            name: vendor.provider.name(),
            title: vendor.title,
            provider: vendor.provider,
            base_url: None,
        });
        let servers = COMPATIBLE_SERVERS.map(|(name, title, base_url)| Self {
            name,
            title,
            provider: Provider::Compatible,
            base_url,
        });
        let local = Self {
            name: "local",
            title: "llama.cpp, started by hakase",
            provider: Provider::Local,
            base_url: None,
        };
        let chatgpt = Self {
            name: "chatgpt",
            title: "Continue with ChatGPT (a Plus or Pro plan; no key)",
            provider: Provider::ChatGpt,
            base_url: None,
        };
        hosted.chain(servers).chain([local, chatgpt]).collect()
    }

    /// Finds a preset by its name, ignoring case and punctuation.
    pub fn named(name: &str) -> Result<Self, String> {
        let normalize = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let all = Self::all();
        let wanted = normalize(name);
        all.iter().find(|preset| normalize(preset.name) == wanted).copied().ok_or_else(|| {
            let names = || all.iter().map(|preset| preset.name);
            format!(
                "the providers are {}{}",
                names().collect::<Vec<_>>().join(", "),
                did_you_mean(name, names())
            )
        })
    }

    /// Adds the scheme and `/v1` where they are missing, since people give a local server as `host:port`.
    pub fn complete_address(self, address: &str) -> String {
        let address = address.trim().trim_end_matches('/');
        if self.base_url.is_none() && (self.provider != Provider::Compatible || address.contains("://")) {
            return address.to_owned();
        }
        let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
        format!("{scheme}://{rest}{}", if rest.contains('/') { "" } else { "/v1" })
    }
}
