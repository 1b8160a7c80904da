//! The MCP servers, gathered from every place and form in which they may be given.

pub mod edit;
mod entry;

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Value as Json, json};

use super::credentials::{in_url, is_credential};
use super::error::Warnings;
use super::go_mcp_file::{GO_DISABLED, GO_SERVERS};
use super::settings::{Setting, Settings, Value};
use crate::messages::{Role, ServerState};

/// The name that the Go hakase gives to the server at `mcp_server_url`.
const GO_SERVER_NAME: &str = "lightpanda";

/// An MCP server that the settings define, whether or not it can be started.
#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    pub name: String,
    /// The file and line that define the server.
    pub origin: String,
    /// How to connect to the server, or else its state and the reason why it is not started.
    pub connection: Result<McpConnectionConfig, (ServerState, String)>,
}

/// How to reach an MCP server, and which of its tools are offered to which roles.
#[derive(Clone, Debug, PartialEq)]
pub struct McpConnectionConfig {
    pub transport: Transport,
    /// The time limit for one call.
    pub timeout: Duration,
    /// The names of the tools to offer. Here and in `exclude`, `*` stands for any text.
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub roles: Vec<Role>,
}

/// How messages reach an MCP server.
#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio { program: PathBuf, args: Vec<String>, env: Vec<(String, String)>, folder: PathBuf },
    Http { url: Url, headers: HeaderMap },
}

/// Leaves out the variables, the headers and the URL's query, which may hold credentials.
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
    /// Returns the prefix that the names of this server's tools get.
    pub fn prefix(&self) -> String {
        format!("mcp_{}_", Self::sanitize_name(&self.name))
    }

    /// Replaces each character that some provider forbids in a tool's name with `_`.
    pub fn sanitize_name(name: &str) -> String {
        name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
    }
}

/// Returns all defined servers. One whose settings are wrong gives a warning and is not started, so that the others
/// and the run go on.
pub(super) fn resolve(settings: &Settings, workspace: &Path, warnings: &mut Warnings) -> Vec<McpServer> {
    let mut servers: Vec<McpServer> = Vec::new();
    for (name, written, setting) in definitions(settings) {
        let mut notes = Vec::new();
        let mut wiring = entry::read(&written, settings, workspace, &mut notes);
        if settings.list(GO_DISABLED).is_some_and(|names| names.contains(&name)) {
            wiring = Err((ServerState::Disabled, "mcp.json lists it as disabled".to_owned()));
        }
        let mut server = McpServer { name, origin: setting.origin.clone(), connection: wiring };
        if let Some(duplicate) = servers.iter().find(|other| other.prefix() == server.prefix()) {
            let problem =
                format!("its tools would be named like those of \"{}\"; rename one", duplicate.name);
            server.connection = Err((ServerState::Invalid, problem));
        }
        match &server.connection {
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

/// Returns each server's name, JSON and setting. A later layer replaces the server of the same name, and `mcp.json`
/// replaces that of any config file.
fn definitions(settings: &Settings) -> Vec<(String, Json, &Setting)> {
    let mut layers: Vec<&Setting> =
        ["mcp.servers", "mcpservers"].iter().flat_map(|key| settings.layers(key)).collect();
    layers.sort_by_key(|setting| setting.layer);
    let url = settings.get("mcp_server_url");
    let mut all = Vec::from_iter(url.map(|url| (GO_SERVER_NAME.to_owned(), json!({"url": url.text()}), url)));
    for setting in layers.into_iter().chain(settings.get(GO_SERVERS)) {
        let Value::Object(servers) = &setting.value else { continue };
        for (name, written) in servers {
            all.retain(|(earlier, ..)| earlier != name);
            if !written.is_null() {
                all.push((name.clone(), written.clone(), setting));
            }
        }
    }
    all
}

/// Returns the values that the servers are given under names such as `API_TOKEN`, `Authorization` and `--api-key`.
pub(super) fn credentials(settings: &Settings) -> Vec<String> {
    let mut given: Vec<(String, String)> = Vec::new();
    for (_, written, _) in definitions(settings) {
        match entry::read(&written, settings, Path::new(""), &mut Vec::new())
            .map(|connection| connection.transport)
        {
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
        // The secret is the last word, which leaves out a scheme such as "Bearer".
        // The path of a key, or the address of a service, is no secret.
        let is_place = |word: &&str| word.starts_with(['/', '~', '.']) || word.contains("://");
        let word = value.split_whitespace().next_back().filter(|word| is_credential(name) && !is_place(word));
        in_url(value).into_iter().chain(word.map(str::to_owned))
    };
    given.iter().flat_map(secrets).collect()
}
