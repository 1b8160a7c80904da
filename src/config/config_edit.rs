//! Works out how `hakase setup` changes the home config file. Comments and other settings stay as they are.

use std::path::PathBuf;

use secrecy::{ExposeSecret, SecretString};

use super::address::{Address, Scope};
use super::credentials;
use super::environment::Environment;
use super::error::{ConfigError, Warnings};
use super::file::{FileKind, Reader};
use super::home::Home;
use super::json_edit;
use super::read::text_or_nothing;
use super::resolved::Connection;
use super::settings::{Layer, Setting, Settings, Value};
use super::vendors::Provider;

/// The keys that belong to one server or its model, and would be wrong for another.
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

/// What the user has chosen in `hakase setup`.
#[derive(Clone)]
pub struct SetupChoice {
    pub provider: Provider,
    pub base_url: Option<String>,
    pub model: Option<String>,
    pub key: KeySource,
}

/// Where the chosen server's key comes from.
#[derive(Clone)]
pub enum KeySource {
    /// The key that the file already has for this server, or the vendor's variable, or none.
    Existing,
    /// The environment variable of this name.
    Variable(String),
    /// A key that the user has entered. It is stored in a file of its own.
    Typed(SecretString),
}

/// A change to the home config that has been checked, but not yet written.
pub struct ConfigEdit {
    /// The new text of the file.
    pub text: String,
    /// Whether the file has contents that this edit changes.
    pub needs_backup: bool,
    /// The keys that are removed because they belonged to the earlier server.
    pub dropped: Vec<String>,
    /// The key file that must be written too, and its contents.
    pub key_file: Option<(PathBuf, SecretString)>,
    /// The server as these settings will reach it.
    pub connection: Connection,
}

impl ConfigEdit {
    /// Applies the choice to the text of the home config, and checks the result. It writes nothing.
    pub fn new(env: &Environment, home: &Home, choice: &SetupChoice) -> Result<Self, ConfigError> {
        let old_text = text_or_nothing(&home.config_file())?;
        let read = |text: &str| {
            let path = home.config_file();
            let mut settings = Settings::in_home(env, home);
            Reader {
                path: &path,
                text,
                kind: FileKind::Home,
                settings: &mut settings,
                warnings: &mut Warnings::default(),
            }
            .read()?;
            Ok::<_, ConfigError>(settings)
        };
        // A bad value in the file may be the very thing that the user wants replaced.
        let old = read(&old_text).unwrap_or_else(|_| Settings::empty(env));
        let before = Address::of(&old, &Scope::Top).ok().flatten();
        let edit = |text: &str, changes: &[(&str, Option<&str>)]| {
            json_edit::edit(text, changes).or_else(|error| read(text).and(Err(error)))
        };

        let server_changes = [
            ("provider", Some(choice.provider.name())),
            ("base_url", choice.base_url.as_deref()),
            ("model_name", choice.model.as_deref()),
        ];
        let mut text = edit(&old_text, &server_changes)?;
        let mut dropped = Vec::new();
        let after = Address::of(&with_setup_origin(read(&text)?), &Scope::Top)?;
        if !before.zip(after.as_ref()).is_some_and(|(before, after)| before.is_same_server(after)) {
            dropped = tied_to_server(&old);
            text = edit(&text, &dropped.iter().map(|key| (key.as_str(), None)).collect::<Vec<_>>())?;
        }

        let mut key_file = None;
        match &choice.key {
            KeySource::Existing => {}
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

        let mut settings = with_setup_origin(read(&text)?);
        if let Some((_, key)) = &key_file {
            let value = Value::Text(key.expose_secret().to_owned());
            let origin = "what you entered".to_owned();
            settings.set("api_key", Setting { value, layer: Layer::Flags, origin, folder: PathBuf::new() });
        }
        let connection = Connection::resolve(&settings, &mut Warnings::default())?;
        let needs_backup = !old_text.trim().is_empty() && old_text != text;
        Ok(Self { text, needs_backup, dropped, key_file, connection })
    }
}

fn is_variable(key: &str) -> bool {
    key.trim().starts_with("${") && key.trim().ends_with('}')
}

/// Returns the keys that depend on the top-level server: its own settings, and the models that are on it.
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
        if is_tied {
            keys.push(key.to_owned());
        }
    }
    keys.sort();
    keys
}

/// Gives the chosen keys the origin "setup". An error in them must not point to a line of a file that has not been
/// written.
fn with_setup_origin(mut settings: Settings) -> Settings {
    for key in ["base_url", "model_name", "key_env"] {
        settings.rename_origin(key, "setup");
    }
    settings
}

/// Names the key file after its server, so that setting up another server does not overwrite this one's key.
fn key_file_name(provider: Provider, address: Option<&Address>) -> String {
    let url = address.and_then(|address| address.url.as_ref());
    let server = url.and_then(|url| Some(format!("{}-{}", url.host_str()?, url.port_or_known_default()?)));
    let name = server.unwrap_or_else(|| provider.name().to_owned());
    name.trim_end_matches("-443").replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-")
}
