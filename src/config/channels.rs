//! The setting `channels`: the chat services through which the user and hakase reach each other.

use std::fs;
use std::path::PathBuf;

use reqwest::Url;
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Map, Value};

use super::environment::expand_secret;
use super::error::ConfigError;
use super::home::Home;
use super::json_edit::{self, named};
use super::settings::{Settings, Value as SettingValue};
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{ChannelKind, Digest};

const KEY: &str = "channels";
const FIELDS: [&str; 7] =
    ["token", "token_file", "app_token", "app_token_file", "api_url", "allow", "workspace"];

#[derive(Clone, Debug)]
pub struct ChannelConfig {
    pub kind: ChannelKind,
    pub token: SecretString,
    /// Slack's second token, which opens its socket.
    pub app_token: Option<SecretString>,
    pub api_url: Url,
    /// The ids of the people who may use the channel.
    pub owners: Vec<String>,
    /// The folder in which a message starts work.
    pub workspace: PathBuf,
}

/// The channels that the settings name. One that cannot be used costs only itself.
#[derive(Clone, Debug, Default)]
pub struct Channels {
    pub usable: Vec<ChannelConfig>,
    /// The name of each of the others, and a sentence on what is wrong with it.
    pub broken: Vec<(String, String)>,
}

impl Channels {
    pub(super) fn resolve(settings: &Settings) -> Self {
        let mut channels = Self::default();
        let Some(SettingValue::Object(entries)) = settings.get(KEY).map(|setting| &setting.value) else {
            return channels;
        };
        for (name, fields) in entries {
            match ChannelConfig::parse(name, fields, settings) {
                Ok(channel) => channels.usable.push(channel),
                Err(problem) => {
                    let error = settings
                        .error(KEY, &format!("has \"{}\", which cannot be used: {problem}", clip(name, 40)));
                    channels.broken.push((name.to_lowercase(), error.0));
                }
            }
        }
        channels
    }

    pub fn get(&self, kind: ChannelKind) -> Option<&ChannelConfig> {
        self.usable.iter().find(|channel| channel.kind == kind)
    }

    /// Returns every token, also of a channel that cannot be used.
    pub(super) fn secrets(settings: &Settings) -> Vec<String> {
        let Some(SettingValue::Object(entries)) = settings.get(KEY).map(|setting| &setting.value) else {
            return Vec::new();
        };
        let tokens = |fields| ["token", "app_token"].map(|name| token(fields, name, settings).ok().flatten());
        entries.values().filter_map(Value::as_object).flat_map(tokens).flatten().collect()
    }

    /// Returns the text of the home config, in which these fields of a channel are set, or removed if they are null. With
    /// `None`, the whole channel is removed.
    pub fn edited(
        home: &Home,
        kind: ChannelKind,
        fields: Option<Map<String, Value>>,
    ) -> Result<String, ConfigError> {
        let (root, top) = json_edit::open(&home.config_file())?;
        let channels = json_edit::object_in(&top, KEY);
        match fields {
            None => named(&channels, kind.name()).into_iter().for_each(|channel| channel.remove()),
            Some(fields) => {
                let channel = json_edit::object_in(&channels, kind.name());
                for (name, value) in fields {
                    named(&channel, &name).into_iter().for_each(|earlier| earlier.remove());
                    if !value.is_null() {
                        channel.append(&name, json_edit::input(&value));
                    }
                }
            }
        }
        Ok(json_edit::text(&root))
    }
}

impl ChannelConfig {
    /// Returns the address of the service's API, unless each user has their own.
    pub fn usual_url(kind: ChannelKind) -> Option<&'static str> {
        match kind {
            ChannelKind::Telegram => Some("https://api.telegram.org"),
            ChannelKind::Slack => Some("https://slack.com/api"),
            ChannelKind::Matrix => None,
        }
    }

    /// Reads the address of an API. A bare host name means HTTPS.
    pub fn parse_url(text: &str) -> Result<Url, String> {
        let text = text.trim();
        let url = Url::parse(&if text.contains("://") { text.to_owned() } else { format!("https://{text}") });
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host());
        url.ok_or_else(|| {
            "\"api_url\" must be the server's address, such as https://matrix.example.org".to_owned()
        })
    }

    /// Returns a value that changes whenever the channel must connect afresh.
    pub fn connection_digest(&self) -> Digest {
        let app_token = self.app_token.as_ref().map_or("", |token| token.expose_secret());
        Digest::of(format!("{} {} {app_token}", self.api_url, self.token.expose_secret()).as_bytes())
    }

    fn parse(name: &str, fields: &Value, settings: &Settings) -> Result<Self, String> {
        let kind: ChannelKind = name.parse()?;
        let fields = fields.as_object().ok_or("it must be an object, in { }")?;
        if let Some(unknown) = fields.keys().find(|name| !FIELDS.contains(&name.to_lowercase().as_str())) {
            return Err(format!(
                "it has no field \"{}\"{}",
                clip(unknown, 40),
                did_you_mean(unknown, FIELDS)
            ));
        }
        let missing = |name: &str| format!("it needs \"{name}\"; `hakase channel add {kind}` asks for that");
        let app_token = token(fields, "app_token", settings)?;
        if kind == ChannelKind::Slack && app_token.is_none() {
            return Err(missing("app_token"));
        }
        let ids = match field(fields, "allow") {
            Some(Value::Array(ids)) => ids.as_slice(),
            id => id.map(std::slice::from_ref).unwrap_or_default(),
        };
        let owner = |id: &Value| match id {
            Value::Number(number) if number.is_i64() => Ok(id.to_string()),
            Value::String(id) if kind != ChannelKind::Telegram || id.trim().parse::<i64>().is_ok() => {
                Ok(id.trim().to_owned())
            }
            _ => Err(
                "\"allow\" must list the ids of users, and not their names; `hakase channel pair` adds one"
                    .to_owned(),
            ),
        };
        Ok(Self {
            kind,
            token: token(fields, "token", settings)?.ok_or_else(|| missing("token"))?.into(),
            app_token: app_token.map(Into::into),
            api_url: Self::parse_url(
                text(fields, "api_url").or(Self::usual_url(kind)).ok_or_else(|| missing("api_url"))?,
            )?,
            owners: ids.iter().map(owner).collect::<Result<_, _>>()?,
            workspace: path(fields, "workspace", settings).ok_or_else(|| missing("workspace"))?,
        })
    }
}

fn field<'a>(fields: &'a Map<String, Value>, name: &str) -> Option<&'a Value> {
    fields
        .iter()
        .find(|(key, value)| key.eq_ignore_ascii_case(name) && !value.is_null())
        .map(|(_, value)| value)
}

fn text<'a>(fields: &'a Map<String, Value>, name: &str) -> Option<&'a str> {
    Some(field(fields, name)?.as_str()?.trim()).filter(|text| !text.is_empty())
}

fn path(fields: &Map<String, Value>, name: &str, settings: &Settings) -> Option<PathBuf> {
    Some(settings.resolve(&settings.get(KEY)?.folder, text(fields, name)?))
}

/// Returns the token in the field of this name, or else in the file that the field beside it names.
fn token(fields: &Map<String, Value>, name: &str, settings: &Settings) -> Result<Option<String>, String> {
    if let Some(written) = text(fields, name) {
        return expand_secret(written, &settings.env)
            .map(Some)
            .map_err(|problem| format!("\"{name}\" {problem}"));
    }
    let read = |file: PathBuf| match fs::read(&file) {
        Ok(bytes) => Ok(crate::documents::decode(&bytes).unwrap_or_default().trim().to_owned()),
        Err(error) => Err(format!("{} cannot be read: {error}", file.display())),
    };
    path(fields, &format!("{name}_file"), settings).map(read).transpose()
}
