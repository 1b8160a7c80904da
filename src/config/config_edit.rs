//! The home config file as `hakase setup` would leave it. Comments and other settings stay as they are.

use std::io;
use std::path::{Path, PathBuf};

use jsonc_parser::cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode};
use secrecy::{ExposeSecret, SecretString};

use super::address::{Address, Scope};
use super::file::{self, Claim, Reader};
use super::layers::{Rank, Setting, Value};
use super::{ConfigError, Connection, Environment, Home, Provider, Settings, Warnings, credentials};

/// What belongs to a server or its model, and would be wrong for another.
const SERVER_KEYS: &[&str] = &[
    "api_key",
    "key_env",
    "key_file",
    "headers",
    "extra_body",
    "provider_options",
    "openai_api",
    "context_tokens",
    "max_output_tokens",
    "model_vision",
    "requests_per_minute",
];

#[derive(Clone)]
pub struct Choice {
    pub provider: Provider,
    pub base_url: Option<String>,
    pub model: Option<String>,
    pub key: KeySource,
}

#[derive(Clone)]
pub enum KeySource {
    /// The key that the file already has for this server, or the vendor's variable, or none.
    Usual,
    Variable(String),
    /// To be stored in a file of its own.
    Typed(SecretString),
}

pub struct ConfigEdit {
    pub text: String,
    /// The file has settings that the draft drops or changes.
    pub needs_backup: bool,
    /// The settings that belonged to the earlier server.
    pub dropped: Vec<String>,
    pub key_file: Option<(PathBuf, SecretString)>,
    /// The server as these settings will reach it.
    pub connection: Connection,
}

impl ConfigEdit {
    pub fn new(env: &Environment, home: &Home, choice: &Choice) -> Result<Self, ConfigError> {
        let earlier = home_text(home)?;
        let read = |text: &str| {
            let (path, mut settings) = (home.config_file(), Settings::in_home(env, home));
            Reader {
                path: &path,
                text,
                claim: Claim::Ours,
                settings: &mut settings,
                warnings: &mut Warnings::default(),
            }
            .file()?;
            Ok::<_, ConfigError>(settings)
        };
        // A bad value in the file may be the very thing that the user wants replaced.
        let old = read(&earlier).unwrap_or_else(|_| Settings::empty(env));
        let before = Address::of(&old, &Scope::Top).ok().flatten();
        let edit = |text: &str, changes: &[(&str, Option<&str>)]| {
            edit(text, changes).or_else(|error| read(text).and(Err(error)))
        };

        let place = [
            ("provider", Some(choice.provider.name())),
            ("base_url", choice.base_url.as_deref()),
            ("model_name", choice.model.as_deref()),
        ];
        let (mut text, mut dropped) = (edit(&earlier, &place)?, Vec::new());
        let after = Address::of(&as_chosen(read(&text)?), &Scope::Top)?;
        if !before.zip(after.as_ref()).is_some_and(|(before, after)| before.is_same_server(after)) {
            dropped = tied_to_server(&old);
            text = edit(&text, &dropped.iter().map(|key| (key.as_str(), None)).collect::<Vec<_>>())?;
        }

        let mut key_file = None;
        match &choice.key {
            KeySource::Usual => {}
            KeySource::Variable(name) => {
                text = edit(&text, &[("api_key", None), ("key_file", None), ("key_env", Some(name))])?;
            }
            // A variable is no secret, and it would not be filled in inside a key file.
            KeySource::Typed(key) if is_variable(key.expose_secret()) => {
                let variable = key.expose_secret().trim();
                text = edit(&text, &[("key_env", None), ("key_file", None), ("api_key", Some(variable))])?;
            }
            KeySource::Typed(key) => {
                let key = credentials::check(key.expose_secret())
                    .map_err(|problem| ConfigError(format!("the input {problem}")))?;
                let name = key_file_name(choice.provider, after.as_ref());
                text = edit(
                    &text,
                    &[("api_key", None), ("key_env", None), ("key_file", Some(&format!("keys/{name}")))],
                )?;
                key_file = Some((home.keys().join(name), SecretString::from(key)));
            }
        }

        let mut settings = as_chosen(read(&text)?);
        if let Some((_, key)) = &key_file {
            let (value, origin) =
                (Value::Text(key.expose_secret().to_owned()), "what you entered".to_owned());
            settings.set("api_key", Setting { value, rank: Rank::Flags, origin, folder: PathBuf::new() });
        }
        let connection = Connection::resolve(&settings, &mut Warnings::default())?;
        let needs_backup = !earlier.trim().is_empty() && earlier != text;
        Ok(Self { text, needs_backup, dropped, key_file, connection })
    }
}

fn is_variable(key: &str) -> bool {
    key.trim().starts_with("${") && key.trim().ends_with('}')
}

/// The settings that mean the top-level server: its own, and the models that are on it.
fn tied_to_server(settings: &Settings) -> Vec<String> {
    let is_set = |key: &str| settings.get(key).is_some();
    let has_own_server = |scope: Scope| is_set(&scope.key("provider")) || is_set(&scope.key("base_url"));
    let is_elsewhere = |name: &str| has_own_server(Scope::Named(name.to_lowercase()));
    let mut keys: Vec<String> =
        SERVER_KEYS.iter().filter(|key| is_set(key)).map(|key| (*key).to_owned()).collect();
    keys.extend(
        settings.model_names.iter().filter(|name| !is_elsewhere(name)).map(|name| format!("models.{name}")),
    );
    for (key, setting) in settings.all() {
        let is_tied = match key {
            "vision_api_key" => !has_own_server(Scope::Vision),
            "vision_model" if has_own_server(Scope::Vision) => false,
            "fallback_models" => {
                !settings.list(key).unwrap_or_default().iter().all(|name| is_elsewhere(name))
            }
            _ => {
                (key.ends_with("_model") || key.starts_with("role_models."))
                    && !setting.text().is_some_and(is_elsewhere)
            }
        };
        keys.extend(is_tied.then(|| key.to_owned()));
    }
    keys.sort();
    keys
}

/// An error in what the user has just chosen must not point to a line of a file that is not written.
fn as_chosen(mut settings: Settings) -> Settings {
    for key in ["base_url", "model_name", "key_env"] {
        settings.rename_origin(key, "setup");
    }
    settings
}

/// One file for each server, so that setting up another does not overwrite this one's key.
fn key_file_name(provider: Provider, address: Option<&Address>) -> String {
    let url = address.and_then(|address| address.url.as_ref());
    let server = url.and_then(|url| Some(format!("{}-{}", url.host_str()?, url.port_or_known_default()?)));
    let name = server.unwrap_or_else(|| provider.name().to_owned());
    name.trim_end_matches("-443").replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
}

/// Sets or removes keys, in whatever letter case the file has them.
pub(super) fn edit(text: &str, changes: &[(&str, Option<&str>)]) -> Result<String, ConfigError> {
    let root = CstRootNode::parse(text, &file::SYNTAX).map_err(|error| ConfigError(error.to_string()))?;
    let object = root
        .object_value_or_create()
        .ok_or_else(|| ConfigError("the settings must be one object".to_owned()))?;
    for (key, value) in changes {
        let mut present = named(&object, key);
        if let Some((section, key)) = key.split_once('.') {
            present.extend(
                named(&object, section)
                    .iter()
                    .filter_map(CstObjectProp::object_value)
                    .flat_map(|inner| named(&inner, key)),
            );
        }
        if let Some(value) = value.map(|value| CstInputValue::String(value.to_owned())) {
            match present.pop() {
                Some(property) => property.set_value(value),
                None => drop(object.append(key, value)),
            }
        }
        present.into_iter().for_each(|property| property.remove());
    }
    Ok(format!("{}\n", root.to_string().trim_end()))
}

/// The properties with this name, in any letter case.
pub(super) fn named(object: &CstObject, key: &str) -> Vec<CstObjectProp> {
    let key = key.to_lowercase();
    let has_name =
        |property: &CstObjectProp| property.decoded_name().is_some_and(|name| name.to_lowercase() == key);
    object.properties().into_iter().filter(has_name).collect()
}

/// Empty if there is no home config yet.
pub(super) fn home_text(home: &Home) -> Result<String, ConfigError> {
    text_or_nothing(&home.config_file())
}

pub(super) fn text_or_nothing(path: &Path) -> Result<String, ConfigError> {
    match file::read_text(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(|error| ConfigError(format!("{}: cannot be read: {error}", path.display()))),
    }
}
