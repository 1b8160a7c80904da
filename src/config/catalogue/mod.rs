//! The prices and windows of hosted models: a bundled list, and a newer one that the user may have fetched.
//!
//! `scripts/update_catalogue.py` writes the bundled list. `LICENSE` beside it is that of its source.

mod models_dev;

use std::collections::HashMap;
use std::fs;

use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use wildmatch::WildMatch;

use super::home::Home;
use super::price::Tariff;
use super::vendors::Provider;

const BUNDLED: &str = include_str!("models.json");
/// The hosts of each service, where `*` stands for any text, and the lists in which its models are looked up.
const SERVICES: &[(&str, &[&str])] = &[
    ("api.anthropic.com", &["anthropic"]),
    ("api.openai.com", &["openai"]),
    ("*.googleapis.com", &["google", "anthropic"]),
    ("*.azure.com", &["azure", "openai", "anthropic", "deepseek", "xai"]),
    ("bedrock-*.api.aws", &["amazon-bedrock"]),
    ("bedrock-*.amazonaws.com", &["amazon-bedrock"]),
    ("api.cerebras.ai", &["cerebras"]),
    ("api.deepseek.com", &["deepseek"]),
    ("api.fireworks.ai", &["fireworks-ai"]),
    ("api.groq.com", &["groq"]),
    ("api.minimax.io", &["minimax"]),
    ("api.mistral.ai", &["mistral"]),
    ("api.moonshot.ai", &["moonshotai"]),
    ("api.together.*", &["togetherai"]),
    ("api.x.ai", &["xai"]),
    ("api.z.ai", &["zai"]),
];
/// The prefixes of models that only their makers run, each with its maker's list. An unknown server that offers
/// such a model is a gateway to its maker.
const CLOSED_MODELS: &[(&str, &[&str])] = &[
    ("gpt-oss", &[]),
    ("gpt-", &["openai"]),
    ("claude-", &["anthropic"]),
    ("gemini-", &["google"]),
    ("grok-", &["xai"]),
];

/// A list of models for each service. A list is parsed only when it is needed, which keeps a start quick.
#[derive(Serialize, Deserialize)]
pub struct Catalogue<Models = Box<RawValue>> {
    /// The day on which the catalogue was made, such as `2027-01-31`.
    pub date: String,
    pub source: String,
    services: HashMap<String, Models>,
}

/// One model in a catalogue.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedModel {
    /// The model's names, in lower case.
    names: Vec<String>,
    pub window: Option<u64>,
    pub tariffs: Vec<Tariff>,
}

impl Catalogue {
    /// Returns the catalogues in the order in which they are searched: the fetched one, unless it is out of date,
    /// and then the bundled one.
    pub fn all(home: Option<&Home>) -> Vec<Self> {
        let bundled = serde_json::from_str::<Self>(BUNDLED).ok();
        let fetched =
            home.and_then(|home| serde_json::from_slice::<Self>(&fs::read(home.catalogue()).ok()?).ok());
        let is_current = |fetched: &Self| bundled.as_ref().is_none_or(|bundled| fetched.date >= bundled.date);
        fetched.filter(is_current).into_iter().chain(bundled).collect()
    }

    /// Returns the name of Anthropic's newest model of a size such as `haiku`.
    pub(super) fn newest_claude(home: Option<&Home>, size: &str) -> Option<String> {
        let catalogue = Self::all(home).into_iter().next()?;
        let models: Vec<ListedModel> =
            serde_json::from_str(catalogue.services.get("anthropic")?.get()).ok()?;
        // A name with a date or a word in place of a version number is left out.
        let version_of = |name: &str| -> Option<Vec<u8>> {
            name.strip_prefix(&format!("claude-{size}-"))?
                .split('-')
                .map(|number| number.parse().ok())
                .collect()
        };
        let names = models.into_iter().flat_map(|model| model.names);
        names.filter_map(|name| Some((version_of(&name)?, name))).max().map(|(_, name)| name)
    }

    fn find(&self, service: &str, name: &str) -> Option<ListedModel> {
        let list = self.services.get(service)?.get();
        spellings(name).filter(|name| list.contains(name)).find_map(|name| {
            let models: Vec<ListedModel> = serde_json::from_str(list).ok()?;
            models.into_iter().find(|model| model.names.iter().any(|known| known == name))
        })
    }
}

impl ListedModel {
    /// Looks up a model on this server in the catalogues.
    pub fn find(home: Option<&Home>, provider: Provider, url: &Url, name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let name = name.trim_start_matches("models/");
        let (services, name) = match (services_at(url), provider) {
            (Some(services), _) => (services, name),
            (None, Provider::OpenAi) if name.starts_with('o') && !name.contains('/') => {
                (&["openai"][..], name)
            }
            (None, _) => {
                // A gateway may put the maker before the name.
                let name = name.rsplit('/').next()?;
                (CLOSED_MODELS.iter().find(|(prefix, _)| name.starts_with(prefix))?.1, name)
            }
        };
        let catalogues = Catalogue::all(home);
        services.iter().find_map(|service| {
            let mut found =
                catalogues.iter().filter_map(|catalogue| Some((catalogue, catalogue.find(service, name)?)));
            let (newest, mut model) = found.next()?;
            // A fetched list has only the prices of its day, and the bundled one knows of later and hourly ones.
            let is_unknown = |tariff: &Tariff| {
                tariff.hours.is_some() || tariff.from.as_ref().is_some_and(|from| *from > newest.date)
            };
            model.tariffs.extend(found.flat_map(|(_, older)| older.tariffs).filter(is_unknown));
            Some(model)
        })
    }
}

/// Returns the names of the lists for the hosted service at this URL. The first is the service's own.
pub fn services_at(url: &Url) -> Option<&'static [&'static str]> {
    let host = url.host_str()?;
    SERVICES.iter().find(|(pattern, _)| WildMatch::new(pattern).matches(host)).map(|(_, services)| *services)
}

/// Yields the name, and then the name without each ending that only marks a release of the same model.
fn spellings(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| {
        let is_digits =
            |text: &str, length: usize| text.len() == length && text.bytes().all(|c| c.is_ascii_digit());
        let (rest, ending) = name.rsplit_once(['-', '@'])?;
        match name.rsplitn(4, '-').collect::<Vec<_>>()[..] {
            [day, month, year, rest] if is_digits(day, 2) && is_digits(month, 2) && is_digits(year, 4) => {
                Some(rest)
            }
            [last, first, "preview", rest] if is_digits(first, 2) && last.parse::<u16>().is_ok() => {
                Some(rest)
            }
            _ if matches!(ending, "latest" | "preview" | "001" | "002" | "v1:0" | "v1") => Some(rest),
            _ => is_digits(ending, 8).then_some(rest),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::vendors::VENDORS;

    fn find(url: &str, name: &str) -> Option<ListedModel> {
        ListedModel::find(None, Provider::Compatible, &url.parse().unwrap(), name)
    }

    #[test]
    fn every_service_has_a_list_and_every_default_model_has_a_price_and_a_window() {
        let bundled: Catalogue<Vec<ListedModel>> = serde_json::from_str(BUNDLED).unwrap();
        assert!(
            SERVICES.iter().flat_map(|(_, lists)| *lists).all(|list| !bundled.services[*list].is_empty())
        );
        for vendor in VENDORS.iter().filter(|vendor| vendor.provider != Provider::OpenRouter) {
            assert!(find(vendor.base_url, vendor.default_model).unwrap().window.is_some(), "{vendor:?}");
        }
    }

    #[test]
    fn a_model_is_found_under_its_dated_and_resold_names_and_no_other_is_taken_for_it() {
        let known = [
            ("https://api.anthropic.com", "claude-haiku-4-5-20251001"),
            ("https://api.openai.com/v1", "GPT-4o-2024-11-20"),
            ("https://generativelanguage.googleapis.com", "models/gemini-2.5-flash-preview-05-20"),
            ("https://aiplatform.googleapis.com", "claude-haiku-4-5@20251001"),
            ("https://acme.openai.azure.com/openai/v1", "gpt-6.2-sol"),
            ("https://bedrock-mantle.us-east-1.api.aws/anthropic", "anthropic.claude-sonnet-5-6"),
            ("https://api.groq.com/openai/v1", "openai/gpt-oss-120b"),
            ("http://localhost:4000", "anthropic/claude-sonnet-5-6"),
        ];
        for (url, name) in known {
            assert!(find(url, name).is_some(), "{name}");
        }
        let unknown = [
            ("https://api.anthropic.com", "claude-sonnet-5-99"),
            ("http://localhost:11434/v1", "gpt-oss-120b"),
            ("http://localhost:11434/v1", "deepseek-v4-flash"),
        ];
        for (url, name) in unknown {
            assert!(find(url, name).is_none(), "{name}");
        }
    }
}
