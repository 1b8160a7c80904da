//! Where a model can run, as setup offers it.

use crate::config::{Provider, VENDORS};
use crate::messages::text::did_you_mean;

#[derive(Clone, Copy)]
pub struct Place {
    pub name: &'static str,
    pub title: &'static str,
    pub provider: Provider,
    /// Where a local server listens unless it was told otherwise.
    pub base_url: Option<&'static str>,
}

const SERVERS: [(&str, &str, Option<&str>); 4] = [
    ("ollama", "Ollama", Some("http://localhost:11434/v1")),
    ("llama.cpp", "llama.cpp, already running", Some("http://localhost:8080/v1")),
    ("lm-studio", "LM Studio", Some("http://localhost:1234/v1")),
    ("openai-compatible", "Another OpenAI-compatible server", None),
];

impl Place {
    pub fn all() -> Vec<Self> {
        let hosted = VENDORS.iter().map(|vendor| Self {
            name: vendor.provider.name(),
            title: vendor.title,
            provider: vendor.provider,
            base_url: None,
        });
        let servers = SERVERS.map(|(name, title, base_url)| Self {
            name,
            title,
            provider: Provider::Compatible,
            base_url,
        });
        let ours = Self {
            name: "local",
            title: "llama.cpp, started by hakase",
            provider: Provider::Local,
            base_url: None,
        };
        let plan = Self {
            name: "chatgpt",
            title: "Continue with ChatGPT (a Plus or Pro plan; no key)",
            provider: Provider::ChatGpt,
            base_url: None,
        };
        hosted.chain(servers).chain([ours, plan]).collect()
    }

    /// In any case, and with any punctuation.
    pub fn named(name: &str) -> Result<Self, String> {
        let letters = |name: &str| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
        let (all, wanted) = (Self::all(), letters(name));
        all.iter().find(|place| letters(place.name) == wanted).copied().ok_or_else(|| {
            let names = || all.iter().map(|place| place.name);
            format!(
                "the providers are {}{}",
                names().collect::<Vec<_>>().join(", "),
                did_you_mean(name, names())
            )
        })
    }

    /// People give a local server as `host:port`, without the scheme and the `/v1`.
    pub fn complete(self, address: &str) -> String {
        let address = address.trim().trim_end_matches('/');
        if self.base_url.is_none() && (self.provider != Provider::Compatible || address.contains("://")) {
            return address.to_owned();
        }
        let (scheme, rest) = address.split_once("://").unwrap_or(("http", address));
        format!("{scheme}://{rest}{}", if rest.contains('/') { "" } else { "/v1" })
    }
}
