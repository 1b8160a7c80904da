//! Reads one MCP server's settings, in the usual form or in the Go hakase's.

use std::path::Path;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Map, Value};

use super::{McpConnectionConfig, OAuthClient, Transport};
use crate::config::address::parse_url;
use crate::config::environment::expand_variables;
use crate::config::settings::Settings;
use crate::messages::text::{clip, did_you_mean};
use crate::messages::{Role, ServerState};

const TIMEOUT: Duration = Duration::from_secs(120);
const MAX_TIMEOUT_MS: u64 = 86_400_000;
const KEYS: &[&str] = &[
    "type",
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "httpurl",
    "serverurl",
    "headers",
    "oauth",
    "disabled",
    "enabled",
    "timeout_ms",
    "tools",
    "roles",
    "description",
];

/// Parses one server's JSON. Warnings are added to `notes`, and each completes a sentence that starts with the
/// server.
pub fn read(
    written: &Value,
    settings: &Settings,
    workspace: &Path,
    notes: &mut Vec<String>,
) -> Result<McpConnectionConfig, (ServerState, String)> {
    let invalid = |problem: String| (ServerState::Invalid, problem);
    let fields = lower_case(written).ok_or_else(|| invalid("it must be an object, in { }".to_owned()))?;
    let mut entry = Entry { fields, settings, unset: Vec::new() };
    if entry.switch("disabled").map_err(invalid)? == Some(true)
        || entry.switch("enabled").map_err(invalid)? == Some(false)
    {
        return Err((ServerState::Disabled, "its settings turn it off".to_owned()));
    }
    let connection = entry.connection(workspace).map_err(invalid);
    for key in entry.fields.keys().filter(|key| !KEYS.contains(&key.as_str())) {
        notes.push(format!(
            "has \"{}\", which has no effect{}",
            clip(key, 60),
            did_you_mean(key, KEYS.iter().copied())
        ));
    }
    notes.extend(entry.unset.iter().map(|name| format!("uses ${{{}}}, which is not set", clip(name, 60))));
    connection.map_err(|(state, problem)| {
        (state, notes.iter().fold(problem, |text, note| format!("{text}. It {note}")))
    })
}

fn lower_case(object: &Value) -> Option<Map<String, Value>> {
    let fields = object.as_object()?.iter().filter(|(_, value)| !value.is_null());
    Some(fields.map(|(key, value)| (key.to_lowercase(), value.clone())).collect())
}

/// One server's fields while they are being read. `unset` collects the variables that they use and that are not
/// set.
struct Entry<'a> {
    fields: Map<String, Value>,
    settings: &'a Settings,
    unset: Vec<String>,
}

impl Entry<'_> {
    fn connection(&mut self, workspace: &Path) -> Result<McpConnectionConfig, String> {
        let timeout = match self.list("timeout_ms")?.first().map(|text| text.trim().parse()) {
            None | Some(Ok(0)) => TIMEOUT,
            Some(Ok(ms @ ..=MAX_TIMEOUT_MS)) => Duration::from_millis(ms),
            _ => return Err(format!("\"timeout_ms\" must be a whole number up to {MAX_TIMEOUT_MS}")),
        };
        let roles = self.list("roles")?.iter().map(|name| Role::named(name)).collect();
        // A bare list is the tools to include.
        let tools = self.fields.get("tools").cloned().unwrap_or_default();
        let filters = lower_case(&tools).unwrap_or_else(|| Map::from_iter([("include".to_owned(), tools)]));
        if let Some(key) = filters.keys().find(|key| !matches!(key.as_str(), "include" | "exclude")) {
            return Err(format!(
                "\"tools\" has \"{}\", and takes only \"include\" and \"exclude\"",
                clip(key, 60)
            ));
        }
        Ok(McpConnectionConfig {
            transport: self.transport(workspace)?,
            timeout,
            include: self.texts("tools.include", filters.get("include"))?,
            exclude: self.texts("tools.exclude", filters.get("exclude"))?,
            roles,
            is_on_demand: false,
            trusted_scripts: None,
        })
    }

    fn transport(&mut self, workspace: &Path) -> Result<Transport, String> {
        let kind = self.list("type")?.concat().to_lowercase();
        let url = [self.list("url")?, self.list("httpurl")?, self.list("serverurl")?].concat().pop();
        let mut words = self.list("command")?;
        match (url.filter(|url| !url.is_empty() && kind != "stdio"), words.first().map(|word| word.trim())) {
            (Some(url), command) if command.is_none() || !kind.is_empty() => {
                let url = parse_url(url.trim()).map_err(|_| "\"url\" must be an http or https address")?;
                Ok(Transport::Http {
                    url,
                    headers: self.headers()?,
                    oauth: self.oauth()?,
                    is_legacy_sse: kind == "sse",
                })
            }
            (Some(_), _) => Err("it has both \"command\" and \"url\"; keep one".to_owned()),
            (None, None | Some("")) => Err("it needs a \"command\" or a \"url\"".to_owned()),
            (None, Some(command)) => {
                let folder = self.settings.resolve(workspace, &self.list("cwd")?.concat());
                let program = if command.contains('/') {
                    self.settings.resolve(&folder, command)
                } else {
                    command.into()
                };
                let args = [words.split_off(1), self.list("args")?].concat();
                let pairs = self.pairs("env")?;
                let expand = |text: &String| self.settings.env.expand_tilde_in_argument(text);
                let args = args.iter().map(expand).collect();
                let env = pairs.into_iter().map(|(name, value)| (name, expand(&value))).collect();
                Ok(Transport::Stdio { program, args, env, folder })
            }
        }
    }

    fn headers(&mut self) -> Result<HeaderMap, String> {
        let header = |(name, value): (String, String)| {
            let parsed = HeaderName::try_from(name.trim()).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (name, mut value) = parsed.ok_or_else(|| {
                format!("the header \"{}\" has characters that a header cannot", clip(&name, 60))
            })?;
            value.set_sensitive(true);
            Ok((name, value))
        };
        self.pairs("headers")?.into_iter().map(header).collect()
    }

    fn oauth(&mut self) -> Result<OAuthClient, String> {
        let fields = self.fields.get("oauth").and_then(lower_case).unwrap_or_default();
        let mut read = |key: &str| {
            let texts = self.texts(&format!("oauth.{key}"), fields.get(&key.to_lowercase()))?;
            Ok::<_, String>(Some(texts.join(" ")).filter(|text| !text.is_empty()))
        };
        let port = read("callbackPort")?.map(|port| port.parse()).transpose();
        let scopes = read("scopes")?.or(read("scope")?).unwrap_or_default();
        Ok(OAuthClient {
            id: read("clientId")?,
            secret: read("clientSecret")?,
            metadata_url: read("clientMetadataUrl")?,
            callback_port: port.map_err(|_| "\"oauth.callbackPort\" must be a port's number")?.unwrap_or(0),
            scopes: scopes.split_whitespace().map(str::to_owned).collect(),
        })
    }

    fn switch(&mut self, key: &str) -> Result<Option<bool>, String> {
        let parse = |text: String| {
            text.trim().to_lowercase().parse().map_err(|_| format!("\"{key}\" must be true or false"))
        };
        self.list(key)?.pop().map(parse).transpose()
    }

    fn list(&mut self, key: &str) -> Result<Vec<String>, String> {
        self.texts(key, self.fields.get(key).cloned().as_ref())
    }

    /// Reads a list of strings, with their variables filled in. A single value counts as a list of one.
    fn texts(&mut self, key: &str, value: Option<&Value>) -> Result<Vec<String>, String> {
        let Some(value) = value.filter(|value| !value.is_null()) else { return Ok(Vec::new()) };
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let texts: Option<_> = items.iter().map(|item| self.text(item)).collect();
        texts.ok_or_else(|| format!("\"{key}\" must be a string, or a list of strings"))
    }

    fn pairs(&mut self, key: &str) -> Result<Vec<(String, String)>, String> {
        let Some(value) = self.fields.get(key).cloned() else { return Ok(Vec::new()) };
        let pairs = value.as_object().and_then(|fields| {
            fields.iter().map(|(name, value)| Some((name.clone(), self.text(value)?))).collect()
        });
        pairs
            .ok_or_else(|| format!("\"{key}\" must be an object of strings, such as {{\"NAME\": \"value\"}}"))
    }

    fn text(&mut self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => Some(expand_variables(text, &self.settings.env, &mut self.unset)),
            Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
            _ => None,
        }
    }
}
