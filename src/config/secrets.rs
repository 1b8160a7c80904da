//! Collects the user's keys, in order to keep them out of the journal, the logs and child processes.

use std::borrow::Cow;
use std::sync::Arc;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::channels::Channels;
use super::chatgpt::ChatGptAccount;
use super::credentials;
use super::environment::Environment;
use super::error::Warnings;
use super::layers::{self, Sources};
use super::mcp;
use super::notify;
use super::secret_values::{is_secret_variable, random_parts, secret_parts_of_variable};
use super::settings::Settings;
use crate::documents::{BadBytes, StreamDecoder};

/// Returns whether child processes must not inherit this variable, because of its name or its value.
pub fn is_withheld_variable(name: &str, value: &str) -> bool {
    is_secret_variable(name) || !secret_parts_of_variable(name, value).is_empty()
}

/// The values that are hidden in all output. All clones share them, so a secret that the sandbox finds in a file is
/// hidden everywhere from then on.
#[derive(Clone, Debug, Default)]
pub struct Secrets(Arc<RwLock<Arc<[SecretString]>>>);

impl Secrets {
    /// The text that replaces a secret.
    pub const MARK: &str = "[secret hidden]";

    pub fn new(values: Vec<String>) -> Self {
        let secrets = Self::default();
        secrets.add(values);
        secrets
    }

    /// Adds values to hide. Short placeholders such as "ollama" or "not-needed" are left out, because hiding them
    /// would mangle ordinary text.
    pub fn add(&self, values: impl IntoIterator<Item = String>) {
        let is_distinctive = |value: &String| {
            value.len() >= 12 || (value.len() >= 8 && value.contains(|c: char| c.is_ascii_digit()))
        };
        let mut known = self.0.write();
        let mut values: Vec<String> = values.into_iter().filter(is_distinctive).collect();
        values.extend(exposed(&known).map(str::to_owned));
        values.sort_by(|first, second| (second.len(), second).cmp(&(first.len(), first)));
        values.dedup();
        *known = values.into_iter().map(SecretString::from).collect();
    }

    /// Collects the keys in the settings, for a command that must work even if those name no model or cannot be
    /// read.
    pub fn configured(sources: Sources) -> Self {
        let settings = layers::load(sources, &mut Warnings::default());
        Self::in_settings(&settings.unwrap_or_else(|_| Settings::empty(sources.env)))
    }

    pub(super) fn in_settings(settings: &Settings) -> Self {
        let mut values = credentials::all_given(settings);
        values.extend(settings.secret("smtp.password").ok().flatten());
        values.extend(mcp::credentials(settings));
        values.extend(notify::secrets(settings));
        values.extend(super::fleet::secrets(settings));
        values.extend(Channels::secrets(settings));
        values.extend(super::traces::secrets(&settings.env));
        if let Some(account) = ChatGptAccount::signed_in(settings) {
            values.extend(account.secrets());
        }
        values.extend(Self::in_environment(&settings.env));
        Self::new(values)
    }

    /// Returns the credentials in the withheld variables, but not the regions, paths and plain words in them.
    fn in_environment(env: &Environment) -> Vec<String> {
        let mut values = Vec::new();
        for (name, value) in env.iter().filter_map(|(name, value)| Some((name.to_str()?, value.to_str()?))) {
            let is_credential =
                ["_KEY", "_TOKEN", "_SECRET", "_PASSWORD"].iter().any(|end| name.ends_with(end));
            if is_credential && is_secret_variable(name) {
                values.push(value);
            }
            let parts = secret_parts_of_variable(name, value).into_iter().filter_map(|part| value.get(part));
            values
                .extend(parts.filter(|part| part.len() < value.len() || random_parts(part).next().is_some()));
        }
        values.into_iter().map(str::to_owned).collect()
    }

    pub fn occur_in(&self, text: &str) -> bool {
        exposed(&self.values()).any(|secret| text.contains(secret))
    }

    /// Overwrites each secret in these bytes, and returns whether there was one. Their length stays.
    pub fn mask(&self, bytes: &mut [u8]) -> bool {
        let mut has_secret = false;
        for secret in exposed(&self.values()) {
            for start in Vec::from_iter(memchr::memmem::find_iter(bytes, secret)) {
                bytes[start..start + secret.len()].fill(b'*');
                has_secret = true;
            }
        }
        has_secret
    }

    /// Replaces each secret in the text with [`Self::MARK`].
    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        exposed(&self.values()).fold(text.into(), |text, secret| {
            if text.contains(secret) { text.replace(secret, Self::MARK).into() } else { text }
        })
    }

    /// Hides the secrets in a text that has been clipped, in which the start of a secret may stand before an
    /// ellipsis.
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

    /// Hides the secrets in a string, in place.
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
        self.0.read().clone()
    }
}

fn exposed(values: &[SecretString]) -> impl Iterator<Item = &str> {
    values.iter().map(ExposeSecret::expose_secret)
}

/// Writes the secrets in plain text. This is only for the socket to a background job's keeper process, which must
/// hide them in its log after hakase has exited.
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
    /// Adds a piece, and returns the text that is safe to pass on. An ending that could be the start of a secret is
    /// held back.
    pub fn push(&mut self, piece: &str) -> String {
        self.held.push_str(piece);
        let mut safe = self.secrets.hide(&self.held).into_owned();
        let started_length = |secret: &str| {
            secret
                .char_indices()
                .rev()
                .map(|(at, _)| secret.split_at(at).0)
                .find(|start| safe.ends_with(start))
                .map(str::len)
        };
        let held_length = exposed(&self.secrets.values()).filter_map(started_length).max().unwrap_or(0);
        self.held = safe.split_off(safe.len() - held_length);
        safe
    }

    /// Works like [`Self::push`] on the bytes that a program prints. The last piece releases everything that was
    /// held back.
    pub fn push_bytes(&mut self, bytes: &[u8], is_last: bool) -> String {
        let mut decoded = self.decoder.push(bytes);
        if is_last {
            decoded += &self.decoder.finish();
        }
        let safe = self.push(&decoded);
        if is_last { safe + &self.finish() } else { safe }
    }

    /// Returns a note for the model if the bytes so far were not Unicode.
    pub fn encoding_note(&self) -> Option<String> {
        self.decoder.note_on_output()
    }

    /// Ends the text, and returns what was held back.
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
