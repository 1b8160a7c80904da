//! The setting `notify_targets`: where the user is reached by default.

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use super::environment::expand_secret;
use super::error::ConfigError;
use super::settings::{Settings, Value as SettingValue};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{ChannelKind, Digest, Target, WebhookFormat};

const KEY: &str = "notify_targets";
const KINDS: [&str; 4] = ["webhook", "email", "command", "channel"];

/// One entry of `notify_targets`.
#[derive(Clone, Debug)]
pub enum NotifyTarget {
    /// A URL to post to. If no format is given, it is inferred from the URL.
    Webhook {
        address: SecretString,
        format: Option<WebhookFormat>,
    },
    Email(String),
    Command(String),
    /// The owners of this chat channel.
    Channel(ChannelKind),
}

impl NotifyTarget {
    pub(super) fn all(settings: &Settings) -> Result<Vec<Self>, ConfigError> {
        let parse = |fields| Self::parse(fields, settings).map_err(|problem| settings.error(KEY, &problem));
        objects(settings).iter().map(parse).collect()
    }

    /// Parses one entry. The error completes a sentence that starts with the key.
    fn parse(fields: &Map<String, Value>, settings: &Settings) -> Result<Self, String> {
        let is_known = |name: &&String| {
            KINDS.contains(&name.to_lowercase().as_str()) || name.eq_ignore_ascii_case("format")
        };
        if let Some(name) = fields.keys().find(|name| !is_known(name)) {
            let hint = did_you_mean(name, KINDS);
            return Err(format!(
                "has the kind \"{}\", but the kinds are {}{hint}",
                clip(name, 40),
                KINDS.join(", ")
            ));
        }
        let text = |name: &str| {
            let (_, value) = fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.as_str()?.trim()).filter(|text| !text.is_empty())
        };
        match KINDS.map(text) {
            [Some(address), None, None, None] => {
                let address = expand_secret(address, &settings.env)?;
                if !Url::parse(&address).is_ok_and(|url| matches!(url.scheme(), "http" | "https")) {
                    return Err(
                        "has a webhook that is no address beginning with https:// or http://".to_owned()
                    );
                }
                let unknown = || format!("has a format that is none of {}", WebhookFormat::NAMES.join(", "));
                let format =
                    text("format").map(|name| WebhookFormat::named(name).ok_or_else(unknown)).transpose()?;
                Ok(Self::Webhook { address: address.into(), format })
            }
            [None, Some(address), None, None] if !address.contains('@') => {
                Err("has an email that is no mail address".to_owned())
            }
            [None, Some(_), None, None] if settings.text("smtp.host").is_none() => {
                Err("has an email, which needs a server: set \"smtp\": {\"host\": …}".to_owned())
            }
            [None, Some(address), None, None] => Ok(Self::Email(address.to_owned())),
            [None, None, Some(line), None] => Ok(Self::Command(line.to_owned())),
            [None, None, None, Some(name)] => name
                .parse()
                .map(Self::Channel)
                .map_err(|problem| format!("has an unknown channel: {problem}")),
            _ => Err("needs one target in each object, such as {\"webhook\": \"https://…\"}".to_owned()),
        }
    }

    /// Returns the form in which the outbox stores this target: a hash and a label, without the secret address.
    pub fn to_outbox_target(&self) -> Target {
        let (text, label) = match self {
            Self::Webhook { address, .. } => {
                let origin =
                    Url::parse(address.expose_secret()).map(|url| url.origin().ascii_serialization());
                (address.expose_secret(), format!("webhook {}", origin.unwrap_or_default()))
            }
            Self::Email(address) => (address.as_str(), format!("mail {address}")),
            Self::Channel(kind) => (kind.name(), kind.to_string()),
            Self::Command(line) => {
                (line.as_str(), format!("command `{}`", line.split(' ').next().unwrap_or_default()))
            }
        };
        Target::Notify { id: Digest::of(text.as_bytes()).short().to_owned(), label }
    }
}

/// Returns the addresses of the webhooks. They are secrets, since anybody who has one can post to it.
pub(super) fn secrets(settings: &Settings) -> Vec<String> {
    let address = |fields| match NotifyTarget::parse(fields, settings) {
        Ok(NotifyTarget::Webhook { address, .. }) => Some(address.expose_secret().to_owned()),
        _ => None,
    };
    objects(settings).iter().filter_map(address).collect()
}

fn objects(settings: &Settings) -> &[Map<String, Value>] {
    match settings.get(KEY).map(|setting| &setting.value) {
        Some(SettingValue::Objects(objects)) => objects,
        _ => &[],
    }
}
