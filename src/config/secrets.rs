//! Knows the user's keys, in order to keep them out of the journal, the logs and child processes.

use std::borrow::Cow;
use std::sync::{Arc, PoisonError, RwLock};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::secret_values::{is_secret_variable, random_parts, secret_parts_of_variable};
use super::{ChatGptAccount, Environment, Settings, Sources, Warnings, credentials};
use crate::documents::{BadBytes, StreamDecoder};

/// Whether no child process inherits this variable, for its name or for its value.
pub fn is_withheld_variable(name: &str, value: &str) -> bool {
    is_secret_variable(name) || !secret_parts_of_variable(name, value).is_empty()
}

/// All copies share the values, so a secret that the sandbox finds in a file is hidden everywhere from then on.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Arc<RwLock<Arc<[SecretString]>>>);

impl Secrets {
    /// What stands in a text where a secret was.
    pub const MARK: &str = "[secret hidden]";

    pub fn new(values: Vec<String>) -> Self {
        let secrets = Self::default();
        secrets.add(values);
        secrets
    }

    /// Placeholders such as "ollama" or "not-needed" are left out: hiding them would mangle ordinary text.
    pub fn add(&self, values: impl IntoIterator<Item = String>) {
        let is_distinctive = |value: &String| {
            value.len() >= 12 || (value.len() >= 8 && value.contains(|c: char| c.is_ascii_digit()))
        };
        let mut known = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let mut values: Vec<String> = values.into_iter().filter(is_distinctive).collect();
        values.extend(exposed(&known).map(str::to_owned));
        values.sort_by(|first, second| (second.len(), second).cmp(&(first.len(), first)));
        values.dedup();
        *known = values.into_iter().map(SecretString::from).collect();
    }

    /// The keys in the settings, for a command that must work even if those name no model or cannot be read.
    pub fn configured(sources: Sources) -> Self {
        let settings = Settings::load(sources, &mut Warnings::default());
        Self::in_settings(&settings.unwrap_or_else(|_| Settings::empty(sources.env)))
    }

    pub(super) fn in_settings(settings: &Settings) -> Self {
        let given = [credentials::all_given(settings), super::notify::secrets(settings)].concat();
        let tokens = ChatGptAccount::signed_in(settings).map(|account| Vec::from_iter(account.secrets()));
        Self::new(
            given
                .into_iter()
                .chain(tokens.unwrap_or_default())
                .chain(Self::in_environment(&settings.env))
                .collect(),
        )
    }

    /// The credentials in the withheld variables, as opposed to regions, paths and plain words.
    fn in_environment(env: &Environment) -> Vec<String> {
        let mut values = Vec::new();
        for (name, value) in env.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?))) {
            let is_credential =
                ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"].iter().any(|end| name.ends_with(end));
            values.extend((is_credential && is_secret_variable(name)).then_some(value));
            let parts = secret_parts_of_variable(name, value).into_iter().filter_map(|part| value.get(part));
            values
                .extend(parts.filter(|part| part.len() < value.len() || random_parts(part).next().is_some()));
        }
        values.into_iter().map(str::to_owned).collect()
    }

    pub fn occur_in(&self, text: &str) -> bool {
        exposed(&self.values()).any(|secret| text.contains(secret))
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        exposed(&self.values()).fold(text.into(), |text, secret| {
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
        Redactor {
            secrets: self.clone(),
            held: String::new(),
            decoder: StreamDecoder::new(BadBytes::Escaped),
        }
    }

    fn values(&self) -> Arc<[SecretString]> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn exposed(values: &[SecretString]) -> impl Iterator<Item = &str> {
    values.iter().map(ExposeSecret::expose_secret)
}

/// Only for the socket to a job's keeper, which must hide them in its log when we are gone.
impl Serialize for Secrets {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(exposed(&self.values()))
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
    decoder: StreamDecoder,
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
        let doubtful = exposed(&self.secrets.values()).filter_map(started).max().unwrap_or(0);
        self.held = safe.split_off(safe.len() - doubtful);
        safe
    }

    /// Like [`Self::push`], for what a program prints. The last piece brings out all that was held back.
    pub fn push_bytes(&mut self, bytes: &[u8], is_last: bool) -> String {
        let mut decoded = self.decoder.push(bytes);
        if is_last {
            decoded += &self.decoder.finish();
        }
        let safe = self.push(&decoded);
        if is_last { safe + &self.finish() } else { safe }
    }

    /// Says so if the bytes so far were not Unicode.
    pub fn encoding_note(&self) -> Option<String> {
        self.decoder.note_on_output()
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
