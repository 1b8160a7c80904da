//! The MCP servers, gathered from every place and form in which they may be given.

pub mod edit;
mod entry;
mod foreign;
mod sign_in;

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderMap;
use serde_json::{Value as Json, json};

pub use sign_in::McpSignIn;

use super::credentials::{in_url, is_credential};
use super::error::Warnings;
use super::go_mcp_file::{GO_DISABLED, GO_SERVERS};
use super::scripts::{scripts_of, trusted_copy};
use super::settings::{Setting, Settings, Value};
use super::setup::{Owner, Setup, SetupFile};
use super::worktree::Worktree;
use crate::messages::{Digest, Role, ServerState, TrustedScripts};

/// The name that the Go hakase gives to the server at `mcp_server_url`.
const GO_SERVER_NAME: &str = "lightpanda";

/// The origin of the servers that an editor has named.
pub(super) const EDITOR: &str = "the editor";

/// An MCP server that the settings define, whether or not it can be started.
#[derive(Clone, Debug, PartialEq)]
pub struct McpServer {
    pub name: String,
    /// The file and line that define the server.
    pub origin: String,
    /// How to connect to the server, or else its state and the reason why it is not started.
    pub connection: Result<McpConnectionConfig, (ServerState, String)>,
    /// For a project's server, what `hakase trust` stores for it.
    pub trust_key: Option<Digest>,
    /// The command or the address, as the file has it. Variables are not filled in.
    pub written: String,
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
    /// The agents that get the tools. If it is empty, each agent's own definition decides.
    pub roles: Vec<Role>,
    /// Whether the server is started only once an agent needs it.
    pub is_on_demand: bool,
    /// For a project's server, its scripts as they were when the user trusted it.
    pub trusted_scripts: Option<TrustedScripts>,
}

/// How messages reach an MCP server.
#[derive(Clone, PartialEq)]
pub enum Transport {
    Stdio { program: PathBuf, args: Vec<String>, env: Vec<(String, String)>, folder: PathBuf },
    Http { url: Url, headers: HeaderMap, oauth: OAuthClient, is_legacy_sse: bool },
}

/// How hakase presents itself when the user signs in to a server. By default it registers a client by itself.
#[derive(Clone, Default, PartialEq)]
pub struct OAuthClient {
    pub id: Option<String>,
    pub secret: Option<String>,
    /// The address of a document that describes the client, which serves as its id where the issuer allows that.
    pub metadata_url: Option<String>,
    /// The port to which the browser is sent back. With 0, any free one is used.
    pub callback_port: u16,
    pub scopes: Vec<String>,
}

/// A server as some file declares it.
struct Declaration {
    name: String,
    written: Json,
    origin: String,
    /// Whether the file is another agent's or a plugin's.
    is_foreign: bool,
    /// The scripts that the server runs, if the file is a project's.
    scripts: Option<TrustedScripts>,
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
    /// Has a server that would run in the work tree with the top `source` run in a worktree. A project's server stays if
    /// the worktree lacks its trusted scripts.
    pub(super) fn move_into(&mut self, worktree: &Worktree, source: &Path) {
        let Ok(config) = &mut self.connection else { return };
        let Transport::Stdio { folder, .. } = &mut config.transport else { return };
        if let Some(scripts) = &mut config.trusted_scripts {
            let Some(copy) = trusted_copy(scripts, &worktree.counterpart(&scripts.project, source)) else {
                return;
            };
            *scripts = copy;
        }
        *folder = worktree.counterpart(folder, source);
    }

    /// Returns whether this is hakase's own server. Through it, an agent could start tasks beyond its own budget and
    /// rules.
    fn is_hakase(&self) -> bool {
        self.name.eq_ignore_ascii_case("hakase") || self.written.contains("hakase mcp serve")
    }

    /// Returns the prefix that the names of this server's tools get.
    pub fn prefix(&self) -> String {
        format!("mcp_{}_", Self::sanitize_name(&self.name))
    }

    /// Returns the name of this server's prompt that a slash command stands for. The command is `SERVER:PROMPT`, or
    /// `mcp__SERVER__PROMPT` as in Claude Code.
    pub fn prompt_in<'a>(&self, command: &'a str) -> Option<&'a str> {
        let name = Self::sanitize_name(&self.name);
        [format!("{name}:"), format!("mcp__{name}__")].iter().find_map(|prefix| command.strip_prefix(prefix))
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
    for declaration in declarations(settings) {
        let is_foreign = declaration.is_foreign;
        let mut notes = Vec::new();
        let mut server = declaration.read(settings, workspace, &mut notes);
        let transport_of = |server: &McpServer| server.connection.clone().ok().map(|config| config.transport);
        let is_same = |other: &&McpServer| {
            transport_of(other).is_some() && transport_of(other) == transport_of(&server)
        };
        let is_named_alike =
            |other: &&McpServer| other.prefix() == server.prefix() && other.connection.is_ok();
        if is_disabled_elsewhere(settings, &server.name, is_foreign) {
            server.connection = Err((ServerState::Disabled, "another file lists it as disabled".to_owned()));
        } else if (is_foreign || server.origin == EDITOR) && server.is_hakase() {
            server.connection =
                Err((ServerState::Disabled, "it is hakase itself, set up for another agent".to_owned()));
        } else if let Some(same) = servers.iter().find(is_same).filter(|_| is_foreign) {
            server.connection =
                Err((ServerState::Disabled, format!("it is the same server as \"{}\"", same.name)));
        } else if let Some(other) =
            servers.iter().find(is_named_alike).filter(|other| other.name != server.name)
        {
            let problem = format!("its tools would be named like those of \"{}\"; rename one", other.name);
            server.connection = Err((ServerState::Invalid, problem));
        }
        match &server.connection {
            Ok(_) => {}
            Err((ServerState::Invalid, problem)) => notes = vec![format!("is left out: {problem}")],
            Err((ServerState::Untrusted, _)) => notes = vec!["cannot start before `hakase trust`".to_owned()],
            Err(_) => notes.clear(),
        }
        for note in notes {
            warnings.push(format!("{}: the MCP server \"{}\" {note}", server.origin, server.name));
        }
        servers.push(server);
    }
    servers
}

/// Returns the servers of one file that is not among the settings, such as an agent's. Their credentials come with
/// them, so that they can be hidden.
pub(super) fn resolve_file(
    file: &SetupFile,
    settings: &Settings,
    workspace: &Path,
) -> (Vec<McpServer>, Vec<String>) {
    let declarations = declarations_in(file);
    let secrets = credentials_in(&declarations, settings);
    let read = |declaration: Declaration| declaration.read(settings, workspace, &mut Vec::new());
    (declarations.into_iter().map(read).collect(), secrets)
}

/// Returns the name, and the command or address, of each server in these files.
pub fn written_in(setup: &Setup) -> Vec<(String, String)> {
    let declarations = setup.files.iter().flat_map(declarations_in);
    declarations.map(|declaration| (declaration.name.clone(), declaration.as_written())).collect()
}

impl Declaration {
    fn own(name: &str, written: Json, setting: &Setting) -> Self {
        Self {
            name: name.to_owned(),
            written,
            origin: setting.origin.clone(),
            is_foreign: false,
            scripts: None,
        }
    }

    fn trust_key(&self) -> Option<Digest> {
        let TrustedScripts { project, digest, .. } = self.scripts.as_ref()?;
        Some(Digest::of(format!("{} {} {} {digest}", self.name, self.written, project.display()).as_bytes()))
    }

    fn is_trusted(&self, settings: &Settings) -> bool {
        self.trust_key().is_none_or(|key| settings.setup.trust.programs.contains(&key))
    }

    fn read(self, settings: &Settings, workspace: &Path, notes: &mut Vec<String>) -> McpServer {
        let folder = self.scripts.as_ref().map_or(workspace, |scripts| &scripts.project);
        let mut connection = entry::read(&self.written, settings, folder, notes)
            .map(|config| McpConnectionConfig { trusted_scripts: self.scripts.clone(), ..config });
        if connection.is_ok() && !self.is_trusted(settings) {
            connection = Err((ServerState::Untrusted, "it waits for `hakase trust`".to_owned()));
        }
        McpServer {
            written: self.as_written(),
            trust_key: self.trust_key(),
            name: self.name,
            origin: self.origin,
            connection,
        }
    }

    /// Returns all that the user must see in order to trust the server. A variable or a header could make it load other
    /// code, or send a key away.
    fn as_written(&self) -> String {
        words_of(&self.written, &["env", "command", "args", "url", "headers"])
    }
}

/// Returns these fields of a server's entry as one line.
fn words_of(written: &Json, keys: &[&str]) -> String {
    let mut words = Vec::new();
    for key in keys {
        let text = |value: &Json| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        match &written[key] {
            Json::Null => {}
            Json::Array(items) => words.extend(items.iter().map(text)),
            Json::Object(fields) => {
                words.extend(fields.iter().map(|(name, value)| format!("{name}={}", text(value))))
            }
            single => words.push(text(single)),
        }
    }
    words.join(" ")
}

/// Returns whether the Go hakase's `mcp.json`, or Claude Code's settings, turn the server of this name off.
fn is_disabled_elsewhere(settings: &Settings, name: &str, is_foreign: bool) -> bool {
    let lists =
        settings.setup.files.iter().filter_map(|file| file.contents["disabledMcpjsonServers"].as_array());
    settings.list(GO_DISABLED).is_some_and(|names| names.iter().any(|other| other == name))
        || (is_foreign && lists.flatten().any(|other| other == name))
}

/// Returns the servers of all files. A later layer replaces the server of the same name, and `mcp.json` replaces that
/// of any config file. Other agents' servers come last, and only under names that are still free.
fn declarations(settings: &Settings) -> Vec<Declaration> {
    let mut layers: Vec<&Setting> =
        ["mcp.servers", "mcpservers"].iter().flat_map(|key| settings.layers(key)).collect();
    layers.sort_by_key(|setting| setting.layer);
    let url = settings.get("mcp_server_url");
    let mut all =
        Vec::from_iter(url.map(|url| Declaration::own(GO_SERVER_NAME, json!({"url": url.text()}), url)));
    let mut own_names = Vec::from_iter(url.map(|_| GO_SERVER_NAME));
    for setting in layers.into_iter().chain(settings.get(GO_SERVERS)) {
        let Value::Object(servers) = &setting.value else { continue };
        for (name, written) in servers {
            own_names.push(name);
            all.retain(|earlier| earlier.name != *name);
            if !written.is_null() {
                all.push(Declaration::own(name, written.clone(), setting));
            }
        }
    }
    for declaration in settings.setup.files.iter().rev().flat_map(declarations_in) {
        // A server that waits for trust is listed, and does not hide the user's server of the same name.
        let is_taken = all.iter().any(|other| other.name == declaration.name && other.is_trusted(settings));
        if !is_taken && !own_names.contains(&declaration.name.as_str()) {
            all.push(declaration);
        }
    }
    all
}

fn declarations_in(file: &SetupFile) -> Vec<Declaration> {
    let declaration = |(name, written): (String, Json)| Declaration {
        scripts: match &file.owner {
            Owner::Project(project) => {
                Some(scripts_of(&words_of(&written, &["cwd", "command", "args"]), project))
            }
            Owner::User | Owner::Plugin(_) => None,
        },
        origin: file.origin_of(&name),
        is_foreign: true,
        name,
        written,
    };
    foreign::servers_in(file).into_iter().map(declaration).collect()
}

/// Returns the credentials in the servers' settings, and the tokens of the user's sign-ins.
pub(super) fn credentials(settings: &Settings) -> Vec<String> {
    let mut secrets = credentials_in(&declarations(settings), settings);
    secrets.extend(settings.home.iter().flat_map(McpSignIn::all_secrets));
    secrets
}

/// Returns the values that the servers are given under names such as `API_TOKEN`, `Authorization` and `--api-key`.
fn credentials_in(declarations: &[Declaration], settings: &Settings) -> Vec<String> {
    let mut given: Vec<(String, String)> = Vec::new();
    for Declaration { written, .. } in
        declarations.iter().filter(|declaration| declaration.is_trusted(settings))
    {
        match entry::read(written, settings, Path::new(""), &mut Vec::new())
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
            Ok(Transport::Http { url, headers, oauth, .. }) => {
                given.extend(oauth.secret.map(|secret| ("client_secret".to_owned(), secret)));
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
