//! The MCP servers, gathered from every place and form in which they may be given.

pub mod edit;
mod entry;

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value as Json, json};

use super::credentials::{in_url, is_credential};
use super::layers::{Rank, Setting, Value};
use super::{ConfigError, Settings, Warnings, config_edit, file};
use crate::messages::{Role, ServerState};

/// The name that the Go program gives to the server at `mcp_server_url`.
const LIGHTPANDA: &str = "lightpanda";
/// What the Go program's `mcp.json` holds. No config file has these keys.
const GO_SERVERS: &str = "mcp.json servers";
const GO_DISABLED: &str = "mcp.json disabled";

#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    pub name: String,
    /// A file and line.
    pub origin: String,
    /// The error is why it is not started.
    pub wiring: Result<McpConnectionConfig, (ServerState, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct McpConnectionConfig {
    pub transport: Transport,
    /// For one call.
    pub timeout: Duration,
    /// Names of tools, in which `*` stands for any text.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub roles: Vec<Role>,
}

#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio { program: PathBuf, args: Vec<String>, env: Vec<(String, String)>, folder: PathBuf },
    Http { url: Url, headers: HeaderMap },
}

/// Without the variables and the query, which may hold credentials.
impl std::fmt::Debug for Transport {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Stdio { program, args, .. } => {
                write!(out, "{}", program.display())?;
                args.iter().try_for_each(|arg| write!(out, " {arg}"))
            }
            Self::Http { url, .. } => write!(out, "{}{}", url.origin().ascii_serialization(), url.path()),
        }
    }
}

impl McpServer {
    /// How the names of its tools begin.
    pub fn prefix(&self) -> String {
        format!("mcp_{}_", Self::plain_name(&self.name))
    }

    /// In the characters that every provider allows in a tool's name.
    pub fn plain_name(name: &str) -> String {
        name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
    }
}

/// A server whose settings are wrong is warned of and left out, so that the others and the run go on.
pub(super) fn resolve(settings: &Settings, workspace: &Path, warnings: &mut Warnings) -> Vec<McpServer> {
    let mut servers: Vec<McpServer> = Vec::new();
    for (name, written, setting) in definitions(settings) {
        let mut notes = Vec::new();
        let mut wiring = entry::read(&written, settings, workspace, &mut notes);
        if settings.list(GO_DISABLED).is_some_and(|names| names.contains(&name)) {
            wiring = Err((ServerState::Disabled, "mcp.json lists it as disabled".to_owned()));
        }
        let mut server = McpServer { name, origin: setting.origin.clone(), wiring };
        if let Some(twin) = servers.iter().find(|other| other.prefix() == server.prefix()) {
            let problem = format!("its tools would be named like those of \"{}\"; rename one", twin.name);
            server.wiring = Err((ServerState::Invalid, problem));
        }
        match &server.wiring {
            Ok(_) => {}
            Err((ServerState::Invalid, problem)) => notes = vec![format!("is left out: {problem}")],
            Err(_) => notes.clear(),
        }
        for note in notes {
            warnings.push(format!("{}: the MCP server \"{}\" {note}", server.origin, server.name));
        }
        servers.push(server);
    }
    servers
}

/// A later layer replaces the server of the same name, and `mcp.json` replaces that of any config file.
fn definitions(settings: &Settings) -> Vec<(String, Json, &Setting)> {
    let mut layers: Vec<&Setting> =
        ["mcp.servers", "mcpservers"].iter().flat_map(|key| settings.layers(key)).collect();
    layers.sort_by_key(|setting| setting.rank);
    let url = settings.get("mcp_server_url");
    let mut all = Vec::from_iter(url.map(|url| (LIGHTPANDA.to_owned(), json!({"url": url.text()}), url)));
    for setting in layers.into_iter().chain(settings.get(GO_SERVERS)) {
        let Value::Object(servers) = &setting.value else { continue };
        for (name, written) in servers {
            all.retain(|(earlier, ..)| earlier != name);
            all.extend((!written.is_null()).then(|| (name.clone(), written.clone(), setting)));
        }
    }
    all
}

pub(super) fn read_go_file(path: &Path, settings: &mut Settings) -> Result<(), ConfigError> {
    let text = config_edit::text_or_nothing(path)?;
    let parsed = jsonc_parser::parse_to_ast(&text, &Default::default(), &file::SYNTAX).map_err(|error| {
        ConfigError(format!("{}:{}: invalid JSON: {}", path.display(), error.line_display(), error.kind()))
    })?;
    let (mut servers, mut disabled) = (Map::new(), Vec::new());
    let Some(Json::Object(fields)) = parsed.value.map(Json::from) else { return Ok(()) };
    for (key, value) in fields {
        match (key.to_lowercase().as_str(), value) {
            ("servers" | "mcpservers", Json::Object(more)) => servers.extend(more),
            ("disabled", Json::Array(names)) => {
                disabled.extend(names.iter().filter_map(Json::as_str).map(str::to_owned))
            }
            _ => {}
        }
    }
    for (key, value) in [(GO_SERVERS, Value::Object(servers)), (GO_DISABLED, Value::List(disabled))] {
        settings.set(
            key,
            Setting { value, rank: Rank::Home, origin: path.display().to_string(), folder: PathBuf::new() },
        );
    }
    Ok(())
}

/// What the servers are given under names such as `API_TOKEN`, `Authorization` and `--api-key`.
pub(super) fn credentials(settings: &Settings) -> Vec<String> {
    let mut given: Vec<(String, String)> = Vec::new();
    for (_, written, _) in definitions(settings) {
        match entry::read(&written, settings, Path::new(""), &mut Vec::new()).map(|wiring| wiring.transport) {
            Ok(Transport::Stdio { args, env, .. }) => {
                let flags = args
                    .windows(2)
                    .map(|pair| (&*pair[0], &*pair[1]))
                    .filter(|(flag, _)| !flag.contains('='));
                let named = flags.filter(|(flag, _)| flag.starts_with('-'));
                let named = named.chain(args.iter().filter_map(|arg| arg.split_once(['=', ':'])));
                let all = named.chain(args.iter().map(|arg| ("", &**arg)));
                given.extend(all.map(|(name, value)| (name.to_owned(), value.to_owned())).chain(env));
            }
            Ok(Transport::Http { url, headers }) => {
                let texts = headers
                    .iter()
                    .filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
                given.extend(texts.chain([(String::new(), url.to_string())]));
            }
            Err(_) => {}
        }
    }
    let secrets = |(name, value): &(String, String)| {
        // Without a scheme such as "Bearer". The path of a key, or the address of a service, is no secret.
        let is_place = |word: &&str| word.starts_with(['/', '~', '.']) || word.contains("://");
        let word = value.split_whitespace().next_back().filter(|word| is_credential(name) && !is_place(word));
        in_url(value).into_iter().chain(word.map(str::to_owned))
    };
    given.iter().flat_map(secrets).collect()
}
