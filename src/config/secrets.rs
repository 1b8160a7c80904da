//! Knows the user's keys, in order to keep them out of the journal, the logs and child processes.

use std::borrow::Cow;
use std::sync::Arc;

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Environment, Settings, Sources, Warnings, credentials};

/// Variables that no command inherits.
const SCRUBBED_PREFIXES: &[&str] =
    &["HAKASE_", "AWS_", "GITHUB_", "OPENAI_", "ANTHROPIC_", "GEMINI_", "OPENROUTER_"];
const SCRUBBED_SUFFIXES: &[&str] =
    &["_API_KEY", "_ACCESS_KEY", "_PRIVATE_KEY", "_SECRET_KEY", "_TOKEN", "_SECRET", "_PASSWORD"];
const SCRUBBED_NAMES: &[&str] = &["API_KEY", "SECRET_KEY", "PGPASSWORD"];

pub fn is_secret_variable(name: &str) -> bool {
    let name = name.to_uppercase();
    SCRUBBED_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || SCRUBBED_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
        || SCRUBBED_NAMES.contains(&name.as_str())
}

#[derive(Clone, Debug, Default)]
pub struct Secrets(Arc<[SecretString]>);

impl Secrets {
    /// What stands in a text where a secret was.
    pub const MARK: &str = "[secret hidden]";

    /// Placeholders such as "ollama" or "not-needed" are left out: hiding them would mangle ordinary text.
    pub fn new(mut values: Vec<String>) -> Self {
        values.retain(|value| {
            value.len() >= 12 || (value.len() >= 8 && value.contains(|c: char| c.is_ascii_digit()))
        });
        values.sort_by_key(|value| std::cmp::Reverse(value.len()));
        Self(values.into_iter().map(SecretString::from).collect())
    }

    /// The keys in the settings, for a command that must work even if those name no model or cannot be read.
    pub fn configured(sources: Sources) -> Self {
        let settings = Settings::load(sources, &mut Warnings::default());
        Self::in_settings(&settings.unwrap_or_else(|_| Settings::empty(sources.env)))
    }

    pub(super) fn in_settings(settings: &Settings) -> Self {
        Self::new(
            credentials::all_given(settings).into_iter().chain(Self::in_environment(&settings.env)).collect(),
        )
    }

    /// The values of the scrubbed variables that hold credentials, as opposed to regions or paths.
    fn in_environment(env: &Environment) -> impl Iterator<Item = String> {
        env.iter().filter_map(|(name, value)| {
            let name = name.to_str()?;
            let is_credential =
                ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"].iter().any(|end| name.ends_with(end));
            (is_credential && is_secret_variable(name)).then(|| value.to_str().map(str::to_owned))?
        })
    }

    pub fn occur_in(&self, text: &str) -> bool {
        self.values().any(|secret| text.contains(secret))
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.values().fold(text.into(), |text, secret| {
            if text.contains(secret) { text.replace(secret, Self::MARK).into() } else { text }
        })
    }

    /// For a text that was clipped first, so that the start of a secret may stand before an ellipsis.
    pub fn hide_clipped(&self, text: &str) -> String {
        let hide = |piece: &str| {
            let mut redactor = self.redactor();
            let safe = redactor.push(piece);
            match redactor.finish() {
                start if start.len() > 3 => safe + Self::MARK,
                start => safe + &start,
            }
        };
        text.split('…').map(hide).collect::<Vec<_>>().join("…")
    }

    pub fn hide_in(&self, text: &mut String) {
        if let Cow::Owned(hidden) = self.hide(text) {
            *text = hidden;
        }
    }

    pub fn redactor(&self) -> Redactor {
        Redactor { secrets: self.clone(), held: String::new(), decoder: encoding_rs::UTF_8.new_decoder() }
    }

    fn values(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(ExposeSecret::expose_secret)
    }
}

/// Only for the socket to a job's keeper, which must hide them in its log when we are gone.
impl Serialize for Secrets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.values())
    }
}

impl<'de> Deserialize<'de> for Secrets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Vec::deserialize(deserializer).map(Self::new)
    }
}

/// Hides secrets in a text that arrives in pieces.
pub struct Redactor {
    secrets: Secrets,
    held: String,
    decoder: encoding_rs::Decoder,
}

impl Redactor {
    /// The text that is safe to pass on. An ending that could be the start of a secret is held back.
    pub fn push(&mut self, piece: &str) -> String {
        self.held.push_str(piece);
        let mut safe = self.secrets.hide(&self.held).into_owned();
        let started = |secret: &str| {
            secret
                .char_indices()
                .rev()
                .map(|(at, _)| secret.split_at(at).0)
                .find(|start| safe.ends_with(start))
                .map(str::len)
        };
        let doubtful = self.secrets.values().filter_map(started).max().unwrap_or(0);
        self.held = safe.split_off(safe.len() - doubtful);
        safe
    }

    /// Like [`Self::push`], for what a program prints. The last piece brings out all that was held back.
    pub fn push_bytes(&mut self, bytes: &[u8], is_last: bool) -> String {
        let mut decoded =
            String::with_capacity(self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        let _ = self.decoder.decode_to_string(bytes, &mut decoded, is_last);
        let safe = self.push(&decoded);
        if is_last { safe + &self.finish() } else { safe }
    }

    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_wherever_the_text_is_split() {
        let secrets = Secrets::new(vec!["sk-0123456789".to_owned(), "ollama".to_owned()]);
        let text = "ollama sk-01 sk-0123456789 sk-";
        for at in 0..=text.len() {
            let (first, second) = text.split_at(at);
            let mut redactor = secrets.redactor();
            let shown = redactor.push(first) + &redactor.push(second) + &redactor.finish();
            assert_eq!(shown, "ollama sk-01 [secret hidden] sk-");
        }
    }
}
