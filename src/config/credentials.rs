//! Finds a model's key and headers, and keeps them from every server but the one that they were given for.

use std::path::Path;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use secrecy::{ExposeSecret, SecretString};

use super::address::{Address, Scope};
use super::environment::{Environment, expand_secret};
use super::error::{ConfigError, Warnings};
use super::read::read_text;
use super::settings::{Layer, Setting, Settings, Value};
use super::trust::REMEDY;
use super::vendors::{Provider, VENDORS, Vendor};

/// The settings that can give a key. Within one layer, the last of them that is set wins.
const KEY_SETTINGS: [&str; 3] = ["key_file", "key_env", "api_key"];

/// An API key.
#[derive(Clone, Debug)]
pub struct Key {
    pub value: SecretString,
    /// The setting, variable or file in which the user can change the key.
    pub source: String,
}

impl Key {
    /// Returns whether the key starts with `sk-`, as those of most other providers do.
    pub(super) fn looks_foreign_to_gemini(&self) -> bool {
        self.value.expose_secret().starts_with("sk-")
    }
}

/// Looks up the key and the headers for one scope's server.
pub struct Credentials<'a> {
    pub settings: &'a Settings,
    pub scope: &'a Scope,
    pub address: &'a Address,
    pub warnings: &'a mut Warnings,
}

impl Credentials<'_> {
    /// Returns the scope's own key, or else the top-level one, or else the one in the vendor's variable. A key that
    /// may not go to this server is skipped.
    pub fn key(&mut self) -> Result<Option<Key>, ConfigError> {
        for scope in [self.scope, &Scope::Top] {
            let given = KEY_SETTINGS.map(|kind| Some((kind, self.settings.get(&scope.key(kind))?)));
            if let Some((kind, setting)) =
                given.into_iter().flatten().max_by_key(|(_, setting)| setting.layer)
                && self.may_send(scope, kind, setting)?
            {
                let name = scope.key(kind);
                let error = |problem: String| self.settings.error(&name, &problem);
                let value = read_key(self.settings, kind, setting).map_err(error)?;
                return Ok(Some(Key { value: value.into(), source: self.describe(&name, kind, setting) }));
            }
        }
        let Address { provider, meant_for, layer, .. } = *self.address;
        let is_users_gateway = provider == meant_for && layer != Layer::Workspace;
        let vendor = self.address.owner(self.settings).or(provider.vendor().filter(|_| is_users_gateway));
        let Some(variable) = vendor.and_then(|vendor| vendor.key_variable_in(&self.settings.env)) else {
            return Ok(None);
        };
        let key = |text| match check(text) {
            Ok(value) => Ok(Key { value: value.into(), source: variable.to_owned() }),
            Err(problem) => Err(ConfigError(format!("{variable} {problem}"))),
        };
        self.settings.env.get(variable).map(key).transpose()
    }

    /// Returns the configured headers that may go to this server. Any header may hold a credential, so each is
    /// treated as one.
    pub fn headers(&mut self) -> Result<HeaderMap, ConfigError> {
        let mut headers = HeaderMap::new();
        for scope in [&Scope::Top, self.scope] {
            let key = scope.key("headers");
            for setting in self.settings.layers(&key) {
                if self.may_send(scope, "headers", setting)? {
                    let error = |problem| ConfigError(format!("{}: \"{key}\" {problem}", setting.origin));
                    for field in header_fields(setting) {
                        add_header(&mut headers, field, &self.settings.env).map_err(error)?;
                    }
                }
            }
        }
        Ok(headers)
    }

    /// Decides whether a key or header may go to this server. It warns if a setting of a scope that points to this
    /// server is held back.
    fn may_send(&mut self, scope: &Scope, kind: &str, setting: &Setting) -> Result<bool, ConfigError> {
        let settings = self.settings;
        let address = self.address;
        let is_this_server =
            |other: &Option<Address>| other.as_ref().is_some_and(|other| other.is_same_server(address));
        if !is_this_server(&Address::of(settings, scope)?) {
            return Ok(false);
        }
        let is_known_server = address.layer != Layer::Workspace
            || address.owner(settings).is_some()
            || is_this_server(&Address::up_to(settings, scope, Layer::Home)?);
        let is_users_secret = setting.layer != Layer::Workspace || matches!(kind, "key_env" | "key_file");
        let is_allowed = match Address::up_to(settings, scope, setting.layer)? {
            // An untrusted file may come from anyone, so it cannot fetch the user's secrets for its own server.
            _ if is_users_secret && !is_known_server => false,
            _ if is_users_secret && setting.layer == Layer::Workspace => {
                !VENDORS.iter().any(|vendor: &Vendor| {
                    vendor.key_variables.contains(&setting.text().unwrap_or_default().trim_start_matches('$'))
                        && vendor.provider != address.provider
                })
            }
            given_for if is_this_server(&given_for) => true,
            // This is how the user says that the same provider has another address.
            Some(given_for) => {
                matches!(address.layer, Layer::Variables | Layer::Trusted)
                    && given_for.provider == address.provider
            }
            None if kind == "api_key"
                && read_key(settings, kind, setting).is_ok_and(|key| key.starts_with("AIza"))
                && address.provider != Provider::Gemini =>
            {
                false
            }
            None => address.layer != Layer::Workspace || setting.layer >= Layer::Workspace,
        };
        if !is_allowed && is_users_secret && (setting.layer == Layer::Workspace || !is_known_server) {
            self.warnings.push(format!(
                "{}: \"{}\" is not sent to {}, since an untrusted config.json cannot choose which of your \
                 secrets a server gets; {REMEDY}",
                setting.origin,
                scope.key(kind),
                address.origin()
            ));
        } else if !is_allowed {
            self.warnings.push(format!(
                "{}: \"{}\" was given for another server, so it is not sent to {}",
                setting.origin,
                scope.key(kind),
                address.origin()
            ));
        }
        Ok(is_allowed)
    }

    fn describe(&self, name: &str, kind: &str, setting: &Setting) -> String {
        match kind {
            "key_env" => setting.text().unwrap_or_default().to_owned(),
            "key_file" => self.settings.path_in(setting).unwrap_or_default().display().to_string(),
            _ if setting.layer >= Layer::Variables => setting.origin.clone(),
            _ => format!("\"{name}\" at {}", setting.origin),
        }
    }
}

/// Returns whether a header, a variable or a parameter of this name holds a credential.
pub fn is_credential(name: &str) -> bool {
    let name = name.to_lowercase();
    ["auth", "key", "token", "secret", "cookie", "password"].iter().any(|word| name.contains(word))
}

/// Returns the credentials in a URL's password and query.
pub fn in_url(text: &str) -> Vec<String> {
    let Ok(url) = Url::parse(text) else { return Vec::new() };
    let in_query = url.query_pairs().filter(|(name, _)| is_credential(name)).map(|(_, value)| value.into());
    in_query.chain(url.password().map(str::to_owned)).collect()
}

/// Returns the credentials in the keys, URLs and headers of every layer, whether they are used or not.
pub fn all_given(settings: &Settings) -> Vec<String> {
    let in_setting = |(key, setting): (&str, &Setting)| {
        let kind = key.rsplit('.').next().unwrap_or(key).trim_start_matches("vision_");
        match kind {
            "api_key" | "key_env" | "key_file" => read_key(settings, kind, setting).into_iter().collect(),
            "base_url" | "proxy" | "url" => in_url(setting.text().unwrap_or_default()),
            // The secret is the last word, which leaves out a scheme such as "Bearer".
            "headers" => (header_fields(setting).filter(|(name, _)| is_credential(name)))
                .filter_map(|(_, value)| expand_secret(value.as_str()?, &settings.env).ok())
                .filter_map(|value| Some(value.split_whitespace().next_back()?.to_owned()))
                .collect(),
            _ => Vec::new(),
        }
    };
    settings.all().flat_map(in_setting).collect()
}

/// Reads the key that a setting gives or points to. The error completes a sentence that starts with the setting. It
/// never repeats what may be a key.
fn read_key(settings: &Settings, kind: &str, setting: &Setting) -> Result<String, String> {
    let text = setting.text().unwrap_or_default();
    match kind {
        "key_env" => {
            let name = text.trim_start_matches('$');
            let is_name = name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            let unset = || format!("names {}, which is not set", if is_name { name } else { "a variable" });
            check(settings.env.get(name).ok_or_else(unset)?)
        }
        "key_file" => check(&read_key_file(&settings.path_in(setting).unwrap_or_default())?),
        _ => check(&expand_secret(text, &settings.env)?),
    }
}

fn read_key_file(path: &Path) -> Result<String, String> {
    if !path.is_file() {
        return Err(format!("names {}, which is not a file", path.display()));
    }
    read_text(path).map_err(|error| format!("names {}, which cannot be read: {error}", path.display()))
}

/// Returns the key without the white space around it, or says why it cannot be a key.
pub fn check(key: &str) -> Result<String, String> {
    match key.trim() {
        "" => Err("gives an empty key".to_owned()),
        key if key.chars().all(|c| c.is_ascii_graphic() || c == ' ') => Ok(key.to_owned()),
        _ => Err("gives a key with a line break or a character that no key has; paste it again".to_owned()),
    }
}

fn header_fields(setting: &Setting) -> impl Iterator<Item = (&String, &serde_json::Value)> {
    let fields = if let Value::Object(fields) = &setting.value { Some(fields) } else { None };
    fields.into_iter().flatten()
}

fn add_header(
    headers: &mut HeaderMap,
    (name, value): (&String, &serde_json::Value),
    env: &Environment,
) -> Result<(), String> {
    let header = HeaderName::try_from(name).map_err(|_| format!("has {name:?}, which is no header name"))?;
    if matches!(header.as_str(), "content-length" | "transfer-encoding") {
        return Err(format!("cannot set \"{name}\", which hakase works out itself"));
    }
    let text = match value {
        serde_json::Value::Null => {
            headers.remove(header);
            return Ok(());
        }
        serde_json::Value::String(text) => expand_secret(text, env)?.trim().to_owned(),
        other => other.to_string(),
    };
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| format!("has a line break or control character in \"{name}\""))?;
    value.set_sensitive(true);
    headers.insert(header, value);
    Ok(())
}
